"""The choices of one decision, and what each adds to the built-in score of its slot.

The arrays are NumPy's. In each function, env indexes state and index indexes data.
"""

import math

from eua_gym.core import rules
from eua_gym.online import objective as terms
from eua_gym.online.objective import OnlineObjective
from eua_gym.online.state import OnlineData, OnlineState


def list_feasible_servers(data: OnlineData, state: OnlineState, env: int, index: int) -> list[int]:
    """Return the servers that the current user fits, nearest first."""
    user = int(state.current_user[env])
    position = state.positions[env, user].tolist()
    servers = [
        server
        for server in state.covering_servers[env, : state.covering_count[env]].tolist()
        if rules.has_capacity(
            data.demands[index], user, data.capacities[index], state.load[env], server
        )
    ]
    return sorted(servers, key=lambda server: math.dist(position, data.servers[index, server, :2]))


def evaluate_choice(
    data: OnlineData,
    state: OnlineState,
    objective: OnlineObjective,
    env: int,
    index: int,
    server: int,
) -> float:
    """Return the value of sending the current user to a feasible server or CLOUD, in this slot."""
    user = state.current_user[env]
    is_arrival = bool(data.arrivals[index, user] == state.slot[env])
    is_served = server != rules.CLOUD
    n_slots = int(data.n_slots[index])
    value = terms.compute_decision_value(data.costs[index], is_arrival, is_served)
    if not is_served:
        return float(value / data.user_slot_count[index])

    is_idle = state.user_counts[env, server] == 0
    distance = math.dist(state.positions[env, user], data.servers[index, server, :2])
    cost = data.server_costs[index, server] * is_idle
    value += terms.compute_slot_value(
        data.costs[index], data.user_values[index, user], cost, distance
    )
    value /= data.user_slot_count[index]
    if is_arrival and objective.experience_weight != 0:
        arrival_count = int(state.slot_arrival_count[env])
        value += terms.compute_experience_reward(objective, distance, arrival_count, n_slots)
    if objective.utilization_weight != 0:
        demand = state.served_demand[env]
        capacity = state.active_capacity[env]
        resource_count = int(data.n_provided_resources[index])
        before = rules.compute_utilization(demand, capacity, resource_count)
        after = rules.compute_utilization(
            demand + data.demands[index, user],
            capacity + data.capacities[index, server] * is_idle,
            resource_count,
        )
        value += terms.compute_utilization_reward(objective, after - before, n_slots)
    return float(value)
