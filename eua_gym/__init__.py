"""Edge user allocation for Gymnasium. Importing this package registers its environments."""

import gymnasium

from eua_gym.core.candidates import CandidateField, ContextField
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import LinearObjective, UtilizationObjective
from eua_gym.core.rules import CLOUD
from eua_gym.core.score import InfeasibleAllocation, Score, score
from eua_gym.core.trace import Trace
from eua_gym.generators.hotspots import HotspotGenerator
from eua_gym.generators.random_cities import RandomCityGenerator
from eua_gym.generators.scenario import CITIES, Scenario
from eua_gym.generators.uniform import UniformUserGenerator
from eua_gym.observation import ObservationConfig
from eua_gym.online.features import OnlineCandidateField, OnlineContextField
from eua_gym.online.generator import TraceGenerator
from eua_gym.online.slots import ARRIVING, SlotInstance

__all__ = [
    "ARRIVING",
    "CLOUD",
    "CandidateField",
    "ContextField",
    "HotspotGenerator",
    "InfeasibleAllocation",
    "Instance",
    "LinearObjective",
    "ObservationConfig",
    "OnlineCandidateField",
    "OnlineContextField",
    "RandomCityGenerator",
    "Scenario",
    "Score",
    "SlotInstance",
    "Trace",
    "TraceGenerator",
    "UniformUserGenerator",
    "UtilizationObjective",
    "score",
]

for _env_id, _city in CITIES.items():
    gymnasium.register(
        _env_id,
        entry_point="eua_gym.static.env:EUAEnv",
        vector_entry_point="eua_gym.static.env:EUAVectorEnv",
        kwargs={"city": _city},
    )
for _env_id, _mobile in (("EUA-Online-v0", False), ("EUA-Mobile-v0", True)):
    gymnasium.register(
        _env_id,
        entry_point="eua_gym.online.env:OnlineEnv",
        vector_entry_point="eua_gym.online.env:OnlineVectorEnv",
        kwargs={"mobile": _mobile},
    )
