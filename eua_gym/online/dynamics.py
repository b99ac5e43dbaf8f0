"""The online problem's dynamics: departures, arrivals and decisions, slot by slot.

The functions allocate nothing. In each of them, env indexes state and index indexes data.
"""

from edgegym.jit import inline
from eua_gym.core import rules
from eua_gym.core.rules import CLOUD
from eua_gym.core.server_table import update_server_row
from eua_gym.online import history, movement, scoring
from eua_gym.online.state import UNCOVERED, OnlineData, OnlineSettings, OnlineState


@inline
def _clear_sums(state: OnlineState, env: int) -> None:
    """Zero the sums over served users and active servers, and so their rounding errors."""
    state.served_value[env] = 0.0
    state.served_distance[env] = 0.0
    state.active_cost[env] = 0.0
    for k in range(state.served_demand.shape[1]):
        state.served_demand[env, k] = 0.0
        state.active_capacity[env, k] = 0.0


@inline
def _clear_server(state: OnlineState, env: int, server: int) -> None:
    """Zero an idle server's sums, and so their rounding errors."""
    state.server_values[env, server] = 0.0
    state.server_distances[env, server] = 0.0
    for k in range(state.load.shape[2]):
        state.load[env, server, k] = 0.0


@inline
def _set_distance(
    state: OnlineState, settings: OnlineSettings, env: int, user: int, server: int, distance: float
) -> None:
    change = distance - state.user_distances[env, user]
    state.user_distances[env, user] = distance
    state.served_distance[env] += change
    if settings.record_credit:
        state.server_distances[env, server] += change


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
    """Add (sign 1) or remove (sign -1) a user, and update the sums and the server table."""
    demand = data.demands[index, user]
    capacity = data.capacities[index, server]
    load = state.load[env, server]
    value = sign * data.user_values[index, user]
    was_active = state.user_counts[env, server] > 0
    state.user_counts[env, server] += sign
    is_active = state.user_counts[env, server] > 0
    rules.add_scaled(load, demand, 1.0 * sign)
    rules.add_scaled(state.served_demand[env], demand, 1.0 * sign)
    state.served_count[env] += sign
    state.served_value[env] += value
    if settings.record_credit:
        state.server_values[env, server] += value
    if is_active != was_active:
        state.active_count[env] += sign
        state.active_cost[env] += sign * data.server_costs[index, server]
        rules.add_scaled(state.active_capacity[env], capacity, 1.0 * sign)
    if not is_active:
        _clear_server(state, env, server)
        if state.active_count[env] == 0:
            _clear_sums(state, env)
    if not settings.observe_candidates:
        update_server_row(state.servers[env, server], capacity, load, is_active)


@inline
def _release_user(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int, user: int
) -> None:
    """Free a served user's resources. Its entry in state.allocation stays."""
    server = state.allocation[env, user]
    _set_distance(state, settings, env, user, server, 0.0)
    _change_load(data, state, settings, env, index, user, server, -1)


@inline
def _apply_departures(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> None:
    while state.departed_count[env] < data.n_users[index]:
        user = data.departure_order[index, state.departed_count[env]]
        if data.departures[index, user] > state.slot[env]:
            break
        state.departed_count[env] += 1
        if state.allocation[env, user] != CLOUD:
            _release_user(data, state, settings, env, index, user)


@inline
def _list_arrivals(data: OnlineData, state: OnlineState, env: int, index: int) -> None:
    """Merge the slot's arrivals into listed_users, by row. Users that never move are dropped."""
    order = data.arrival_order[index]
    listed = state.listed_users[env]
    first = state.arrived_count[env]
    end = first
    while end < data.n_users[index] and data.arrivals[index, order[end]] == state.slot[env]:
        end += 1
    new_count = end - first
    old_count = state.listed_count[env] if data.is_mobile[index] else 0
    state.arrived_count[env] = end
    state.slot_arrival_count[env] = new_count
    state.listed_count[env] = old_count + new_count
    # Both lists are sorted, so they merge in place from the back.
    while new_count > 0:
        target = old_count + new_count - 1
        user = order[first + new_count - 1]
        if old_count > 0 and listed[old_count - 1] > user:
            listed[target] = listed[old_count - 1]
            old_count -= 1
        else:
            listed[target] = user
            new_count -= 1
            movement.initialize_user(data, state, env, index, user)


@inline
def _move_listed_users(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> None:
    """Move the listed users that are still present, and list those that need a decision."""
    slot = state.slot[env]
    servers = data.servers[index]
    kept_count = 0
    pending_count = 0
    for entry in range(state.listed_count[env]):
        user = state.listed_users[env, entry]
        if data.departures[index, user] <= slot:
            continue
        state.listed_users[env, kept_count] = user
        kept_count += 1
        position = state.positions[env, user]
        previous_x = position[0]
        previous_y = position[1]
        movement.move_user(data, state, env, index, user, slot)
        server = state.allocation[env, user]
        if server == CLOUD:
            needs_decision = data.arrivals[index, user] == slot or movement.is_newly_covered(
                data, state, env, index, user, previous_x, previous_y
            )
        elif rules.is_covered(servers, server, position[0], position[1]):
            distance = movement.compute_distance(servers, server, position)
            _set_distance(state, settings, env, user, server, distance)
            needs_decision = False
        else:
            _release_user(data, state, settings, env, index, user)
            state.allocation[env, user] = CLOUD
            needs_decision = True
        state.pending_users[env, pending_count] = user
        pending_count += needs_decision
    state.listed_count[env] = kept_count
    state.pending_count[env] = pending_count
    state.decided_count[env] = 0


@inline
def reset_episode(data: OnlineData, state: OnlineState, env: int, index: int) -> None:
    """Clear env's state. advance_to_decision must follow."""
    state.terminated[env] = False
    state.illegal_actions[env] = 0
    state.slot[env] = -1
    state.arrived_count[env] = 0
    state.departed_count[env] = 0
    state.listed_count[env] = 0
    state.pending_count[env] = 0
    state.decided_count[env] = 0
    state.served_count[env] = 0
    state.active_count[env] = 0
    state.migration_count[env] = 0
    state.decision_count[env] = 0
    state.present_user_slots[env] = 0
    state.served_user_slots[env] = 0
    state.active_server_slots[env] = 0
    state.distance_sum[env] = 0.0
    _clear_sums(state, env)
    history.reset_history(data, state, env, index)
    for column in range(state.info.shape[1]):
        state.info[env, column] = 0.0
    for user in range(data.n_users[index]):
        state.allocation[env, user] = CLOUD
    for server in range(data.n_servers[index]):
        state.user_counts[env, server] = 0
        state.last_departures[env, server] = 0
        state.last_assignments[env, server] = 0
        _clear_server(state, env, server)
    for slot in range(state.server_rewards.shape[1]):
        for server in range(state.server_rewards.shape[2]):
            state.server_rewards[env, slot, server] = 0


@inline
def advance_to_decision(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> None:
    """Score finished slots until a decision is due, and list its covering servers; or terminate."""
    while state.decided_count[env] == state.pending_count[env]:
        if state.slot[env] >= 0:
            scoring.score_slot(data, state, settings, env, index)
            history.decay_history(data, state, env, index)
        if state.slot[env] + 1 == data.n_slots[index]:
            state.terminated[env] = True
            state.covering_count[env] = 0
            return
        state.slot[env] += 1
        _apply_departures(data, state, settings, env, index)
        _list_arrivals(data, state, env, index)
        _move_listed_users(data, state, settings, env, index)
    user = state.pending_users[env, state.decided_count[env]]
    state.current_user[env] = user
    state.covering_count[env] = movement.list_covering_servers(data, state, env, index, user)


@inline
def _record_decision(state: OnlineState, env: int, user: int, server: int) -> None:
    row = state.decision_count[env]
    state.decision_count[env] = row + 1
    if row < state.decisions.shape[1]:
        state.decisions[env, row, 0] = user
        state.decisions[env, row, 1] = server if state.covering_count[env] > 0 else UNCOVERED
        state.decisions[env, row, 2] = state.slot[env]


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
    user = state.current_user[env]
    state.decided_count[env] += 1
    _record_decision(state, env, user, server)
    if server != CLOUD:
        departure = data.departures[index, user]
        if state.user_counts[env, server] > 0:
            departure = max(state.last_departures[env, server], departure)
        state.last_departures[env, server] = departure
        state.last_assignments[env, server] = state.slot[env]
        state.allocation[env, user] = server
        _change_load(data, state, settings, env, index, user, server, 1)
        position = state.positions[env, user]
        distance = movement.compute_distance(data.servers[index], server, position)
        _set_distance(state, settings, env, user, server, distance)
    scoring.score_decision(data, state, settings, env, index, server)
