"""The choices of one decision, and what each adds to the built-in score of its slot.

The kernels run on the CPU. In each function, env indexes state and index indexes data.
"""

import numpy as np

from edgegym.jit import jit, read_index
from eua_gym.core import rules
from eua_gym.core.candidates import insert_candidate
from eua_gym.online import objective as terms
from eua_gym.online.movement import compute_distance
from eua_gym.online.scoring import compute_current_utilization
from eua_gym.online.state import OnlineData, OnlineSettings, OnlineState


@jit
def list_choices(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int
) -> np.ndarray:
    """Return the servers that the current user fits, nearest first, and CLOUD if it is legal."""
    index = state.problem_index[env]
    user = state.current_user[env]
    servers = np.empty(state.covering_count[env] + 1, np.int32)
    distances = np.empty(len(servers))
    count = 0
    for entry in range(state.covering_count[env]):
        server = read_index(state.covering_servers[env], entry)
        if rules.has_capacity(
            data.demands[index], user, data.capacities[index], state.load[env], server
        ):
            distance = compute_distance(data.servers[index], server, state.positions[env, user])
            count = insert_candidate(servers, distances, count, count, server, distance, True)
    servers[count] = rules.CLOUD
    is_cloud_legal = count == 0 or not settings.cloud_is_last_resort
    return servers[: count + is_cloud_legal]


@jit
def _compute_utilization_change(
    data: OnlineData, state: OnlineState, env: int, index: int, server: int
) -> float:
    demand = state.served_demand[env].copy()
    capacity = state.active_capacity[env].copy()
    rules.add_scaled(demand, data.demands[index, state.current_user[env]], 1.0)
    if state.user_counts[env, server] == 0:
        rules.add_scaled(capacity, data.capacities[index, server], 1.0)
    utilization = rules.compute_utilization(demand, capacity, data.n_provided_resources[index])
    return utilization - compute_current_utilization(data, state, env, index)


@jit
def _evaluate_choice(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, server: int
) -> float:
    index = state.problem_index[env]
    objective = settings.objective
    user = state.current_user[env]
    is_arrival = data.arrivals[index, user] == state.slot[env]
    is_served = server != rules.CLOUD
    n_slots = data.n_slots[index]
    value = terms.compute_decision_value(data.costs[index], is_arrival, is_served)
    if not is_served:
        return value / data.user_slot_count[index]

    distance = compute_distance(data.servers[index], server, state.positions[env, user])
    cost = data.server_costs[index, server] * (state.user_counts[env, server] == 0)
    user_value = data.user_values[index, user]
    value += terms.compute_slot_value(data.costs[index], user_value, cost, distance)
    value /= data.user_slot_count[index]
    if is_arrival and objective.experience_weight != 0:
        arrival_count = state.slot_arrival_count[env]
        value += terms.compute_experience_reward(objective, distance, arrival_count, n_slots)
    if objective.utilization_weight != 0:
        change = _compute_utilization_change(data, state, env, index, server)
        value += terms.compute_utilization_reward(objective, change, n_slots)
    return value


@jit
def evaluate_choices(
    data: OnlineData, state: OnlineState, settings: OnlineSettings, env: int, servers: np.ndarray
) -> np.ndarray:
    """Return the value, in this slot, of sending the current user to each of servers (k,)."""
    values = np.empty(len(servers))
    for entry in range(len(servers)):
        values[entry] = _evaluate_choice(data, state, settings, env, read_index(servers, entry))
    return values
