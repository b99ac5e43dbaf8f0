"""The simulator of the static problem."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from edgegym.jit import Kernel
from edgegym.rendering import Viewer
from edgegym.structs import Array
from edgegym.threads import map_in_threads
from edgegym.validation import check_choice
from eua_gym.core import rules
from eua_gym.core.actions import RESET, SKIP
from eua_gym.core.candidates import UNDEMANDED_INVERSE, CandidateField, ContextField
from eua_gym.core.instance import DEMAND_OFFSET, Instance
from eua_gym.core.objectives import (
    DEFAULT_SERVER_COST,
    CompiledObjective,
    Objective,
    ObjectiveTerms,
    UtilizationObjective,
    call_scalar_function,
    resolve_objective,
)
from eua_gym.core.score import score
from eua_gym.generators.scenario import Scenario
from eua_gym.observation import Bounds, ObservationConfig
from eua_gym.protocols import Decision
from eua_gym.simulator import BatchedSimulator
from eua_gym.static import kernels
from eua_gym.static.credit import compute_local_rewards
from eua_gym.static.dense_credit import DenseCredit
from eua_gym.static.loading import load_instance, load_pair_features
from eua_gym.static.state import InfoField, PairField, StaticData, StaticSettings, StaticState

MAX_DENSE_CREDIT_PAIRS = 2**26  # With more, a device's local credit is computed on the host.


class StaticSimulator(BatchedSimulator[Instance, StaticData, StaticState]):
    """One step allocates one user. EUAEnv documents the arguments."""

    problem_type = Instance
    data_type = StaticData
    state_type = StaticState
    problem_name = "instance"
    info_names = tuple(field.name.lower() for field in InfoField)
    candidate_sizes = (len(CandidateField), len(ContextField))
    credit_fields = ("step_index",)
    default_test_size = 1000
    test_batch_size = 250
    has_time = False
    bound_attributes = (*BatchedSimulator.bound_attributes, "_dense_credit")

    scenario: Scenario
    objective: Objective

    def __init__(
        self,
        scenario: Scenario,
        observation_options: ObservationConfig,
        objective: Objective | None = None,
        utilization_weight: float | None = None,
        reward: str = "terminal",
    ) -> None:
        check_choice("reward", reward, ("terminal", "dense"))
        self.has_dense_reward = reward == "dense"
        self.is_objective_explicit = objective is not None
        objective = resolve_objective(objective, utilization_weight)
        self.is_objective_compiled = isinstance(objective, CompiledObjective)
        super().__init__(scenario, objective, observation_options)

    def get_observation_defaults(self, options: ObservationConfig) -> ObservationConfig:
        if options.observe_users and options.has_candidates:
            raise ValueError('observe_users=True requires observation="servers"')
        masks_cloud = options.has_candidates and isinstance(self.objective, UtilizationObjective)
        return ObservationConfig(
            cloud="last_resort" if masks_cloud else "always",
            mask="feasible",
            order="ascending",
            observe_users=False,
            observe_objective=self.is_objective_compiled,
            observe_server_costs=True,
        )

    def _create_additional_spaces(
        self, problem: Instance, bounds: Bounds
    ) -> dict[str, spaces.Space]:
        if not self.observation_config.observe_users:
            return {}
        self._observed_user_count = problem.n_users
        return {"users": bounds.drop_radius().append_flag().create_box(problem.n_users)}

    def get_step_kernel(self) -> Kernel:
        if self.observation_config.has_candidates:
            return kernels.step_with_candidates
        return kernels.step_with_servers

    def create_settings(self) -> StaticSettings:
        config = self.observation_config
        return StaticSettings(
            observe_candidates=int(config.has_candidates),
            observe_users=int(bool(config.observe_users)),
            observe_objective=int(bool(config.observe_objective)),
            observe_later_users=int(config.order == "ascending"),
            dense_reward=int(self.has_dense_reward),
            check_capacity=int(config.mask == "feasible"),
            cloud_is_last_resort=int(config.cloud == "last_resort"),
            samples=int(self.rollout.samples),
            skip_forced_steps=int(self.rollout.skip_forced_steps),
        )

    def find_incompatibility(self, problem: Instance, check_bounds: bool = True) -> str | None:
        if self.observation_config.observe_users and problem.n_users != self._observed_user_count:
            return f"it has {problem.n_users} users, not {self._observed_user_count}"
        return super().find_incompatibility(problem, check_bounds)

    def _get_sizes(self, problem: Instance) -> dict[str, int]:
        return {
            "users": problem.n_users,
            "user_bounds": problem.n_users + 1,
            "pairs": len(problem.coverage.server_indices) + 1,
            "servers": problem.n_servers,
            "R": problem.n_resources,
        }

    def _get_observation_sizes(self, sizes: Mapping[str, int]) -> dict[str, int]:
        config = self.observation_config
        return super()._get_observation_sizes(sizes) | {
            "PAIR_FEATURES": len(PairField) if config.has_candidates else 1,
            "observed_users": sizes["users"] if config.observe_users else 1,
            "USER_TABLE_COLUMNS": DEMAND_OFFSET + sizes["R"] + 1,
        }

    def _initialize_resources(self, first_resource: int) -> None:
        super()._initialize_resources(first_resource)
        for data in (self._host_data, self.data):  # A pool's earlier rows are not loaded again.
            data.inverse_references[..., first_resource:] = UNDEMANDED_INVERSE

    def _load_problem(self, data: StaticData, index: int, problem: Instance) -> None:
        if isinstance(self.objective, CompiledObjective):
            terms = self.objective.get_terms(problem)
        else:  # step adds the function's values.
            terms = ObjectiveTerms(np.zeros(problem.n_users), np.zeros(problem.n_servers), 0.0, 0.0)
        is_ascending = self.observation_config.order == "ascending"
        order = problem.compute_ascending_order() if is_ascending else np.arange(problem.n_users)
        indptr, server_indices = problem.coverage
        load_instance(
            self.host_pointer,
            index,
            problem.users,
            problem.servers,
            indptr,
            server_indices,
            order,
            terms.user_values,
        )
        data.server_costs[index, : problem.n_servers] = terms.server_costs
        if not self.observation_config.observe_objective:
            data.relative_costs[index, : problem.n_servers] = self._get_relative_costs(problem)
        data.distance_cost[index] = terms.distance_cost
        data.utilization_weight[index] = terms.utilization_weight
        if self.observation_config.has_candidates:
            load_pair_features(self.host_pointer, index, is_ascending)

    def _get_relative_costs(self, instance: Instance) -> np.ndarray | float:
        """Return the (n_servers,) costs in user values, as if their mean were the default cost."""
        costs = instance.server_costs
        if costs is None or not costs.any() or not self.observation_config.observe_server_costs:
            return 0.0
        return DEFAULT_SERVER_COST * costs / costs.mean()

    def get_episode_length(self, problem: Instance) -> int:
        return problem.n_users

    def step(self) -> None:
        if self.is_objective_compiled:
            self.launch_step()
            return
        # The kernel's own objective is 0, so the function's values are added on the host.
        state = self.state
        to_numpy = self.backend.to_numpy
        actions = to_numpy(state.actions)
        returns = to_numpy(state.info)[:, InfoField.REWARD].copy()
        returns[actions == RESET] = 0
        is_stepping = (actions != SKIP) & (actions != RESET) & ~to_numpy(state.terminated)
        self.launch_step()
        is_due = is_stepping & (to_numpy(state.terminated) | self.has_dense_reward)
        new_returns = returns.copy()
        new_returns[is_due] = self._evaluate_objective(np.flatnonzero(is_due).tolist())
        state.rewards[:] = self.backend.from_numpy(new_returns - returns)
        state.info[:, int(InfoField.REWARD)] = self.backend.from_numpy(new_returns)

    def compute_returns(self) -> np.ndarray:
        if self.is_objective_compiled:
            return super().compute_returns()
        return np.array(self._evaluate_objective(range(self.num_envs)))

    def _evaluate_objective(self, env_indices: Sequence[int]) -> list[float]:
        """Call the objective function on the current allocation of each of env_indices."""
        return [
            call_scalar_function(self.objective, self.get_problem(env), self.get_allocation(env))
            for env in env_indices
        ]

    def measure_allocation(self, instance: Instance, allocation: ArrayLike) -> dict[str, float]:
        """Return compute_metrics of an episode that ends in allocation (n_users,), unplayed."""
        if type(self.objective) is UtilizationObjective:
            return vars(score(instance, allocation, self.objective.utilization_weight))
        metrics = vars(score(instance, allocation))
        reward = call_scalar_function(self.objective, instance, np.asarray(allocation))
        return metrics | {"reward": reward}

    def get_order(self, env_index: int) -> np.ndarray:
        """Return the (n_users,) row of instance.users that each step allocates."""
        return self._get_cursor_order(self.require_reset().get_problem_index(env_index))

    def get_user_cursors(self) -> Array:
        return self.state.step_index

    def _get_cursor_order(self, index: int) -> np.ndarray:
        return self._host_data.user_rows[index, : self.problems[index].n_users].astype(np.int64)

    def get_decision(self, env_index: int) -> Decision:
        step = int(self.state.step_index[env_index])
        return Decision(int(self._host_data.user_rows[self.get_problem_index(env_index), step]), 0)

    def get_allocation(self, env_index: int) -> np.ndarray:
        order = self.get_order(env_index)
        step_count = int(self.state.step_index[env_index])
        servers = self.backend.to_numpy(self.state.allocation[env_index, :step_count])
        allocation = np.full(len(order), rules.CLOUD)
        allocation[order[:step_count]] = servers
        return allocation

    def get_attribute_getters(self) -> dict[str, Callable[[int], object]]:
        return super().get_attribute_getters() | {"order": self.get_order}

    def get_fractions(self) -> tuple[str, ...]:
        shares = ("allocated", "servers_used", "utilization")
        return (*shares, "reward") if isinstance(self.objective, UtilizationObjective) else shares

    def describe_foresight(self) -> list[str]:
        config = self.observation_config
        sees_later_users = config.order == "ascending" or config.observe_users
        return ["sees whole instance"] if sees_later_users else []

    def find_local_credit_obstacle(self) -> str | None:
        return None if self.is_objective_compiled else "a LinearObjective or the paper's R"

    def compute_local_returns(
        self, discount: float, discount_durations: float | None = None
    ) -> Array:
        """A position is a step."""
        pair_count = max(self.sizes["users"], self.sizes["servers"]) * self.sizes["servers"]
        dense_size = pair_count * self.num_envs // self.rollout.samples
        if self.backend.device is not None and dense_size <= MAX_DENSE_CREDIT_PAIRS:
            return self._dense_credit.compute_credit()
        objective = self.objective
        assert isinstance(objective, CompiledObjective)
        samples = self.rollout.samples
        returns = self.compute_returns().reshape(-1, samples)
        servers = self.backend.to_numpy(self.state.allocation).reshape(len(returns), samples, -1)
        table = np.zeros(servers.shape)
        problems = self.list_group_problems()

        def write_credit(index: int) -> None:
            order = self.get_order(index * samples)
            allocations = np.empty((samples, len(order)), np.int64)
            allocations[:, order] = servers[index, :, : len(order)]
            credit = compute_local_rewards(
                objective, problems[index], order, allocations, returns[index]
            )
            table[index, :, : len(order)] = credit[:, : len(order)]

        map_in_threads(write_credit, len(returns))
        return table

    @cached_property
    def _dense_credit(self) -> DenseCredit:
        return DenseCredit(self.data, self.state, self.rollout.samples, self.backend)

    def gather_credit(self, table: Array, decisions: Mapping[str, Array]) -> Array:
        return table[decisions["env_indices"], decisions["step_index"]]

    def render_frame(self, viewer: Viewer, env_index: int) -> np.ndarray | None:
        from eua_gym.rendering import MapScene

        instance = self.get_problem(env_index)
        is_pending = np.zeros(instance.n_users, bool)
        is_pending[self.get_order(env_index)[int(self.state.step_index[env_index]) :]] = True
        allocated, servers_used, utilization, reward = self.state.info[env_index].tolist()
        title = (
            f"allocated {allocated:.1%}   servers {servers_used:.1%}   "
            f"utilization {utilization:.1%}   reward {reward:.3f}"
        )
        allocation = self.get_allocation(env_index)
        return viewer.render_frame(MapScene, instance, allocation, title, is_pending)
