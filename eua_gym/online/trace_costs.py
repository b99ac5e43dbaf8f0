"""Traces with their own cost coefficients, so that one batch can train a policy on many."""

from typing import NamedTuple, Self

from eua_gym.core.trace import Trace
from eua_gym.online.objective import OnlineObjective
from eua_gym.online.state import OnlineData


class TraceCosts(NamedTuple):
    """The coefficients of OnlineObjective that a trace may have, in the order of CostField."""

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
    data.costs[index] = trace.costs if isinstance(trace, TraceWithCosts) else objective.costs
