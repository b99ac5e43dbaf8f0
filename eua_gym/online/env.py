"""EUA-Online-v0 and EUA-Mobile-v0."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgegym.validation import reject_options
from eua_gym.core.candidates import DEFAULT_MAX_CANDIDATES
from eua_gym.core.objectives import DEFAULT_SERVER_COST
from eua_gym.core.trace import Trace
from eua_gym.env import SimulatorEnv
from eua_gym.online.scenario import OnlineScenario
from eua_gym.online.simulator import OnlineObjective, OnlineSimulator
from eua_gym.online.state import CURRENT_USER
from eua_gym.vector import SimulatorVectorEnv


class OnlineEnv(SimulatorEnv):
    """Online edge user allocation. One step is one decision, and the rewards sum to the score.

    A user needs a decision when it arrives, when its server no longer covers it, and when it is in
    the cloud and a server newly covers it. The first five coefficients are divided by the trace's
    number of user-slots, and the two weights by its number of slots.

    Args:
        trace: A Trace or its file, to play at every reset.
        generator: A function from a NumPy Generator to a trace, called at every reset.
        mobile: Whether generated users move.
        n_users: Generated sessions per trace. The default is 2,000.
        n_slots: The length of a generated trace. The default is 240.
        mean_duration: The mean slots of a generated session. The default is 60.
        speed_range: The bounds of generated speeds, in meters per slot. The default is (7, 21).
        city: "builtin" (the default) or "melbourne": the sites of generated servers.
        server_fraction: As in EUA-v0.
        capacity_mean: As in EUA-v0.
        servers: A file, or an (n_servers, 3 + R) array.
        radius: Meters, for a servers file without a radius column.
        capacity: One number or four, for the columns that a servers file lacks.
        user_value: The value of a served user-slot.
        server_cost: The cost of an active server-slot, unless the trace has server_costs.
        migration_cost: The cost of assigning a user after its arrival slot.
        distance_cost: The cost per meter of a served user-slot.
        rejection_cost: The cost of sending an arrival to the cloud.
        experience_weight: The weight of a slot's mean experience over its arrivals, which is
            1 + 1 / (1 + distance / 100 m)², or 0 in the cloud.
        utilization_weight: The weight of a slot's utilization of the active servers.
        observation: "servers" or "candidates".
        max_candidates: K, the rows of the candidate observation. The default is 16.
        cloud: "always" keeps the cloud legal; "last_resort" masks it while a server fits.
        observe_duration: Whether the agent observes how long a user will stay.
        render_mode: None, "rgb_array" or "human".
    """

    def __init__(
        self,
        *,
        trace: Any = None,
        generator: Callable[[np.random.Generator], Trace] | None = None,
        mobile: bool = False,
        n_users: int | None = None,
        n_slots: int | None = None,
        mean_duration: float | None = None,
        speed_range: tuple[float, float] | None = None,
        city: str | None = None,
        server_fraction: float | None = None,
        capacity_mean: float | None = None,
        servers: Any = None,
        radius: float | None = None,
        capacity: float | Sequence[float] | None = None,
        user_value: float = 1.0,
        server_cost: float = DEFAULT_SERVER_COST,
        migration_cost: float = 3.0,
        distance_cost: float = 0.0,
        rejection_cost: float = 0.0,
        experience_weight: float = 0.0,
        utilization_weight: float = 0.0,
        observation: str = "servers",
        max_candidates: int | None = None,
        cloud: str = "always",
        observe_duration: bool = False,
        render_mode: str | None = None,
    ) -> None:
        if observation == "servers":
            reject_options('with observation="servers"', max_candidates=max_candidates)
        server_options = {"city": city, "servers": servers, "radius": radius, "capacity": capacity}
        server_options |= {"server_fraction": server_fraction, "capacity_mean": capacity_mean}
        session_options = {"n_users": n_users, "n_slots": n_slots, "mean_duration": mean_duration}
        scenario = OnlineScenario(
            trace, generator, mobile, server_options, session_options | {"speed_range": speed_range}
        )
        costs = (server_cost, user_value, migration_cost, distance_cost, rejection_cost)
        objective = OnlineObjective(*costs, experience_weight, utilization_weight)
        count = DEFAULT_MAX_CANDIDATES if max_candidates is None else max_candidates
        simulator = OnlineSimulator(
            scenario, objective, observation, count, cloud, observe_duration
        )
        super().__init__(simulator, render_mode)

    @property
    def trace(self) -> Trace:
        """The running episode's trace."""
        return self.simulator.get_problem(0)

    @property
    def slot(self) -> int:
        """The current slot."""
        return int(self.simulator.require_reset().state.slot[0])

    @property
    def current_user(self) -> int:
        """The row of the user that the next step decides for."""
        return int(self.simulator.require_reset().state.counters[0, CURRENT_USER])


class OnlineVectorEnv(SimulatorVectorEnv):
    """The vector form of OnlineEnv, which gymnasium.make_vec returns."""

    env_type = OnlineEnv

    @property
    def traces(self) -> list[Trace]:
        """The trace of each env."""
        return list(self.simulator.require_reset().problems)
