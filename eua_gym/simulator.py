"""The batched simulator behind every EUA env, trainer and evaluation."""

import copy
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from edgegym.backends import Backend, create_backend
from edgegym.jit import inline
from edgegym.rendering import Viewer
from edgegym.structs import allocate_struct
from edgegym.user_code import UserCodeError, get_callable_name
from edgegym.validation import MAX_VALUE, check_choice, check_count
from eua_gym.core import rules
from eua_gym.core.candidates import COVERS, FEATURE_BOUND, MAX_CANDIDATES_LIMIT, UNDEMANDED_INVERSE
from eua_gym.core.instance import RADIUS_COLUMN

# Values of state.actions that the step kernel treats as commands.
SKIP, RESET = -1, -2
MAX_TOTAL_ROWS = 50_000_000
type Observation = dict[str, Any]


class BatchedSimulator(ABC):
    """Steps many episodes with one kernel call. Each has its own problem and ends on its own.

    A problem is an Instance or a Trace. `data` holds the loaded problems and `state` the episodes;
    both are structs of arrays. Each problem is played by `samples` consecutive envs.
    """

    problem_type: ClassVar[type]
    problem_name: ClassVar[str]  # The key of a problem in reset's options.
    data_type: ClassVar[type]
    state_type: ClassVar[type]
    info_names: ClassVar[tuple[str, ...]]  # The columns of state.info.
    scene_path: ClassVar[str]  # "module:class" of the Scene that draws a problem.

    observation_space: spaces.Dict
    action_space: spaces.Discrete
    settings: Any  # A NamedTuple of integers for the kernel.
    objective: Any
    fixed_shape: tuple[int, ...] | None = None  # Of the servers array, if the spaces depend on it.
    data: Any = None
    _host_data: Any = None
    state: Any = None

    def __init__(self, scenario: Any, observation: str, max_candidates: int, cloud: str) -> None:
        check_choice("observation", observation, ("servers", "candidates"))
        check_count("max_candidates", max_candidates, 1, MAX_CANDIDATES_LIMIT)
        check_choice("cloud", cloud, ("always", "last_resort"))
        self.scenario, self.observation, self.cloud = scenario, observation, cloud
        self.max_candidates = max_candidates
        self._clear(1, 1, Backend())

    def _clear(self, num_envs: int, samples: int, backend: Backend) -> None:
        self.num_envs, self.samples, self.backend = num_envs, samples, backend
        self.problems: list[Any] = [None] * (num_envs // samples)
        self.data = self.state = self._host_data = None
        self.sizes: dict[str, int] = {}

    def replicate(
        self, num_envs: int, device: Any = None, samples: int = 1, **settings: int
    ) -> Self:
        """Return a simulator with the same options and no episodes.

        Args:
            num_envs: The number of episodes.
            device: None for NumPy arrays, or a torch device.
            samples: The number of episodes per problem.
            settings: Fields of `settings` to replace.
        """
        check_count("num_envs", num_envs, 1, MAX_TOTAL_ROWS)
        simulator = copy.copy(self)
        simulator.settings = self.settings._replace(samples=samples, **settings)
        simulator._clear(num_envs, samples, create_backend(device))
        return simulator

    @abstractmethod
    def get_step_kernel(self) -> Any:
        """Return the kernel, a function of (data, state, settings)."""

    def _get_observation_sizes(self, sizes: dict[str, int]) -> dict[str, int]:
        """Return the axis lengths of the observation buffers, given those of the problems."""
        shape = self.observation_space.spaces.get("candidates", spaces.MultiBinary((1, 1))).shape
        n_candidates, n_features = shape or ()
        return {
            "actions": int(self.action_space.n),
            "candidates": n_candidates,
            "features": n_features,
            "observed_servers": sizes["servers"] if self.observation == "servers" else 1,
            "user_columns": sizes["R"] + 2,
            "server_columns": sizes["R"] + 4,
        }

    @abstractmethod
    def _get_sizes(self, problem: Any) -> dict[str, int]:
        """Return the axis lengths that a problem requires."""

    @abstractmethod
    def _load_problem(self, data: Any, index: int, problem: Any) -> None:
        """Write a problem to row index of the host copy of data."""

    @abstractmethod
    def get_allocation(self, env_index: int) -> np.ndarray:
        """Return the (n_users,) server of each user; -1 is the cloud."""

    @abstractmethod
    def get_frame(self, env_index: int) -> tuple[Any, ...]:
        """Return the arguments of the scene's update_artists."""

    def _find_incompatibility(self, problem: Any, check_bounds: bool) -> str | None:
        """Return why a problem does not fit the spaces, or None."""
        if self.fixed_shape is None:
            return None
        if problem.servers.shape != self.fixed_shape:
            return f"its servers have shape {problem.servers.shape}, not {self.fixed_shape}"
        if check_bounds:
            low, high = self._bounds
            users = np.insert(problem.users, RADIUS_COLUMN, 0, axis=1)
            rows = np.concatenate([users, problem.servers])
            if (rows < low).any() or (rows > high).any():
                return f"x, y, radius and resources must lie from {low.tolist()} to {high.tolist()}"
        return None

    def _create_server_spaces(self, problem: Any, bounds: Any = None) -> dict[str, spaces.Space]:
        """Return the spaces of observation="servers", which fix the shape of problem.servers."""
        self.fixed_shape = n_servers, n_columns = problem.servers.shape
        if bounds is None:
            bounds = (
                np.where(np.arange(n_columns) < 2, -MAX_VALUE, 0),
                np.full(n_columns, MAX_VALUE),
            )
        self._bounds = low, high = bounds
        self.action_space = spaces.Discrete(n_servers + 1)
        return {
            "user": create_box(np.delete(low, RADIUS_COLUMN), np.delete(high, RADIUS_COLUMN)),
            "servers": create_box(np.append(low, 0), np.append(high, 1), n_servers),
            "action_mask": spaces.MultiBinary(n_servers + 1),
        }

    def _create_candidate_spaces(self, n_features: int, n_context: int) -> dict[str, spaces.Space]:
        count = self.max_candidates
        self.action_space = spaces.Discrete(count + 1)
        return {
            "candidates": spaces.Box(
                -FEATURE_BOUND, FEATURE_BOUND, (count, n_features), np.float32
            ),
            "context": spaces.Box(-FEATURE_BOUND, FEATURE_BOUND, (n_context,), np.float32),
            "action_mask": spaces.MultiBinary(count + 1),
        }

    def sample_problem(self, rng: np.random.Generator, options: dict | None = None) -> Any:
        """Return the problem in reset's options, or else a new one. It fits the spaces."""
        name = self.problem_name
        if options and (unknown := options.keys() - {name}):
            # Gymnasium's and PettingZoo's checkers pass arbitrary keys, so only near misses raise.
            for key in unknown & {"instance", "trace", "generator", "servers", "users", "n_users"}:
                raise ValueError(f"reset takes only the option {name!r}, got {key!r}")
        problem = (options or {}).get(name)
        if problem is None:
            problem = self.scenario.sample(rng)
            if reason := self._find_incompatibility(problem, check_bounds=False):
                raise UserCodeError(
                    f"generator {get_callable_name(self.scenario.generator)} changed the shape of "
                    f'its {name}s: {reason}. Use observation="candidates", which allows any shape.'
                )
        elif not isinstance(problem, self.problem_type):
            type_name = self.problem_type.__name__
            raise ValueError(f'options["{name}"] must be an eua_gym.{type_name}, got {problem!r}')
        elif reason := self._find_incompatibility(problem, check_bounds=True):
            raise ValueError(
                f"the {name} does not fit this env's spaces: {reason}. Pass {name}= to "
                'gymnasium.make, or use observation="candidates", which allows any shape.'
            )
        return problem

    def load_problems(self, problems: Sequence[Any], indices: Sequence[int] | None = None) -> None:
        """Replace the problems at indices (default: all). Their envs require a RESET next."""
        indices = range(len(self.problems)) if indices is None else indices
        self._reserve([self._get_sizes(problem) for problem in problems])
        for index, problem in zip(indices, problems, strict=True):
            self._load_problem(self._host_data, index, problem)
            self.problems[index] = problem
        if self.data is not self._host_data:
            rows = slice(None) if len(indices) == len(self.problems) else list(indices)
            for array, host_array in zip(self.data, self._host_data, strict=True):
                array[rows] = self.backend.from_numpy(host_array[rows])

    def _reserve(self, requirements: list[dict[str, int]]) -> None:
        """Grow the arrays to the required axis lengths. Running episodes are preserved."""
        sizes = self.sizes | {"envs": self.num_envs, "problems": len(self.problems)}
        for required in requirements:
            for axis, length in required.items():
                if length > sizes.get(axis, 0):
                    # Ragged axes get headroom, so that growth is rare.
                    sizes[axis] = length + length // 8 * (axis in ("pairs", "waypoints"))
        if sizes == self.sizes:
            return
        row_count = len(self.problems) * sizes["users"] + self.num_envs * sizes["servers"]
        if row_count > MAX_TOTAL_ROWS:
            raise ValueError(
                f"num_envs={self.num_envs:,} requires {row_count:,} rows of users and servers; "
                f"the limit is {MAX_TOTAL_ROWS:,}"
            )
        sizes |= self._get_observation_sizes(sizes)
        backend, resource_count, self.sizes = self.backend, self.sizes.get("R", 0), sizes
        self._host_data = allocate_struct(self.data_type, sizes, Backend(), self._host_data)
        if backend.device is None:
            self.data = self._host_data
        else:
            self.data = allocate_struct(self.data_type, sizes, backend, self.data)
        self.state = allocate_struct(self.state_type, sizes, backend, self.state)
        self.state.inverse_references[..., resource_count:] = UNDEMANDED_INVERSE  # New columns.
        self._bind_kernel()

    def _bind_kernel(self) -> None:
        self.launch_step: Callable[[], None] = self.backend.bind_kernel(
            self.get_step_kernel(), self.num_envs, self.data, self.state, self.settings
        )
        # The live observation buffers, which every step overwrites.
        self.buffers = {key: getattr(self.state, key) for key in self.observation_space}
        self.first_env_buffers = [(key, array[0]) for key, array in self.buffers.items()]

    def reset(self, problems: Sequence[Any], indices: Sequence[int] | None = None) -> None:
        """Start episodes on problems, at indices (default: all). Other episodes are unchanged."""
        self.load_problems(problems, indices)
        actions = self.state.actions.reshape(-1, self.samples)
        actions[:] = RESET if indices is None else SKIP
        if indices is not None:
            actions[list(indices)] = RESET
        self.step()

    def step(self) -> None:
        """Apply state.actions. A terminated env stays as it is, with a reward of 0."""
        self.launch_step()

    def get_problem(self, env_index: int) -> Any:
        return self.require_reset().problems[env_index // self.samples]

    def get_candidate_servers(self, env_index: int) -> np.ndarray:
        """Return the (K,) server of each candidate row; -1 for an unused row."""
        if self.observation != "candidates":
            raise AttributeError('candidate_servers requires observation="candidates"')
        state, to_numpy = self.require_reset().state, self.backend.to_numpy
        is_used = to_numpy(state.candidates[env_index, :, COVERS]) > 0
        return np.where(is_used, to_numpy(state.candidate_servers[env_index]), -1)

    def render_frame(self, viewer: Viewer, env_index: int) -> np.ndarray | None:
        if viewer.mode is None:
            return None
        problem, frame = self.get_problem(env_index), self.get_frame(env_index)
        return viewer.render_frame(pkgutil.resolve_name(self.scene_path), problem, *frame)

    def compute_returns(self) -> np.ndarray:
        """Return the (num_envs,) objective values of the episodes so far."""
        return self.backend.to_numpy(self.state.info)[:, self.info_names.index("reward")].copy()

    def get_terminated(self) -> np.ndarray:
        """Return the (num_envs,) bool terminations on the host."""
        return self.backend.to_numpy(self.state.terminated).copy()

    def get_episode_length(self, problem: Any) -> int | None:
        """Return the number of steps of an episode, or None if it depends on the actions."""
        return None

    def require_reset(self) -> Self:
        if self.state is None:
            raise ResetNeeded("there is no episode yet: call reset() first")
        return self

    def __getstate__(self) -> dict[str, Any]:
        derived = ("launch_step", "buffers", "first_env_buffers")
        return {name: value for name, value in vars(self).items() if name not in derived}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.state is not None:
            self._bind_kernel()


def create_box(low: np.ndarray, high: np.ndarray, *leading_shape: int) -> spaces.Box:
    """Return a float32 box whose last axis has the bounds low and high, both (n_columns,)."""
    shape = (*leading_shape, len(low))
    return spaces.Box(np.full(shape, low, np.float32), np.full(shape, high, np.float32))


@inline
def decode_action(state: Any, settings: Any, env: int, action: int) -> int:
    """Return the server of an action, or CLOUD. A masked action is counted and means CLOUD."""
    cloud = state.action_mask.shape[1] - 1
    if action > cloud or not state.action_mask[env, action]:
        state.illegal_actions[env] += 1
        return rules.CLOUD
    if action == cloud:
        return rules.CLOUD
    return state.candidate_servers[env, action] if settings.observe_candidates else action
