"""EUA-Online-v0 and EUA-Mobile-v0."""

import os
from collections.abc import Callable, Sequence

import numpy as np

from edgegym.validation import reject_options
from eua_gym.core.trace import Trace
from eua_gym.env import SimulatorEnv
from eua_gym.generators.scenario import TableSource
from eua_gym.observation import ObservationConfig
from eua_gym.online.function_simulator import FunctionSimulator
from eua_gym.online.objective import DEFAULT_OBJECTIVE
from eua_gym.online.scenario import OnlineScenario, TraceConfig
from eua_gym.online.simulator import OnlineSimulator
from eua_gym.online.slots import SlotFunction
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
        objective: A function (instance, allocation, previous) that returns one slot's reward, as a
            number or as an (n_servers,) array. It replaces the score and its coefficients.
        user_value: The value of a served user-slot. The default is 1.
        server_cost: The cost of an active server-slot. The default is 2. A trace with its own
            server_costs uses those, and then this option is an error.
        migration_cost: The cost of assigning a user after its arrival slot. The default is 3.
        distance_cost: The cost per meter of a served user-slot.
        rejection_cost: The cost of sending an arrival to the cloud.
        experience_weight: The weight of a slot's mean experience over its arrivals, which is
            1 + 1 / (1 + distance / 100 m)², or 0 in the cloud.
        utilization_weight: The weight of a slot's utilization of the active servers.
        observation: "servers" (the default) or "candidates".
        max_candidates: K, the rows of the candidate observation. The default is 16.
        cloud: "always" (the default) keeps the cloud legal; "last_resort" masks it while a server
            fits.
        observe_duration: Whether the agent observes how long a user will stay.
        render_mode: None, "rgb_array" or "human".
    """

    simulator: OnlineSimulator

    def __init__(
        self,
        *,
        trace: Trace | str | os.PathLike | None = None,
        generator: Callable[[np.random.Generator], Trace] | None = None,
        mobile: bool = False,
        n_users: int | None = None,
        n_slots: int | None = None,
        mean_duration: float | None = None,
        speed_range: tuple[float, float] | None = None,
        city: str | None = None,
        server_fraction: float | None = None,
        capacity_mean: float | None = None,
        servers: TableSource | None = None,
        radius: float | None = None,
        capacity: float | Sequence[float] | None = None,
        objective: SlotFunction | None = None,
        user_value: float | None = None,
        server_cost: float | None = None,
        migration_cost: float | None = None,
        distance_cost: float | None = None,
        rejection_cost: float | None = None,
        experience_weight: float | None = None,
        utilization_weight: float | None = None,
        observation: str | None = None,
        max_candidates: int | None = None,
        cloud: str | None = None,
        observe_duration: bool | None = None,
        render_mode: str | None = None,
    ) -> None:
        traces = TraceConfig(
            trace=trace,
            generator=generator,
            mobile=mobile,
            n_users=n_users,
            n_slots=n_slots,
            mean_duration=mean_duration,
            speed_range=speed_range,
            city=city,
            server_fraction=server_fraction,
            capacity_mean=capacity_mean,
            servers=servers,
            radius=radius,
            capacity=capacity,
        )
        options = {
            "user_value": user_value,
            "server_cost": server_cost,
            "migration_cost": migration_cost,
            "distance_cost": distance_cost,
            "rejection_cost": rejection_cost,
            "experience_weight": experience_weight,
            "utilization_weight": utilization_weight,
        }
        coefficients = {name: value for name, value in options.items() if value is not None}
        observation_options = ObservationConfig(
            observation=observation,
            max_candidates=max_candidates,
            cloud=cloud,
            observe_duration=observe_duration,
        )
        scenario = OnlineScenario(traces)
        if objective is None:
            simulator = OnlineSimulator(
                scenario,
                DEFAULT_OBJECTIVE._replace(**coefficients).validate_coefficients(),
                observation_options,
                is_server_cost_explicit=server_cost is not None,
            )
        else:
            reject_options("together with objective, which is the whole reward", **coefficients)
            simulator = FunctionSimulator(scenario, objective, observation_options)
        super().__init__(simulator, render_mode)

    @property
    def trace(self) -> Trace:
        """The running episode's trace."""
        return self.simulator.get_problem(0)

    @property
    def slot(self) -> int:
        """The current slot."""
        return self.simulator.get_slot(0)

    @property
    def current_user(self) -> int:
        """The row of the user that the next step decides for."""
        return self.simulator.get_current_user(0)

    @property
    def schedule(self) -> np.ndarray:
        """(n_rows, 4) integers: user, server, first slot and end slot, which is exclusive.

        A row is an uninterrupted stay of a user on a server, and the order is by first slot and
        user. In a running episode, an ongoing stay ends after the current slot.
        """
        return self.simulator.get_schedule(0)


class OnlineVectorEnv(SimulatorVectorEnv):
    """The vector form of OnlineEnv, which gymnasium.make_vec returns."""

    env_type = OnlineEnv

    @property
    def traces(self) -> list[Trace]:
        """The trace of each env."""
        return list(self.get_attr("trace"))
