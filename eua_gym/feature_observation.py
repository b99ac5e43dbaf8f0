"""Observes a problem's own user and server features, in a kernel that follows the step's.

An env without features never runs it.
"""

from typing import Annotated, NamedTuple

import numpy as np
from gymnasium import spaces

from edgegym.jit import get_thread_count, get_thread_index, jit_without_allocation
from edgegym.structs import Array
from edgegym.validation import MAX_VALUE
from eua_gym.protocols import Problem

FEATURE_KEYS = ("user_features", "server_features")


class FeatureCounts(NamedTuple):
    """The columns of user_features and of server_features; 0 if there are none."""

    user: int = 0
    server: int = 0


class FeatureTables(NamedTuple):
    """The loaded features. A user's row is its value of get_user_cursors."""

    users: Annotated[Array, "float32[problems, user_bounds, USER_FEATURES]"]
    servers: Annotated[Array, "float32[problems, servers, SERVER_FEATURES]"]


class FeatureBuffers(NamedTuple):
    user_features: Annotated[Array, "float32[envs, USER_FEATURES]"]
    server_features: Annotated[Array, "float32[envs, feature_rows, SERVER_FEATURES]"]


def count_features(problem: Problem) -> FeatureCounts:
    tables = (problem.user_features, problem.server_features)
    return FeatureCounts(*(0 if table is None else table.shape[1] for table in tables))


def create_feature_spaces(counts: FeatureCounts, row_count: int) -> dict[str, spaces.Space]:
    """row_count is the number of candidates or of servers."""
    shapes = ((counts.user,), (row_count, counts.server))
    return {
        key: spaces.Box(-MAX_VALUE, MAX_VALUE, shape, np.float32)
        for key, shape in zip(FEATURE_KEYS, shapes, strict=True)
        if shape[-1]
    }


def build_feature_rows(problem: Problem, user_order: np.ndarray | slice) -> FeatureTables:
    """Return one problem's tables. The last user row, of zeros, is that of an ended episode."""
    users = np.zeros((len(problem.users) + 1, max(count_features(problem).user, 1)), np.float32)
    servers = np.zeros((len(problem.servers), 1), np.float32)
    if problem.user_features is not None:
        users[:-1] = problem.user_features[user_order]
    if problem.server_features is not None:
        servers = problem.server_features.astype(np.float32)
    return FeatureTables(users, servers)


@jit_without_allocation
def observe_features(
    first: int,
    end: int,
    tables: FeatureTables,
    buffers: FeatureBuffers,
    user_cursors: np.ndarray,
    candidate_servers: np.ndarray,
    candidate_counts: np.ndarray,
    problem_indices: np.ndarray,
    has_candidates: int,
) -> None:
    """candidate_servers is (num_envs, K), and the other arrays are (num_envs,)."""
    for env in range(first + get_thread_index(), end, get_thread_count()):
        index = problem_indices[env]
        for column in range(buffers.user_features.shape[1]):
            buffers.user_features[env, column] = tables.users[index, user_cursors[env], column]
        for row in range(buffers.server_features.shape[1]):
            is_used = has_candidates == 0 or row < candidate_counts[env]
            server = candidate_servers[env, row] if has_candidates else row
            for column in range(buffers.server_features.shape[2]):
                value = tables.servers[index, server, column] if is_used else 0.0
                buffers.server_features[env, row, column] = value
