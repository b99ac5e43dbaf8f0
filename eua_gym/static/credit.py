"""Local credit: a decision is credited with the rewards of nearby servers, not of the whole city.

A server's neighborhood is the servers that share a user with it. A user's is the union of its
servers' neighborhoods. Omitting the other servers adds a little bias and removes much variance.
"""

import numpy as np

from edgegym.jit import inline, jit
from eua_gym.core import rules
from eua_gym.core.coverage import transpose_coverage
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import CompiledObjective, linearize_terms


@jit
def _compute_server_rewards(
    allocations: np.ndarray,
    users: np.ndarray,
    servers: np.ndarray,
    values: np.ndarray,
    costs: np.ndarray,
    distance_cost: float,
) -> np.ndarray:
    """Return the (n_servers, n_episodes) value of each server's users, minus its cost."""
    rewards = np.zeros((len(costs), len(allocations)))
    for episode in range(len(allocations)):
        is_active = np.zeros(len(costs), np.bool_)
        for user in range(len(users)):
            server = allocations[episode, user]
            if server != rules.CLOUD:
                gain = values[user] - (0 if is_active[server] else costs[server])
                if distance_cost:
                    x = users[user, 0]
                    y = users[user, 1]
                    squared = rules.compute_squared_distance(servers, server, x, y)
                    gain -= distance_cost * np.sqrt(squared)
                rewards[server, episode] += gain
                is_active[server] = True
    return rewards


@inline
def _add_union(
    rows: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    marks: np.ndarray,
    mark: int,
    members: np.ndarray,
) -> int:
    """Write the union of the CSR rows to members, and return its size. mark must be new."""
    count = 0
    for row in rows:
        for entry in range(indptr[row], indptr[row + 1]):
            members[count] = indices[entry]
            count += marks[indices[entry]] != mark
            marks[indices[entry]] = mark
    return count


@inline
def _add_rows(total: np.ndarray, table: np.ndarray, rows: np.ndarray, count: int) -> None:
    """Add the first count of rows (n,) of table (n_servers, width) to total (width,)."""
    for index in range(count):
        for column in range(len(total)):
            total[column] += table[rows[index], column]


@jit
def _sum_neighborhoods(
    server_rewards: np.ndarray,
    indptr: np.ndarray,
    server_indices: np.ndarray,
    server_indptr: np.ndarray,
    user_indices: np.ndarray,
) -> np.ndarray:
    """Return (n_users + n_servers, n_episodes) sums of server_rewards over each neighborhood.

    server_rewards is (n_servers, n_episodes). The other arguments are a Coverage and its transpose.
    """
    n_servers = len(server_rewards)
    n_users = len(indptr) - 1
    sums = np.zeros((n_users + n_servers, server_rewards.shape[1]))
    marks = np.full(n_servers, -1)
    members = np.empty(n_servers + 1, np.int32)
    # The servers' neighborhoods, as a CSR matrix.
    neighbor_indptr = np.zeros(n_servers + 1, np.int64)
    neighbors = np.empty(0, np.int32)
    for server in range(n_servers):
        row = n_users + server
        users = user_indices[server_indptr[server] : server_indptr[server + 1]]
        count = _add_union(users, indptr, server_indices, marks, row, members)
        _add_rows(sums[row], server_rewards, members, count)
        first = neighbor_indptr[server]
        if first + count > len(neighbors):
            neighbors = np.concatenate((neighbors, np.empty(first + count, np.int32)))
        for index in range(count):
            neighbors[first + index] = members[index]
        neighbor_indptr[server + 1] = first + count
    for user in range(n_users):
        servers = server_indices[indptr[user] : indptr[user + 1]]
        count = _add_union(servers, neighbor_indptr, neighbors, marks, user, members)
        _add_rows(sums[user], server_rewards, members, count)
    return sums


def compute_local_rewards(
    objective: CompiledObjective,
    instance: Instance,
    order: np.ndarray,
    allocations: np.ndarray,
    rewards: np.ndarray,
) -> np.ndarray:
    """Return (n_episodes, n_users + n_servers) credit: users in order (n_users,), then servers.

    allocations is (n_episodes, n_users) in arrival order, and rewards is (n_episodes,).
    """
    terms = objective.get_terms(instance)
    values, costs = linearize_terms(terms, instance.demands, instance.capacities, allocations)
    server_rewards = _compute_server_rewards(
        allocations, instance.users, instance.servers, values, costs, terms.distance_cost
    )
    transposed = transpose_coverage(instance.coverage, instance.n_servers)[:2]
    sums = _sum_neighborhoods(server_rewards, *instance.coverage, *transposed)
    sums[: len(order)] = sums[order]
    # Every decision gets the linearization's error. Otherwise closing all servers costs nothing.
    return (sums + (rewards - server_rewards.sum(axis=0))).T
