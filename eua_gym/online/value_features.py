"""The columns of an online candidate that estimate what serving users on it gains per slot.

The functions allocate nothing. In each of them, env indexes state and index indexes data.
"""

import math

import numpy as np

from edgegym.jit import inline
from eua_gym.core.candidates import saturate
from eua_gym.core.instance import RADIUS_COLUMN
from eua_gym.online.features import OnlineCandidateField
from eua_gym.online.movement import compute_speed
from eua_gym.online.objective import CostField, compute_decision_value, compute_slot_value
from eua_gym.online.state import OnlineData, OnlineSettings, OnlineState

MEAN_DISTANCE_PER_RADIUS = 2 / 3  # Of a uniform point in a disk.
MEAN_CHORD_PER_RADIUS = math.pi / 2  # Of a random line through a disk.
MAX_EXPONENT = 50.0
MIN_EXPONENT = 1e-6
ARRIVAL_RATE_SCALE = 0.5  # The arrivals per slot that saturate maps to 1.


@inline
def get_value_unit(data: OnlineData, settings: OnlineSettings, index: int) -> float:
    """Return the positive amount against which costs are observed."""
    user_value = settings.objective.user_value
    return user_value if user_value > 0 else data.mean_server_cost[index]


@inline
def _compute_decision_gain(costs: np.ndarray, is_arrival: bool) -> float:
    """Return a server's decision value minus the cloud's. costs is (3,), by CostField."""
    served_value = compute_decision_value(costs, is_arrival, True)
    return served_value - compute_decision_value(costs, is_arrival, False)


@inline
def _estimate_mean_distance(
    site: np.ndarray, position: np.ndarray, velocity: np.ndarray, slot_count: float
) -> float:
    """Return the mean distance to site (3,) over slot_count slots, by Simpson's rule.

    position and velocity are (2,).
    """
    total = 0.0
    for point in range(3):
        time = 0.5 * point * (slot_count - 1)
        x = position[0] + time * velocity[0] - site[0]
        y = position[1] + time * velocity[1] - site[1]
        total += (4.0 if point == 1 else 1.0) * math.sqrt(x * x + y * y)
    return total / 6


@inline
def _estimate_busy_value(first_value: float, mean_value: float, load: float) -> float:
    """Return the value per slot of an M/M/∞ queue's busy period.

    Its first user has first_value per slot, and each later one mean_value. load is the arrival rate
    times the mean stay. The period lasts (e^load − 1) / load mean stays.
    """
    exponent = min(max(load, MIN_EXPONENT), MAX_EXPONENT)
    return first_value * exponent / (math.exp(exponent) - 1) + mean_value * load


@inline
def write_net_values(
    data: OnlineData,
    state: OnlineState,
    settings: OnlineSettings,
    env: int,
    index: int,
    row: np.ndarray,
    server: int,
    distance: float,
    served_slots: float,
) -> float:
    """Write the columns of row (F,) on the current user, who would stay for served_slots.

    Return its net value per slot along its path.
    """
    costs = data.costs[index]
    value_unit = get_value_unit(data, settings, index)
    user = state.current_user[env]
    is_arrival = data.arrivals[index, user] == state.slot[env]
    slot_value = compute_slot_value(costs, settings.objective.user_value, 0.0, distance)
    net_value = slot_value + _compute_decision_gain(costs, is_arrival) / served_slots
    user_count = state.user_counts[env, server]
    cost_share = data.server_costs[index, server] / (user_count + 1)
    activation_cost = cost_share if user_count == 0 else 0.0
    row[OnlineCandidateField.NET_VALUE] = saturate(net_value, value_unit)
    row[OnlineCandidateField.NET_VALUE_ALONE] = saturate(net_value - activation_cost, value_unit)
    row[OnlineCandidateField.NET_VALUE_SHARED] = saturate(net_value - cost_share, value_unit)
    mean_distance = _estimate_mean_distance(
        data.servers[index, server],
        state.positions[env, user],
        state.velocities[env, user],
        served_slots,
    )
    path_value = net_value - costs[CostField.DISTANCE] * (mean_distance - distance)
    row[OnlineCandidateField.PATH_NET_VALUE] = saturate(path_value, value_unit)
    return path_value


@inline
def write_server_forecast(
    data: OnlineData,
    state: OnlineState,
    settings: OnlineSettings,
    env: int,
    index: int,
    row: np.ndarray,
    server: int,
    fitting_users: float,
    remaining_slots: float,
    path_value: float,
) -> None:
    """Write the columns of row (F,) on future arrivals, of which the server holds fitting_users.

    They arrive at the rate so far, uniformly in its range, and each stays for remaining_slots. Only
    those whose value exceeds their distance cost count. path_value is the current user's net value.
    """
    costs = data.costs[index]
    duration = max(remaining_slots, 1.0)
    # The first arrival in a range says nothing about the rate, as it is what caused this estimate.
    arrival_rate = max(state.covered_arrivals[env, server] - 1.0, 0.0) / (state.slot[env] + 1)
    arrival_value = settings.objective.user_value + _compute_decision_gain(costs, True) / duration
    radius = 1.0 * data.servers[index, server, RADIUS_COLUMN]
    area_share = 1.0
    if costs[CostField.DISTANCE] * radius > max(arrival_value, 0.0):
        break_even_distance = max(arrival_value, 0.0) / costs[CostField.DISTANCE]
        area_share = (break_even_distance / radius) ** 2
        radius = break_even_distance
    user_count = min(arrival_rate * duration * area_share, fitting_users)
    mean_value = compute_slot_value(costs, arrival_value, 0.0, MEAN_DISTANCE_PER_RADIUS * radius)
    cost = data.server_costs[index, server]
    row[OnlineCandidateField.ARRIVAL_RATE] = saturate(arrival_rate, ARRIVAL_RATE_SCALE)
    value_unit = get_value_unit(data, settings, index)
    profit = user_count * mean_value - cost
    row[OnlineCandidateField.SERVER_PROFIT] = saturate(profit, cost + value_unit)

    # If later users move as the current one does, each crossing of the range costs a migration.
    speed = compute_speed(state.velocities[env, state.current_user[env]])
    chord = MEAN_CHORD_PER_RADIUS * data.servers[index, server, RADIUS_COLUMN]
    crossing_rate = speed / chord if speed < chord else 1.0
    moving_value = max(mean_value - costs[CostField.MIGRATION] * crossing_rate, 0.0)
    arrival_share = state.shared_arrivals[env, server] / max(
        state.covered_arrivals[env, server], 1.0
    )
    busy_value = _estimate_busy_value(path_value, moving_value, user_count)
    shared_value = _estimate_busy_value(path_value, moving_value, arrival_share * user_count)
    row[OnlineCandidateField.BUSY_PROFIT] = saturate(busy_value - cost, value_unit)
    row[OnlineCandidateField.SHARED_BUSY_PROFIT] = saturate(shared_value - cost, value_unit)
