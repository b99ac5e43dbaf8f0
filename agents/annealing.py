"""The compiled inner loop of the local search: simulated annealing on linear values and costs.

A user move relocates a user to an active server, and may eject one user to a third server or the
cloud (an ejection chain of length 1). A server move opens, closes or exchanges a server, repairs
the neighborhood with user moves, and is then accepted or rolled back as a whole.
"""

import math
from typing import NamedTuple

import numpy as np

from agents.user_lists import append_user, remove_user
from edgegym.jit import inline_nonnegative, jit_without_allocation, read_index
from edgegym.rng import random_int, random_uniform, splitmix64
from eua_gym.core import rules
from eua_gym.core.rules import CLOUD

# One call of splitmix64 gives 63 bits, which serve as three independent random numbers.
RANDOM_FIELD_BITS = 21
RANDOM_FIELD_MASK = (1 << RANDOM_FIELD_BITS) - 1

# -log of evenly spaced uniforms: the loss that the Metropolis rule accepts, in temperatures.
THRESHOLD_COUNT = 256
METROPOLIS_THRESHOLDS = -np.log((np.arange(THRESHOLD_COUNT) + 0.5) / THRESHOLD_COUNT)
GAIN_TOLERANCE = 1e-11
# A third server wins a tie with the server that the ejecting user leaves, which stays emptier.
SOURCE_TIE_PENALTY = 1e-12

# Of this many server moves that could be an exchange, one only toggles a single server.
SINGLE_TOGGLE_ODDS = 4
REPAIR_STEPS = 60  # User moves per user that a server move displaces.
# In each cycle of repair steps, the first few move a user that a toggled server covers. The others
# move a user of a neighboring server.
REPAIR_CYCLE_LENGTH = 8
DIRECT_REPAIRS_PER_CYCLE = 2
# A repair aborts if it trails by this share of a server's cost, times steps left over steps done.
EARLY_ABORT_MARGIN = 0.1
EARLY_ABORT_INTERVAL = 32  # Repair steps between two such checks.

NO_SERVER = -1
NO_USER = -1
UNMOVED = CLOUD - 1


class LinearProblem(NamedTuple):
    """A linear objective on an instance. A pair is a user and a server that covers it."""

    pair_values: np.ndarray  # (n_pairs,) earned by assigning the pair's user to its server
    server_costs: np.ndarray  # (n_servers,) paid for each active server
    demands: np.ndarray  # (n_users, R)
    capacities: np.ndarray  # (n_servers, R)
    # The pairs by user, as in Coverage.
    indptr: np.ndarray  # (n_users + 1,)
    server_indices: np.ndarray  # (n_pairs,)
    # The pairs by server.
    server_indptr: np.ndarray  # (n_servers + 1,)
    user_indices: np.ndarray  # (n_pairs,)
    pair_indices: np.ndarray  # (n_pairs,) into pair_values


class State(NamedTuple):
    """The current allocation, and the log that rolls back a server move."""

    allocation: np.ndarray  # (n_users,) the server of each user, or CLOUD
    pairs: np.ndarray  # (n_users,) the pair of each user, or CLOUD
    load: np.ndarray  # (n_servers, R)
    user_counts: np.ndarray  # (n_servers,)
    server_user_lists: np.ndarray  # (n_pairs,) server s's users start at server_indptr[s]
    list_indices: np.ndarray  # (n_users,) into server_user_lists
    max_values: np.ndarray  # (n_users,) the largest of each user's pair_values, or 0
    moved_count: np.ndarray  # (1,) the number of users moved since the last server move began
    moved_users: np.ndarray  # (n_users,) those users come first
    original_pairs: np.ndarray  # (n_users,) their earlier pairs; UNMOVED for the others


@inline_nonnegative
def _split_random_bits(bits: int) -> tuple[int, int, int]:
    """Return three random fields of RANDOM_FIELD_BITS bits each."""
    low_field = bits & RANDOM_FIELD_MASK
    middle_field = (bits >> RANDOM_FIELD_BITS) & RANDOM_FIELD_MASK
    high_field = (bits >> (2 * RANDOM_FIELD_BITS)) & RANDOM_FIELD_MASK
    return low_field, middle_field, high_field


@inline_nonnegative
def _sample_index(count: int, random_field: int) -> int:
    return (random_field * count) >> RANDOM_FIELD_BITS


@inline_nonnegative
def _sample_entry(indptr: np.ndarray, row: int, random_field: int) -> int:
    """Return a random entry of a row of a CSR matrix."""
    return indptr[row] + _sample_index(indptr[row + 1] - indptr[row], random_field)


@inline_nonnegative
def _sample_covered_user(problem: LinearProblem, server: int, random_field: int) -> int:
    entry = _sample_entry(problem.server_indptr, server, random_field)
    return read_index(problem.user_indices, entry)


@inline_nonnegative
def _sample_covering_server(problem: LinearProblem, user: int, random_field: int) -> int:
    return read_index(problem.server_indices, _sample_entry(problem.indptr, user, random_field))


@inline_nonnegative
def _log_user_move(state: State, user: int) -> None:
    if state.original_pairs[user] == UNMOVED:
        state.original_pairs[user] = state.pairs[user]
        state.moved_users[state.moved_count[0]] = user
        state.moved_count[0] += 1


@inline_nonnegative
def _clear_move_log(state: State) -> None:
    for index in range(state.moved_count[0]):
        state.original_pairs[state.moved_users[index]] = UNMOVED
    state.moved_count[0] = 0


@inline_nonnegative
def _unassign_user(problem: LinearProblem, state: State, user: int) -> float:
    """Send the user to the cloud, and return the gain."""
    server = state.allocation[user]
    pair = state.pairs[user]
    _log_user_move(state, user)
    if server == CLOUD:
        return 0.0
    rules.unassign_user(problem.demands, user, state.load, state.user_counts, server)
    last_index = problem.server_indptr[server] + state.user_counts[server]
    remove_user(state.server_user_lists, state.list_indices, user, last_index)
    state.allocation[user] = CLOUD
    state.pairs[user] = CLOUD
    closes_server = state.user_counts[server] == 0
    return problem.server_costs[server] * closes_server - problem.pair_values[pair]


@inline_nonnegative
def _assign_user(problem: LinearProblem, state: State, user: int, pair: int) -> float:
    """Assign a user in the cloud to the pair's server, and return the gain."""
    if pair == CLOUD:
        return 0.0
    server = problem.server_indices[pair]
    state.allocation[user] = server
    state.pairs[user] = pair
    end_index = problem.server_indptr[server] + state.user_counts[server]
    append_user(state.server_user_lists, state.list_indices, user, end_index)
    rules.assign_user(problem.demands, user, state.load, state.user_counts, server)
    opens_server = state.user_counts[server] == 1
    return problem.pair_values[pair] - problem.server_costs[server] * opens_server


@inline_nonnegative
def _find_relocation(
    problem: LinearProblem, state: State, ejected_user: int, user: int, source_saving: float
) -> tuple[int, float]:
    """Return the best other pair, or CLOUD, of a user that `user` ejects, and its value.

    source_saving is the cost that `user` saves by leaving its server. A swap forfeits it.
    """
    source = state.allocation[user]
    target = state.allocation[ejected_user]
    best_pair = CLOUD
    best_value = 0.0
    for pair in range(problem.indptr[ejected_user], problem.indptr[ejected_user + 1]):
        server = problem.server_indices[pair]
        is_swap = server == source
        value = problem.pair_values[pair] - source_saving * is_swap
        if (server == target) | (state.user_counts[server] == 0) | (value <= best_value):
            continue
        if is_swap:
            fits = rules.has_capacity_after_swap(
                problem.demands, ejected_user, user, problem.capacities, state.load, server
            )
        else:
            fits = rules.has_capacity(
                problem.demands, ejected_user, problem.capacities, state.load, server
            )
        if fits:
            best_pair = pair
            best_value = value * (1 - SOURCE_TIE_PENALTY * is_swap)
            if best_value >= state.max_values[ejected_user]:
                break
    return best_pair, best_value


@inline_nonnegative
def _try_user_move(
    problem: LinearProblem, state: State, user: int, temperature: float, bits: int
) -> float:
    """Move the user to a random server if the Metropolis rule accepts it. Return the gain."""
    pair_field, ejection_field, threshold_field = _split_random_bits(bits)
    pair = _sample_entry(problem.indptr, user, pair_field)
    source = state.allocation[user]
    target = problem.server_indices[pair]
    # One test for both cases, because neither can be predicted.
    if state.user_counts[target] * (target - source) == 0:
        is_loss = problem.pair_values[pair] < 0 and target == source
        return _unassign_user(problem, state, user) if is_loss else 0.0

    ejected_user = NO_USER
    if not rules.has_capacity(problem.demands, user, problem.capacities, state.load, target):
        offset = _sample_index(state.user_counts[target], ejection_field)
        ejected_user = read_index(state.server_user_lists, problem.server_indptr[target] + offset)
        if not rules.has_capacity_after_swap(
            problem.demands, user, ejected_user, problem.capacities, state.load, target
        ):
            return 0.0

    value_change = problem.pair_values[pair]
    source_saving = 0.0
    if source != CLOUD:
        value_change -= problem.pair_values[state.pairs[user]]
        source_saving = problem.server_costs[source] * (state.user_counts[source] == 1)

    relocation_pair = CLOUD
    if ejected_user != NO_USER:
        relocation_pair, relocation_value = _find_relocation(
            problem, state, ejected_user, user, source_saving
        )
        value_change += relocation_value - problem.pair_values[state.pairs[ejected_user]]

    max_loss = temperature * METROPOLIS_THRESHOLDS[threshold_field % THRESHOLD_COUNT]
    if value_change + source_saving < -max_loss - GAIN_TOLERANCE:
        return 0.0
    gain = _unassign_user(problem, state, user)
    if ejected_user != NO_USER:
        gain += _unassign_user(problem, state, ejected_user)
        gain += _assign_user(problem, state, ejected_user, relocation_pair)
    return gain + _assign_user(problem, state, user, pair)


@inline_nonnegative
def _close_server(problem: LinearProblem, state: State, server: int) -> float:
    """Send an active server's users to the cloud, and return the gain."""
    gain = 0.0
    while state.user_counts[server] > 0:
        user = read_index(state.server_user_lists, problem.server_indptr[server])
        gain += _unassign_user(problem, state, user)
    return gain


@inline_nonnegative
def _open_server(problem: LinearProblem, state: State, server: int, bits: int) -> float:
    """Fill an idle server in two passes: unserved users, then any others. Return the gain."""
    first_entry = problem.server_indptr[server]
    entry_count = problem.server_indptr[server + 1] - first_entry
    rotation = bits >> 1  # 62 bits, so that adding an index cannot overflow.
    gain = 0.0
    for index in range(2 * entry_count):
        entry = first_entry + (index + rotation) % entry_count
        user = read_index(problem.user_indices, entry)
        pair = problem.pair_indices[entry]
        source = state.allocation[user]
        is_second_pass = index >= entry_count
        is_candidate = source == CLOUD or (is_second_pass and source != server)
        if (
            is_candidate
            and problem.pair_values[pair] > 0
            and rules.has_capacity(problem.demands, user, problem.capacities, state.load, server)
        ):
            gain += _unassign_user(problem, state, user) + _assign_user(problem, state, user, pair)
    return gain


@inline_nonnegative
def _start_server_move(problem: LinearProblem, state: State, key: int) -> tuple[int, int, float]:
    """Close a server, open one, or exchange an active one for an idle neighbor.

    Return the two toggled servers, which are equal unless it is an exchange, and the gain. They are
    NO_SERVER if the sampled server covers no user.
    """
    server = random_int(key, 0, 0, len(problem.server_costs))
    if problem.server_indptr[server] == problem.server_indptr[server + 1]:
        return NO_SERVER, NO_SERVER, 0.0
    _clear_move_log(state)

    user_field, neighbor_field, exchange_field = _split_random_bits(splitmix64(key, 0, 1))
    shared_user = _sample_covered_user(problem, server, user_field)
    neighbor = _sample_covering_server(problem, shared_user, neighbor_field)
    is_active = state.user_counts[server] > 0
    is_neighbor_active = state.user_counts[neighbor] > 0
    is_exchange = is_active != is_neighbor_active and exchange_field % SINGLE_TOGGLE_ODDS != 0

    first_server = neighbor if is_exchange and not is_active else server
    second_server = neighbor if is_exchange and is_active else server
    gain = 0.0
    if is_exchange or is_active:
        gain += _close_server(problem, state, first_server)
    if is_exchange or not is_active:
        gain += _open_server(problem, state, second_server, splitmix64(key, 0, 2))
    return first_server, second_server, gain


@inline_nonnegative
def _sample_repair_user(
    problem: LinearProblem, server: int, move_key: int, repair_step: int
) -> int:
    """Return a user that the toggled server covers, or one that a neighboring server covers."""
    bits = splitmix64(move_key, repair_step, 0)
    user_field, neighbor_field, neighbor_user_field = _split_random_bits(bits)
    user = _sample_covered_user(problem, server, user_field)
    if repair_step % REPAIR_CYCLE_LENGTH < DIRECT_REPAIRS_PER_CYCLE:
        return user
    neighbor = _sample_covering_server(problem, user, neighbor_field)
    return _sample_covered_user(problem, neighbor, neighbor_user_field)


@inline_nonnegative
def _roll_back_server_move(problem: LinearProblem, state: State) -> None:
    for index in range(state.moved_count[0]):
        _unassign_user(problem, state, state.moved_users[index])
    for index in range(state.moved_count[0]):
        user = state.moved_users[index]
        _assign_user(problem, state, user, state.original_pairs[user])


@inline_nonnegative
def _initialize_state(problem: LinearProblem, state: State) -> None:
    """Derive the other fields of an empty state from state.allocation."""
    for user in range(len(state.allocation)):
        server = state.allocation[user]
        state.allocation[user] = CLOUD
        current_pair = CLOUD
        max_value = 0.0
        for pair in range(problem.indptr[user], problem.indptr[user + 1]):
            current_pair = pair if problem.server_indices[pair] == server else current_pair
            max_value = max(max_value, problem.pair_values[pair])
        state.max_values[user] = max_value
        _assign_user(problem, state, user, current_pair)


@jit_without_allocation
def _run_moves(
    problem: LinearProblem,
    state: State,
    key: int,
    steps: int,
    user_temperature: float,
    server_temperature: float,
    server_share: float,
) -> None:
    _initialize_state(problem, state)
    n_users = len(state.allocation)
    step = 0
    server_steps = 0
    # A plain user move is a repair of length 1 that is never rolled back. One loop serves both,
    # so that the large _try_user_move is compiled once.
    while step < steps:
        move_key = splitmix64(key, step, 0)
        user = random_int(key, step, 0, n_users)
        first_server = NO_SERVER
        second_server = NO_SERVER
        gain = 0.0
        if server_steps < server_share * step:
            first_server, second_server, gain = _start_server_move(problem, state, move_key)
            if first_server == NO_SERVER:
                server_steps += 1

        is_server_move = first_server != NO_SERVER
        repair_length = 1
        min_gain = -math.inf
        abort_margin = 0.0
        if is_server_move:
            repair_length = REPAIR_STEPS * state.moved_count[0] + 1
            min_gain = server_temperature * math.log(1 - random_uniform(move_key, 0, 3))
            cost = max(problem.server_costs[first_server], problem.server_costs[second_server])
            abort_margin = EARLY_ABORT_MARGIN * max(cost, user_temperature)

        for repair_step in range(1, repair_length + 1):
            step += 1
            if is_server_move:
                server_steps += 1
                if repair_step % EARLY_ABORT_INTERVAL == 0:
                    remaining_ratio = repair_length / repair_step - 1
                    if gain < min_gain - abort_margin * remaining_ratio:
                        break
                server = first_server if repair_step % 2 == 1 else second_server
                user = _sample_repair_user(problem, server, move_key, repair_step)
            is_covered = problem.indptr[user] < problem.indptr[user + 1]
            if is_covered:
                bits = splitmix64(key, step, 1)
                gain += _try_user_move(problem, state, user, user_temperature, bits)
        if gain < min_gain:
            _roll_back_server_move(problem, state)


def anneal_allocation(
    problem: LinearProblem,
    allocation: np.ndarray,
    *,
    key: int,
    steps: int,
    user_temperature: float,
    server_temperature: float,
    server_share: float,
) -> np.ndarray:
    """Return a feasible (n_users,) allocation after about `steps` user moves.

    Args:
        problem: The instance and its linear objective.
        allocation: (n_users,) the feasible allocation to start from.
        key: Seeds the moves.
        steps: The number of attempted user moves, including those that repair a server move.
        user_temperature: The temperature of user moves.
        server_temperature: The temperature of server moves.
        server_share: The share of the steps that server moves get.
    """
    n_users = len(allocation)
    state = State(
        allocation=allocation.copy(),
        pairs=np.full(n_users, CLOUD),
        load=np.zeros(problem.capacities.shape),
        user_counts=np.zeros(len(problem.server_costs), np.int64),
        server_user_lists=np.empty(len(problem.server_indices), np.int32),
        list_indices=np.empty(n_users, np.int64),
        max_values=np.empty(n_users),
        moved_count=np.zeros(1, np.int64),
        moved_users=np.empty(n_users, np.int64),
        original_pairs=np.full(n_users, UNMOVED),
    )
    _run_moves(problem, state, key, steps, user_temperature, server_temperature, server_share)
    # The moves' running sums of load drift, so the result is checked from zero.
    checked, _, _ = rules.apply_actions(problem.demands, problem.capacities, state.allocation)
    return checked
