"""Removes overload by a local search with constraint weighting.

Each iteration makes the best move off one overloaded server. If no move lowers the weighted
overload, the server's weights rise until one does, as a price does in an auction. So overload
moves on until it reaches spare capacity, and the work depends only on the region that it visits.
"""

from agents.annealing import NO_USER
from agents.planning.moves import find_move
from agents.planning.problem import Problem
from agents.planning.state import (
    State,
    add_member,
    compute_penalty,
    get_user,
    move_user,
    sample_index,
)
from edgegym.jit import inline, jit_without_allocation
from eua_gym.core.rules import CLOUD

# Weights rise this much further than a move requires, so that its reverse is no improvement.
WEIGHT_MARGIN = 1.04
MAX_WEIGHT_FACTOR = 1.4  # In one iteration.
# If a weight has grown by this factor, all are rescaled, so that none overflows.
MAX_WEIGHT_GROWTH = 1e60
WEIGHT_RESCALING = 1e-40
MIN_PROGRESS = 0.01  # An iteration stalls unless it lowers the least overload by this share.
STEPS_PER_ITERATION = 24  # The fixed work of an iteration, in evaluated moves.
NO_CLASS = -1


@inline
def _raise_weights(problem: Problem, state: State, server: int, factor: float) -> None:
    """Multiply the weights of the server's overloaded resources by factor."""
    weights = state.weights
    initial_weights = problem.inverse_units
    add_member(state.reweighted, server)
    is_too_large = False
    for k in range(weights.shape[1]):
        if state.excess[server, k] > 0:
            weights[server, k] *= factor
            is_too_large |= weights[server, k] > MAX_WEIGHT_GROWTH * initial_weights[server, k]
    if is_too_large:
        for position in range(state.reweighted.size[0]):
            other = state.reweighted.members[position]
            for k in range(weights.shape[1]):
                rescaled = WEIGHT_RESCALING * weights[other, k]
                weights[other, k] = max(rescaled, initial_weights[other, k])


@inline
def _compute_overload(problem: Problem, state: State, server: int) -> float:
    """Return the overload of a server or of CLOUD, in mean demands."""
    if server == CLOUD:
        return 0.0
    return compute_penalty(problem.inverse_units, state.excess, server, problem.demands, 0, 0.0)


@inline
def _try_drop_user(problem: Problem, state: State, server: int, user_class: int) -> bool:
    """Send the largest user of the class to the cloud whose removal ends the server's overload."""
    demands = problem.demands
    best_user = NO_USER
    best_size = -1.0
    state.steps[0] += state.user_counts[server]
    for position in range(state.user_counts[server]):
        user = get_user(problem, state, server, position)
        penalty = compute_penalty(state.weights, state.excess, server, demands, user, -1.0)
        size = 0.0
        for k in range(demands.shape[1]):
            size += demands[user, k] * problem.inverse_units[server, k]
        if penalty == 0 and problem.classes[user] == user_class and size > best_size:
            best_user = user
            best_size = size
    if best_user != NO_USER:
        move_user(problem, state, best_user, CLOUD)
    return best_user != NO_USER


@jit_without_allocation
def repair_overload(problem: Problem, state: State, max_stall: int, drop_class: int) -> bool:
    """Return whether the overload is removed before max_stall iterations in a row stall.

    Unless drop_class is NO_CLASS, a failed search continues for as long again, until it can end
    the overload by dropping one user of that class. It returns False in any case.
    """
    overload = 0.0
    for position in range(state.overloaded.size[0]):
        overload += _compute_overload(problem, state, state.overloaded.members[position])
    least_overload = overload
    stall = 0
    while state.overloaded.size[0] > 0:
        source = state.overloaded.members[sample_index(state, state.overloaded.size[0])]
        if stall >= max_stall:
            if drop_class == NO_CLASS or stall >= 2 * max_stall:
                return False
            if state.overloaded.size[0] == 1 and _try_drop_user(problem, state, source, drop_class):
                return False

        state.steps[0] += STEPS_PER_ITERATION
        move = find_move(problem, state, source)
        required_factor = -move.score
        if required_factor > 0:
            factor = min(WEIGHT_MARGIN * required_factor, MAX_WEIGHT_FACTOR)
            _raise_weights(problem, state, source, factor)
        if required_factor < MAX_WEIGHT_FACTOR:
            overload -= _compute_overload(problem, state, source)
            overload -= _compute_overload(problem, state, move.target)
            move_user(problem, state, move.user, move.target)
            if move.partner != NO_USER:
                move_user(problem, state, move.partner, source)
            overload += _compute_overload(problem, state, source)
            overload += _compute_overload(problem, state, move.target)

        stall += 1
        if 0 < overload < (1 - MIN_PROGRESS) * least_overload:
            least_overload = overload
            stall = 0
    return True
