"""The textbook linear program of the rent, and an exact solve of an outage, on SciPy alone."""

import numpy as np
from scipy import optimize, sparse


def _build_pair_rows(instance):
    """Return the rows that sum the pairs by user and by server, and each resource's load shares."""
    users = instance.coverage.get_user_indices()
    servers = instance.coverage.server_indices
    ones = np.ones(len(users))
    pairs = np.arange(len(users))
    by_user = sparse.csr_array((ones, (users, pairs)), shape=(instance.n_users, len(pairs)))
    by_server = sparse.csr_array((ones, (servers, pairs)), shape=(instance.n_servers, len(pairs)))
    shares = instance.demands[users] / instance.capacities[servers]
    return by_user, by_server, [by_server * resource_shares for resource_shares in shares.T]


def solve_rent_lp(instance, served_count):
    """Return the least rent with x ≤ y for each pair, and load ≤ y × capacity."""
    by_user, by_server, load_rows = _build_pair_rows(instance)
    pair_count = by_user.shape[1]
    matrix = sparse.block_array(
        [
            [by_user, None],
            [-np.ones((1, pair_count)), None],
            [sparse.eye_array(pair_count), -by_server.T],
            *([rows, -sparse.eye_array(instance.n_servers)] for rows in load_rows),
        ]
    )
    limits = np.zeros(matrix.shape[0])
    limits[: instance.n_users] = 1
    limits[instance.n_users] = -served_count
    costs = np.append(np.zeros(pair_count), instance.server_costs)
    return optimize.linprog(costs, matrix, limits, bounds=(0, 1), method="highs-ipm").fun


def count_lost_users(instance, allocation, server):
    """Return the fewest of server's users that lose service, if all other served users keep it."""
    by_user, _, load_rows = _build_pair_rows(instance)
    is_displaced = allocation == server
    is_served = allocation >= 0
    result = optimize.milp(
        -(is_displaced @ by_user),
        integrality=1,
        bounds=(0, instance.coverage.server_indices != server),
        constraints=[
            (by_user, is_served & ~is_displaced, is_served),
            (sparse.vstack(load_rows), 0, 1),
        ],
    )
    return round(is_displaced.sum() + result.fun)
