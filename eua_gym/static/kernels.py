"""The static problem's step. It allocates nothing, and compiles for the CPU and for CUDA.

In every function, env indexes state and index indexes data.
"""

import math

from edgegym.jit import get_thread_count, get_thread_index, inline, jit_without_allocation, prefetch
from eua_gym.core import candidates as field
from eua_gym.core import rules
from eua_gym.simulator import RESET, SKIP, decode_action
from eua_gym.static import state as columns
from eua_gym.static.state import StaticData, StaticSettings, StaticState


@inline
def _reset_episode(data: StaticData, state: StaticState, env: int, index: int) -> None:
    n_resources = data.demands.shape[2]
    state.step_index[env] = state.illegal_actions[env] = 0
    state.terminated[env] = False
    state.linear_return[env] = 0.0
    state.counters[env, columns.SERVED_COUNT] = state.counters[env, columns.ACTIVE_COUNT] = 0
    for column in range(state.info.shape[1]):
        state.info[env, column] = 0.0
    for row in range(2):
        for k in range(n_resources):
            state.totals[env, row, k] = 0.0
            state.inverse_references[env, row, k] = data.inverse_references[index, row, k]
    for server in range(data.counts[index, columns.N_SERVERS]):
        state.user_counts[env, server] = 0
        for k in range(n_resources):
            state.load[env, server, k] = 0.0


@inline
def _reset_server_observation(
    data: StaticData, state: StaticState, settings: StaticSettings, env: int, index: int
) -> None:
    n_resources = data.demands.shape[2]
    for server in range(state.servers.shape[1]):
        state.action_mask[env, server] = 0
        for column in range(3):
            state.servers[env, server, column] = data.servers[index, server, column]
        for k in range(n_resources):
            state.servers[env, server, 3 + k] = data.capacities[index, server, k]
        state.servers[env, server, 3 + n_resources] = 0
    for user in range(state.users.shape[1] * settings.observe_users):
        for axis in range(2):
            state.users[env, user, axis] = data.users[index, user, axis]
        for k in range(n_resources):
            state.users[env, user, 2 + k] = data.demands[index, user, k]
        state.users[env, user, 2 + n_resources] = 1


@inline
def _allocate_user(data: StaticData, state: StaticState, env: int, index: int, server: int) -> int:
    """Try the current user on a covering server or CLOUD. Return the user's server."""
    user, demands, capacities = state.step_index[env], data.demands[index], data.capacities[index]
    server = rules.try_assign_user(
        demands, user, capacities, state.load[env], state.user_counts[env], server
    )
    state.allocation[env, user] = server
    state.step_index[env] = user + 1
    state.terminated[env] = user + 1 == data.counts[index, columns.N_USERS]
    if server == rules.CLOUD:
        return server

    counts, counters, info = data.counts[index], state.counters[env], state.info[env]
    served_demand = state.totals[env, columns.SERVED_DEMAND]
    active_capacity = state.totals[env, columns.ACTIVE_CAPACITY]
    gain = data.users[index, user, columns.USER_VALUE_COLUMN]
    counters[columns.SERVED_COUNT] += 1
    rules.add_scaled(served_demand, demands[user], 1.0)
    if state.user_counts[env, server] == 1:
        gain -= data.servers[index, server, columns.SERVER_COST_COLUMN]
        counters[columns.ACTIVE_COUNT] += 1
        info[columns.INFO_SERVERS_USED] = counters[columns.ACTIVE_COUNT] / counts[columns.N_SERVERS]
        rules.add_scaled(active_capacity, capacities[server], 1.0)
    distance_cost = data.coefficients[index, columns.DISTANCE_COST_COLUMN]
    if distance_cost != 0:
        x, y = data.users[index, user, 0], data.users[index, user, 1]
        squared_distance = rules.compute_squared_distance(data.servers[index], server, x, y)
        gain -= distance_cost * math.sqrt(squared_distance)
    state.linear_return[env] += gain
    utilization = rules.compute_utilization(
        served_demand, active_capacity, counts[columns.N_PROVIDED_RESOURCES]
    )
    weight = data.coefficients[index, columns.UTILIZATION_WEIGHT_COLUMN]
    info[columns.INFO_ALLOCATED] = counters[columns.SERVED_COUNT] / counts[columns.N_USERS]
    info[columns.INFO_UTILIZATION] = utilization
    info[columns.INFO_REWARD] = state.linear_return[env] + weight * utilization
    return server


@inline
def _observe_servers(
    data: StaticData, state: StaticState, settings: StaticSettings, env: int, index: int
) -> None:
    """Update the observation after the previous user's step, and write the next user's."""
    user, n_resources = state.step_index[env], data.demands.shape[2]
    demands, capacities, load = data.demands[index], data.capacities[index], state.load[env]
    if user > 0:
        server = state.allocation[env, user - 1]
        if server != rules.CLOUD:
            for k in range(n_resources):
                state.servers[env, server, 3 + k] = max(
                    capacities[server, k] - load[server, k], 0.0
                )
            state.servers[env, server, 3 + n_resources] = 1
        for pair in range(data.indptr[index, user - 1], data.indptr[index, user]):
            state.action_mask[env, data.server_indices[index, pair]] = 0
        if settings.observe_users:
            state.users[env, user - 1, 2 + n_resources] = 0
    feasible_count = 0
    if not state.terminated[env]:
        state.user[env, 0], state.user[env, 1] = (
            data.users[index, user, 0],
            data.users[index, user, 1],
        )
        for k in range(n_resources):
            state.user[env, 2 + k] = demands[user, k]
        for pair in range(data.indptr[index, user], data.indptr[index, user + 1]):
            server = data.server_indices[index, pair]
            feasible = rules.has_capacity(demands, user, capacities, load, server)
            state.action_mask[env, server] = feasible or settings.check_capacity == 0
            feasible_count += feasible
    cloud = state.action_mask.shape[1] - 1
    state.action_mask[env, cloud] = feasible_count == 0 or settings.cloud_is_last_resort == 0


@inline
def _select_candidates(
    data: StaticData, state: StaticState, settings: StaticSettings, env: int, index: int
) -> int:
    """Sort the current user's pairs into candidate_servers, and write the mask.

    Return the number of legal actions.
    """
    user, keys, pairs = (
        state.step_index[env],
        state.candidate_keys[env],
        state.candidate_servers[env],
    )
    demands, capacities, load = data.demands[index], data.capacities[index], state.load[env]
    count = feasible_count = 0
    if not state.terminated[env]:
        if settings.hide_later_users:
            field.update_running_references(
                demands[user], user + 1, state.references[env], state.inverse_references[env]
            )
        for pair in range(data.indptr[index, user], data.indptr[index, user + 1]):
            server = data.server_indices[index, pair]
            feasible = rules.has_capacity(demands, user, capacities, load, server)
            distance = data.pair_features[index, pair, columns.PAIR_DISTANCE]
            key = field.compute_sort_key(distance, feasible)
            count = field.insert_candidate(keys, pairs, count, key, pair)
            feasible_count += feasible
    legal_count = min(feasible_count, count) if settings.check_capacity else count
    for row in range(len(keys)):
        state.action_mask[env, row] = row < legal_count
    is_cloud_legal = feasible_count == 0 or settings.cloud_is_last_resort == 0
    state.action_mask[env, len(keys)] = is_cloud_legal
    return legal_count + is_cloud_legal


@inline
def _observe_candidates(
    data: StaticData, state: StaticState, settings: StaticSettings, env: int, index: int
) -> None:
    """Write the features of the selected pairs, and replace each pair by its server."""
    user, keys = state.step_index[env], state.candidate_keys[env]
    inverse_references = state.inverse_references[env]
    count = feasible_count = active_count = 0
    if not state.terminated[env]:
        count = min(data.indptr[index, user + 1] - data.indptr[index, user], len(keys))
    mean_value = data.coefficients[index, columns.MEAN_USER_VALUE]
    distance_cost = data.coefficients[index, columns.DISTANCE_COST_COLUMN]
    for position in range(max(count, state.counters[env, columns.CANDIDATE_COUNT])):
        for column in range(field.SURPLUS + 1):
            state.candidates[env, position, column] = 0
    state.counters[env, columns.CANDIDATE_COUNT] = count
    for position in range(count):
        pair, row = state.candidate_servers[env, position], state.candidates[env, position]
        server = state.candidate_servers[env, position] = data.server_indices[index, pair]
        features, properties = data.pair_features[index, pair], data.servers[index, server]
        is_active, distance = state.user_counts[env, server] > 0, features[columns.PAIR_DISTANCE]
        row[field.COVERS], row[field.ACTIVE] = 1, is_active
        row[field.DISTANCE] = distance / (properties[2] + field.MIN_RESIDUAL)
        if keys[position] >= 0:
            continue
        feasible_count += 1
        active_count += is_active
        large_count = field.write_capacity_features(
            row,
            data.demands[index, user],
            data.capacities[index, server],
            state.load[env, server],
            inverse_references,
        )
        row[field.FEASIBLE], row[field.SERVER_SIZE] = 1, properties[columns.SERVER_SIZE_COLUMN]
        if not is_active:
            cost = properties[columns.SERVER_COST_COLUMN]
            row[field.ACTIVATION_COST] = field.saturate(cost, 4 * mean_value)
        if distance_cost != 0:
            row[field.DISTANCE_COST] = field.saturate(distance_cost * distance, mean_value)
        if not settings.hide_later_users:
            for k in range(5):
                row[field.LATER_SMALL + k] = features[columns.PAIR_LATER_OFFSET + k]
            surplus = large_count - features[columns.PAIR_LATER_DEMAND]
            row[field.SURPLUS] = field.saturate(surplus, 2.0)

    context, n_users = state.context[env], data.counts[index, columns.N_USERS]
    context[field.PROGRESS] = user / n_users
    user = min(user, n_users - 1)
    size = field.compute_relative_size(data.demands[index, user], inverse_references[field.MEDIUM])
    value = data.users[index, user, columns.USER_VALUE_COLUMN]
    context[field.USER_SIZE] = field.saturate(size, 1.0)
    context[field.USER_VALUE] = field.saturate(value, mean_value)
    context[field.FEASIBLE_COUNT] = field.saturate(feasible_count, 2.0)
    context[field.ACTIVE_FEASIBLE_COUNT] = field.saturate(active_count, 2.0)
    context[field.SERVERS_USED] = state.info[env, columns.INFO_SERVERS_USED]
    context[field.UTILIZATION] = state.info[env, columns.INFO_UTILIZATION]
    context[field.UTILIZATION_WEIGHT] = data.coefficients[index, columns.UTILIZATION_WEIGHT_COLUMN]


@inline
def _apply_action(
    data: StaticData, state: StaticState, settings: StaticSettings, env: int, index: int
) -> bool:
    """Apply state.actions[env]. Return whether the observation is out of date."""
    action = state.actions[env]
    state.rewards[env] = 0.0
    if action == RESET:
        _reset_episode(data, state, env, index)
        return True
    if action == SKIP or state.terminated[env]:
        return False
    previous_return = state.info[env, columns.INFO_REWARD]
    _allocate_user(data, state, env, index, decode_action(state, settings, env, action))
    if settings.dense_reward:
        state.rewards[env] = state.info[env, columns.INFO_REWARD] - previous_return
    elif state.terminated[env]:
        state.rewards[env] = state.info[env, columns.INFO_REWARD]
    return True


@inline
def _prefetch_envs(
    data: StaticData, state: StaticState, settings: StaticSettings, env: int, end: int
) -> None:
    """Prefetch for the next three envs, each one level further along indptr, pairs and servers."""
    if end - env <= 3 or settings.samples > 1 or get_thread_count() > 1:
        return
    user = state.step_index[env + 3]
    prefetch(data.indptr[env + 3], user + 1)
    prefetch(data.users[env + 3], user + 1)
    prefetch(data.demands[env + 3], user + 1)
    prefetch(state.allocation[env + 3], user)
    pair = data.indptr[env + 2, state.step_index[env + 2]]
    prefetch(data.server_indices[env + 2], pair + 4)
    prefetch(data.pair_features[env + 2], pair + 3)
    prefetch(data.pair_features[env + 2], pair + 5)
    env += 1
    user = state.step_index[env]
    if user + 1 < data.counts[env, columns.N_USERS]:
        for pair in range(data.indptr[env, user], data.indptr[env, user + 2]):
            server = data.server_indices[env, pair]
            prefetch(state.load[env], server)
            prefetch(data.capacities[env], server)
            prefetch(state.user_counts[env], server)
            if settings.observe_candidates:
                prefetch(data.servers[env], server)
            else:
                prefetch(state.servers[env], server)


# There is one kernel per observation, so that a first call compiles only the one in use.
@jit_without_allocation
def step_with_servers(
    first: int, end: int, data: StaticData, state: StaticState, settings: StaticSettings
) -> None:
    for env in range(first + get_thread_index(), end, get_thread_count()):
        _prefetch_envs(data, state, settings, env, end)
        index = env // settings.samples
        if _apply_action(data, state, settings, env, index):
            if state.actions[env] == RESET:
                _reset_server_observation(data, state, settings, env, index)
            _observe_servers(data, state, settings, env, index)


@jit_without_allocation
def step_with_candidates(
    first: int, end: int, data: StaticData, state: StaticState, settings: StaticSettings
) -> None:
    for env in range(first + get_thread_index(), end, get_thread_count()):
        _prefetch_envs(data, state, settings, env, end)
        index = env // settings.samples
        if not _apply_action(data, state, settings, env, index):
            continue
        while (
            _select_candidates(data, state, settings, env, index) == 1
            and settings.skip_forced_steps
            and not state.terminated[env]
        ):
            server = rules.CLOUD
            if state.action_mask[env, 0]:
                server = data.server_indices[index, state.candidate_servers[env, 0]]
            _allocate_user(data, state, env, index, server)
        _observe_candidates(data, state, settings, env, index)
