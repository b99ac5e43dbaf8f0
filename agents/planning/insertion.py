"""Adds unserved users to an allocation, and returns moved users to their previous servers."""

import numpy as np

from agents.planning.moves import NO_USER, select_target
from agents.planning.problem import Problem
from agents.planning.repair import NO_CLASS, repair_overload
from agents.planning.state import (
    State,
    commit_attempt,
    compute_penalty,
    get_user,
    has_room,
    move_user,
    roll_back,
)
from edgegym.jit import inline, jit_without_allocation, read_index
from eua_gym.core.rules import CLOUD

MIN_STALL = 16
MAX_STALL = 128
MAX_PASSES_WITHOUT_GAIN = 30
STEPS_PER_PASS = 2_000  # The interpreter's work, in evaluated moves.


@jit_without_allocation
def _insert_once(
    problem: Problem,
    state: State,
    users: np.ndarray,
    max_stall: int,
    move_allowance: int,
    failed_classes: np.ndarray,
) -> None:
    """Try each unserved user of users (n_selected,), by a repair of the overload that it causes.

    failed_classes (n_servers,) records the class whose repair failed at a server. Later users of
    that class, which are larger, are inserted there only if they fit.
    """
    for user in users:
        if state.allocation[user] != CLOUD:
            continue
        target = select_target(problem, state, user)
        if target == CLOUD:
            continue
        user_class = problem.classes[user]
        if failed_classes[target] == user_class and not has_room(problem, state, user, target):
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
            failed_classes[target] = user_class


def count_unserved(state: State, users: np.ndarray) -> int:
    """Return how many of users (n_selected,) are in the cloud."""
    return int(np.count_nonzero(state.allocation[users] == CLOUD))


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
        failed_classes = np.full(len(problem.rents), NO_CLASS)
        _insert_once(problem, state, users, max_stall, move_allowance, failed_classes)
        state.steps[0] += STEPS_PER_PASS + len(users)
        if state.steps[0] >= end_step:
            return
        earlier_count = unserved_count
        unserved_count = count_unserved(state, users)
        passes_without_gain = 0 if unserved_count < earlier_count else passes_without_gain + 1
        max_stall = min(2 * max_stall, MAX_STALL)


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
def _fits_without_lower_classes(problem: Problem, state: State, user: int, server: int) -> bool:
    for k in range(problem.demands.shape[1]):
        excess = state.excess[server, k] + problem.demands[user, k]
        if excess <= 0:
            continue
        if problem.classes[user] == 0:
            return False
        for position in range(state.user_counts[server]):
            other = get_user(problem, state, server, position)
            excess -= problem.demands[other, k] * (problem.classes[other] < problem.classes[user])
        if excess > 0:
            return False
    return True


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

    If users are all users in the order of sort_users, no such user remains.
    """
    for user in users:
        if state.allocation[user] != CLOUD:
            continue
        target = CLOUD
        for pair in range(problem.indptr[user], problem.indptr[user + 1]):
            server = read_index(problem.server_indices, pair)
            if not state.is_open[server]:
                continue
            if has_room(problem, state, user, server):
                target = server
                break
            if target == CLOUD and _fits_without_lower_classes(problem, state, user, server):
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
