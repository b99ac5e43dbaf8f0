"""The online problem's observations.

The functions allocate nothing. In each of them, env indexes state and index indexes data.
"""

import math

import numpy as np

from edgegym.jit import inline
from eua_gym.core import candidates, rules
from eua_gym.core.actions import write_candidate_mask, write_cloud_mask
from eua_gym.core.candidates import CandidateField, saturate
from eua_gym.core.instance import RADIUS_COLUMN
from eua_gym.core.server_table import write_user_row
from eua_gym.online import history, movement, scoring
from eua_gym.online.features import OnlineCandidateField, OnlineContextField
from eua_gym.online.objective import CostField, compute_decision_value
from eua_gym.online.state import OnlineData, OnlineSettings, OnlineState
from eua_gym.online.value_features import get_value_unit, write_net_values, write_server_forecast

# The mean duration starts as if PRIOR_SESSION_COUNT users had stayed for PRIOR_DURATION slots.
PRIOR_DURATION = 30.0
PRIOR_SESSION_COUNT = 4
TYPICAL_COVERING_COUNT = 3  # Servers per user.
MEDIUM_USERS_PER_LARGE = 2
NO_OTHER_ROOM = -0.5  # OTHER_ROOM if the user has no other feasible, active server.
# The quantities that saturate maps to 1.
USER_COUNT_SCALE = 4.0
EXCLUSIVE_COUNT_SCALE = 4.0
PRESENT_USERS_SCALE = 6.0  # Per server.
LEAD_SCALE = 0.5
DWELL_SCALE = 8.0  # Slots.
IDLE_AGE_SCALE = 0.25  # Mean durations.
TIME_SCALE = 0.5  # Mean durations.
MIGRATION_COST_SCALE = 3.0  # User values.
SPEED_SCALE = 0.1  # Mean radii per slot.


@inline
def _get_remaining_slots(data: OnlineData, state: OnlineState, env: int, index: int) -> int:
    return max(data.departures[index, state.current_user[env]] - state.slot[env], 0)


@inline
def observe_servers(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> None:
    """Write the current user and its mask. The dynamics keep the server table up to date."""
    user = state.current_user[env]
    demands = data.demands[index]
    mask = state.action_mask[env]
    feasible_count = 0
    for entry in range(state.covering_count[env]):
        server = state.covering_servers[env, entry]
        is_feasible = rules.has_capacity(
            demands, user, data.capacities[index], state.load[env], server
        )
        mask[server] = is_feasible
        feasible_count += is_feasible
    write_cloud_mask(mask, feasible_count, settings.cloud_is_last_resort)
    write_user_row(state.user[env], state.positions[env, user], demands[user])
    state.velocity[env, 0] = state.velocities[env, user, 0]
    state.velocity[env, 1] = state.velocities[env, user, 1]
    state.time[env, 0] = state.slot[env]
    state.time[env, 1] = state.slot[env] - data.arrivals[index, user]
    if settings.observe_duration:
        state.duration[env, 0] = _get_remaining_slots(data, state, env, index)


@inline
def select_candidates(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> int:
    """Sort the covering servers into candidate_servers, write the mask, and update the history.

    Return the number of legal actions.
    """
    user = state.current_user[env]
    position = state.positions[env, user]
    selected = state.candidate_servers[env]
    distances = state.candidate_distances[env]
    if data.arrivals[index, user] == state.slot[env] and not state.terminated[env]:
        history.record_arrival(data, state, env, index)
    count = 0
    feasible_count = 0
    active_count = 0
    for entry in range(state.covering_count[env]):
        server = state.covering_servers[env, entry]
        is_feasible = rules.has_capacity(
            data.demands[index], user, data.capacities[index], state.load[env], server
        )
        distance = movement.compute_distance(data.servers[index], server, position)
        count = candidates.insert_candidate(
            selected, distances, count, feasible_count, server, distance, is_feasible
        )
        feasible_count += is_feasible
        active_count += is_feasible and state.user_counts[env, server] > 0
    feasible_count = min(feasible_count, count)
    state.feasible_count[env] = feasible_count
    for row in range(feasible_count):
        server = selected[row]
        other_active_count = active_count - (state.user_counts[env, server] > 0)
        state.recent_exclusive_counts[env, server] += other_active_count == 0
    mask = state.action_mask[env]
    write_candidate_mask(mask, feasible_count)
    return feasible_count + write_cloud_mask(mask, feasible_count, settings.cloud_is_last_resort)


@inline
def _estimate_mean_duration(state: OnlineState, env: int) -> float:
    user_slots = state.present_user_slots[env] + PRIOR_SESSION_COUNT * PRIOR_DURATION
    return user_slots / (state.departed_count[env] + PRIOR_SESSION_COUNT)


@inline
def _estimate_remaining_slots(
    data: OnlineData,
    state: OnlineState,
    settings: OnlineSettings,
    env: int,
    index: int,
    mean_duration: float,
) -> float:
    """Return the expected number of slots until the current user departs."""
    if settings.observe_duration:
        return 1.0 * _get_remaining_slots(data, state, env, index)
    if data.has_horizon[index]:
        return min(mean_duration, 1.0 * (data.n_slots[index] - state.slot[env]))
    return mean_duration


@inline
def _write_history_features(
    data: OnlineData,
    state: OnlineState,
    env: int,
    index: int,
    row: np.ndarray,
    server: int,
    fitting_users: float,
    mean_duration: float,
) -> None:
    """Write the columns of row (F,) on the past. The server holds fitting_users in all."""
    user_count = state.user_counts[env, server]
    # Each rate counts one typical arrival in addition, so that it starts at 1.
    arrivals_per_server = state.observed_arrivals[env] / data.n_servers[index] + 1
    covered_arrivals = state.covered_arrivals[env, server] + TYPICAL_COVERING_COUNT
    shared_arrivals = state.shared_arrivals[env, server] + 1
    expected_users = (
        state.recent_shared_demands[env, server] * mean_duration / history.RECENCY_WINDOW
    )
    exclusive_count = state.recent_exclusive_counts[env, server]
    idle_age = state.slot[env] - state.last_assignments[env, server]
    row[OnlineCandidateField.USER_COUNT] = saturate(user_count, USER_COUNT_SCALE)
    row[OnlineCandidateField.COVERAGE_RATE] = saturate(
        covered_arrivals, TYPICAL_COVERING_COUNT * arrivals_per_server
    )
    row[OnlineCandidateField.DEMAND_RATE] = saturate(shared_arrivals, arrivals_per_server)
    row[OnlineCandidateField.RECENT_DEMAND] = saturate(expected_users, fitting_users)
    row[OnlineCandidateField.RECENT_EXCLUSIVE] = saturate(exclusive_count, EXCLUSIVE_COUNT_SCALE)
    row[OnlineCandidateField.IDLE_AGE] = saturate(idle_age, IDLE_AGE_SCALE * mean_duration)
    row[OnlineCandidateField.DEPARTURE_COUNT] = saturate(
        state.departed_count[env], PRIOR_SESSION_COUNT
    )


@inline
def _write_duration_features(
    data: OnlineData,
    state: OnlineState,
    env: int,
    index: int,
    row: np.ndarray,
    server: int,
    mean_duration: float,
) -> None:
    """Write the columns of row (F,) that read durations."""
    busy_time = 0
    if state.user_counts[env, server] > 0:
        busy_time = max(state.last_departures[env, server] - state.slot[env], 0)
    extension = max(_get_remaining_slots(data, state, env, index) - busy_time, 0)
    time_scale = TIME_SCALE * mean_duration
    row[OnlineCandidateField.BUSY_TIME] = saturate(busy_time, time_scale)
    row[OnlineCandidateField.EXTENSION_COST] = saturate(
        data.server_costs[index, server] * extension, data.mean_server_cost[index] * time_scale
    )


@inline
def _write_best_of_others(
    rows: np.ndarray, count: int, source: int, target: int, sign: float
) -> None:
    """For each of the first count of rows (K, F), write the other active rows' best source value.

    The best is the largest if sign is 1, and the least if it is -1. Without one it is infinite.
    """
    best = -math.inf
    second = -math.inf
    best_row = -1
    for row in range(count):
        if rows[row, CandidateField.ACTIVE] > 0:
            value = sign * rows[row, source]
            second = max(second, min(value, best))
            if value > best:
                best = value
                best_row = row
    for row in range(count):
        rows[row, target] = sign * (second if row == best_row else best)


@inline
def _write_lead(rows: np.ndarray, count: int, source: int, target: int, sign: float) -> None:
    """Write each row's source value minus _write_best_of_others' value; 0 if there is none."""
    _write_best_of_others(rows, count, source, target, sign)
    for row in range(count):
        lead = 1.0 * rows[row, source] - rows[row, target]
        rows[row, target] = saturate(lead, LEAD_SCALE) if abs(lead) < math.inf else 0.0


@inline
def _write_comparisons(rows: np.ndarray, count: int) -> None:
    """Write the columns of the count feasible rows (K, F) that compare them with each other."""
    _write_lead(
        rows, count, OnlineCandidateField.USER_COUNT, OnlineCandidateField.USER_COUNT_LEAD, 1.0
    )
    _write_lead(rows, count, OnlineCandidateField.DWELL_TIME, OnlineCandidateField.DWELL_LEAD, 1.0)
    _write_lead(
        rows, count, OnlineCandidateField.EXTENSION_COST, OnlineCandidateField.EXTENSION_LEAD, -1.0
    )
    other_room = OnlineCandidateField.OTHER_ROOM
    _write_best_of_others(rows, count, CandidateField.LARGE_COUNT, other_room, 1.0)
    for row in range(count):
        rows[row, other_room] = max(rows[row, other_room], NO_OTHER_ROOM)


@inline
def _write_context(
    data: OnlineData,
    state: OnlineState,
    settings: OnlineSettings,
    env: int,
    index: int,
    active_count: int,
    mean_duration: float,
) -> None:
    """active_count is the number of feasible candidates that are active."""
    user = state.current_user[env]
    slot = state.slot[env]
    n_servers = data.n_servers[index]
    time_left = candidates.FEATURE_BOUND
    if data.has_horizon[index]:
        time_left = saturate(data.n_slots[index] - slot, TIME_SCALE * mean_duration)
    duration = mean_duration
    if settings.observe_duration:
        duration = 1.0 * _get_remaining_slots(data, state, env, index)
    size = candidates.compute_relative_size(
        data.demands[index, user], state.inverse_references[env, candidates.MEDIUM]
    )
    is_arrival = data.arrivals[index, user] == slot
    assignment_cost = abs(compute_decision_value(data.costs[index], is_arrival, True))
    cost_scale = MIGRATION_COST_SCALE * get_value_unit(data, settings, index)
    utilization = scoring.compute_current_utilization(data, state, env, index)
    window = history.RECENCY_WINDOW * (1 - history.RECENCY_DECAY ** (slot + 1.0))
    typical_arrivals = (state.observed_arrivals[env] + 1) / (slot + 1) * window
    present_count = state.arrived_count[env] - state.departed_count[env]
    velocity = state.velocities[env, user]
    speed = movement.compute_speed(velocity)
    count_scale = candidates.SERVER_COUNT_SCALE

    context = state.context[env]
    context[OnlineContextField.TIME_LEFT] = time_left
    context[OnlineContextField.USER_SIZE] = saturate(size, 1.0)
    context[OnlineContextField.MIGRATION_COST] = saturate(assignment_cost, cost_scale)
    context[OnlineContextField.FEASIBLE_COUNT] = saturate(state.feasible_count[env], count_scale)
    context[OnlineContextField.ACTIVE_FEASIBLE_COUNT] = saturate(active_count, count_scale)
    context[OnlineContextField.SERVERS_USED] = state.active_count[env] / n_servers
    context[OnlineContextField.UTILIZATION] = min(max(utilization, 0.0), 1.0)
    context[OnlineContextField.ARRIVAL_TREND] = saturate(
        state.recent_arrivals[env], typical_arrivals
    )
    context[OnlineContextField.STAY] = saturate(duration, PRIOR_DURATION)
    context[OnlineContextField.PRESENT_USERS] = saturate(
        present_count, PRESENT_USERS_SCALE * n_servers
    )
    context[OnlineContextField.SERVED_SHARE] = state.served_count[env] / max(present_count, 1)
    context[OnlineContextField.SPEED] = saturate(speed, SPEED_SCALE * data.mean_radius[index])


@inline
def observe_candidates(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> None:
    """Write the rows of the servers that select_candidates chose, and the context."""
    user = state.current_user[env]
    rows = state.candidates[env]
    count = min(state.covering_count[env], len(rows))
    feasible_count = state.feasible_count[env]
    mean_duration = _estimate_mean_duration(state, env)
    candidates.clear_rows(rows, state.candidate_count[env])
    state.candidate_count[env] = count
    value_unit = get_value_unit(data, settings, index)
    remaining_slots = _estimate_remaining_slots(data, state, settings, env, index, mean_duration)
    active_count = 0
    for position in range(count):
        row = rows[position]
        server = state.candidate_servers[env, position]
        distance = state.candidate_distances[env, position]
        is_active = state.user_counts[env, server] > 0
        radius = data.servers[index, server, RADIUS_COLUMN]
        candidates.write_coverage_features(row, distance, radius, is_active)
        if position >= feasible_count:
            continue
        active_count += is_active
        large_count = candidates.write_capacity_features(
            row,
            data.demands[index, user],
            data.capacities[index, server],
            state.load[env, server],
            state.inverse_references[env],
        )
        cost = data.server_costs[index, server]
        activation_cost = 0.0 if is_active else cost
        candidates.write_cost_features(
            row, activation_cost, data.costs[index, CostField.DISTANCE] * distance, value_unit
        )
        dwell_time = movement.compute_dwell_time(
            data.servers[index, server],
            state.positions[env, user, 0],
            state.positions[env, user, 1],
            state.velocities[env, user],
        )
        row[CandidateField.SERVER_SIZE] = data.server_sizes[index, server]
        row[OnlineCandidateField.DWELL_TIME] = saturate(dwell_time, DWELL_SCALE)
        row[OnlineCandidateField.RELATIVE_COST] = saturate(cost, data.mean_server_cost[index])
        served_slots = max(min(remaining_slots, dwell_time), 1.0)
        path_value = write_net_values(
            data, state, settings, env, index, row, server, distance, served_slots
        )
        fitting_users = state.user_counts[env, server] + 1 + MEDIUM_USERS_PER_LARGE * large_count
        write_server_forecast(
            data,
            state,
            settings,
            env,
            index,
            row,
            server,
            fitting_users,
            remaining_slots,
            path_value,
        )
        _write_history_features(data, state, env, index, row, server, fitting_users, mean_duration)
        if settings.observe_duration:
            _write_duration_features(data, state, env, index, row, server, mean_duration)
    _write_comparisons(rows, feasible_count)
    _write_context(data, state, settings, env, index, active_count, mean_duration)
