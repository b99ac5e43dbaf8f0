"""The batched simulator behind every EUA env, trainer and evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from numpy.typing import ArrayLike

from edgegym.backends import Backend, Device, create_backend
from edgegym.jit import Kernel
from edgegym.rendering import Viewer
from edgegym.struct_pointers import point_to_struct
from edgegym.structs import Array, Struct, allocate_struct
from edgegym.user_code import UserCodeError, get_callable_name
from edgegym.validation import check_count
from eua_gym.core.actions import RESET, SKIP
from eua_gym.core.candidates import UNDEMANDED_INVERSE
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET
from eua_gym.feature_observation import (
    FEATURE_KEYS,
    FeatureBuffers,
    FeatureCounts,
    FeatureTables,
    build_feature_rows,
    count_features,
    create_feature_spaces,
    observe_features,
)
from eua_gym.observation import (
    Bounds,
    ObservationConfig,
    create_candidate_spaces,
    create_server_spaces,
)
from eua_gym.protocols import Decision, EpisodeState, Problem, ProblemSource, RolloutConfig

MAX_TOTAL_ROWS = 50_000_000
MAX_RESERVED_STEPS = 1_000_000_000
# Axes whose length varies between problems of one size. Headroom makes their growth rare.
RAGGED_AXES = ("pairs", "waypoints", "decisions")
# Options of make that users may pass to reset by mistake. Other unknown keys are ignored, because
# Gymnasium's checker passes arbitrary ones.
MISPLACED_RESET_OPTIONS = frozenset(
    ["instance", "trace", "generator", "servers", "users", "n_users"]
)
type Observation = dict[str, Array]
type Simulator = BatchedSimulator[Any, Any, Any]  # Of any problem.


class BatchedSimulator[P: Problem, Data: Struct, State: EpisodeState](ABC):
    """Steps many episodes with one kernel call. Each has its own problem and ends on its own.

    `data` holds the loaded problems and `state` the episodes. Both are structs of arrays, and exist
    from the first reset on. A subclass supplies all that is particular to its problem.

    Args:
        scenario: The source of problems.
        objective: What the rewards of an episode sum to.
        observation_options: The observation options that the env was given.
    """

    problem_type: type[P]
    data_type: type[Data]
    state_type: type[State]
    problem_name: ClassVar[str]  # The key of a problem in the options of make and reset.
    info_names: ClassVar[tuple[str, ...]]  # The columns of state.info, "reward" among them.
    candidate_sizes: ClassVar[tuple[int, int]]  # The columns of a candidate, and of the context.
    credit_fields: ClassVar[tuple[str, ...]]  # The state fields that gather_credit reads.
    default_test_size: ClassVar[int]  # The problems of an evaluation.
    test_batch_size: ClassVar[int]  # How many of them are played at once.
    has_time: ClassVar[bool]  # Whether episodes have slots, over which credit is discounted.
    # What refers to the arrays' addresses, and so is made anew when they move.
    bound_attributes: ClassVar[tuple[str, ...]] = (
        "launch_step",
        "host_pointer",
        "kernel_pointers",
        "buffers",
        "first_env_buffers",
    )

    data: Data
    state: State
    _host_data: Data

    def __init__(
        self, scenario: ProblemSource[P], objective: object, observation_options: ObservationConfig
    ) -> None:
        self.scenario = scenario
        self.objective = objective
        self._clear_episodes(1, RolloutConfig(), Backend())
        # Only the user's problems have features, and those have no bounds unless they are fixed.
        problem = scenario.fixed_problem
        if problem is None and scenario.compute_bounds() is None:
            problem = scenario.sample(0)
        self.feature_counts = FeatureCounts() if problem is None else count_features(problem)
        self._configure_observation(observation_options, None)

    # What a problem implements.

    @abstractmethod
    def get_observation_defaults(self, options: ObservationConfig) -> ObservationConfig:
        """Return the default of each observation option of this problem, given the set options."""

    @abstractmethod
    def _create_additional_spaces(self, problem: P, bounds: Bounds) -> dict[str, spaces.Space]:
        """Return the spaces that this problem adds to observation="servers"."""

    @abstractmethod
    def get_step_kernel(self) -> Kernel:
        """Return the kernel, a function of (first, end, data, state, settings)."""

    @abstractmethod
    def create_settings(self) -> Struct:
        """Return the kernel's scalar options."""

    @abstractmethod
    def _get_sizes(self, problem: P) -> dict[str, int]:
        """Return the axis lengths that a problem requires, with "users", "servers" and "R"."""

    @abstractmethod
    def _load_problem(self, data: Data, index: int, problem: P) -> None:
        """Write a problem to row index of the host copy of data."""

    @abstractmethod
    def get_user_cursors(self) -> Array:
        """Return the (num_envs,) state field that identifies each env's current user."""

    def _get_cursor_order(self, index: int) -> np.ndarray | slice:
        """Return the user row of each value of a cursor, for a loaded problem."""
        return slice(None)

    @abstractmethod
    def get_decision(self, env_index: int) -> Decision:
        """Return what the env's next step decides."""

    @abstractmethod
    def get_allocation(self, env_index: int) -> np.ndarray:
        """Return the (n_users,) latest server of each user; -1 is the cloud."""

    @abstractmethod
    def get_fractions(self) -> tuple[str, ...]:
        """Return the info_names that are shares, which tables show in percent."""

    @abstractmethod
    def describe_foresight(self) -> list[str]:
        """Return table notes on what the observation reveals about later users."""

    @abstractmethod
    def find_local_credit_obstacle(self) -> str | None:
        """Return what local credit requires and this env lacks, or None."""

    @abstractmethod
    def compute_local_returns(
        self, discount: float, discount_durations: float | None = None
    ) -> Array:
        """Return (n_problems, samples, n_positions): the return of the servers near a position.

        It requires ended episodes, played with RolloutConfig.record_credit. With has_time, later
        slots are discounted: by discount each, or by 1/e over discount_durations mean stays.
        """

    @abstractmethod
    def gather_credit(self, table: Array, decisions: Mapping[str, Array]) -> Array:
        """Return the (n,) credit of n decisions, from a table (num_envs, n_positions).

        decisions has "env_indices", "action_mask" and credit_fields, as arrays of table's type.
        """

    @abstractmethod
    def render_frame(self, viewer: Viewer, env_index: int) -> np.ndarray | None:
        """Draw an episode with a viewer that has a render mode."""

    def get_episode_length(self, problem: P) -> int | None:
        """Return the number of steps of an episode, or None if it depends on the actions."""
        return None

    def reserve_steps(self) -> int:
        """Make room to record further steps of every episode, and return their number, at least 1.

        A caller that reads the record calls it again after that many steps. It may replace `state`.
        """
        return MAX_RESERVED_STEPS

    def set_slot_metrics(self, functions: Mapping[str, Callable[..., ArrayLike]]) -> None:
        """Add each function's sum over the slots to compute_metrics, from the next reset on."""
        if functions:
            raise ValueError(
                f"slot_metrics requires an online env, not one of {self.problem_name}s; use metrics"
            )

    def list_slot_functions(self) -> Sequence[Callable[..., ArrayLike]]:
        """Return the user's functions of one slot: any objective, and then the metrics."""
        return []

    def get_attribute_getters(self) -> dict[str, Callable[[int], object]]:
        """Return a function of the env index for each episode attribute of the single env."""
        return {
            self.problem_name: self.get_problem,
            "allocation": self.get_allocation,
            "candidate_servers": self.get_candidate_servers,
        }

    # Spaces and copies.

    def _configure_observation(self, options: ObservationConfig, problem: P | None) -> None:
        self.observation_options = options
        self.observation_config = config = options.resolve_defaults(
            self.get_observation_defaults(options), self.problem_name
        )
        if problem is not None:
            self.feature_counts = count_features(problem)
        if config.max_candidates is not None:
            fields = create_candidate_spaces(config.max_candidates, *self.candidate_sizes)
        else:
            bounds = self.scenario.compute_bounds() if problem is None else None
            problem = self.scenario.sample(0) if problem is None else problem
            self._server_shape = problem.servers.shape
            self._bounds = bounds or Bounds.create_widest(problem.servers.shape[1])
            fields = create_server_spaces(len(problem.servers), self._bounds)
            fields |= self._create_additional_spaces(problem, self._bounds)
        self.action_count: int = fields["action_mask"].shape[0]  # type: ignore[index]
        fields |= create_feature_spaces(self.feature_counts, self.action_count - 1)
        self.observation_space = spaces.Dict(fields)
        self.action_space: spaces.Discrete = spaces.Discrete(self.action_count)

    def _clear_episodes(self, num_envs: int, rollout: RolloutConfig, backend: Backend) -> None:
        self.num_envs = num_envs
        self.rollout = rollout
        self.backend = backend
        self.problems: dict[int, P] = {}  # By row of data.
        self.has_pool = False  # Without one, each group of envs has its own row.
        self.sizes: dict[str, int] = {}
        self._feature_tables: FeatureTables | None = None
        self._feature_buffers: FeatureBuffers | None = None
        self.is_stepped_by_env = False  # Whether its caller calls reserve_steps.

    def replicate(
        self, num_envs: int, device: Device | None = None, rollout: RolloutConfig | None = None
    ) -> Self:
        """Return a simulator with the same options and no episodes.

        Args:
            num_envs: The number of episodes.
            device: None for NumPy arrays, or a torch device.
            rollout: How the episodes are run. The default is one env per problem, step by step.
        """
        check_count("num_envs", num_envs, 1, MAX_TOTAL_ROWS)
        simulator = object.__new__(type(self))
        for name, value in self.__getstate__().items():
            if name not in ("data", "state", "_host_data"):
                setattr(simulator, name, value)
        simulator._clear_episodes(num_envs, rollout or RolloutConfig(), create_backend(device))
        return simulator

    def adapt_to_policy(self, policy: ObservationConfig, problem: P | None = None) -> Self:
        """Return a simulator of the same problems and objective, with a policy's observation.

        Args:
            policy: The policy's options. See ObservationConfig.adapt_to_policy.
            problem: A problem that the spaces must fit. The default is the scenario's.
        """
        simulator = self.replicate(1)
        simulator._configure_observation(self.observation_options.adapt_to_policy(policy), problem)
        return simulator

    # Problems.

    def find_incompatibility(self, problem: P, check_bounds: bool = True) -> str | None:
        """Return why a problem does not fit the spaces, or None."""
        if (counts := count_features(problem)) != self.feature_counts:
            return (
                f"it has {tuple(counts)} user and server features, not {tuple(self.feature_counts)}"
            )
        if self.observation_config.has_candidates:
            return None
        if problem.servers.shape != self._server_shape:
            return f"its servers have shape {problem.servers.shape}, not {self._server_shape}"
        if check_bounds and not self._bounds.contains_rows(problem.users, problem.servers):
            low, high = self._bounds
            return f"x, y, radius and resources must lie from {low.tolist()} to {high.tolist()}"
        return None

    def sample_problem(
        self, rng: np.random.Generator, options: Mapping[str, object] | None = None
    ) -> P:
        """Return the problem in reset's options, or else a new one. It fits the spaces."""
        name = self.problem_name
        options = options or {}
        if misplaced := sorted(options.keys() & MISPLACED_RESET_OPTIONS - {name}):
            raise ValueError(f"reset takes only the option {name!r}, got {misplaced[0]!r}")
        problem = options.get(name)
        if problem is None:
            sampled = self.scenario.sample(rng)
            if reason := self.find_incompatibility(sampled, check_bounds=False):
                raise UserCodeError(
                    f"generator {get_callable_name(self.scenario.generator)} changed the shape of "
                    f"its {name}s: {reason}.{self._suggest_candidates(sampled)}"
                )
            return sampled
        if not isinstance(problem, self.problem_type):
            type_name = self.problem_type.__name__
            raise ValueError(f'options["{name}"] must be an eua_gym.{type_name}, got {problem!r}')
        if reason := self.find_incompatibility(problem):
            raise ValueError(
                f"the {name} does not fit this env's spaces: {reason}. Pass {name}= to "
                f"gymnasium.make.{self._suggest_candidates(problem)}"
            )
        return problem

    def _suggest_candidates(self, problem: P) -> str:
        if count_features(problem) != self.feature_counts:
            return ""
        return ' With observation="candidates", any shape fits.'

    def load_problems(self, problems: Sequence[P], indices: Sequence[int] | None = None) -> None:
        """Replace the rows indices of data (default: from 0). Their envs require a RESET next."""
        indices = range(len(problems)) if indices is None else indices
        problem_count = self.num_envs // self.rollout.samples
        if self.has_pool:
            problem_count = self.sizes.get("problems", len(problems))
            if max(indices) >= problem_count:  # A refresh. Headroom makes the growth rare.
                problem_count = max(max(indices) + 1, problem_count + problem_count // 2)
        self._reserve_arrays([self._get_sizes(problem) for problem in problems], problem_count)
        for index, problem in zip(indices, problems, strict=True):
            self._load_problem(self._host_data, index, problem)
            self.problems[index] = problem
            if self._feature_tables is not None:
                rows_by_table = build_feature_rows(problem, self._get_cursor_order(index))
                for table, values in zip(self._feature_tables, rows_by_table, strict=True):
                    table[index, : len(values)] = self.backend.from_numpy(values)
        if self.data is not self._host_data:
            rows = slice(None) if len(indices) == problem_count else list(indices)
            for array, host_array in zip(self.data, self._host_data, strict=True):
                array[rows] = self.backend.from_numpy(host_array[rows])

    def check_pool_row_count(self, size: int, problem: P) -> None:
        """Raise ValueError if a pool of size problems like this one exceeds the size limit."""
        self._check_row_count(size, self._get_sizes(problem), is_pool=True)

    def load_pool(self, problems: Sequence[P]) -> None:
        """Load problems as the first rows of data. state.problem_index then selects among them."""
        self.has_pool = True
        self.load_problems(problems)

    def _get_observation_sizes(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Return the axis lengths of the observation buffers, given those of the problems."""
        config = self.observation_config
        return {
            "actions": self.action_count,
            "candidates": config.max_candidates or 1,
            "FEATURES": self.candidate_sizes[0],
            "CONTEXT": self.candidate_sizes[1],
            "observed_servers": 1 if config.has_candidates else sizes["servers"],
            "USER_COLUMNS": DEMAND_OFFSET + sizes["R"],
            "SERVER_COLUMNS": CAPACITY_OFFSET + sizes["R"] + 1,
        }

    def _reserve_arrays(self, requirements: list[dict[str, int]], problem_count: int) -> None:
        """Grow the arrays to the required axis lengths. Running episodes are preserved."""
        sizes = self.sizes | {"envs": self.num_envs, "problems": problem_count}
        for required in requirements:
            for axis, length in required.items():
                if length > sizes.get(axis, 0):
                    sizes[axis] = length + length // 8 if axis in RAGGED_AXES else length
        if sizes == self.sizes:
            return
        self._check_row_count(problem_count, sizes, self.has_pool)
        sizes |= self._get_observation_sizes(sizes)
        has_arrays = bool(self.sizes)
        host_data = allocate_struct(
            self.data_type, sizes, Backend(), self._host_data if has_arrays else None
        )
        if self.backend.device is None:
            self.data = host_data
        else:
            self.data = allocate_struct(
                self.data_type, sizes, self.backend, self.data if has_arrays else None
            )
        self._host_data = host_data
        self.state = allocate_struct(
            self.state_type, sizes, self.backend, self.state if has_arrays else None
        )
        if not has_arrays and not self.has_pool:
            groups = np.arange(self.num_envs) // self.rollout.samples
            self.state.problem_index[:] = self.backend.from_numpy(groups)
        if any(self.feature_counts):
            self._reserve_feature_arrays(sizes)
        self._initialize_resources(self.sizes.get("R", 0))
        self.sizes = sizes
        self._bind_arrays()

    def _initialize_resources(self, first_resource: int) -> None:
        """Initialize the new columns from first_resource on, which no loaded problem has."""
        self.state.inverse_references[..., first_resource:] = UNDEMANDED_INVERSE

    def _check_row_count(self, problem_count: int, sizes: Mapping[str, int], is_pool: bool) -> None:
        row_count = problem_count * sizes["users"] + self.num_envs * sizes["servers"]
        if row_count > MAX_TOTAL_ROWS:
            is_pool_larger = is_pool and 2 * problem_count * sizes["users"] > row_count
            option = f"num_envs={self.num_envs:,}"
            if is_pool_larger:
                option = f"problem_pool={problem_count:,}"
            raise ValueError(
                f"{option} requires {row_count:,} rows of users and servers, as each problem is "
                f"padded to the largest, of {sizes['users']:,} users; the limit is "
                f"{MAX_TOTAL_ROWS:,}"
            )

    def _reserve_feature_arrays(self, sizes: Mapping[str, int]) -> None:
        """A kind of feature that is absent has one column, which is not observed."""
        feature_sizes = {
            **sizes,
            "user_bounds": sizes["users"] + 1,
            "feature_rows": self.action_count - 1,
            "USER_FEATURES": max(self.feature_counts.user, 1),
            "SERVER_FEATURES": max(self.feature_counts.server, 1),
        }
        backend = self.backend
        self._feature_tables = allocate_struct(
            FeatureTables, feature_sizes, backend, self._feature_tables
        )
        self._feature_buffers = allocate_struct(
            FeatureBuffers, feature_sizes, backend, self._feature_buffers
        )

    @cached_property
    def launch_step(self) -> Callable[[], object]:
        """Runs the step kernel, which is compiled on first use, and then observes any features."""
        launch_step = self.backend.bind_kernel(
            self.get_step_kernel(), self.num_envs, self.data, self.state, self.create_settings()
        )
        if self._feature_tables is None:
            return launch_step
        launch_observation = self.backend.bind_kernel(
            observe_features,
            self.num_envs,
            self._feature_tables,
            self._feature_buffers,
            self.get_user_cursors(),
            self.state.candidate_servers,
            self.state.candidate_count,
            self.state.problem_index,
            int(self.observation_config.has_candidates),
        )

        def launch_both() -> None:
            launch_step()
            launch_observation()

        return launch_both

    @cached_property
    def host_pointer(self) -> Data:
        """The host copy of data, as an argument of the kernels that load problems."""
        return point_to_struct(self._host_data)

    @cached_property
    def kernel_pointers(self) -> tuple[Data, State, Any]:
        """Data, state and settings of a NumPy simulator, as arguments of an agent's kernel."""
        settings = self.create_settings()
        return self.host_pointer, point_to_struct(self.state), point_to_struct(settings)

    def _bind_arrays(self) -> None:
        for name in self.bound_attributes:
            vars(self).pop(name, None)
        # The live observation buffers, which every step overwrites.
        self.buffers: Observation = {
            key: getattr(self._feature_buffers if key in FEATURE_KEYS else self.state, key)
            for key in self.observation_space
        }
        self.first_env_buffers = [(key, array[0]) for key, array in self.buffers.items()]

    # Episodes.

    def reset(self, problems: Sequence[P], indices: Sequence[int] | None = None) -> None:
        """Start episodes on problems, at indices (default: all). Other episodes are unchanged."""
        self.load_problems(problems, indices)
        actions = self.state.actions.reshape(-1, self.rollout.samples)
        if indices is None:
            actions[:] = RESET
        else:
            actions[:] = SKIP
            actions[list(indices)] = RESET
        self.step()

    def reset_to_rows(self, rows: np.ndarray) -> None:
        """Start the episodes of each group of envs on one of rows (n_groups,) of the pool."""
        self.state.problem_index[:] = self.backend.from_numpy(rows.repeat(self.rollout.samples))
        self.state.actions[:] = RESET
        self.step()

    def step(self) -> None:
        """Apply state.actions. A terminated env stays as it is, with a reward of 0."""
        self.launch_step()

    def require_reset(self) -> Self:
        if not self.sizes:
            raise ResetNeeded("there is no episode yet: call reset() first")
        return self

    def get_problem(self, env_index: int) -> P:
        return self.require_reset().problems[self.get_problem_index(env_index)]

    def get_problem_index(self, env_index: int) -> int:
        """Return the env's row of data. With a pool, that reads the device."""
        if self.has_pool:
            return int(self.state.problem_index[env_index])
        return env_index // self.rollout.samples

    def list_group_problems(self) -> list[P]:
        """Return the problem of each group of rollout.samples envs."""
        rows = self.backend.to_numpy(self.state.problem_index[:: self.rollout.samples])
        return [self.problems[row] for row in rows.tolist()]

    def get_candidate_servers(self, env_index: int) -> np.ndarray:
        """Return the (K,) server of each candidate row; -1 for an unused row."""
        if not self.observation_config.has_candidates:
            raise AttributeError('candidate_servers requires observation="candidates"')
        state = self.require_reset().state
        servers = self.backend.to_numpy(state.candidate_servers[env_index]).copy()
        servers[int(state.candidate_count[env_index]) :] = -1
        return servers

    def compute_returns(self) -> np.ndarray:
        """Return the (num_envs,) objective values of the episodes so far."""
        return self.backend.to_numpy(self.state.info)[:, self.info_names.index("reward")].copy()

    def compute_metrics(self) -> list[dict[str, float]]:
        """Return each episode's value so far for each of info_names."""
        rows = self.backend.to_numpy(self.state.info).tolist()
        return [
            dict(zip(self.info_names, row, strict=True)) | {"reward": value}
            for row, value in zip(rows, self.compute_returns().tolist(), strict=True)
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in self.bound_attributes
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.sizes:
            self._bind_arrays()
