"""An allocation that may overload servers, and the transactions that change it.

An attempt changes the allocation freely, and ends with commit_attempt or roll_back.
Between attempts no server is overloaded.
"""

from typing import NamedTuple

import numpy as np

from agents.planning.problem import RESOURCE_BLOCK, Problem
from agents.user_lists import append_user, remove_user
from edgegym.jit import inline, jit_without_allocation, read_index, simd
from edgegym.rng import random_int
from eua_gym.core import rules
from eua_gym.core.rules import CLOUD

# Half of the rules' tolerance. The other half absorbs the rounding of running sums.
CAPACITY_FACTOR = 1 + rules.TOLERANCE / 2
ABSENT = -1
UNLIMITED_MOVES = 2**40


class IndexSet(NamedTuple):
    """A set of integers from range(n), with constant-time insertion, removal and sampling."""

    size: np.ndarray  # (1,)
    members: np.ndarray  # (n,) the first `size` entries
    positions: np.ndarray  # (n,) into members, or ABSENT


class UndoLog(NamedTuple):
    users: IndexSet  # The users that have moved.
    servers: np.ndarray  # (n_users,) their servers before that


class ServerCache(NamedTuple):
    """Results per server. An entry is stale if its step precedes the current kernel call."""

    failure_steps: np.ndarray  # (n_servers,) when an insertion last failed
    failure_classes: np.ndarray  # (n_servers,) the class of that user
    protected_steps: np.ndarray  # (n_servers,) when protected_excess was computed
    protected_excess: np.ndarray  # (n_servers, R) the excess without the users that may be evicted


class State(NamedTuple):
    allocation: np.ndarray  # (n_users,) a server, or CLOUD
    excess: np.ndarray  # (n_servers, R) load minus capacity
    user_counts: np.ndarray  # (n_servers,)
    user_lists: np.ndarray  # (n_pairs,) server s's users start at server_indptr[s]
    list_indices: np.ndarray  # (n_users,) into user_lists
    is_open: np.ndarray  # (n_servers,) whether users may move to the server
    weights: np.ndarray  # (n_servers, R) the penalty per unit of overload
    overloaded: IndexSet
    reweighted: IndexSet  # The servers whose weights differ from Problem.inverse_units.
    attempt_log: UndoLog
    commit_log: UndoLog  # The committed changes since the start, or its last roll_back.
    cache: ServerCache
    move_allowance: np.ndarray  # (1,) how many more users may leave their previous server
    # (1,) the work so far, in evaluated moves. It is also the counter of the random numbers.
    steps: np.ndarray
    key: np.ndarray  # (1,) seeds the random numbers


def _create_index_set(size: int) -> IndexSet:
    return IndexSet(np.zeros(1, np.int64), np.empty(size, np.int64), np.full(size, ABSENT))


def _create_log(n_users: int) -> UndoLog:
    return UndoLog(_create_index_set(n_users), np.empty(n_users, np.int64))


def create_state(problem: Problem, allocation: np.ndarray, rng: np.random.Generator) -> State:
    """Return the state of a feasible allocation (n_users,), with every server open."""
    n_users = len(problem.demands)
    n_servers = len(problem.capacities)
    state = State(
        allocation=np.full(n_users, CLOUD),
        excess=-CAPACITY_FACTOR * problem.capacities,
        user_counts=np.zeros(n_servers, np.int64),
        user_lists=np.empty_like(problem.user_indices),
        list_indices=np.empty(n_users, np.int64),
        is_open=np.ones(n_servers, bool),
        weights=problem.inverse_units.copy(),
        overloaded=_create_index_set(n_servers),
        reweighted=_create_index_set(n_servers),
        attempt_log=_create_log(n_users),
        commit_log=_create_log(n_users),
        cache=ServerCache(
            failure_steps=np.full(n_servers, ABSENT),
            failure_classes=np.empty(n_servers, np.int64),
            protected_steps=np.full(n_servers, ABSENT),
            protected_excess=np.empty(problem.capacities.shape),
        ),
        move_allowance=np.zeros(1, np.int64),
        steps=np.zeros(1, np.int64),
        key=rng.integers(2**62, size=1),
    )
    _assign_users_that_fit(problem, state, allocation.astype(np.int64))
    return state


@inline
def add_member(index_set: IndexSet, member: int) -> None:
    if index_set.positions[member] == ABSENT:
        index_set.positions[member] = index_set.size[0]
        index_set.members[index_set.size[0]] = member
        index_set.size[0] += 1


@inline
def _remove_member(index_set: IndexSet, member: int) -> None:
    position = index_set.positions[member]
    if position != ABSENT:
        index_set.size[0] -= 1
        last_member = index_set.members[index_set.size[0]]
        index_set.members[position] = last_member
        index_set.positions[last_member] = position
        index_set.positions[member] = ABSENT


@inline
def _clear_members(index_set: IndexSet) -> None:
    for position in range(index_set.size[0]):
        index_set.positions[index_set.members[position]] = ABSENT
    index_set.size[0] = 0


@inline
def _record_server(log: UndoLog, user: int, server: int) -> None:
    if log.users.positions[user] == ABSENT:
        add_member(log.users, user)
        log.servers[user] = server


@inline
def sample_index(state: State, count: int) -> int:
    """Return a random integer from range(count), and count that as a step."""
    state.steps[0] += 1
    return random_int(state.key[0], state.steps[0], 0, count)


@inline
def get_user(problem: Problem, state: State, server: int, position: int) -> int:
    """Return one of the server's users. position is below its user count."""
    return read_index(state.user_lists, problem.server_indptr[server] + position)


@simd
def compute_penalty(
    weights: np.ndarray,
    excess: np.ndarray,
    server: int,
    demands: np.ndarray,
    user: int,
    sign: float,
) -> float:
    """Return the server's weighted overload after sign × the user's demand is added.

    weights and excess are (n_servers, R), and demands is (n_users, R). Unsigned indices spare the
    check for negative ones.
    """
    row = np.uint64(server)
    penalty = 0.0
    for block in range(0, excess.shape[1], RESOURCE_BLOCK):
        for offset in range(RESOURCE_BLOCK):
            k = np.uint64(block + offset)
            overload = excess[row, k] + sign * demands[np.uint64(user), k]
            penalty += weights[row, k] * max(overload, 0.0)
    return penalty


@inline
def has_capacity(problem: Problem, excess: np.ndarray, user: int, server: int) -> bool:
    """Return whether the user fits on the server, by excess (n_servers, R)."""
    fits = True
    for k in range(excess.shape[1]):
        fits &= excess[server, k] + problem.demands[user, k] <= 0
    return fits


@inline
def _change_load(problem: Problem, state: State, user: int, server: int, sign: int) -> None:
    state.user_counts[server] += sign
    is_overloaded = False
    for k in range(state.excess.shape[1]):
        state.excess[server, k] += sign * problem.demands[user, k]
        is_overloaded |= state.excess[server, k] > 0
    if is_overloaded:
        add_member(state.overloaded, server)
    else:
        _remove_member(state.overloaded, server)
    if server == problem.previous[user]:
        state.move_allowance[0] += sign


@jit_without_allocation
def move_user(problem: Problem, state: State, user: int, target: int) -> None:
    """Move the user to a server of one of its pairs, or to CLOUD, whether it fits or not."""
    source = state.allocation[user]
    _record_server(state.attempt_log, user, source)
    if source != CLOUD:
        _change_load(problem, state, user, source, -1)
        last_index = problem.server_indptr[source] + state.user_counts[source]
        remove_user(state.user_lists, state.list_indices, user, last_index)
    if target != CLOUD:
        end_index = problem.server_indptr[target] + state.user_counts[target]
        append_user(state.user_lists, state.list_indices, user, end_index)
        _change_load(problem, state, user, target, 1)
    state.allocation[user] = target


@inline
def _end_attempt(problem: Problem, state: State) -> None:
    _clear_members(state.attempt_log.users)
    for position in range(state.reweighted.size[0]):
        server = state.reweighted.members[position]
        for k in range(state.weights.shape[1]):
            state.weights[server, k] = problem.inverse_units[server, k]
    _clear_members(state.reweighted)


@jit_without_allocation
def commit_attempt(problem: Problem, state: State) -> None:
    log = state.attempt_log
    for position in range(log.users.size[0]):
        user = log.users.members[position]
        _record_server(state.commit_log, user, log.servers[user])
    _end_attempt(problem, state)


@jit_without_allocation
def roll_back(problem: Problem, state: State, log: UndoLog) -> None:
    """Undo the attempt_log, or between attempts the commit_log."""
    for position in range(log.users.size[0]):
        user = log.users.members[position]
        move_user(problem, state, user, log.servers[user])
    _clear_members(log.users)
    _clear_members(state.overloaded)  # Rounding must not leave a restored server in it.
    _end_attempt(problem, state)


@jit_without_allocation
def _assign_users_that_fit(problem: Problem, state: State, allocation: np.ndarray) -> None:
    """Make allocation (n_users,) the start of both logs."""
    for user in range(len(allocation)):
        server = allocation[user]
        if server != CLOUD and has_capacity(problem, state.excess, user, server):
            move_user(problem, state, user, server)
    _end_attempt(problem, state)
