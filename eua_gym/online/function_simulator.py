"""The online simulator whose objective is a user's function of one slot."""

import math

import numpy as np

from edgegym.backends import Backend
from edgegym.structs import Array
from eua_gym.core import rules
from eua_gym.core.actions import RESET
from eua_gym.core.trace import Trace
from eua_gym.observation import ObservationConfig
from eua_gym.online.objective import DEFAULT_OBJECTIVE
from eua_gym.online.simulator import OnlineSimulator
from eua_gym.online.slot_sums import SlotSums, check_slot_function
from eua_gym.online.slots import (
    ARRIVING,
    SlotCursor,
    SlotFunction,
    SlotInstance,
    call_slot_function,
)
from eua_gym.online.state import InfoField, OnlineData
from eua_gym.protocols import ProblemSource, RolloutConfig

_REWARD = int(InfoField.REWARD)


def _allocate_first_fit(instance: SlotInstance) -> np.ndarray:
    """Return an (n_users,) allocation that serves some users; without any, 0 is a likely value."""
    indptr, server_indices = instance.coverage
    first_servers = np.append(server_indices, rules.CLOUD).astype(np.int64)[indptr[:-1]]
    actions = np.where(np.diff(indptr) > 0, first_servers, rules.CLOUD)
    return rules.apply_actions(instance.demands, instance.capacities, actions)[0]


class FunctionSimulator(OnlineSimulator):
    """The host calls the function on the recorded decisions, and replaces the kernel's rewards.

    The kernel keeps the default coefficients, which scale the costs in the observation.

    Args:
        scenario: The source of traces.
        function: The reward of one slot.
        observation_options: The observation options that the env was given.
    """

    def __init__(
        self,
        scenario: ProblemSource[Trace],
        function: SlotFunction,
        observation_options: ObservationConfig,
    ) -> None:
        check_slot_function("objective", function)
        self.function = function
        super().__init__(scenario, DEFAULT_OBJECTIVE, observation_options)

    def list_slot_functions(self) -> list[SlotFunction]:
        return [self.function, *super().list_slot_functions()]

    def _clear_episodes(self, num_envs: int, rollout: RolloutConfig, backend: Backend) -> None:
        super()._clear_episodes(num_envs, rollout, backend)
        self._sums: dict[int, SlotSums] = {}  # By group of rollout.samples envs.
        # What step has reported: the returns, and the first slot that they lack.
        self._step_returns = [0.0] * num_envs
        self._step_slots = [0] * num_envs

    def _load_problem(self, data: OnlineData, index: int, problem: Trace) -> None:
        super()._load_problem(data, index, problem)
        data.user_slot_count[index] = math.inf  # It divides the kernel's rewards, so they are 0.
        if not self.has_pool:
            self._clear_sums(index, problem)

    def _clear_sums(self, group: int, trace: Trace) -> None:
        self._sums.pop(group, None)
        envs = self._get_envs(group)
        self._step_returns[envs] = [0.0] * self.rollout.samples
        # The slots before the first decision count toward the first step, not the reset.
        self._step_slots[envs] = [int(trace.arrivals.min())] * self.rollout.samples

    def _get_envs(self, group: int) -> slice:
        return slice(group * self.rollout.samples, (group + 1) * self.rollout.samples)

    def _update_sums(self, group: int) -> SlotSums:
        """Return the sums over the slots that all episodes of a group have finished."""
        samples = self.rollout.samples
        envs = range(group * samples, (group + 1) * samples)
        if group not in self._sums:
            self._sums[group] = SlotSums(
                self.get_problem(envs[0]), [self.function], samples, self.rollout.record_credit
            )
        sums = self._sums[group]
        self._add_finished_slots(sums, envs)
        return sums

    def step(self) -> None:
        self.launch_step()
        state = self.state
        if self.has_pool:
            for group, action in enumerate(state.actions[:: self.rollout.samples].tolist()):
                if action == RESET:
                    self._clear_sums(group, self.get_problem(group * self.rollout.samples))
        # For few envs, lists are faster than arrays. For many, the function takes the time.
        is_terminated = state.terminated.tolist()
        for env, slot in enumerate(state.slot.tolist()):
            if slot > self._step_slots[env] or is_terminated[env]:
                group, episode = divmod(env, self.rollout.samples)
                total = self._update_sums(group).totals[episode][0]
                state.rewards[env] = total - self._step_returns[env]
                state.info[env, _REWARD] = total
                self._step_returns[env] = total
                self._step_slots[env] = slot

    def compute_returns(self) -> np.ndarray:
        groups = range(self.num_envs // self.rollout.samples)
        totals = [self._update_sums(group).totals for group in groups]
        return np.concatenate(totals)[:, 0]

    def get_fractions(self) -> tuple[str, ...]:
        return tuple(name for name in super().get_fractions() if name != "reward")

    def find_local_credit_obstacle(self) -> str | None:
        if obstacle := super().find_local_credit_obstacle():
            return obstacle
        trace = self.scenario.sample(0)
        median_arrival = int(np.quantile(trace.arrivals, 0.5, method="lower"))
        instance = SlotCursor(trace, first_slot=median_arrival).instance
        value = call_slot_function(
            self.function,
            instance,
            _allocate_first_fit(instance),
            np.full(instance.n_users, ARRIVING),
        )
        return (
            "an objective that returns an array per server" if value.server_values is None else None
        )

    def compute_local_returns(
        self, discount: float, discount_durations: float | None = None
    ) -> Array:
        for group, trace in enumerate(self.list_group_problems()):
            values = self._update_sums(group).server_values
            assert values is not None
            rewards = self.state.server_rewards[self._get_envs(group)]
            rewards[:, : trace.n_slots, : trace.n_servers] = self.backend.from_numpy(values)
        return super().compute_local_returns(discount, discount_durations)

    def evaluate_choices(self, env_index: int, servers: np.ndarray) -> np.ndarray:
        group, episode = divmod(env_index, self.rollout.samples)
        sums = self._update_sums(group)
        instance = sums.cursor.instance
        previous = sums.get_previous_servers(episode)
        allocation = self.backend.to_numpy(self.state.allocation[env_index])[instance.user_rows]
        allocation = allocation.astype(np.int64)
        row = instance.user_rows.searchsorted(self.get_current_user(env_index))
        values = []
        for server in servers:
            allocation[row] = server
            values.append(call_slot_function(self.function, instance, allocation, previous).total)
        return np.array(values)
