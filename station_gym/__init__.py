"""Station assignment for PettingZoo. Importing this package registers its environment."""

import pettingzoo

from station_gym.aec import env
from station_gym.config import SCENARIOS, Config
from station_gym.environment import StationEnv, parallel_env
from station_gym.metrics import Metrics
from station_gym.observation import Field, get_distances, get_last_station_flags
from station_gym.simulator import TimeStep
from station_gym.vector import StationVectorEnv

__all__ = [
    "SCENARIOS",
    "Config",
    "Field",
    "Metrics",
    "StationEnv",
    "StationVectorEnv",
    "TimeStep",
    "env",
    "get_distances",
    "get_last_station_flags",
    "parallel_env",
]

ENV_ID = "station_gym/StationAssignment-v0"
pettingzoo.register("parallel", ENV_ID, "station_gym:parallel_env")
pettingzoo.register("aec", ENV_ID, "station_gym:env")
