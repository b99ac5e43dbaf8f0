"""The interface through which evaluate and run_episode play every kind of EUA agent."""

import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple, Protocol, Self, runtime_checkable

import gymnasium
import numpy as np

from eua_gym.encoding import encode_server, is_server_omitted
from eua_gym.protocols import Problem
from eua_gym.simulator import Simulator

type ActionSelector = Callable[[object], object]  # From an env's observation to its action.


class Outcome(NamedTuple):
    """An agent's result on one problem."""

    metrics: dict[str, float]  # The env's final info, and any of "proved" and "bound".
    allocation: np.ndarray | None  # (n_users,) each user's latest server; None for a bound.
    seconds: float


class Stopwatch:
    """Sums the time of its `with` blocks."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def __enter__(self) -> Self:
        self._start_time = time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        self.seconds += time.perf_counter() - self._start_time


class Player[P: Problem](ABC):
    """An agent bound to the simulator of the caller's env, which has the objective and the rules.

    Its two ways to play give the same result in an env that has no wrappers.
    """

    def __init__(self, simulator: Simulator) -> None:
        self.simulator = simulator

    @abstractmethod
    def describe_agent(self) -> list[str]:
        """Return the notes that a table puts beside the agent."""

    def describe_wrapped_play(self) -> list[str]:
        """Return further notes for an env with wrappers, or raise if it cannot be played."""
        return []

    def check_objective(self) -> None:  # noqa: B027
        """Raise ValueError if users expect the agent to optimize the objective, and it cannot."""

    @abstractmethod
    def warm_up(self, problem: P) -> None:
        """Load the compiled code that problem requires, so that no timing includes it."""

    @abstractmethod
    def play_problems(self, problems: Sequence[P]) -> Iterable[Outcome]:
        """Play problems of any shapes as fast as possible, and leave the env as it is."""

    @abstractmethod
    def control_env(self, env: gymnasium.Env) -> AbstractContextManager[ActionSelector]:
        """Provide the actions of one episode of env, which must be reset inside the block."""


@runtime_checkable
class PlayerFactory(Protocol):
    """An agent that supplies its own player."""

    def create_player(self, simulator: Simulator) -> Player:
        """Return the player, or raise ValueError if the agent is for another problem."""


class ServerPlayer[P: Problem](Player[P]):
    """Chooses servers from the simulator's state, and reads no observation."""

    def describe_wrapped_play(self) -> list[str]:
        return ["decides without the wrappers"]

    @abstractmethod
    def start_episode(self, problem: P) -> None:
        """Prepare select_server for the simulator's new episode."""

    @abstractmethod
    def select_server(self) -> int:
        """Return a covering server, or CLOUD, for the simulator's current decision."""

    @contextmanager
    def control_env(self, env: gymnasium.Env) -> Iterator[ActionSelector]:
        simulator = self.simulator
        check_action_space(env)
        current_problem = None

        def select_action(observation: object) -> int:
            nonlocal current_problem
            if simulator.get_problem(0) is not current_problem:
                current_problem = simulator.get_problem(0)
                self.start_episode(current_problem)
            action = convert_to_action(simulator, self.select_server())
            if simulator.state.action_mask[0, action] and _is_masked(env, observation, action):
                warnings.warn(
                    "a wrapper masks an action that the agent chose. It reads the env's state, and "
                    "not the wrapper's mask, so the action is played.",
                    stacklevel=1,
                )
            return action

        yield select_action


def _is_masked(env: gymnasium.Env, observation: object, action: int) -> bool:
    """Return whether env's action_masks() or its observation's mask excludes the action."""
    masks = [env.get_wrapper_attr("action_masks")()]
    if isinstance(observation, Mapping) and "action_mask" in observation:
        masks.append(observation["action_mask"])
    return any(np.ndim(mask) == 1 and not mask[action] for mask in masks)


def check_action_space(env: gymnasium.Env) -> None:
    if env.action_space != env.unwrapped.action_space:
        raise ValueError(
            f"a wrapper changes the action space from {env.unwrapped.action_space} to "
            f"{env.action_space}, so this agent's servers cannot be converted to actions"
        )


def convert_to_action(simulator: Simulator, server: int) -> int:
    """Return the action for a server or CLOUD in the simulator of the caller's env."""
    if is_server_omitted(simulator, server):
        warnings.warn(
            f"the agent chose a server beyond max_candidates={simulator.action_count - 1}. It is "
            "played as the last candidate, although that row of the observation shows another.",
            stacklevel=1,
        )
    return encode_server(simulator, server)


def is_built_in(agent: object) -> bool:
    """Return whether the agent's class is ours, so that an additional call has no side effect."""
    return type(agent).__module__.partition(".")[0] == "agents"


def reset_agent(agent: object) -> None:
    """Call the agent's reset, if it has one."""
    if callable(reset := getattr(agent, "reset", None)):
        reset()
