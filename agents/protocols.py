"""The interfaces of agents. No base class is required."""

from typing import TYPE_CHECKING, Protocol, Self, runtime_checkable

if TYPE_CHECKING:
    import numpy as np

    from eua_gym import Instance
    from eua_gym.core.objectives import Objective


@runtime_checkable
class Agent(Protocol):
    """An agent for static edge user allocation."""

    def allocate(self, instance: Instance) -> np.ndarray:
        """Return the (n_users,) server of each row of instance.users; -1 is the cloud.

        Args:
            instance: The users and servers.
        """


@runtime_checkable
class StationAgent(Protocol):
    """An agent for station assignment.

    Before each episode, evaluation calls its reset() if it has one, with `episode=index` if
    reset takes that argument.
    """

    def act(self, observations: dict[str, dict[str, np.ndarray]]) -> dict[str, int]:
        """Return an action for each observed client.

        Args:
            observations: The parallel env's observations.
        """


@runtime_checkable
class Optimizer(Agent, Protocol):
    """An agent that aims at an objective: the env's, unless the agent's own options name one."""

    @property
    def objective(self) -> Objective | None:
        """None is lexicographic: the most users, then the least rent."""

    def adapt_to_objective(self, objective: Objective, is_explicit: bool) -> Self:
        """Return an agent that aims at an env's objective as far as it can.

        Args:
            objective: The env's objective.
            is_explicit: Whether the env was given objective=, or has the paper's R by default.
        """

    def check_objective(self, objective: Objective) -> None:
        """Raise ValueError if users expect the agent to optimize objective, and it cannot."""


class BoundedAllocation(Protocol):
    @property
    def allocation(self) -> np.ndarray: ...
    @property
    def proved(self) -> bool: ...
    @property
    def bound(self) -> float: ...


@runtime_checkable
class Solver(Agent, Protocol):
    """An agent that also bounds the optimum."""

    def solve(self, instance: Instance) -> BoundedAllocation:
        """Return the allocation, whether it is proved optimal, and a bound on the optimum."""
