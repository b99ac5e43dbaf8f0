"""Finds the limit that leaves a user uncovered although it is within a server's radius."""

import numpy as np

from edgegym.jit import jit
from eua_gym.core import rules
from eua_gym.core.coverage import DUPLICATE_ENTRY, Grid, build_grid, find_bucket, is_within_distance
from eua_gym.core.explanation import NOT_APPLICABLE
from eua_gym.core.instance import Instance

EXCLUSIONS = ("server_down", "max_distance")
SERVER_DOWN, MAX_DISTANCE = range(len(EXCLUSIONS))


@jit
def _classify_users(
    users: np.ndarray,
    servers: np.ndarray,
    grid: Grid,
    uncovered_users: np.ndarray,
    max_distances: np.ndarray | None,
) -> np.ndarray:
    """Return the result of find_exclusions. uncovered_users is (n,), max_distances (n_users,)."""
    exclusions = np.full(len(users), NOT_APPLICABLE, np.int8)
    for user in uncovered_users:
        x = users[user, 0]
        y = users[user, 1]
        max_distance = np.inf if max_distances is None else max_distances[user]
        bucket = find_bucket(x, y, grid.cell_size, len(grid.indptr) - 1)
        for entry in range(grid.indptr[bucket], grid.indptr[bucket + 1]):
            server = grid.servers[entry]
            if server == DUPLICATE_ENTRY or not rules.is_covered(servers, server, x, y):
                continue
            if is_within_distance(servers, server, x, y, max_distance):
                exclusions[user] = SERVER_DOWN  # If it were up, it would cover the user.
                break
            exclusions[user] = MAX_DISTANCE
    return exclusions


def find_exclusions(instance: Instance) -> np.ndarray:
    """Return (n_users,) indices into EXCLUSIONS.

    An uncovered user has SERVER_DOWN if a down server would cover it, or else MAX_DISTANCE if it is
    within a server's radius. Every other user has NOT_APPLICABLE.
    """
    if instance.planning_limits.is_down is None and instance.planning_limits.max_distances is None:
        return np.full(instance.n_users, NOT_APPLICABLE, np.int8)
    uncovered_users = np.flatnonzero(np.diff(instance.coverage.indptr) == 0)
    grid = build_grid(instance.servers)
    return _classify_users(
        instance.users,
        instance.servers,
        grid,
        uncovered_users,
        instance.planning_limits.max_distances,
    )
