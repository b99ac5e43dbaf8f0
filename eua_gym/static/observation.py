"""The static problem's observations.

The functions allocate nothing. In each of them, env indexes state and index indexes data.
"""

from edgegym.jit import inline
from eua_gym.core import candidates, rules
from eua_gym.core.actions import write_candidate_mask, write_cloud_mask
from eua_gym.core.candidates import CandidateField, ContextField, saturate
from eua_gym.core.instance import RADIUS_COLUMN
from eua_gym.core.server_table import reset_server_table, update_server_row, write_user_row
from eua_gym.static.state import (
    N_COPIED_FIELDS,
    InfoField,
    PairField,
    StaticData,
    StaticSettings,
    StaticState,
)


@inline
def reset_server_observation(
    data: StaticData, state: StaticState, settings: StaticSettings, env: int, index: int
) -> None:
    reset_server_table(state.servers[env], data.servers[index], data.capacities[index])
    for server in range(state.servers.shape[1]):
        state.action_mask[env, server] = 0
    if settings.observe_users:
        pending_column = state.users.shape[2] - 1
        for user in range(state.users.shape[1]):
            row = state.users[env, user]
            write_user_row(row, data.positions[index, user], data.demands[index, user])
            row[pending_column] = 1


@inline
def observe_servers(
    data: StaticData, state: StaticState, settings: StaticSettings, env: int, index: int
) -> None:
    """Update the observation after the previous user's step, and write the next user's."""
    user = state.step_index[env]
    demands = data.demands[index]
    capacities = data.capacities[index]
    indptr = data.indptr[index]
    load = state.load[env]
    mask = state.action_mask[env]
    if user > 0:
        server = state.allocation[env, user - 1]
        if server != rules.CLOUD:
            update_server_row(state.servers[env, server], capacities[server], load[server], True)
        for pair in range(indptr[user - 1], indptr[user]):
            mask[data.server_indices[index, pair]] = 0
        if settings.observe_users:
            pending_column = state.users.shape[2] - 1
            state.users[env, user - 1, pending_column] = 0
    feasible_count = 0
    if not state.terminated[env]:
        write_user_row(state.user[env], data.positions[index, user], demands[user])
        for pair in range(indptr[user], indptr[user + 1]):
            server = data.server_indices[index, pair]
            is_feasible = rules.has_capacity(demands, user, capacities, load, server)
            mask[server] = is_feasible or settings.check_capacity == 0
            feasible_count += is_feasible
    write_cloud_mask(mask, feasible_count, settings.cloud_is_last_resort)


@inline
def select_candidates(
    data: StaticData, state: StaticState, settings: StaticSettings, env: int, index: int
) -> int:
    """Sort the current user's pairs into candidate_pairs, and write the mask.

    Return the number of legal actions.
    """
    user = state.step_index[env]
    demands = data.demands[index]
    capacities = data.capacities[index]
    load = state.load[env]
    pairs = state.candidate_pairs[env]
    distances = state.candidate_distances[env]
    count = 0
    feasible_count = 0
    if not state.terminated[env]:
        if not settings.observe_later_users:
            candidates.update_running_references(
                demands[user], user + 1, state.references[env], state.inverse_references[env]
            )
        for pair in range(data.indptr[index, user], data.indptr[index, user + 1]):
            server = data.server_indices[index, pair]
            is_feasible = rules.has_capacity(demands, user, capacities, load, server)
            distance = data.pair_features[index, pair, PairField.DISTANCE]
            count = candidates.insert_candidate(
                pairs, distances, count, feasible_count, pair, distance, is_feasible
            )
            feasible_count += is_feasible
    feasible_count = min(feasible_count, count)
    state.feasible_count[env] = feasible_count
    legal_count = feasible_count if settings.check_capacity else count
    mask = state.action_mask[env]
    write_candidate_mask(mask, legal_count)
    return legal_count + write_cloud_mask(mask, feasible_count, settings.cloud_is_last_resort)


@inline
def _write_context(
    data: StaticData,
    state: StaticState,
    settings: StaticSettings,
    env: int,
    index: int,
    active_count: int,
) -> None:
    """active_count is the number of feasible candidates that are active."""
    context = state.context[env]
    n_users = data.n_users[index]
    user = min(state.step_index[env], n_users - 1)
    size = candidates.compute_relative_size(
        data.demands[index, user], state.inverse_references[env, candidates.MEDIUM]
    )
    count_scale = candidates.SERVER_COUNT_SCALE
    context[ContextField.PROGRESS] = state.step_index[env] / n_users
    context[ContextField.USER_SIZE] = saturate(size, 1.0)
    context[ContextField.FEASIBLE_COUNT] = saturate(state.feasible_count[env], count_scale)
    context[ContextField.ACTIVE_FEASIBLE_COUNT] = saturate(active_count, count_scale)
    context[ContextField.SERVERS_USED] = state.info[env, InfoField.SERVERS_USED]
    context[ContextField.UTILIZATION] = state.info[env, InfoField.UTILIZATION]
    if settings.observe_objective:
        value = data.user_values[index, user]
        context[ContextField.USER_VALUE] = saturate(value, data.mean_user_value[index])
        context[ContextField.UTILIZATION_WEIGHT] = data.utilization_weight[index]


@inline
def observe_candidates(
    data: StaticData, state: StaticState, settings: StaticSettings, env: int, index: int
) -> None:
    """Write the rows of the pairs that select_candidates chose, and the context."""
    user = state.step_index[env]
    rows = state.candidates[env]
    count = 0
    if not state.terminated[env]:
        count = min(data.indptr[index, user + 1] - data.indptr[index, user], len(rows))
    candidates.clear_rows(rows, state.candidate_count[env])
    state.candidate_count[env] = count
    active_count = 0
    for position in range(count):
        row = rows[position]
        pair = state.candidate_pairs[env, position]
        server = data.server_indices[index, pair]
        distance = state.candidate_distances[env, position]
        is_active = state.user_counts[env, server] > 0
        state.candidate_servers[env, position] = server
        radius = data.servers[index, server, RADIUS_COLUMN]
        candidates.write_coverage_features(row, distance, radius, is_active)
        if position >= state.feasible_count[env]:
            continue
        active_count += is_active
        large_count = candidates.write_capacity_features(
            row,
            data.demands[index, user],
            data.capacities[index, server],
            state.load[env, server],
            state.inverse_references[env],
        )
        row[CandidateField.SERVER_SIZE] = data.server_sizes[index, server]
        if settings.observe_objective:
            candidates.write_cost_features(
                row,
                0.0 if is_active else data.server_costs[index, server],
                data.distance_cost[index] * distance,
                data.mean_user_value[index],
            )
        elif not is_active:
            candidates.write_cost_features(row, 1.0 * data.relative_costs[index, server], 0.0, 1.0)
        if settings.observe_later_users:
            features = data.pair_features[index, pair]
            for column in range(N_COPIED_FIELDS):
                row[CandidateField.LATER_SMALL + column] = features[column]
            surplus = large_count - features[PairField.LATER_DEMAND]
            row[CandidateField.SURPLUS] = saturate(surplus, candidates.LARGE_COUNT_SCALE)
    _write_context(data, state, settings, env, index, active_count)
