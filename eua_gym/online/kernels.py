"""The online problem's observations and step. They allocate nothing, and also compile for CUDA.

In every function, env indexes state and index indexes data.
"""

import math

from edgegym.jit import get_thread_count, get_thread_index, inline, jit_without_allocation
from eua_gym.core import candidates as shared
from eua_gym.core import rules
from eua_gym.core.candidates import saturate
from eua_gym.online import dynamics
from eua_gym.online import features as field
from eua_gym.online import state as columns
from eua_gym.online.state import OnlineData, OnlineSettings, OnlineState
from eua_gym.simulator import RESET, SKIP, decode_action

RECENCY_WINDOW = 1 / (1 - dynamics.RECENCY_DECAY)  # Slots.
PRIOR_STAY, DWELL_SCALE = 30.0, 8.0  # Slots.


@inline
def _observe_servers(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> None:
    counters, demands = state.counters[env], data.demands[index]
    user, slot, feasible_count = counters[columns.CURRENT_USER], state.slot[env], 0
    for position in range(counters[columns.COVERING_COUNT]):
        server = state.covering_servers[env, position]
        feasible = rules.has_capacity(
            demands, user, data.capacities[index], state.load[env], server
        )
        state.action_mask[env, server] = feasible
        feasible_count += feasible
    cloud = state.action_mask.shape[1] - 1
    state.action_mask[env, cloud] = feasible_count == 0 or settings.cloud_is_last_resort == 0
    for axis in range(2):
        state.user[env, axis] = state.motion[env, user, columns.X + axis]
        state.velocity[env, axis] = state.motion[env, user, columns.VELOCITY_X + axis]
    for k in range(demands.shape[1]):
        state.user[env, 2 + k] = demands[user, k]
    state.time[env, 0], state.time[env, 1] = (
        slot,
        slot - data.sessions[index, user, columns.ARRIVAL],
    )
    remaining = max(data.sessions[index, user, columns.DEPARTURE] - slot, 0)
    state.duration[env, 0] = remaining * settings.observe_duration


@inline
def _select_candidates(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> int:
    """Sort the covering servers into candidate_servers, write the mask, and update the history.

    Return the number of legal actions.
    """
    counters, demands, keys = state.counters[env], data.demands[index], state.candidate_keys[env]
    user, covering_count = counters[columns.CURRENT_USER], counters[columns.COVERING_COUNT]
    x, y, statistics = (
        state.motion[env, user, columns.X],
        state.motion[env, user, columns.Y],
        state.server_statistics[env],
    )
    is_arrival = (
        data.sessions[index, user, columns.ARRIVAL] == state.slot[env] and not state.terminated[env]
    )
    size = 0.0
    if is_arrival:
        counters[columns.OBSERVED_ARRIVALS] += 1
        state.sums[env, columns.RECENT_ARRIVALS] += 1
        inverses = state.inverse_references[env]
        shared.update_running_references(
            demands[user], counters[columns.OBSERVED_ARRIVALS], state.references[env], inverses
        )
        size = shared.compute_relative_size(demands[user], inverses[shared.MEDIUM])
    count = feasible_count = active_count = 0
    for position in range(covering_count):
        server = state.covering_servers[env, position]
        feasible = rules.has_capacity(
            demands, user, data.capacities[index], state.load[env], server
        )
        distance = math.sqrt(rules.compute_squared_distance(data.servers[index], server, x, y))
        key = shared.compute_sort_key(distance, feasible)
        count = shared.insert_candidate(keys, state.candidate_servers[env], count, key, server)
        feasible_count += feasible
        active_count += feasible and state.user_counts[env, server] > 0
        if is_arrival:
            statistics[server, columns.COVERED_ARRIVALS] += 1
            statistics[server, columns.SHARED_ARRIVALS] += 1 / covering_count
            statistics[server, columns.RECENT_SHARED_DEMAND] += size / covering_count
    legal_count = min(feasible_count, count)
    for row in range(len(keys)):
        state.action_mask[env, row] = row < legal_count
    for row in range(legal_count):
        server = state.candidate_servers[env, row]
        is_exclusive = active_count == (state.user_counts[env, server] > 0)
        statistics[server, columns.RECENT_EXCLUSIVE_COUNT] += is_exclusive
    is_cloud_legal = feasible_count == 0 or settings.cloud_is_last_resort == 0
    state.action_mask[env, len(keys)] = is_cloud_legal
    return legal_count + is_cloud_legal


@inline
def _write_leads(
    state: OnlineState, env: int, count: int, source: int, target: int, sign: float
) -> None:
    """Write to column target each feasible row's lead in sign × source over the other servers."""
    rows, best, second, best_row = state.candidates[env], -math.inf, -math.inf, -1
    for row in range(count):
        if rows[row, shared.ACTIVE] > 0:
            value = sign * rows[row, source]
            second = max(second, min(value, best))
            if value > best:
                best, best_row = value, row
    for row in range(count):
        other = second if row == best_row else best
        if target == field.OTHER_ROOM:
            rows[row, target] = max(other, -0.5)
        elif other > -math.inf:
            rows[row, target] = saturate(rows[row, source] - sign * other, 0.5)


@inline
def _observe_candidates(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> None:
    counters, counts, keys = state.counters[env], data.counts[index], state.candidate_keys[env]
    user, slot, n_servers = (
        counters[columns.CURRENT_USER],
        state.slot[env],
        counts[columns.N_SERVERS],
    )
    motion, demand, inverses = (
        state.motion[env, user],
        data.demands[index, user],
        state.inverse_references[env],
    )
    mean_cost = data.coefficients[index, columns.MEAN_SERVER_COST]
    unit = settings.user_value if settings.user_value > 0 else mean_cost
    stay = (counters[columns.PRESENT_SUM] + 4 * PRIOR_STAY) / (counters[columns.DEPARTED_COUNT] + 4)
    mean_stay, remaining = stay, max(data.sessions[index, user, columns.DEPARTURE] - slot, 0)
    if settings.observe_duration:
        stay = 1.0 * remaining
    arrivals_per_server = counters[columns.OBSERVED_ARRIVALS] / n_servers + 1
    count, feasible_count, active_count = min(counters[columns.COVERING_COUNT], len(keys)), 0, 0
    for position in range(max(count, counters[columns.CANDIDATE_COUNT])):
        for column in range(field.N_FIELDS):
            state.candidates[env, position, column] = 0
    counters[columns.CANDIDATE_COUNT] = count
    for position in range(count):
        server, row = state.candidate_servers[env, position], state.candidates[env, position]
        properties, statistics = data.servers[index, server], state.server_statistics[env, server]
        user_count, key = state.user_counts[env, server], keys[position]
        distance = key if key >= 0 else max(-1 / key - 1e-30, 0.0)
        row[shared.COVERS], row[shared.ACTIVE] = 1, user_count > 0
        row[shared.DISTANCE] = distance / (properties[2] + shared.MIN_RESIDUAL)
        if key >= 0:
            continue
        feasible_count += 1
        active_count += user_count > 0
        capacity, cost = data.capacities[index, server], properties[columns.SERVER_COST]
        large_count = shared.write_capacity_features(
            row, demand, capacity, state.load[env, server], inverses
        )
        row[shared.FEASIBLE], row[shared.SERVER_SIZE] = 1, properties[columns.SERVER_SIZE]
        row[shared.ACTIVATION_COST] = saturate(cost * (user_count == 0), 4 * unit)
        row[shared.DISTANCE_COST] = saturate(settings.distance_cost * distance, unit)
        row[field.USER_COUNT] = saturate(user_count, 4.0)
        row[field.COVERAGE_RATE] = saturate(
            statistics[columns.COVERED_ARRIVALS] + 3, 3 * arrivals_per_server
        )
        row[field.DEMAND_RATE] = saturate(
            statistics[columns.SHARED_ARRIVALS] + 1, arrivals_per_server
        )
        expected_load = statistics[columns.RECENT_SHARED_DEMAND] * mean_stay / RECENCY_WINDOW
        row[field.RECENT_DEMAND] = saturate(expected_load, user_count + 1 + 2 * large_count)
        row[field.RECENT_EXCLUSIVE] = saturate(statistics[columns.RECENT_EXCLUSIVE_COUNT], 4.0)
        row[field.IDLE_AGE] = saturate(slot - statistics[columns.LAST_ASSIGNMENT], 0.25 * mean_stay)
        row[field.DWELL_TIME] = saturate(
            dynamics.compute_dwell_time(data.servers[index], server, motion), DWELL_SCALE
        )
        row[field.RELATIVE_COST] = saturate(cost, mean_cost)
        if settings.observe_duration:
            busy_time = max(statistics[columns.LAST_DEPARTURE] - slot, 0.0) * (user_count > 0)
            row[field.BUSY_TIME] = saturate(busy_time, 0.5 * mean_stay)
            row[field.EXTENSION_COST] = saturate(
                cost * max(stay - busy_time, 0.0), 0.5 * mean_cost * mean_stay
            )
    _write_leads(state, env, feasible_count, field.USER_COUNT, field.USER_COUNT_LEAD, 1.0)
    _write_leads(state, env, feasible_count, shared.LARGE_COUNT, field.OTHER_ROOM, 1.0)
    _write_leads(state, env, feasible_count, field.DWELL_TIME, field.DWELL_LEAD, 1.0)
    _write_leads(state, env, feasible_count, field.EXTENSION_COST, field.EXTENSION_LEAD, -1.0)

    context, present = (
        state.context[env],
        counters[columns.ARRIVED_COUNT] - counters[columns.DEPARTED_COUNT],
    )
    is_migration = data.sessions[index, user, columns.ARRIVAL] < slot
    time_left = saturate(counts[columns.N_SLOTS] - slot, 0.5 * mean_stay)
    window = RECENCY_WINDOW * (1 - dynamics.RECENCY_DECAY ** (slot + 1.0))
    typical_arrivals = (counters[columns.OBSERVED_ARRIVALS] + 1) / (slot + 1) * window
    speed = math.sqrt(motion[columns.VELOCITY_X] ** 2 + motion[columns.VELOCITY_Y] ** 2)
    context[field.TIME_LEFT] = time_left if counts[columns.HAS_HORIZON] else 2.0
    context[field.USER_SIZE] = saturate(
        shared.compute_relative_size(demand, inverses[shared.MEDIUM]), 1.0
    )
    context[field.MIGRATION_COST] = saturate(settings.migration_cost * is_migration, 3 * unit)
    context[field.FEASIBLE_COUNT] = saturate(feasible_count, 2.0)
    context[field.ACTIVE_FEASIBLE_COUNT] = saturate(active_count, 2.0)
    context[field.SERVERS_USED] = counters[columns.ACTIVE_COUNT] / n_servers
    context[field.UTILIZATION] = min(
        max(dynamics.compute_current_utilization(data, state, env, index), 0.0), 1.0
    )
    context[field.ARRIVAL_TREND] = saturate(
        state.sums[env, columns.RECENT_ARRIVALS], typical_arrivals
    )
    context[field.STAY] = saturate(stay, PRIOR_STAY)
    context[field.PRESENT_USERS] = saturate(present, 6.0 * n_servers)
    context[field.SERVED_SHARE] = counters[columns.SERVED_COUNT] / max(present, 1)
    context[field.SPEED] = saturate(speed, 0.1 * data.coefficients[index, columns.MEAN_RADIUS])


@jit_without_allocation
def step_with_servers(
    first: int, end: int, data: OnlineData, state: OnlineState, settings: OnlineSettings
) -> None:
    n_resources = data.demands.shape[2]
    for env in range(first + get_thread_index(), end, get_thread_count()):
        index, action, state.rewards[env] = env // settings.samples, state.actions[env], 0.0
        if action == RESET:
            dynamics.reset_episode(data, state, settings, env, index)
            for server in range(state.servers.shape[1]):
                state.action_mask[env, server] = state.servers[env, server, 3 + n_resources] = 0
                for column in range(3):
                    state.servers[env, server, column] = data.servers[index, server, column]
                for k in range(n_resources):
                    state.servers[env, server, 3 + k] = data.capacities[index, server, k]
        elif action == SKIP or state.terminated[env]:
            continue
        previous_return = state.info[env, columns.INFO_REWARD]
        if action != RESET:
            server = decode_action(state, settings, env, action)
            for position in range(state.counters[env, columns.COVERING_COUNT]):
                state.action_mask[env, state.covering_servers[env, position]] = 0
            dynamics.apply_decision(data, state, settings, env, index, server)
        dynamics.advance_to_decision(data, state, settings, env, index)
        state.rewards[env] = state.info[env, columns.INFO_REWARD] - previous_return
        _observe_servers(data, state, settings, env, index)


@jit_without_allocation
def step_with_candidates(
    first: int, end: int, data: OnlineData, state: OnlineState, settings: OnlineSettings
) -> None:
    for env in range(first + get_thread_index(), end, get_thread_count()):
        index, action, state.rewards[env] = env // settings.samples, state.actions[env], 0.0
        if action == RESET:
            dynamics.reset_episode(data, state, settings, env, index)
            state.counters[env, columns.CANDIDATE_COUNT] = state.candidates.shape[1]
        elif action == SKIP or state.terminated[env]:
            continue
        previous_return, has_decision = state.info[env, columns.INFO_REWARD], action != RESET
        server = decode_action(state, settings, env, action) if has_decision else rules.CLOUD
        while True:
            if has_decision:
                dynamics.apply_decision(data, state, settings, env, index, server)
            dynamics.advance_to_decision(data, state, settings, env, index)
            legal_count = _select_candidates(data, state, settings, env, index)
            if legal_count > 1 or settings.skip_forced_steps == 0 or state.terminated[env]:
                break
            server = state.candidate_servers[env, 0] if state.action_mask[env, 0] else rules.CLOUD
            has_decision = True
        state.rewards[env] = state.info[env, columns.INFO_REWARD] - previous_return
        _observe_candidates(data, state, settings, env, index)
