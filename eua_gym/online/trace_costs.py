"""Traces with their own cost coefficients, so that one batch can train a policy on many."""

from typing import NamedTuple, Self

from edgegym.jit import inline
from eua_gym.core.trace import Trace
from eua_gym.online.objective import OnlineObjective
from eua_gym.online.state import OnlineData, OnlineSettings


class TraceCosts(NamedTuple):
    """The coefficients of OnlineObjective that may differ between the traces of a simulator."""

    migration_cost: float
    distance_cost: float
    rejection_cost: float


class TraceWithCosts(Trace):
    """A training trace whose costs replace the simulator's in the rewards and the observation."""

    costs: TraceCosts

    @classmethod
    def from_trace(cls, trace: Trace, costs: TraceCosts) -> Self:
        """Return a trace that shares the arrays of trace."""
        result = object.__new__(cls)
        vars(result).update(vars(trace))
        result.costs = costs
        return result


def load_trace_costs(
    data: OnlineData, index: int, trace: Trace, objective: OnlineObjective
) -> None:
    """Write the trace's own costs, or else those of objective, to row index of data."""
    costs = trace.costs if isinstance(trace, TraceWithCosts) else objective
    data.migration_cost[index] = costs.migration_cost
    data.distance_cost[index] = costs.distance_cost
    data.rejection_cost[index] = costs.rejection_cost


@inline
def get_trace_objective(data: OnlineData, settings: OnlineSettings, index: int) -> OnlineObjective:
    """Return the coefficients that apply to the trace in row index of data."""
    shared = settings.objective
    return OnlineObjective(
        shared.user_value,
        shared.server_cost,
        data.migration_cost[index],
        data.distance_cost[index],
        data.rejection_cost[index],
        shared.experience_weight,
        shared.utilization_weight,
    )
