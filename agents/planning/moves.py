"""Samples the moves that take a user off an overloaded server, and returns the best.

A move's relief is the weighted overload that it removes from that server, the source. Its cost is
the weighted overload that it adds to the target. No move changes the number of served users of any
class, or exceeds state.move_allowance.
"""

import math
from typing import NamedTuple

import numpy as np

from agents.annealing import NO_USER
from agents.planning.problem import RESOURCE_BLOCK, Problem
from agents.planning.state import State, compute_penalty, get_user, sample_index
from edgegym.jit import inline, jit_without_allocation, read_index, simd
from eua_gym.core.rules import CLOUD

# The most moves of each kind that one search evaluates.
MAX_SHIFTS = 32
MAX_SWAPS = 256
MAX_SWAPS_PER_PAIR = 12
MAX_REPLACEMENTS = 128
MAX_SCANNED_PAIRS = 64  # In the search for unserved users, or for a server with capacity.
MIN_RELATIVE_RELIEF = 1e-9  # A smaller one may be a rounding error.
# Among servers with capacity, an active one is preferred, and then the one that stays emptiest.
IDLE_COST = 1e-7
FULLNESS_COST = 1e-9


class Move(NamedTuple):
    """user goes to target, which may be CLOUD, and partner, if any, comes to the source."""

    # Relief minus cost if that is positive. Else minus the factor by which relief falls short.
    score: float
    user: int
    target: int
    partner: int


@inline
def _score_move(relief: float, cost: float) -> float:
    return relief - cost if relief > cost else -cost / relief


@inline
def _wrap_index(index: int, count: int) -> int:
    """Return index % count without a division, for an index below 2 × count."""
    return index - count * (index >= count)


@inline
def _is_pair(problem: Problem, user: int, server: int) -> bool:
    """Search the servers of a user that has at least one, by bisection."""
    low = problem.indptr[user]
    high = problem.indptr[user + 1] - 1
    while low < high:
        middle = (low + high) >> 1
        if problem.server_indices[middle] < server:
            low = middle + 1
        else:
            high = middle
    return problem.server_indices[low] == server


@inline
def _is_allowed(
    problem: Problem, state: State, user: int, source: int, target: int, partner: int
) -> bool:
    """Return whether the move takes few enough users off their previous servers."""
    departures = 0
    if problem.previous[user] != CLOUD:
        departures += (problem.previous[user] == source) - (problem.previous[user] == target)
    if partner != NO_USER and problem.previous[partner] != CLOUD:
        departures += (problem.previous[partner] == target) - (problem.previous[partner] == source)
    return departures <= state.move_allowance[0]


@simd
def _compute_swap_penalty(
    weights: np.ndarray,
    excess: np.ndarray,
    server: int,
    demands: np.ndarray,
    leaving_user: int,
    entering_user: int,
) -> float:
    """Return what compute_penalty does, after one of the server's users is replaced."""
    row = np.uint64(server)
    penalty = 0.0
    for block in range(0, excess.shape[1], RESOURCE_BLOCK):
        for offset in range(RESOURCE_BLOCK):
            k = np.uint64(block + offset)
            change = demands[np.uint64(entering_user), k] - demands[np.uint64(leaving_user), k]
            penalty += weights[row, k] * max(excess[row, k] + change, 0.0)
    return penalty


@inline
def _find_swap(
    problem: Problem, state: State, user: int, target: int, penalty: float, best: Move
) -> Move:
    """Return the better of best and the swaps with users of target. penalty is the source's."""
    demands = problem.demands
    weights = state.weights
    excess = state.excess
    source = state.allocation[user]
    target_penalty = compute_penalty(weights, excess, target, demands, user, 0.0)
    partner_count = state.user_counts[target]
    start = sample_index(state, partner_count)
    swap_count = min(partner_count, MAX_SWAPS_PER_PAIR)
    state.steps[0] += swap_count
    for offset in range(swap_count):
        partner = get_user(problem, state, target, _wrap_index(start + offset, partner_count))
        relief = penalty - _compute_swap_penalty(weights, excess, source, demands, user, partner)
        if relief <= MIN_RELATIVE_RELIEF * penalty:
            continue
        cost = _compute_swap_penalty(weights, excess, target, demands, partner, user)
        score = _score_move(relief, cost - target_penalty)
        if (
            score > best.score
            and _is_pair(problem, partner, source)
            and _is_allowed(problem, state, user, source, target, partner)
        ):
            best = Move(score, user, target, partner)
    return best


@inline
def _find_transfer(
    problem: Problem, state: State, source: int, penalty: float, is_swap: bool, best: Move
) -> Move:
    """Return the better of best and the shifts, or the swaps, to other open servers."""
    demands = problem.demands
    weights = state.weights
    excess = state.excess
    end_step = state.steps[0] + (MAX_SWAPS if is_swap else MAX_SHIFTS)
    user_count = state.user_counts[source]
    user_start = sample_index(state, user_count)
    for user_offset in range(user_count):
        user = get_user(problem, state, source, _wrap_index(user_start + user_offset, user_count))
        relief = penalty - compute_penalty(weights, excess, source, demands, user, -1.0)
        if relief <= MIN_RELATIVE_RELIEF * penalty:
            continue
        first_pair = problem.indptr[user]
        pair_count = problem.indptr[user + 1] - first_pair
        pair_start = sample_index(state, pair_count)
        for pair_offset in range(pair_count):
            if state.steps[0] >= end_step:
                return best
            pair = first_pair + _wrap_index(pair_start + pair_offset, pair_count)
            target = read_index(problem.server_indices, pair)
            if target == source or not state.is_open[target]:
                continue
            if is_swap:
                best = _find_swap(problem, state, user, target, penalty, best)
                continue
            state.steps[0] += 1
            cost = compute_penalty(weights, excess, target, demands, user, 1.0)
            cost -= compute_penalty(weights, excess, target, demands, user, 0.0)
            score = _score_move(relief, cost)
            if score > best.score and _is_allowed(problem, state, user, source, target, NO_USER):
                best = Move(score, user, target, NO_USER)
    return best


@inline
def _find_replacement(
    problem: Problem, state: State, source: int, penalty: float, best: Move
) -> Move:
    """Return the better of best and the swaps with unserved users of the same class."""
    end_step = state.steps[0] + MAX_REPLACEMENTS
    user_count = state.user_counts[source]
    swap_count = min(user_count, MAX_SWAPS_PER_PAIR)
    first_entry = problem.server_indptr[source]
    entry_count = problem.server_indptr[source + 1] - first_entry
    entry_start = sample_index(state, entry_count)
    for entry_offset in range(min(entry_count, MAX_SCANNED_PAIRS)):
        entry = first_entry + _wrap_index(entry_start + entry_offset, entry_count)
        partner = read_index(problem.user_indices, entry)
        if state.allocation[partner] != CLOUD:
            continue
        if state.steps[0] >= end_step:
            break
        user_start = sample_index(state, user_count)
        state.steps[0] += swap_count
        for offset in range(swap_count):
            user = get_user(problem, state, source, _wrap_index(user_start + offset, user_count))
            relief = penalty - _compute_swap_penalty(
                state.weights, state.excess, source, problem.demands, user, partner
            )
            if (
                relief > max(best.score, MIN_RELATIVE_RELIEF * penalty)
                and problem.classes[user] == problem.classes[partner]
                and _is_allowed(problem, state, user, source, CLOUD, partner)
            ):
                best = Move(relief, user, CLOUD, partner)
    return best


@inline
def find_move(problem: Problem, state: State, source: int) -> Move:
    """Return the best sampled move. Its score is minus infinity if there is none."""
    penalty = compute_penalty(state.weights, state.excess, source, problem.demands, 0, 0.0)
    best = Move(-math.inf, NO_USER, CLOUD, NO_USER)
    for is_swap in (False, True):
        best = _find_transfer(problem, state, source, penalty, is_swap, best)
        if best.score > 0 and not is_swap:
            return best
    return _find_replacement(problem, state, source, penalty, best)


@jit_without_allocation
def select_target(problem: Problem, state: State, user: int) -> int:
    """Return the open server that the user overloads least, or CLOUD if it has none."""
    demands = problem.demands
    first_pair = problem.indptr[user]
    pair_count = problem.indptr[user + 1] - first_pair
    start = sample_index(state, pair_count)
    end_step = state.steps[0] + MAX_SCANNED_PAIRS
    best_server = CLOUD
    best_cost = math.inf
    for offset in range(pair_count):
        pair = first_pair + _wrap_index(start + offset, pair_count)
        server = read_index(problem.server_indices, pair)
        if not state.is_open[server]:
            continue
        fullness = 0.0
        for k in range(demands.shape[1]):
            if demands[user, k] > 0:
                excess = state.excess[server, k] + demands[user, k]
                fullness = max(fullness, 1 + excess / problem.capacities[server, k])
        cost = compute_penalty(state.weights, state.excess, server, demands, user, 1.0)
        cost -= compute_penalty(state.weights, state.excess, server, demands, user, 0.0)
        cost += FULLNESS_COST * fullness + IDLE_COST * (state.user_counts[server] == 0)
        if cost < best_cost:
            best_server = server
            best_cost = cost
        state.steps[0] += 1
        has_found_capacity = best_cost <= IDLE_COST + FULLNESS_COST
        if has_found_capacity and state.steps[0] >= end_step:
            break
    return best_server
