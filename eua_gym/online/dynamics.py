"""The online problem's dynamics: departures, movement, decisions and scoring, slot by slot.

The functions allocate nothing. In each of them, env indexes state and index indexes data.
"""

import math

import numpy as np

from edgegym.jit import inline
from eua_gym.core import rules
from eua_gym.core.coverage import find_bucket
from eua_gym.core.rules import CLOUD
from eua_gym.online import state as columns
from eua_gym.online.state import OnlineData, OnlineSettings, OnlineState

EXPERIENCE_UNIT = 100.0  # Meters.
RECENCY_DECAY = 0.95  # Per slot.


@inline
def list_covering_servers(
    data: OnlineData, index: int, x: float, y: float, servers: np.ndarray
) -> int:
    """Write the servers that cover a point to servers (n_servers + 1,), and return their count."""
    cell_size, n_buckets = (
        data.coefficients[index, columns.CELL_SIZE],
        data.counts[index, columns.N_BUCKETS],
    )
    bucket, count = find_bucket(x, y, cell_size, n_buckets), 0
    for entry in range(data.bucket_indptr[index, bucket], data.bucket_indptr[index, bucket + 1]):
        server = servers[count] = data.bucket_servers[index, entry]
        count += (server >= 0) & rules.is_covered(data.servers[index], max(server, 0), x, y)
    return count


@inline
def compute_dwell_time(servers: np.ndarray, server: int, motion: np.ndarray) -> float:
    """Return the slots until a covered user with motion (5,) leaves the range, at most 1e6."""
    dx, dy = motion[columns.X] - servers[server, 0], motion[columns.Y] - servers[server, 1]
    vx, vy = motion[columns.VELOCITY_X], motion[columns.VELOCITY_Y]
    squared_speed, along = vx * vx + vy * vy, dx * vx + dy * vy
    if squared_speed == 0:
        return 1e6
    margin = max(servers[server, 2] * servers[server, 2] - dx * dx - dy * dy, 0.0)
    return min((math.sqrt(along * along + squared_speed * margin) - along) / squared_speed, 1e6)


@inline
def _move_user(
    data: OnlineData, state: OnlineState, env: int, index: int, user: int, time: int
) -> None:
    """Interpolate the user's position at time. Its velocity is the change from the previous one."""
    end, motion = data.waypoint_indptr[index, user + 1], state.motion[env, user]
    cursor, waypoints = state.waypoint_cursors[env, user], data.waypoints[index]
    if cursor == end:
        return
    while cursor + 1 < end and waypoints[cursor + 1, 0] <= time:
        cursor += 1
    state.waypoint_cursors[env, user] = cursor
    x, y = waypoints[cursor, 1], waypoints[cursor, 2]
    if cursor + 1 < end and waypoints[cursor, 0] < time:
        share = (time - waypoints[cursor, 0]) / (waypoints[cursor + 1, 0] - waypoints[cursor, 0])
        x, y = (
            x + share * (waypoints[cursor + 1, 1] - x),
            y + share * (waypoints[cursor + 1, 2] - y),
        )
    motion[columns.VELOCITY_X], motion[columns.VELOCITY_Y] = (
        x - motion[columns.X],
        y - motion[columns.Y],
    )
    motion[columns.X], motion[columns.Y] = x, y


@inline
def _set_distance(state: OnlineState, env: int, user: int, server: int, distance: float) -> None:
    change = distance - state.motion[env, user, columns.SERVER_DISTANCE]
    state.motion[env, user, columns.SERVER_DISTANCE] = distance
    state.sums[env, columns.DISTANCE] += change
    state.server_statistics[env, server, columns.DISTANCE_TOTAL] += change


@inline
def _change_load(
    data: OnlineData,
    state: OnlineState,
    settings: OnlineSettings,
    env: int,
    index: int,
    user: int,
    server: int,
    sign: int,
) -> None:
    """Assign (sign 1) or unassign (sign -1) a user, and update the totals and the server table."""
    demands, capacity, load = data.demands[index], data.capacities[index, server], state.load[env]
    if sign > 0:
        rules.assign_user(demands, user, load, state.user_counts[env], server)
    else:
        rules.unassign_user(demands, user, load, state.user_counts[env], server)
    count = state.user_counts[env, server]
    state.counters[env, columns.SERVED_COUNT] += sign
    rules.add_scaled(state.totals[env, columns.SERVED_DEMAND], demands[user], 1.0 * sign)
    if count == (sign > 0):
        state.counters[env, columns.ACTIVE_COUNT] += sign
        state.sums[env, columns.ACTIVE_COST] += (
            sign * data.servers[index, server, columns.SERVER_COST]
        )
        rules.add_scaled(state.totals[env, columns.ACTIVE_CAPACITY], capacity, 1.0 * sign)
    if count == 0:  # Discard the rounding errors of the running sums.
        for k in range(len(capacity)):
            load[server, k] = 0.0
            if state.counters[env, columns.ACTIVE_COUNT] == 0:
                state.totals[env, 0, k] = state.totals[env, 1, k] = 0.0
    if not settings.observe_candidates:
        for k in range(len(capacity)):
            state.servers[env, server, 3 + k] = max(capacity[k] - max(load[server, k], 0.0), 0.0)
        state.servers[env, server, 3 + len(capacity)] = count > 0


@inline
def _is_newly_covered(
    data: OnlineData, state: OnlineState, env: int, index: int, user: int, x: float, y: float
) -> bool:
    """Return whether a server covers the user that did not cover its previous position, x, y."""
    motion, servers = state.motion[env, user], state.scratch_servers[env]
    is_new = False
    for position in range(
        list_covering_servers(data, index, motion[columns.X], motion[columns.Y], servers)
    ):
        is_new |= not rules.is_covered(data.servers[index], servers[position], x, y)
    return is_new


@inline
def _start_slot(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> None:
    """Apply the slot's departures and movement, and list its decisions in the order of the rows."""
    slot, counters, sessions = state.slot[env], state.counters[env], data.sessions[index]
    n_users, listed = data.counts[index, columns.N_USERS], state.listed_users[env]
    while counters[columns.DEPARTED_COUNT] < n_users:
        user = data.departure_order[index, counters[columns.DEPARTED_COUNT]]
        if sessions[user, columns.DEPARTURE] > slot:
            break
        counters[columns.DEPARTED_COUNT] += 1
        if state.allocation[env, user] != CLOUD:
            _set_distance(state, env, user, state.allocation[env, user], 0.0)
            _change_load(data, state, settings, env, index, user, state.allocation[env, user], -1)

    first = end = counters[columns.ARRIVED_COUNT]
    while end < n_users and sessions[data.arrival_order[index, end], columns.ARRIVAL] == slot:
        end += 1
    counters[columns.ARRIVED_COUNT], counters[columns.SLOT_ARRIVALS] = end, end - first
    # Merge the arrivals into the listed users from the back. Both are sorted by row.
    old = counters[columns.LISTED_COUNT] * data.counts[index, columns.IS_MOBILE]
    total = old + end - first
    while end > first:
        user = data.arrival_order[index, end - 1]
        if old > 0 and listed[old - 1] > user:
            listed[old + end - first - 1], old = listed[old - 1], old - 1
            continue
        listed[old + end - first - 1], end = user, end - 1
        for column in range(state.motion.shape[2]):
            state.motion[env, user, column] = (
                data.positions[index, user, column] if column < 2 else 0.0
            )
        state.waypoint_cursors[env, user] = data.waypoint_indptr[index, user]
        _move_user(data, state, env, index, user, slot - 1)

    kept = pending = 0
    for position in range(total):
        user = listed[position]
        if sessions[user, columns.DEPARTURE] <= slot:
            continue
        listed[kept], kept = user, kept + 1
        motion, server = state.motion[env, user], state.allocation[env, user]
        x, y = motion[columns.X], motion[columns.Y]
        _move_user(data, state, env, index, user, slot)
        needs_decision = sessions[user, columns.ARRIVAL] == slot
        if server != CLOUD:
            x, y = motion[columns.X], motion[columns.Y]
            needs_decision = not rules.is_covered(data.servers[index], server, x, y)
            squared = rules.compute_squared_distance(data.servers[index], server, x, y)
            _set_distance(state, env, user, server, 0.0 if needs_decision else math.sqrt(squared))
            if needs_decision:
                _change_load(data, state, settings, env, index, user, server, -1)
                state.allocation[env, user] = CLOUD
        elif not needs_decision:
            needs_decision = _is_newly_covered(data, state, env, index, user, x, y)
        state.pending_users[env, pending] = user
        pending += needs_decision
    counters[columns.LISTED_COUNT], counters[columns.PENDING_COUNT] = kept, pending
    counters[columns.PENDING_CURSOR] = 0


@inline
def _record_server_rewards(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> None:
    """Attribute the slot's score to the servers. The utilization term is linearized."""
    totals, counts = state.totals[env], data.counts[index]
    weight = (
        settings.utilization_weight / counts[columns.N_SLOTS] / counts[columns.N_PROVIDED_RESOURCES]
    )
    for server in range(counts[columns.N_SERVERS]):
        if state.user_counts[env, server] == 0:
            continue
        gain = settings.user_value * state.user_counts[env, server]
        gain -= data.servers[index, server, columns.SERVER_COST]
        gain -= (
            settings.distance_cost * state.server_statistics[env, server, columns.DISTANCE_TOTAL]
        )
        gain /= data.coefficients[index, columns.USER_SLOT_COUNT]
        for k in range(totals.shape[1] * (weight != 0)):
            if totals[columns.ACTIVE_CAPACITY, k] > 0:
                inverse = 1 / totals[columns.ACTIVE_CAPACITY, k]
                fair_load = (
                    totals[columns.SERVED_DEMAND, k] * inverse * data.capacities[index, server, k]
                )
                gain += weight * inverse * (state.load[env, server, k] - fair_load)
        state.server_rewards[env, state.slot[env], server] += gain


@inline
def compute_current_utilization(
    data: OnlineData, state: OnlineState, env: int, index: int
) -> float:
    totals, count = state.totals[env], data.counts[index, columns.N_PROVIDED_RESOURCES]
    return rules.compute_utilization(
        totals[columns.SERVED_DEMAND], totals[columns.ACTIVE_CAPACITY], count
    )


@inline
def _score_slot(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> None:
    counters, sums, info, counts = (
        state.counters[env],
        state.sums[env],
        state.info[env],
        data.counts[index],
    )
    gain = settings.user_value * counters[columns.SERVED_COUNT]
    if counters[columns.SERVED_COUNT] > 0:
        gain -= sums[columns.ACTIVE_COST] + settings.distance_cost * sums[columns.DISTANCE]
        sums[columns.DISTANCE_SUM] += sums[columns.DISTANCE]
    info[columns.INFO_REWARD] += gain / data.coefficients[index, columns.USER_SLOT_COUNT]
    if settings.utilization_weight != 0:
        utilization = compute_current_utilization(data, state, env, index)
        info[columns.INFO_REWARD] += (
            settings.utilization_weight * utilization / counts[columns.N_SLOTS]
        )
    counters[columns.PRESENT_SUM] += (
        counters[columns.ARRIVED_COUNT] - counters[columns.DEPARTED_COUNT]
    )
    counters[columns.SERVED_SUM] += counters[columns.SERVED_COUNT]
    counters[columns.ACTIVE_SUM] += counters[columns.ACTIVE_COUNT]
    served_sum, server_slots = (
        counters[columns.SERVED_SUM],
        (state.slot[env] + 1) * counts[columns.N_SERVERS],
    )
    info[columns.INFO_ALLOCATED] = served_sum / max(counters[columns.PRESENT_SUM], 1)
    info[columns.INFO_SERVERS_USED] = counters[columns.ACTIVE_SUM] / server_slots
    info[columns.INFO_MIGRATIONS] = counters[columns.MIGRATION_COUNT] / max(
        counters[columns.ARRIVED_COUNT], 1
    )
    info[columns.INFO_DISTANCE] = sums[columns.DISTANCE_SUM] / max(served_sum, 1)
    if settings.record_server_rewards:
        _record_server_rewards(data, state, settings, env, index)
    if settings.observe_candidates and sums[columns.RECENT_ARRIVALS] > 1e-6:
        sums[columns.RECENT_ARRIVALS] *= RECENCY_DECAY
        for server in range(counts[columns.N_SERVERS]):
            state.server_statistics[env, server, columns.RECENT_SHARED_DEMAND] *= RECENCY_DECAY
            state.server_statistics[env, server, columns.RECENT_EXCLUSIVE_COUNT] *= RECENCY_DECAY


@inline
def reset_episode(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> None:
    """Clear env's state. advance_to_decision must follow."""
    state.slot[env], state.illegal_actions[env], state.terminated[env] = -1, 0, False
    n_resources = data.demands.shape[2]
    for column in range(state.counters.shape[1]):
        state.counters[env, column] = 0
    for column in range(state.sums.shape[1]):
        state.sums[env, column] = 0.0
    for column in range(state.info.shape[1]):
        state.info[env, column] = 0.0
    for k in range(n_resources):
        state.totals[env, 0, k] = state.totals[env, 1, k] = 0.0
    for user in range(data.counts[index, columns.N_USERS]):
        state.allocation[env, user] = CLOUD
    for server in range(data.counts[index, columns.N_SERVERS]):
        state.user_counts[env, server] = 0
        for k in range(n_resources):
            state.load[env, server, k] = 0.0
        for column in range(state.server_statistics.shape[2]):
            state.server_statistics[env, server, column] = 0.0
    for slot in range(state.server_rewards.shape[1]):
        for server in range(state.server_rewards.shape[2]):
            state.server_rewards[env, slot, server] = 0


@inline
def advance_to_decision(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> None:
    """Score finished slots until a decision is due, and list its covering servers; or terminate."""
    counters = state.counters[env]
    while counters[columns.PENDING_CURSOR] == counters[columns.PENDING_COUNT]:
        if state.slot[env] >= 0:
            _score_slot(data, state, settings, env, index)
        if state.slot[env] + 1 == data.counts[index, columns.N_SLOTS]:
            state.terminated[env], counters[columns.COVERING_COUNT] = True, 0
            return
        state.slot[env] += 1
        _start_slot(data, state, settings, env, index)
    user = counters[columns.CURRENT_USER] = state.pending_users[
        env, counters[columns.PENDING_CURSOR]
    ]
    x, y = state.motion[env, user, columns.X], state.motion[env, user, columns.Y]
    counters[columns.COVERING_COUNT] = list_covering_servers(
        data, index, x, y, state.covering_servers[env]
    )


@inline
def apply_decision(
    data: OnlineData,
    state: OnlineState,
    settings: OnlineSettings,
    env: int,
    index: int,
    server: int,
) -> None:
    """Assign the current user to a feasible server or CLOUD. advance_to_decision must follow."""
    counters, slot, info = state.counters[env], state.slot[env], state.info[env]
    user, user_slots = (
        counters[columns.CURRENT_USER],
        data.coefficients[index, columns.USER_SLOT_COUNT],
    )
    is_arrival = data.sessions[index, user, columns.ARRIVAL] == slot
    counters[columns.PENDING_CURSOR] += 1
    info[columns.INFO_REWARD] -= is_arrival * settings.rejection_cost / user_slots
    if server == CLOUD:
        info[columns.INFO_REJECTED] += is_arrival
        return
    x, y = state.motion[env, user, columns.X], state.motion[env, user, columns.Y]
    distance = math.sqrt(rules.compute_squared_distance(data.servers[index], server, x, y))
    state.allocation[env, user], statistics = server, state.server_statistics[env, server]
    _change_load(data, state, settings, env, index, user, server, 1)
    _set_distance(state, env, user, server, distance)
    departure = 1.0 * data.sessions[index, user, columns.DEPARTURE]
    if state.user_counts[env, server] > 1:
        departure = max(statistics[columns.LAST_DEPARTURE], departure)
    statistics[columns.LAST_DEPARTURE] = departure
    statistics[columns.LAST_ASSIGNMENT] = slot
    counters[columns.MIGRATION_COUNT] += not is_arrival
    gain = (settings.rejection_cost if is_arrival else -settings.migration_cost) / user_slots
    if is_arrival and settings.experience_weight != 0:
        experience = 1 + 1 / (1 + distance / EXPERIENCE_UNIT) ** 2
        slot_arrivals = counters[columns.SLOT_ARRIVALS] * data.counts[index, columns.N_SLOTS]
        gain += settings.experience_weight * experience / slot_arrivals
    info[columns.INFO_REWARD] += gain
    if settings.record_server_rewards:
        state.server_rewards[env, slot, server] += gain
