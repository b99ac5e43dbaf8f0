"""Writes an instance into the static simulator's arrays. It runs on the host."""

import math

import numpy as np

from edgegym.jit import inline, jit
from eua_gym.core import candidates, rules
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET
from eua_gym.static.state import N_COPIED_FIELDS, PairField, StaticData

N_SIZE_CLASSES = 3
N_LATER_FIELDS = N_COPIED_FIELDS + 1
LATER_SCALE = np.float32(2)  # The sum that is observed as 1.
LATER_COUNT_WEIGHT = np.float32(0.25)  # What a later user adds to LATER_COUNT's sum.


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
def _write_later_features(data: StaticData, index: int, sums: np.ndarray) -> None:
    """Sum each server's later users backward in sums (n_servers, N_LATER_FIELDS), which is 0."""
    n_users = data.n_users[index]
    indptr = data.indptr[index]
    inverse_large = data.inverse_references[index, candidates.LARGE]
    for user in range(n_users - 1, -1, -1):
        share = np.float32(1 / max(indptr[user + 1] - indptr[user], 1))
        size_class = ((user + 1) * N_SIZE_CLASSES - 1) // n_users
        size = candidates.compute_relative_size(data.demands[index, user], inverse_large)
        for pair in range(indptr[user], indptr[user + 1]):
            totals = sums[data.server_indices[index, pair]]
            row = data.pair_features[index, pair]
            for column in range(N_COPIED_FIELDS):
                # candidates.saturate, in float32.
                row[column] = np.float32(2) * totals[column] / (LATER_SCALE + totals[column])
            row[PairField.LATER_DEMAND] = totals[PairField.LATER_DEMAND]
            totals[PairField.LATER_SMALL + size_class] += share
            totals[PairField.LATER_COUNT] += LATER_COUNT_WEIGHT
            totals[PairField.LATER_EXCLUSIVE] += share * share
            totals[PairField.LATER_DEMAND] += share * np.float32(size)


@jit
def load_instance(
    data: StaticData,
    index: int,
    users: np.ndarray,
    servers: np.ndarray,
    indptr: np.ndarray,
    server_indices: np.ndarray,
    order: np.ndarray,
    user_values: np.ndarray,
) -> None:
    """Write an instance, its Coverage and user_values (n_users,) to row index of data.

    users is (n_users, 2 + R) and servers (n_servers, 3 + R). order (n_users,) is the step order.
    """
    n_resources = users.shape[1] - DEMAND_OFFSET
    n_pairs = 0
    total_value = 0.0
    for step in range(len(users)):
        user = order[step]
        data.user_rows[index, step] = user
        data.positions[index, step, 0] = users[user, 0]
        data.positions[index, step, 1] = users[user, 1]
        data.user_values[index, step] = user_values[user]
        total_value += abs(user_values[user])
        for k in range(data.demands.shape[2]):
            demand = users[user, DEMAND_OFFSET + k] if k < n_resources else 0.0
            data.demands[index, step, k] = demand
        for pair in range(indptr[user], indptr[user + 1]):
            data.server_indices[index, n_pairs] = server_indices[pair]
            n_pairs += 1
        data.indptr[index, step + 1] = n_pairs
    for server in range(len(servers)):
        for column in range(CAPACITY_OFFSET):
            data.servers[index, server, column] = servers[server, column]
        for k in range(data.capacities.shape[2]):
            capacity = servers[server, CAPACITY_OFFSET + k] if k < n_resources else 0.0
            data.capacities[index, server, k] = capacity
    data.n_users[index] = len(users)
    data.n_servers[index] = len(servers)
    data.n_provided_resources[index] = candidates.write_server_sizes(
        servers[:, CAPACITY_OFFSET:], data.server_sizes[index]
    )
    data.mean_user_value[index] = (total_value if total_value > 0 else 1.0) / len(users)


@jit
def load_pair_features(data: StaticData, index: int, include_later_users: bool) -> None:
    """Write the candidate features of row index of data that no action changes."""
    n_users = data.n_users[index]
    servers = data.servers[index]
    for user in range(n_users):
        x = data.positions[index, user, 0]
        y = data.positions[index, user, 1]
        for pair in range(data.indptr[index, user], data.indptr[index, user + 1]):
            server = data.server_indices[index, pair]
            distance = math.sqrt(rules.compute_squared_distance(servers, server, x, y))
            data.pair_features[index, pair, PairField.DISTANCE] = distance
    if include_later_users:
        _write_references(data.demands[index], n_users, data.inverse_references[index])
        _write_later_features(data, index, np.zeros((len(servers), N_LATER_FIELDS), np.float32))
