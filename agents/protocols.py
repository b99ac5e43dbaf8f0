"""The interfaces of agents. No base class is required."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    import numpy as np

    from eua_gym import Instance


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
class Solver(Protocol):
    """An agent that also bounds the optimum."""

    def solve(self, instance: Instance) -> Any:
        """Return an object with the attributes allocation, proved and bound."""


@runtime_checkable
class EpisodeAgent(Protocol):
    """An agent that plays episodes through an EUA simulator, static or online."""

    def play_episodes(self, problems: Sequence[Any], env_options: dict[str, Any]) -> Any:
        """Play each instance or trace to its end, and return the simulator.

        Args:
            problems: Instances or traces.
            env_options: The env's options, without those that select the problem.
        """


@runtime_checkable
class ObjectiveAware(Protocol):
    """An agent that optimizes a known objective."""

    objective: Any


@runtime_checkable
class TraceSolver(Protocol):
    """An offline reference for an online env, which sees the whole trace."""

    def solve_trace(self, trace: Any, env_options: dict[str, Any]) -> tuple[Any, dict[str, float]]:
        """Return the simulator after its episode, or None, and further result columns."""
