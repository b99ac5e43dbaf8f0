"""Random feasible neighbors of an allocation, for a search that knows nothing of its objective."""

import copy
import math
from typing import NamedTuple

import numpy as np

from edgegym.jit import inline, jit, read_index
from edgegym.rng import random_uniform
from eua_gym.core import rules
from eua_gym.core.coverage import transpose_coverage
from eua_gym.core.instance import Instance
from eua_gym.core.rules import CLOUD

# The probabilities of the moves on many users. Every other move relocates one user.
SHORTEN_PROBABILITY = 0.02
CLOSE_PROBABILITY = 0.1
FILL_PROBABILITY = 0.1
FURTHER_MOVE_PROBABILITY = 0.15  # After each move of one neighbor.
SWAP_PROBABILITY = 0.25  # That a relocation evicts a user although the server has capacity.
DROP_PROBABILITY = 0.15  # That a move leaves its evicted users in the cloud.
MAX_SHORTENING = 0.3  # As a share of the longest distance.
MAX_FILL_COUNT = 8  # Users.
MAX_ATTEMPTS = 20  # Moves that may leave the allocation unchanged, before it is returned as it is.
# Bonuses of a server for an evicted user. They outweigh the other terms, which are at most 1.
ACTIVE_BONUS = 2.0
VACATED_BONUS = 4.0


class Neighborhood(NamedTuple):
    """Private copies of an instance's arrays, which an objective function cannot change."""

    positions: np.ndarray  # (n_users, 2)
    demands: np.ndarray  # (n_users, R)
    servers: np.ndarray  # (n_servers, 3 + R)
    capacities: np.ndarray  # (n_servers, R)
    indptr: np.ndarray  # These two are a Coverage.
    server_indices: np.ndarray
    server_indptr: np.ndarray  # These two are its transpose.
    user_indices: np.ndarray
    covered_users: np.ndarray  # The users that have a covering server.


class _Neighbor(NamedTuple):
    """The allocation under construction."""

    allocation: np.ndarray  # (n_users,)
    load: np.ndarray  # (n_servers, R)
    user_counts: np.ndarray  # (n_servers,)
    evicted_users: np.ndarray  # (n_users,) scratch.
    key: int  # These three select the next random number.
    step: int
    draw_count: np.ndarray  # (1,)


def build_neighborhood(instance: Instance) -> Neighborhood:
    coverage = copy.copy(instance).coverage  # A copy finds its coverage anew.
    server_indptr, user_indices, _ = transpose_coverage(coverage, instance.n_servers)
    return Neighborhood(
        positions=instance.users[:, :2].copy(),
        demands=instance.demands,
        servers=instance.servers.copy(),
        capacities=instance.capacities,
        indptr=coverage.indptr,
        server_indices=coverage.server_indices,
        server_indptr=server_indptr,
        user_indices=user_indices,
        covered_users=np.flatnonzero(np.diff(coverage.indptr)),
    )


@inline
def _draw_uniform(neighbor: _Neighbor) -> float:
    neighbor.draw_count[0] += 1
    return random_uniform(neighbor.key, neighbor.step, neighbor.draw_count[0])


@inline
def _draw_index(neighbor: _Neighbor, count: int) -> int:
    return int(_draw_uniform(neighbor) * count)


@inline
def _draw_flag(neighbor: _Neighbor) -> bool:
    return _draw_uniform(neighbor) < 0.5


@inline
def _draw_covering_server(problem: Neighborhood, neighbor: _Neighbor, user: int) -> int:
    first_pair = problem.indptr[user]
    pair = first_pair + _draw_index(neighbor, problem.indptr[user + 1] - first_pair)
    return read_index(problem.server_indices, pair)


@inline
def _has_capacity(problem: Neighborhood, neighbor: _Neighbor, user: int, server: int) -> bool:
    return rules.has_capacity(problem.demands, user, problem.capacities, neighbor.load, server)


@inline
def _move_user(problem: Neighborhood, neighbor: _Neighbor, user: int, server: int) -> None:
    """Move the user to a feasible server or to CLOUD."""
    previous = neighbor.allocation[user]
    if previous != CLOUD:
        rules.unassign_user(problem.demands, user, neighbor.load, neighbor.user_counts, previous)
    if server != CLOUD:
        rules.assign_user(problem.demands, user, neighbor.load, neighbor.user_counts, server)
    neighbor.allocation[user] = server


@inline
def _compute_distance(problem: Neighborhood, user: int, server: int) -> float:
    """Return the meters from the user to a server; 0 for CLOUD."""
    if server == CLOUD:
        return 0.0
    x = problem.positions[user, 0]
    y = problem.positions[user, 1]
    return math.sqrt(rules.compute_squared_distance(problem.servers, server, x, y))


@inline
def _reinsert_users(
    problem: Neighborhood, neighbor: _Neighbor, count: int, source: int, vacated: int
) -> None:
    """Assign the first count evicted users to servers other than source, by one random rule.

    They prefer the server vacated, unless it is CLOUD.
    """
    if _draw_uniform(neighbor) < DROP_PROBABILITY:
        return
    prefers_active = _draw_flag(neighbor)
    prefers_near = _draw_flag(neighbor)
    for user in neighbor.evicted_users[:count]:
        best_server = CLOUD
        best_score = -1.0
        for pair in range(problem.indptr[user], problem.indptr[user + 1]):
            server = read_index(problem.server_indices, pair)
            if server == source or not _has_capacity(problem, neighbor, user, server):
                continue
            score = _draw_uniform(neighbor)
            if prefers_near:
                score = 1 / (1 + _compute_distance(problem, user, server))
            score += ACTIVE_BONUS * (prefers_active and neighbor.user_counts[server] > 0)
            score += VACATED_BONUS * (server == vacated)
            if score > best_score:
                best_server = server
                best_score = score
        _move_user(problem, neighbor, user, best_server)


@inline
def _list_assigned_users(problem: Neighborhood, neighbor: _Neighbor, server: int) -> int:
    """Write the server's users to evicted_users in random order, and return their count."""
    users = neighbor.evicted_users
    count = 0
    for entry in range(problem.server_indptr[server], problem.server_indptr[server + 1]):
        user = read_index(problem.user_indices, entry)
        if neighbor.allocation[user] == server:
            index = _draw_index(neighbor, count + 1)  # The inside-out Fisher-Yates shuffle.
            users[count] = users[index]
            users[index] = user
            count += 1
    return count


@inline
def _relocate_user(problem: Neighborhood, neighbor: _Neighbor, user: int) -> None:
    """Move the user to another covering server or CLOUD, and reinsert the users that it evicts."""
    previous = neighbor.allocation[user]
    server = _draw_covering_server(problem, neighbor, user)
    _move_user(problem, neighbor, user, CLOUD)
    if server == previous:
        return
    min_count = int(_draw_uniform(neighbor) < SWAP_PROBABILITY)
    assigned_count = _list_assigned_users(problem, neighbor, server)
    count = 0
    while count < assigned_count:
        if count >= min_count and _has_capacity(problem, neighbor, user, server):
            break
        _move_user(problem, neighbor, neighbor.evicted_users[count], CLOUD)
        count += 1
    if _has_capacity(problem, neighbor, user, server):
        _move_user(problem, neighbor, user, server)
    vacated = previous if _draw_flag(neighbor) else CLOUD
    _reinsert_users(problem, neighbor, count, server, vacated)


@inline
def _close_server(problem: Neighborhood, neighbor: _Neighbor, server: int, vacated: int) -> None:
    """Evict all of the server's users. They prefer the server vacated, unless it is CLOUD."""
    count = _list_assigned_users(problem, neighbor, server)
    for user in neighbor.evicted_users[:count]:
        _move_user(problem, neighbor, user, CLOUD)
    _reinsert_users(problem, neighbor, count, server, vacated)


@inline
def _fill_server(problem: Neighborhood, neighbor: _Neighbor, server: int) -> None:
    """Move some users that fit to the server: from the cloud, or also from farther servers."""
    first_entry = problem.server_indptr[server]
    entry_count = problem.server_indptr[server + 1] - first_entry
    offset = _draw_index(neighbor, entry_count)
    remaining_count = 1 + _draw_index(neighbor, MAX_FILL_COUNT)
    takes_served_users = _draw_flag(neighbor)
    for index in range(entry_count):
        user = read_index(problem.user_indices, first_entry + (offset + index) % entry_count)
        previous = neighbor.allocation[user]
        is_eligible = previous == CLOUD or (
            takes_served_users
            and _compute_distance(problem, user, server)
            < _compute_distance(problem, user, previous)
        )
        if is_eligible and _has_capacity(problem, neighbor, user, server):
            _move_user(problem, neighbor, user, server)
            remaining_count -= 1
            if remaining_count == 0:
                return


@inline
def _shorten_distances(problem: Neighborhood, neighbor: _Neighbor) -> None:
    """Move each user beyond a random limit to the nearest feasible server within it, or to CLOUD.

    An objective of the longest distance is constant under almost every move of one user.
    """
    longest = 0.0
    for user in problem.covered_users:
        longest = max(longest, _compute_distance(problem, user, neighbor.allocation[user]))
    limit = longest * (1 - MAX_SHORTENING * _draw_uniform(neighbor))
    for user in problem.covered_users:
        if _compute_distance(problem, user, neighbor.allocation[user]) <= limit:
            continue
        best_server = CLOUD
        best_distance = limit
        for pair in range(problem.indptr[user], problem.indptr[user + 1]):
            server = read_index(problem.server_indices, pair)
            distance = _compute_distance(problem, user, server)
            if distance < best_distance and _has_capacity(problem, neighbor, user, server):
                best_server = server
                best_distance = distance
        _move_user(problem, neighbor, user, best_server)


@inline
def _apply_random_move(problem: Neighborhood, neighbor: _Neighbor) -> None:
    if _draw_uniform(neighbor) < SHORTEN_PROBABILITY:
        _shorten_distances(problem, neighbor)
        return
    user = problem.covered_users[_draw_index(neighbor, len(problem.covered_users))]
    sample = _draw_uniform(neighbor)
    if sample >= CLOSE_PROBABILITY + FILL_PROBABILITY:
        _relocate_user(problem, neighbor, user)
        return
    server = _draw_covering_server(problem, neighbor, user)
    if sample < CLOSE_PROBABILITY and neighbor.allocation[user] != CLOUD:
        replacement = server if _draw_flag(neighbor) else CLOUD
        _close_server(problem, neighbor, neighbor.allocation[user], replacement)
    else:
        _fill_server(problem, neighbor, server)


@jit
def sample_neighbor(fields: tuple, allocation: np.ndarray, key: int, step: int) -> np.ndarray:
    """Return a feasible (n_users,) neighbor of the feasible allocation, a function of key and step.

    fields is a Neighborhood with a covered user, as a plain tuple, which shortens the call. The
    load is summed anew, so that no rounding error accumulates over the steps.
    """
    problem = Neighborhood(*fields)
    neighbor = _Neighbor(
        allocation=np.full(len(allocation), CLOUD),
        load=np.zeros(problem.capacities.shape),
        user_counts=np.zeros(len(problem.capacities), np.int64),
        evicted_users=np.empty(len(allocation), np.int64),
        key=key,
        step=step,
        draw_count=np.zeros(1, np.int64),
    )
    for user in range(len(allocation)):
        _move_user(problem, neighbor, user, allocation[user])
    for _ in range(MAX_ATTEMPTS):
        _apply_random_move(problem, neighbor)
        is_changed = not np.array_equal(neighbor.allocation, allocation)
        if is_changed and _draw_uniform(neighbor) >= FURTHER_MOVE_PROBABILITY:
            break
    return neighbor.allocation
