"""Applies the online objective to an episode: its score, its metrics and each server's share.

The functions allocate nothing. In each of them, env indexes state and index indexes data.
"""

from edgegym.jit import inline
from eua_gym.core import rules
from eua_gym.online.objective import (
    compute_decision_value,
    compute_experience_reward,
    compute_slot_value,
    compute_utilization_reward,
)
from eua_gym.online.state import InfoField, OnlineData, OnlineSettings, OnlineState


@inline
def compute_current_utilization(
    data: OnlineData, state: OnlineState, env: int, index: int
) -> float:
    return rules.compute_utilization(
        state.served_demand[env], state.active_capacity[env], data.n_provided_resources[index]
    )


@inline
def _compute_marginal_utilization(
    data: OnlineData, state: OnlineState, env: int, index: int, server: int
) -> float:
    """Return the first-order change in utilization that an active server causes. They sum to 0."""
    total = 0.0
    for k in range(data.capacities.shape[2]):
        active_capacity = state.active_capacity[env, k]
        if active_capacity > 0:
            utilization = state.served_demand[env, k] / active_capacity
            excess = state.load[env, server, k] - utilization * data.capacities[index, server, k]
            total += excess / active_capacity
    return total / data.n_provided_resources[index]


@inline
def _record_server_rewards(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> None:
    objective = settings.objective
    for server in range(data.n_servers[index]):
        if state.user_counts[env, server] == 0:
            continue
        value = compute_slot_value(
            data.costs[index],
            state.server_values[env, server],
            data.server_costs[index, server],
            state.server_distances[env, server],
        )
        reward = value / data.user_slot_count[index]
        if objective.utilization_weight != 0:
            change = _compute_marginal_utilization(data, state, env, index, server)
            reward += compute_utilization_reward(objective, change, data.n_slots[index])
        state.server_rewards[env, state.slot[env], server] += reward


@inline
def _update_metrics(data: OnlineData, state: OnlineState, env: int, index: int) -> None:
    state.present_user_slots[env] += state.arrived_count[env] - state.departed_count[env]
    state.served_user_slots[env] += state.served_count[env]
    state.active_server_slots[env] += state.active_count[env]
    state.distance_sum[env] += state.served_distance[env]
    served_slots = state.served_user_slots[env]
    server_slots = (state.slot[env] + 1) * data.n_servers[index]
    arrived_count = max(state.arrived_count[env], 1)
    info = state.info[env]
    info[InfoField.ALLOCATED] = served_slots / max(state.present_user_slots[env], 1)
    info[InfoField.SERVERS_USED] = state.active_server_slots[env] / server_slots
    info[InfoField.MIGRATIONS_PER_USER] = state.migration_count[env] / arrived_count
    info[InfoField.MEAN_DISTANCE] = state.distance_sum[env] / max(served_slots, 1)


@inline
def score_slot(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, index: int
) -> None:
    """Add the current slot, whose decisions are made, to the score and the metrics."""
    objective = settings.objective
    value = compute_slot_value(
        data.costs[index],
        state.served_value[env],
        state.active_cost[env],
        state.served_distance[env],
    )
    state.info[env, InfoField.REWARD] += value / data.user_slot_count[index]
    if objective.utilization_weight != 0:
        utilization = compute_current_utilization(data, state, env, index)
        reward = compute_utilization_reward(objective, utilization, data.n_slots[index])
        state.info[env, InfoField.REWARD] += reward
    _update_metrics(data, state, env, index)
    if settings.record_credit:
        _record_server_rewards(data, state, settings, env, index)


@inline
def score_decision(
    data: OnlineData,
    state: OnlineState,
    settings: OnlineSettings,
    env: int,
    index: int,
    server: int,
) -> None:
    """Add the current user's assignment to a server or CLOUD to the score and the metrics."""
    objective = settings.objective
    user = state.current_user[env]
    is_arrival = data.arrivals[index, user] == state.slot[env]
    is_served = server != rules.CLOUD
    user_slot_count = data.user_slot_count[index]
    reward = compute_decision_value(data.costs[index], is_arrival, is_served) / user_slot_count
    if is_served and is_arrival and objective.experience_weight != 0:
        reward += compute_experience_reward(
            objective,
            state.user_distances[env, user],
            state.slot_arrival_count[env],
            data.n_slots[index],
        )
    state.info[env, InfoField.REWARD] += reward
    state.info[env, InfoField.REJECTED_ARRIVALS] += is_arrival and not is_served
    state.migration_count[env] += is_served and not is_arrival
    if is_served and settings.record_credit:
        # The cloud has no share, so the server gets the gain over it.
        cloud_reward = (
            compute_decision_value(data.costs[index], is_arrival, False) / user_slot_count
        )
        state.server_rewards[env, state.slot[env], server] += reward - cloud_reward
