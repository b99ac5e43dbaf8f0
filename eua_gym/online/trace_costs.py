"""Traces with their own cost coefficients, so that one batch can train a policy on many."""

from typing import NamedTuple, Self

from eua_gym.core.trace import Trace


class TraceCosts(NamedTuple):
    """The coefficients of OnlineObjective that a trace may have."""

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
