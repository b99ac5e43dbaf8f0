"""Adds unserved users to an allocation, and returns moved users to their previous servers."""

import numpy as np

from agents.annealing import NO_USER
from agents.planning.moves import select_target
from agents.planning.problem import Problem
from agents.planning.repair import NO_CLASS, repair_overload
from agents.planning.state import (
    State,
    commit_attempt,
    compute_penalty,
    get_user,
    has_capacity,
    move_user,
    roll_back,
)
from edgegym.jit import inline, jit_without_allocation, read_index
from eua_gym.core.rules import CLOUD

MIN_STALL = 16
MAX_STALL = 128
MAX_PASSES_WITHOUT_GAIN = 60
STEPS_PER_PASS = 2_000  # The interpreter's work, in evaluated moves.


@jit_without_allocation
def _insert_once(
    problem: Problem,
    state: State,
    users: np.ndarray,
    max_stall: int,
    move_allowance: int,
    end_step: int,
) -> None:
    """Try each unserved user of users (n_selected,), by a repair of the overload that it causes.

    After a repair fails at a server, the later users of that class are inserted there only if
    they fit. From end_step on, that applies to every class.
    """
    cache = state.cache
    start_step = state.steps[0]
    for user in users:
        if state.allocation[user] != CLOUD:
            continue
        target = select_target(problem, state, user)
        if target == CLOUD:
            continue
        user_class = problem.classes[user]
        has_failed = cache.failure_steps[target] > start_step and (
            cache.failure_classes[target] == user_class or state.steps[0] >= end_step
        )
        if has_failed and not has_capacity(problem, state.excess, user, target):
            continue
        move_user(problem, state, user, target)
        state.move_allowance[0] = move_allowance
        is_inserted = repair_overload(problem, state, max_stall, user_class)
        # A failed repair is kept if it is no worse, so that the next one starts elsewhere.
        is_no_worse = state.overloaded.size[0] == 0 and state.move_allowance[0] >= move_allowance
        if is_inserted or is_no_worse:
            commit_attempt(problem, state)
        else:
            roll_back(problem, state, state.attempt_log)
        if not is_inserted:
            cache.failure_steps[target] = state.steps[0]
            cache.failure_classes[target] = user_class


def count_unserved(state: State, users: np.ndarray) -> int:
    """Return how many of users (n_selected,) are in the cloud."""
    return int(np.count_nonzero(state.allocation[users] == CLOUD))


def _shuffle_unserved_users(problem: Problem, state: State, users: np.ndarray) -> np.ndarray:
    """Return the unserved ones of users (n_selected,) by descending class, and else at random."""
    unserved_users = users[state.allocation[users] == CLOUD]
    keys = np.random.default_rng([state.key[0], state.steps[0]]).random(len(unserved_users))
    return unserved_users[np.lexsort((keys, -problem.classes[unserved_users]))]


def insert_users(
    problem: Problem,
    state: State,
    users: np.ndarray,
    *,
    move_allowance: int,
    steps: int,
    min_unserved_count: int = 0,
) -> None:
    """Serve more of users (n_selected,), in passes. The first pass does not depend on steps.

    Args:
        problem: The instance.
        state: The allocation, which is changed.
        users: In the order of sort_users.
        move_allowance: How many users may leave their previous server for each further user.
        steps: The budget, which is checked after each pass.
        min_unserved_count: The passes end once no more than this number of users are unserved.
    """
    end_step = state.steps[0] + steps
    max_stall = MIN_STALL
    passes_without_gain = 0
    unserved_count = count_unserved(state, users)
    while unserved_count > min_unserved_count and passes_without_gain < MAX_PASSES_WITHOUT_GAIN:
        # A pass tries one user per server. The smallest may have no chance where another has.
        is_shuffled = passes_without_gain % 2 == 1
        order = _shuffle_unserved_users(problem, state, users) if is_shuffled else users
        _insert_once(problem, state, order, max_stall, move_allowance, end_step)
        state.steps[0] += STEPS_PER_PASS + len(users)
        if state.steps[0] >= end_step:
            return
        earlier_count = unserved_count
        unserved_count = count_unserved(state, users)
        passes_without_gain = 0 if unserved_count < earlier_count else passes_without_gain + 1
        max_stall = min(2 * max_stall, MAX_STALL)


@jit_without_allocation
def unassign_users(problem: Problem, state: State, users: np.ndarray) -> None:
    """Send users (n_selected,) to the cloud."""
    for user in users:
        move_user(problem, state, user, CLOUD)
    commit_attempt(problem, state)
    state.steps[0] += len(users)


@jit_without_allocation
def return_users(problem: Problem, state: State, users: np.ndarray, max_stall: int) -> None:
    """Put each of users (n_selected,) on its previous server, if no other must leave its own."""
    for user in users:
        previous = problem.previous[user]
        if previous == CLOUD or state.allocation[user] == previous:
            continue
        move_user(problem, state, user, previous)
        state.move_allowance[0] = 0
        if repair_overload(problem, state, max_stall, NO_CLASS):
            commit_attempt(problem, state)
        else:
            roll_back(problem, state, state.attempt_log)


@inline
def _fits_without_lower_classes(
    problem: Problem, state: State, user: int, server: int, start_step: int
) -> bool:
    """The load that is protected only grows in the call of preempt_users from start_step on."""
    protected_excess = state.cache.protected_excess
    is_cached = state.cache.protected_steps[server] >= start_step
    if is_cached and not has_capacity(problem, protected_excess, user, server):
        return False
    state.cache.protected_steps[server] = start_step
    for k in range(problem.demands.shape[1]):
        protected_excess[server, k] = state.excess[server, k]
        for position in range(state.user_counts[server]):
            other = get_user(problem, state, server, position)
            if problem.classes[other] < problem.classes[user]:
                protected_excess[server, k] -= problem.demands[other, k]
    return has_capacity(problem, protected_excess, user, server)


@inline
def _select_evicted_user(problem: Problem, state: State, server: int, min_kept_class: int) -> int:
    """Of the users that add to the overload, return the one of the lowest class that adds most."""
    demands = problem.demands
    best_user = NO_USER
    best_class = min_kept_class
    best_penalty = 0.0
    for position in range(state.user_counts[server]):
        user = get_user(problem, state, server, position)
        adds_overload = False
        for k in range(demands.shape[1]):
            adds_overload |= demands[user, k] > 0 and state.excess[server, k] > 0
        penalty = compute_penalty(state.weights, state.excess, server, demands, user, -1.0)
        user_class = problem.classes[user]
        is_better = user_class < best_class or (user_class == best_class and penalty < best_penalty)
        if adds_overload and is_better:
            best_user = user
            best_class = user_class
            best_penalty = penalty
    return best_user


@jit_without_allocation
def preempt_users(problem: Problem, state: State, users: np.ndarray) -> None:
    """Serve each of users (n_selected,) that fits on an open server without its lower classes.

    users must be in descending order of class. If they are all users, no such user remains.
    """
    state.steps[0] += 1
    start_step = state.steps[0]
    for user in users:
        if state.allocation[user] != CLOUD:
            continue
        target = CLOUD
        for pair in range(problem.indptr[user], problem.indptr[user + 1]):
            server = read_index(problem.server_indices, pair)
            if not state.is_open[server]:
                continue
            if has_capacity(problem, state.excess, user, server):
                target = server
                break
            if target == CLOUD and _fits_without_lower_classes(
                problem, state, user, server, start_step
            ):
                target = server
        if target == CLOUD:
            continue
        move_user(problem, state, user, target)
        while state.overloaded.size[0] > 0:
            evicted_user = _select_evicted_user(problem, state, target, problem.classes[user])
            if evicted_user == NO_USER:  # Only by rounding.
                roll_back(problem, state, state.attempt_log)
            else:
                move_user(problem, state, evicted_user, CLOUD)
        commit_attempt(problem, state)
