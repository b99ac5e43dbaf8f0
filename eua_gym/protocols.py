"""What the shared simulator and envs require of a problem's package."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from edgegym.structs import Array, Struct
from eua_gym.observation import Bounds

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

type Seed = int | np.random.Generator | None


class Problem(Protocol):
    """What one episode plays, such as an Instance or a Trace."""

    @property
    def users(self) -> np.ndarray:
        """(n_users, 2 + R) x, y and demands."""

    @property
    def servers(self) -> np.ndarray:
        """(n_servers, 3 + R) x, y, radius and capacities."""

    @property
    def user_features(self) -> np.ndarray | None:
        """(n_users, A), or None."""

    @property
    def server_features(self) -> np.ndarray | None:
        """(n_servers, B), or None."""


class ProblemSource[P: Problem](Protocol):
    """An env's scenario."""

    @property
    def config(self) -> DataclassInstance:
        """A frozen dataclass of the options that select the problems."""

    @property
    def generator(self) -> object:
        """The function that samples problems, or None."""

    @property
    def fixed_problem(self) -> P | None:
        """The problem of every episode, if there is only one."""

    def sample(self, seed: Seed = None) -> P:
        """Return the problem of env.reset(seed=seed)."""

    def compute_bounds(self) -> Bounds | None:
        """Return bounds that hold for all problems, if any are known."""


class EpisodeState(Struct, Protocol):
    """The fields that every problem's state has, each with a leading env axis."""

    @property
    def problem_index(self) -> Array: ...
    @property
    def actions(self) -> Array: ...
    @property
    def rewards(self) -> Array: ...
    @property
    def terminated(self) -> Array: ...
    @property
    def illegal_actions(self) -> Array: ...
    @property
    def info(self) -> Array: ...
    @property
    def load(self) -> Array: ...
    @property
    def inverse_references(self) -> Array: ...
    @property
    def candidate_count(self) -> Array: ...
    @property
    def candidate_servers(self) -> Array: ...
    @property
    def action_mask(self) -> Array: ...


class Decision(NamedTuple):
    """What the next step of an episode decides."""

    user: int  # A row of the problem's users.
    slot: int  # 0 in a problem without time.


class RolloutConfig(NamedTuple):
    """How a trainer or an evaluation runs a simulator. No option changes an episode's outcome."""

    samples: int = 1  # The consecutive envs that play each problem.
    skip_forced_steps: bool = False  # Whether a step also plays those with one legal action.
    record_credit: bool = False  # Whether compute_local_returns will be called.
