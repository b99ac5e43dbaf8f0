"""The simulator of the static problem."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from edgegym.validation import check_choice
from eua_gym.core import rules
from eua_gym.core.candidates import CandidateField, ContextField
from eua_gym.core.instance import RADIUS_COLUMN, Instance
from eua_gym.core.objectives import (
    CompiledObjective,
    Objective,
    ObjectiveTerms,
    UtilizationObjective,
    call_scalar_function,
)
from eua_gym.generators.scenario import Scenario
from eua_gym.simulator import RESET, SKIP, BatchedSimulator, create_box
from eua_gym.static import kernels
from eua_gym.static.loading import load_instance, load_pair_features
from eua_gym.static.state import (
    INFO_NAMES,
    INFO_REWARD,
    PAIR_LATER_DEMAND,
    StaticData,
    StaticSettings,
    StaticState,
)


class StaticSimulator(BatchedSimulator):
    """One step allocates one user. EUAEnv documents the arguments."""

    problem_type, problem_name = Instance, "instance"
    data_type, state_type, info_names = StaticData, StaticState, INFO_NAMES
    scene_path = "eua_gym.rendering:MapScene"

    def __init__(
        self,
        scenario: Scenario,
        objective: Objective,
        observation: str,
        max_candidates: int,
        cloud: str | None,
        reward: str,
        mask: str,
        order: str,
        observe_users: bool,
    ) -> None:
        observe_candidates = observation == "candidates"
        if cloud is None:
            is_default_objective = isinstance(objective, UtilizationObjective)
            cloud = "last_resort" if observe_candidates and is_default_objective else "always"
        super().__init__(scenario, observation, max_candidates, cloud)
        check_choice("reward", reward, ("terminal", "dense"))
        check_choice("mask", mask, ("feasible", "coverage"))
        check_choice("order", order, ("ascending", "arrival"))
        check_choice("observe_users", observe_users, (False, True))
        if observe_users and observe_candidates:
            raise ValueError('observe_users=True requires observation="servers"')
        self.objective, self.order = objective, order
        self.is_objective_compiled = isinstance(objective, CompiledObjective)
        self.settings = StaticSettings(
            observe_candidates=int(observe_candidates),
            observe_users=int(observe_users),
            dense_reward=int(reward == "dense"),
            check_capacity=int(mask == "feasible"),
            cloud_is_last_resort=int(cloud == "last_resort"),
            hide_later_users=int(order == "arrival"),
        )
        if observe_candidates:
            fields = self._create_candidate_spaces(len(CandidateField), len(ContextField))
        else:
            fields = self._create_fields_for_servers()
        self.observation_space = spaces.Dict(fields)

    def _create_fields_for_servers(self) -> dict[str, spaces.Space]:
        first = self.scenario.sample(0)
        bounds = self.scenario.compute_bounds() if self.scenario.has_fixed_servers else None
        fields = self._create_server_spaces(first, bounds)
        if self.settings.observe_users:
            low, high = (np.delete(bound, RADIUS_COLUMN) for bound in self._bounds)
            fields["users"] = create_box(np.append(low, 0), np.append(high, 1), first.n_users)
        self._observed_user_count = first.n_users
        return fields

    def get_step_kernel(self) -> Any:
        observe_candidates = self.settings.observe_candidates
        return kernels.step_with_candidates if observe_candidates else kernels.step_with_servers

    def _find_incompatibility(self, problem: Instance, check_bounds: bool) -> str | None:
        if self.settings.observe_users and problem.n_users != self._observed_user_count:
            return f"it has {problem.n_users} users, not {self._observed_user_count}"
        return super()._find_incompatibility(problem, check_bounds)

    def _get_sizes(self, problem: Instance) -> dict[str, int]:
        return {
            "users": problem.n_users,
            "user_bounds": problem.n_users + 1,
            "pairs": len(problem.coverage.server_indices) + 1,
            "servers": problem.n_servers,
            "R": problem.n_resources,
        }

    def _get_observation_sizes(self, sizes: dict[str, int]) -> dict[str, int]:
        observe_candidates = self.settings.observe_candidates
        return super()._get_observation_sizes(sizes) | {
            "pair_features": PAIR_LATER_DEMAND + 1 if observe_candidates else 1,
            "observed_users": sizes["users"] if self.settings.observe_users else 1,
            "user_table_columns": sizes["R"] + 3,
        }

    def compute_order(self, instance: Instance) -> np.ndarray:
        """Return the (n_users,) row of instance.users that each step allocates."""
        if self.order == "ascending":
            return instance.compute_ascending_order()
        return np.arange(instance.n_users)

    def _load_problem(self, data: StaticData, index: int, problem: Instance) -> None:
        if isinstance(self.objective, CompiledObjective):
            terms = self.objective.get_terms(problem)
        else:
            terms = ObjectiveTerms(np.zeros(problem.n_users), np.zeros(problem.n_servers), 0.0, 0.0)
        order = self.compute_order(problem)
        load_instance(data, index, problem.users, problem.servers, *problem.coverage, order, terms)
        if self.settings.observe_candidates:
            load_pair_features(data, index, not self.settings.hide_later_users)

    def get_episode_length(self, problem: Instance) -> int:
        return problem.n_users

    def step(self) -> None:
        if self.is_objective_compiled:
            self.launch_step()
            return
        # The kernel's own objective is 0, so the function's values are added on the host.
        state, to_numpy = self.state, self.backend.to_numpy
        actions, returns = to_numpy(state.actions), to_numpy(state.info)[:, INFO_REWARD].copy()
        is_stepping = (actions != SKIP) & (actions != RESET) & ~self.get_terminated()
        returns[actions == RESET] = 0
        self.launch_step()
        is_due = is_stepping & (self.get_terminated() | bool(self.settings.dense_reward))
        new_returns = returns.copy()
        new_returns[is_due] = self.evaluate_objective(np.flatnonzero(is_due).tolist())
        state.rewards[:] = self.backend.from_numpy(new_returns - returns)
        state.info[:, INFO_REWARD] = self.backend.from_numpy(new_returns)

    def compute_returns(self) -> np.ndarray:
        if self.is_objective_compiled:
            return super().compute_returns()
        return np.array(self.evaluate_objective(range(self.num_envs)))

    def evaluate_objective(self, env_indices: Sequence[int]) -> list[float]:
        """Call the objective function on the current allocation of each of env_indices."""
        return [
            call_scalar_function(self.objective, self.get_problem(env), self.get_allocation(env))
            for env in env_indices
        ]

    def get_allocation(self, env_index: int) -> np.ndarray:
        instance, step_count = self.get_problem(env_index), int(self.state.step_index[env_index])
        allocation = np.full(instance.n_users, rules.CLOUD)
        servers = self.backend.to_numpy(self.state.allocation[env_index, :step_count])
        allocation[self.compute_order(instance)[:step_count]] = servers
        return allocation

    def get_frame(self, env_index: int) -> tuple[Any, ...]:
        instance = self.get_problem(env_index)
        is_pending = np.zeros(instance.n_users, bool)
        is_pending[self.compute_order(instance)[int(self.state.step_index[env_index]) :]] = True
        allocated, servers_used, utilization, reward = self.state.info[env_index].tolist()
        title = (
            f"allocated {allocated:.1%}   servers {servers_used:.1%}   "
            f"utilization {utilization:.1%}   reward {reward:.3f}"
        )
        return self.get_allocation(env_index), title, is_pending
