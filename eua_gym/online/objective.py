"""The online score. Rewards, local credit, the hindsight MILP and the upper bound all call this.

    score = (Σ compute_slot_value + Σ compute_decision_value) / all user-slots
            + Σ compute_experience_reward + Σ compute_utilization_reward

A cost per slot that is linear in a user's or a server's properties belongs in get_user_values or
get_server_costs, and a cost per decision in compute_decision_value.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from edgegym.jit import inline
from edgegym.validation import check_number
from eua_gym.core.objectives import DEFAULT_SERVER_COST
from eua_gym.core.trace import Trace
from eua_gym.online.trace_costs import TraceWithCosts

EXPERIENCE_UNIT = 100.0  # Meters.


class OverriddenCostError(ValueError):
    """The option server_cost was given, and a trace has its own server costs."""


class CostField(IntEnum):
    """The coefficients that may differ between the traces of a simulator.

    They are the elements of an array, as a CUDA kernel cannot construct a NamedTuple.
    """

    MIGRATION = 0
    DISTANCE = 1
    REJECTION = 2


class OnlineObjective(NamedTuple):
    """The coefficients of the score. OnlineEnv documents them."""

    user_value: float
    server_cost: float
    migration_cost: float
    distance_cost: float
    rejection_cost: float
    experience_weight: float
    utilization_weight: float

    def validate_coefficients(self) -> OnlineObjective:
        """Return a copy of floats, or raise ValueError."""
        for name, value in self._asdict().items():
            check_number(name, value)
        return OnlineObjective(*map(float, self))

    @property
    def is_linear(self) -> bool:
        """Whether the slot and decision values are the whole score."""
        return self.experience_weight == 0 and self.utilization_weight == 0

    def get_costs(self, trace: Trace) -> np.ndarray:
        """Return the (3,) coefficients by CostField: the trace's own, if it has any."""
        source = trace.costs if isinstance(trace, TraceWithCosts) else self
        costs = np.empty(len(CostField))
        costs[CostField.MIGRATION] = source.migration_cost
        costs[CostField.DISTANCE] = source.distance_cost
        costs[CostField.REJECTION] = source.rejection_cost
        return costs

    def get_user_values(self, trace: Trace) -> np.ndarray:
        """Return the (n_users,) values per served slot."""
        return np.full(trace.n_users, self.user_value)

    def get_server_costs(self, trace: Trace) -> np.ndarray:
        """Return the (n_servers,) costs per active slot."""
        if trace.server_costs is not None:
            return trace.server_costs
        return np.full(trace.n_servers, self.server_cost)


DEFAULT_OBJECTIVE = OnlineObjective(
    user_value=1.0,
    server_cost=DEFAULT_SERVER_COST,
    migration_cost=3.0,
    distance_cost=0.0,
    rejection_cost=0.0,
    experience_weight=0.0,
    utilization_weight=0.0,
)


@inline
def compute_slot_value[T: (float, np.ndarray)](
    costs: np.ndarray, user_value: T, server_cost: float, distance: T
) -> T:
    """Return the value of served users and active servers, given their sums.

    costs is (3,), by CostField. The other arguments are sums of get_user_values, of
    get_server_costs and of meters between a user and its server. The value is linear, so they may
    cover one pair, one server or all, over any slots.
    """
    return user_value - server_cost - costs[CostField.DISTANCE] * distance


@inline
def compute_decision_value(costs: np.ndarray, is_arrival: bool, is_served: bool) -> float:
    """Return the value, at most 0, of sending a user to a server or to the cloud."""
    if is_arrival:
        return 0.0 if is_served else -costs[CostField.REJECTION]
    return -costs[CostField.MIGRATION] if is_served else 0.0


@inline
def compute_experience_reward(
    objective: OnlineObjective, distance: float, arrival_count: int, n_slots: int
) -> float:
    """Return the reward for serving one of a slot's arrival_count arrivals, at distance meters."""
    experience = 1 + 1 / (1 + distance / EXPERIENCE_UNIT) ** 2
    return objective.experience_weight * experience / (arrival_count * n_slots)


@inline
def compute_utilization_reward(
    objective: OnlineObjective, utilization: float, n_slots: int
) -> float:
    """Return the reward for one slot's utilization, or for a change in it."""
    return objective.utilization_weight * utilization / n_slots
