"""The compiled inner loop of the local search: simulated annealing on linear values and costs.

A user move relocates a user to an active server, and may eject one user to a third server or the
cloud (an ejection chain of length 1). A server move opens, closes or exchanges a server, repairs
the neighborhood with user moves, and is then accepted or rolled back as a whole.
"""

import math
from typing import NamedTuple

import numpy as np

from edgegym.jit import inline, jit_without_allocation
from edgegym.rng import random_int, random_uniform, splitmix64
from eua_gym.core import rules
from eua_gym.core.rules import CLOUD

# -log of evenly spaced uniforms: the loss that the Metropolis rule accepts, in temperatures.
METROPOLIS_THRESHOLDS = -np.log((np.arange(256) + 0.5) / 256)
REPAIR_STEPS = 60  # User moves per user that a server move displaces.
# A repair aborts if it trails by this share of a server's cost, times steps left over steps done.
EARLY_ABORT_MARGIN = 0.1
UNMOVED = CLOUD - 1


class Problem(NamedTuple):
    pair_values: np.ndarray  # (n_pairs,) earned by assigning the pair's user to its server
    server_costs: np.ndarray  # (n_servers,) paid for each active server
    demands: np.ndarray
    capacities: np.ndarray
    indptr: np.ndarray  # The Coverage.
    server_indices: np.ndarray
    server_indptr: np.ndarray  # Its transpose.
    user_indices: np.ndarray
    pair_indices: np.ndarray


class State(NamedTuple):
    allocation: np.ndarray  # (n_users,) the server of each user, or CLOUD
    pairs: np.ndarray  # (n_users,) the pair of each user, or CLOUD
    load: np.ndarray
    user_counts: np.ndarray
    server_user_lists: np.ndarray  # (n_pairs,) server s's users start at server_indptr[s]
    list_indices: np.ndarray  # (n_users,) into server_user_lists
    undo_log: np.ndarray  # the number of users that the current move has moved, then those users
    original_pairs: np.ndarray  # (n_users,) their pairs before it; UNMOVED for the others


@inline
def _unassign_user(problem: Problem, state: State, user: int) -> float:
    """Send the user to the cloud, and return the gain."""
    server, pair = state.allocation[user], state.pairs[user]
    if state.original_pairs[user] == UNMOVED:
        state.undo_log[0] += 1
        state.original_pairs[user], state.undo_log[state.undo_log[0]] = pair, user
    if server == CLOUD:
        return 0.0
    rules.unassign_user(problem.demands, user, state.load, state.user_counts, server)
    last = state.server_user_lists[problem.server_indptr[server] + state.user_counts[server]]
    state.server_user_lists[state.list_indices[user]] = last
    state.list_indices[last] = state.list_indices[user]
    state.allocation[user] = state.pairs[user] = CLOUD
    return (
        problem.server_costs[server] * (state.user_counts[server] == 0) - problem.pair_values[pair]
    )


@inline
def _assign_user(problem: Problem, state: State, user: int, pair: int) -> float:
    """Assign a user in the cloud to the pair's server, and return the gain."""
    if pair == CLOUD:
        return 0.0
    server = problem.server_indices[pair]
    state.allocation[user], state.pairs[user] = server, pair
    state.list_indices[user] = problem.server_indptr[server] + state.user_counts[server]
    state.server_user_lists[state.list_indices[user]] = user
    rules.assign_user(problem.demands, user, state.load, state.user_counts, server)
    return problem.pair_values[pair] - problem.server_costs[server] * (
        state.user_counts[server] == 1
    )


@inline
def _sample_entry(indptr: np.ndarray, row: int, bits: int) -> int:
    """Return a random entry of a CSR row, from the lowest 21 bits."""
    return indptr[row] + ((bits & 0x1FFFFF) * (indptr[row + 1] - indptr[row]) >> 21)


@inline
def _sample_user(problem: Problem, server: int, bits: int) -> int:
    return problem.user_indices[_sample_entry(problem.server_indptr, server, bits)]


@inline
def _sample_server(problem: Problem, user: int, bits: int) -> int:
    return problem.server_indices[_sample_entry(problem.indptr, user, bits)]


@inline
def _try_user_move(
    problem: Problem, state: State, user: int, temperature: float, bits: int
) -> float:
    demands, capacities, values = problem.demands, problem.capacities, problem.pair_values
    load, user_counts = state.load, state.user_counts
    pair, source = _sample_entry(problem.indptr, user, bits), state.allocation[user]
    target = problem.server_indices[pair]
    if user_counts[target] == 0:
        return 0.0
    if target == source:
        return _unassign_user(problem, state, user) if values[pair] < 0 else 0.0
    gain, saving, ejected, relocation = values[pair], 0.0, CLOUD, CLOUD
    if source != CLOUD:
        gain -= values[state.pairs[user]]
        saving = problem.server_costs[source] * (user_counts[source] == 1)
    if not rules.has_capacity(demands, user, capacities, load, target):
        offset = (((bits >> 21) & 0x1FFFFF) * user_counts[target]) >> 21
        ejected = state.server_user_lists[problem.server_indptr[target] + offset]
        if not rules.has_capacity_after_swap(demands, user, ejected, capacities, load, target):
            return 0.0
        best_value = 0.0
        for other_pair in range(problem.indptr[ejected], problem.indptr[ejected + 1]):
            server = problem.server_indices[other_pair]
            value = values[other_pair] - saving * (server == source)
            if server == target or user_counts[server] == 0 or value <= best_value:
                continue
            if server == source:
                fits = rules.has_capacity_after_swap(
                    demands, ejected, user, capacities, load, server
                )
            else:
                fits = rules.has_capacity(demands, ejected, capacities, load, server)
            if fits:  # A third server wins a tie with the source, which stays freer.
                relocation, best_value = other_pair, value * (1 - 1e-12 * (server == source))
        gain += best_value - values[state.pairs[ejected]]
    if gain + saving < -temperature * METROPOLIS_THRESHOLDS[(bits >> 42) & 255] - 1e-11:
        return 0.0
    gain = _unassign_user(problem, state, user)
    if ejected != CLOUD:
        gain += _unassign_user(problem, state, ejected)
        gain += _assign_user(problem, state, ejected, relocation)
    return gain + _assign_user(problem, state, user, pair)


@inline
def _toggle_server(problem: Problem, state: State, server: int, bits: int) -> float:
    """Empty an active server, or fill an idle one: with unserved users first. Return the gain."""
    gain, first = 0.0, problem.server_indptr[server]
    if state.user_counts[server]:
        while state.user_counts[server]:
            gain += _unassign_user(problem, state, state.server_user_lists[first])
        return gain
    count = problem.server_indptr[server + 1] - first
    for index in range(2 * count):
        entry = first + (index + (bits >> 1)) % count
        user, pair = problem.user_indices[entry], problem.pair_indices[entry]
        current = state.allocation[user]
        is_candidate = current == CLOUD or (index >= count and current != server)
        if (
            is_candidate
            and problem.pair_values[pair] > 0
            and rules.has_capacity(problem.demands, user, problem.capacities, state.load, server)
        ):
            gain += _unassign_user(problem, state, user) + _assign_user(problem, state, user, pair)
    return gain


@inline
def _start_server_move(problem: Problem, state: State, key: int) -> tuple[int, int, float]:
    """Toggle one server or exchange two. Return both, or -1 if there is none, and the gain."""
    first = second = random_int(key, 0, 0, len(problem.server_costs))
    if problem.server_indptr[first] == problem.server_indptr[first + 1]:
        return -1, -1, 0.0
    for index in range(state.undo_log[0]):
        state.original_pairs[state.undo_log[index + 1]] = UNMOVED
    state.undo_log[0] = 0
    bits, user_counts, gain = splitmix64(key, 0, 1), state.user_counts, 0.0
    neighbor = _sample_server(problem, _sample_user(problem, first, bits), bits >> 21)
    if (user_counts[neighbor] > 0) != (user_counts[first] > 0) and (bits >> 42) & 3:
        first, second = (first, neighbor) if user_counts[first] else (neighbor, first)
    for index in range(1 + (second != first)):
        gain += _toggle_server(problem, state, second if index else first, splitmix64(key, 0, 2))
    return first, second, gain


@jit_without_allocation
def _run_moves(
    problem: Problem,
    state: State,
    key: int,
    steps: int,
    temperatures: tuple[float, float],
    server_share: float,
) -> None:
    for user in range(len(state.pairs)):
        server, state.allocation[user] = state.allocation[user], CLOUD
        for pair in range(problem.indptr[user], problem.indptr[user + 1]):
            if problem.server_indices[pair] == server:
                _assign_user(problem, state, user, pair)
    # A plain user move is a repair of length 1 that is never rolled back. One loop serves both,
    # so that the large _try_user_move is compiled once.
    step = server_steps = 0
    while step < steps:
        move_key, first, second, gain = splitmix64(key, step, 0), -1, -1, 0.0
        length, threshold, margin = 1, -math.inf, 0.0
        if server_steps < server_share * step:
            first, second, gain = _start_server_move(problem, state, move_key)
            server_steps += first < 0
        if first >= 0:
            length = REPAIR_STEPS * state.undo_log[0] + 1
            threshold = temperatures[1] * math.log(1 - random_uniform(move_key, 0, 3))
            margin = max(problem.server_costs[first], problem.server_costs[second], temperatures[0])
        for repair in range(1, length + 1):
            step, server_steps = step + 1, server_steps + (first >= 0)
            if repair & 31 == 0 and gain < threshold - EARLY_ABORT_MARGIN * margin * (
                length / repair - 1
            ):
                break
            user = ((move_key >> 32) * len(state.pairs)) >> 31
            if first >= 0:
                bits = splitmix64(move_key, repair, 0)
                user = _sample_user(problem, first if repair & 1 else second, bits)
                if repair & 6:
                    user = _sample_user(
                        problem, _sample_server(problem, user, bits >> 21), bits >> 42
                    )
            if problem.indptr[user] < problem.indptr[user + 1]:
                gain += _try_user_move(
                    problem, state, user, temperatures[0], splitmix64(key, step, 1)
                )
        if gain < threshold:
            for index in range(state.undo_log[0]):
                _unassign_user(problem, state, state.undo_log[index + 1])
            for index in range(state.undo_log[0]):
                user = state.undo_log[index + 1]
                _assign_user(problem, state, user, state.original_pairs[user])


def anneal_allocation(
    problem: Problem,
    allocation: np.ndarray,
    key: int,
    steps: int,
    temperatures: tuple[float, float],
    server_share: float,
) -> np.ndarray:
    """Return a feasible allocation (n_users,) after about `steps` user moves from allocation.

    temperatures are those of user moves and of server moves, which get server_share of the steps.
    """
    n_users, n_servers = len(allocation), len(problem.server_costs)
    state = State(
        allocation=allocation.copy(),
        pairs=np.full(n_users, CLOUD),
        load=np.zeros(problem.capacities.shape),
        user_counts=np.zeros(n_servers, np.int64),
        server_user_lists=np.empty(len(problem.server_indices), np.int32),
        list_indices=np.empty(n_users, np.int64),
        undo_log=np.zeros(n_users + 1, np.int64),
        original_pairs=np.full(n_users, UNMOVED),
    )
    _run_moves(problem, state, key, steps, temperatures, float(server_share))
    # The moves' running sums of load drift, so the result is checked from zero.
    return rules.apply_actions(problem.demands, problem.capacities, state.allocation)[0]
