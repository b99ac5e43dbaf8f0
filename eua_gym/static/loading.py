"""Writes an instance into the static simulator's arrays. It runs on the host."""

import math

import numpy as np

from edgegym.jit import inline, jit
from eua_gym.core import candidates, rules
from eua_gym.core.objectives import ObjectiveTerms
from eua_gym.static import state as columns
from eua_gym.static.state import StaticData

N_SIZE_CLASSES = 3


@inline
def _write_references(demands: np.ndarray, n_users: int, inverse_references: np.ndarray) -> None:
    """Write the inverse mean demands of the middle and top thirds of ascending demands."""
    for row in (candidates.MEDIUM, candidates.LARGE):
        first = (row + 1) * n_users // N_SIZE_CLASSES
        end = max((row + 2) * n_users // N_SIZE_CLASSES, first + 1)
        for k in range(demands.shape[1]):
            total = 0.0
            for user in range(first, end):
                total += demands[user, k]
            inverse_references[row, k] = candidates.invert_demand(total / (end - first))


@inline
def _write_later_features(data: StaticData, index: int, later: np.ndarray) -> None:
    """Accumulate each server's later users backward in later (n_servers, 6), which is zero."""
    n_users, indptr = data.counts[index, columns.N_USERS], data.indptr[index]
    inverse_large = data.inverse_references[index, candidates.LARGE]
    two = np.float32(2)
    for user in range(n_users - 1, -1, -1):
        share = np.float32(1 / max(indptr[user + 1] - indptr[user], 1))
        size_class = ((user + 1) * N_SIZE_CLASSES - 1) // n_users
        size = np.float32(
            candidates.compute_relative_size(data.demands[index, user], inverse_large)
        )
        for pair in range(indptr[user], indptr[user + 1]):
            totals, row = later[data.server_indices[index, pair]], data.pair_features[index, pair]
            for k in range(5):
                row[columns.PAIR_LATER_OFFSET + k] = two * totals[k] / (two + totals[k])
            row[columns.PAIR_LATER_DEMAND] = totals[5]
            totals[size_class] += share
            totals[3] += np.float32(0.25)
            totals[4] += share * share
            totals[5] += share * size


@jit
def load_instance(
    data: StaticData,
    index: int,
    users: np.ndarray,
    servers: np.ndarray,
    indptr: np.ndarray,
    server_indices: np.ndarray,
    order: np.ndarray,
    terms: ObjectiveTerms,
) -> None:
    """Write an instance, its Coverage and its objective to row index of data, in step order."""
    n_users, n_servers, n_resources = len(users), len(servers), users.shape[1] - 2
    n_pairs, total_value = 0, 0.0
    for step in range(n_users):
        user = order[step]
        data.users[index, step, 0], data.users[index, step, 1] = users[user, 0], users[user, 1]
        data.users[index, step, columns.USER_VALUE_COLUMN] = terms.user_values[user]
        total_value += abs(terms.user_values[user])
        for k in range(data.demands.shape[2]):
            data.demands[index, step, k] = users[user, 2 + k] if k < n_resources else 0.0
        for pair in range(indptr[user], indptr[user + 1]):
            data.server_indices[index, n_pairs] = server_indices[pair]
            n_pairs += 1
        data.indptr[index, step + 1] = n_pairs
    for server in range(n_servers):
        for column in range(3):
            data.servers[index, server, column] = servers[server, column]
        data.servers[index, server, columns.SERVER_COST_COLUMN] = terms.server_costs[server]
        for k in range(data.capacities.shape[2]):
            data.capacities[index, server, k] = servers[server, 3 + k] if k < n_resources else 0.0
    counts, coefficients = data.counts[index], data.coefficients[index]
    counts[columns.N_USERS], counts[columns.N_SERVERS] = n_users, n_servers
    counts[columns.N_PROVIDED_RESOURCES] = candidates.write_server_sizes(
        servers[:, 3:], data.servers[index, :, columns.SERVER_SIZE_COLUMN]
    )
    coefficients[columns.DISTANCE_COST_COLUMN] = terms.distance_cost
    coefficients[columns.UTILIZATION_WEIGHT_COLUMN] = terms.utilization_weight
    coefficients[columns.MEAN_USER_VALUE] = (total_value if total_value > 0 else 1.0) / n_users


@jit
def load_pair_features(data: StaticData, index: int, include_later_users: bool) -> None:
    """Write the candidate features of row index of data that no action changes."""
    n_users, servers = data.counts[index, columns.N_USERS], data.servers[index]
    for user in range(n_users):
        x, y = data.users[index, user, 0], data.users[index, user, 1]
        for pair in range(data.indptr[index, user], data.indptr[index, user + 1]):
            server = data.server_indices[index, pair]
            distance = math.sqrt(rules.compute_squared_distance(servers, server, x, y))
            data.pair_features[index, pair, columns.PAIR_DISTANCE] = distance
    if include_later_users:
        _write_references(data.demands[index], n_users, data.inverse_references[index])
        _write_later_features(data, index, np.zeros((len(servers), 6), np.float32))
