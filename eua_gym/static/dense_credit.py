"""The local credit of credit.py in dense arrays, so that it stays on a GPU.

The shapes have B problems, S episodes of each, N users, M servers and R resources.
"""

import math

import numpy as np

from edgegym.backends import Backend
from edgegym.jit import get_thread_count, get_thread_index, jit_without_allocation
from edgegym.structs import Array
from eua_gym.core import rules
from eua_gym.static.state import InfoField, StaticData, StaticState


@jit_without_allocation
def write_linear_rewards(
    first: int, end: int, data: StaticData, state: StaticState, rewards: np.ndarray
) -> None:
    """Write each server's share of the objective without utilization to rewards (num_envs, M)."""
    for env in range(first + get_thread_index(), end, get_thread_count()):
        index = state.problem_index[env]
        for server in range(rewards.shape[1]):
            is_active = server < data.n_servers[index] and state.user_counts[env, server] > 0
            rewards[env, server] = -data.server_costs[index, server] if is_active else 0.0
        for user in range(state.step_index[env]):
            server = state.allocation[env, user]
            if server != rules.CLOUD:
                x = data.positions[index, user, 0]
                y = data.positions[index, user, 1]
                squared_distance = rules.compute_squared_distance(data.servers[index], server, x, y)
                distance_cost = data.distance_cost[index] * math.sqrt(squared_distance)
                rewards[env, server] += data.user_values[index, user] - distance_cost


@jit_without_allocation
def write_coverage(
    first: int, end: int, data: StaticData, state: StaticState, samples: int, covered: np.ndarray
) -> None:
    """Write 1 or 0 to covered (B, N, M), with users in step order. An item is one of its rows."""
    for item in range(first + get_thread_index(), end, get_thread_count()):
        group = item // covered.shape[1]
        user = item % covered.shape[1]
        index = state.problem_index[group * samples]
        for server in range(covered.shape[2]):
            covered[group, user, server] = 0.0
        if user < data.n_users[index]:
            for pair in range(data.indptr[index, user], data.indptr[index, user + 1]):
                covered[group, user, data.server_indices[index, pair]] = 1.0


def compute_excess_loads(load: Array, active_capacities: Array, total_capacity: Array) -> Array:
    """Return (B, S, M): each server's first-order share of the utilization, summed over resources.

    The expansion is around each problem's mean episode. load and active_capacities are
    (B, S, M, R), and total_capacity is (B, R) or (1, R).
    """
    mean_load = load.sum(2).mean(1)
    mean_capacity = active_capacities.sum(2).mean(1)
    # A resource that no active server has is priced at the total capacity. Without any, no load
    # exceeds 0.
    mean_capacity = mean_capacity + (mean_capacity == 0) * (total_capacity + (total_capacity == 0))
    expected_load = (mean_load / mean_capacity)[:, None, None] * active_capacities
    return ((load - expected_load) / mean_capacity[:, None, None]).sum(3)


def sum_neighborhoods(server_rewards: Array, returns: Array, covered: Array) -> Array:
    """Return the (B, S, N) credit from server_rewards (B, S, M) and returns (B, S).

    covered is (B, N, M), with 1 for a pair and else 0.
    """
    # A server is near a user if it shares a user with one of that user's covering servers.
    is_near = (covered @ (covered.mT @ covered)).clip(max=1)
    # Every decision gets the linearization's error. Otherwise closing all servers costs nothing.
    residuals = returns - server_rewards.sum(2)
    return server_rewards @ is_near.mT + residuals[..., None]


class DenseCredit:
    """Computes the credit of a simulator's ended episodes, in groups of samples envs."""

    def __init__(
        self, data: StaticData, state: StaticState, samples: int, backend: Backend
    ) -> None:
        self.data = data
        self.state = state
        self.samples = samples
        num_envs, n_servers = state.user_counts.shape
        n_users = state.allocation.shape[1]
        group_count = num_envs // samples
        self.server_indices = backend.from_numpy(np.arange(n_servers))
        self.linear_rewards = backend.allocate_zeros((num_envs, n_servers), np.float64)
        self.covered = backend.allocate_zeros((group_count, n_users, n_servers), np.float64)
        self.launch_linear_rewards = backend.bind_kernel(
            write_linear_rewards, num_envs, data, state, self.linear_rewards
        )
        self.launch_coverage = backend.bind_kernel(
            write_coverage, group_count * n_users, data, state, samples, self.covered
        )

    def _group_envs(self, values: Array) -> Array:
        """Reshape (num_envs, ...) to (B, S, ...)."""
        return values.reshape(-1, self.samples, *values.shape[1:])

    def compute_credit(self) -> Array:
        """Return (B, S, N), with users in step order."""
        data = self.data
        state = self.state
        self.launch_linear_rewards()
        self.launch_coverage()
        rows = state.problem_index[:: self.samples]
        # Beyond a problem's servers, the arrays may hold the values of an earlier problem.
        exists = self.server_indices < data.n_servers[rows][:, None]
        capacities = data.capacities[rows] * exists[..., None]
        is_active = ((self._group_envs(state.user_counts) > 0) & exists[:, None])[..., None]
        excess_loads = compute_excess_loads(
            self._group_envs(state.load) * is_active,
            capacities[:, None] * is_active,
            capacities.sum(1),
        )
        weights = data.utilization_weight[rows] / data.n_provided_resources[rows]
        server_rewards = self._group_envs(self.linear_rewards)
        server_rewards = server_rewards + weights[:, None, None] * excess_loads
        returns = self._group_envs(state.info[:, int(InfoField.REWARD)])
        return sum_neighborhoods(server_rewards, returns, self.covered)
