"""The static problem's dynamics and reward.

The functions allocate nothing. In each of them, env indexes state and index indexes data.
"""

import math

from edgegym.jit import inline
from eua_gym.core import rules
from eua_gym.core.candidates import LARGE, MEDIUM
from eua_gym.static.state import InfoField, StaticData, StaticState


@inline
def reset_episode(data: StaticData, state: StaticState, env: int, index: int) -> None:
    n_resources = data.demands.shape[2]
    state.step_index[env] = 0
    state.illegal_actions[env] = 0
    state.terminated[env] = False
    state.linear_return[env] = 0.0
    state.served_count[env] = 0
    state.active_count[env] = 0
    for column in range(state.info.shape[1]):
        state.info[env, column] = 0.0
    for k in range(n_resources):
        state.served_demand[env, k] = 0.0
        state.active_capacity[env, k] = 0.0
        state.inverse_references[env, MEDIUM, k] = data.inverse_references[index, MEDIUM, k]
        state.inverse_references[env, LARGE, k] = data.inverse_references[index, LARGE, k]
    for server in range(data.n_servers[index]):
        state.user_counts[env, server] = 0
        for k in range(n_resources):
            state.load[env, server, k] = 0.0


@inline
def allocate_user(data: StaticData, state: StaticState, env: int, index: int, server: int) -> None:
    """Try the current user on a covering server or CLOUD, and update the objective's value."""
    user = state.step_index[env]
    demands = data.demands[index]
    capacities = data.capacities[index]
    server = rules.try_assign_user(
        demands, user, capacities, state.load[env], state.user_counts[env], server
    )
    state.allocation[env, user] = server
    state.step_index[env] = user + 1
    state.terminated[env] = user + 1 == data.n_users[index]
    if server == rules.CLOUD:
        return

    info = state.info[env]
    served_demand = state.served_demand[env]
    active_capacity = state.active_capacity[env]
    gain = data.user_values[index, user]
    state.served_count[env] += 1
    rules.add_scaled(served_demand, demands[user], 1.0)
    if state.user_counts[env, server] == 1:
        gain -= data.server_costs[index, server]
        state.active_count[env] += 1
        info[InfoField.SERVERS_USED] = state.active_count[env] / data.n_servers[index]
        rules.add_scaled(active_capacity, capacities[server], 1.0)
    if data.distance_cost[index] != 0:
        x = data.positions[index, user, 0]
        y = data.positions[index, user, 1]
        squared_distance = rules.compute_squared_distance(data.servers[index], server, x, y)
        gain -= data.distance_cost[index] * math.sqrt(squared_distance)
    state.linear_return[env] += gain
    utilization = rules.compute_utilization(
        served_demand, active_capacity, data.n_provided_resources[index]
    )
    info[InfoField.ALLOCATED] = state.served_count[env] / data.n_users[index]
    info[InfoField.UTILIZATION] = utilization
    info[InfoField.REWARD] = state.linear_return[env] + data.utilization_weight[index] * utilization
