"""The rules of one round: deadlines, channels and rewards."""

import math

import numpy as np

from edgegym.jit import inline
from station_gym import state as columns
from station_gym.state import StationData, StationSettings, StationState

TOLERANCE = 1e-9  # Relative, so that 0.1 + 0.2 fits into a channel of 0.3.
MAX_PRICE_EXPONENT = 2.0


@inline
def compute_energy(settings: StationSettings, squared_distance: float) -> float:
    """Return ε·d^δ."""
    if settings.path_loss == 2:
        return settings.energy_cost * squared_distance
    return settings.energy_cost * squared_distance ** (settings.path_loss / 2)


@inline
def compute_squared_distance(x: float, y: float, stations: np.ndarray, index: int) -> float:
    """stations is (n_stations, 2)."""
    dx, dy = x - stations[index, 0], y - stations[index, 1]
    return dx * dx + dy * dy


@inline
def pack_first_fit(
    state: StationState, env: int, first: int, end: int, capacity: float, can_share: int
) -> int:
    """Pack the clients in queue[first:end] in order, and set opens_channel. Return the channels."""
    if end - first < 2 or not can_share:
        for position in range(first, end):
            state.opens_channel[env, position] = True
        return end - first
    # A tree of the largest residual capacity below each node finds the first fit in O(log n).
    leaf_count, tree = 1, state.residual_tree[env]
    while leaf_count < end - first:
        leaf_count *= 2
    for node in range(2 * leaf_count):
        tree[node] = capacity * (1 + TOLERANCE)
    channel_count = 0
    for position in range(first, end):
        size = state.client_floats[env, state.queue[env, position], columns.BANDWIDTH]
        node = 1
        while node < leaf_count:
            node = 2 * node + (tree[2 * node] < size)
        state.opens_channel[env, position] = node - leaf_count == channel_count
        channel_count += node - leaf_count == channel_count
        tree[node] -= size
        while node > 1:
            node //= 2
            tree[node] = max(tree[2 * node], tree[2 * node + 1])
    return channel_count


@inline
def compute_channel_price(settings: StationSettings, channels: float, load: float) -> float:
    """Return η or, under the congestion reward, η times a factor that is 1 at channels == load."""
    if not settings.is_congestion_priced:
        return settings.channel_cost
    exponent = settings.congestion * (channels - load) / math.sqrt(max(load, 1.0))
    # The exponential continues along its tangent, so that the price cannot overflow.
    tangent = 1 + max(exponent - MAX_PRICE_EXPONENT, 0.0)
    return settings.channel_cost * math.exp(min(exponent, MAX_PRICE_EXPONENT)) * tangent


@inline
def _resolve_actions(
    data: StationData, state: StationState, settings: StationSettings, env: int
) -> None:
    """Apply the mask and the deadline to actions, charge idle clients, and count uploaders."""
    actions, rewards = state.actions[env], state.rewards[env]
    log, bounds = state.logs[env, state.round_index[env]], state.queue_bounds[env]
    client_count, load, energy_bound = 0, 0.0, 0.0
    for station in range(len(bounds)):
        bounds[station] = 0
    for slot in range(len(actions)):
        integers, floats = state.client_integers[env, slot], state.client_floats[env, slot]
        action, rewards[slot] = actions[slot], 0.0
        if integers[columns.CLIENT_ID] < 0:
            actions[slot] = 0
            continue
        laxity, rounds_left = integers[columns.LAXITY], integers[columns.ROUNDS_LEFT]
        client_count += 1
        load += floats[columns.BANDWIDTH] / (settings.max_capacity * laxity)
        energy_bound += floats[columns.NEAREST_ENERGY] / laxity
        is_station = 0 < action <= len(data.capacities)
        if not is_station or floats[columns.BANDWIDTH] > data.capacities[action - 1]:
            action = 0
        if action == 0 and rounds_left == 1:
            last_station = integers[columns.LAST_STATION]
            action = last_station if last_station else integers[columns.NEAREST_STATION]
            log[columns.LOG_DEADLINE_MISSES] += 1
        actions[slot], rewards[slot] = action, settings.base_reward
        if action > 0:
            bounds[action + 1] += 1
            continue
        if not settings.is_congestion_priced:
            is_early = rounds_left * settings.idle_threshold > laxity
            rewards[slot] -= settings.idle_cost * (
                1.0 * rounds_left if is_early else 1 / rounds_left
            )
        integers[columns.ROUNDS_LEFT] = rounds_left - 1
    log[columns.LOG_CLIENTS], log[columns.LOG_LOAD] = client_count, load
    log[columns.LOG_ENERGY_BOUND] = energy_bound


@inline
def step_round(data: StationData, state: StationState, settings: StationSettings, env: int) -> None:
    """Play one round of env: update its clients, and write its rewards and its log row.

    state.actions is overwritten with what the clients did. Stations pack in packing_order.
    """
    _resolve_actions(data, state, settings, env)
    actions, rewards, queue = state.actions[env], state.rewards[env], state.queue[env]
    log, bounds = state.logs[env, state.round_index[env]], state.queue_bounds[env]
    for station in range(1, len(bounds)):  # A counting sort of the uploaders by station.
        bounds[station] += bounds[station - 1]
    for rank in range(len(actions)):
        slot = state.packing_order[env, rank] if settings.can_share_channels else rank
        if actions[slot] > 0:
            queue[bounds[actions[slot]]] = slot
            bounds[actions[slot]] += 1
    for station in range(len(data.capacities)):
        first, end, capacity = bounds[station], bounds[station + 1], data.capacities[station]
        log[columns.LOG_CHANNELS] += pack_first_fit(
            state, env, first, end, capacity, settings.can_share_channels
        )

    price = compute_channel_price(settings, log[columns.LOG_CHANNELS], log[columns.LOG_LOAD])
    for position in range(bounds[len(bounds) - 1]):
        slot = queue[position]
        integers, floats = state.client_integers[env, slot], state.client_floats[env, slot]
        x, y, last_station = floats[columns.X], floats[columns.Y], integers[columns.LAST_STATION]
        squared_distance = compute_squared_distance(x, y, data.stations[env], actions[slot] - 1)
        energy = compute_energy(settings, squared_distance)
        log[columns.LOG_ENERGY] += energy
        rewards[slot] -= energy + (price if state.opens_channel[env, position] else 0.0)
        if last_station != 0 and last_station != actions[slot]:
            cost = settings.reallocation_cost / integers[columns.ROUNDS_LEFT]
            rewards[slot] -= cost
            log[columns.LOG_REALLOCATION_COST] += cost
            log[columns.LOG_REALLOCATIONS] += 1
        integers[columns.LAST_STATION] = actions[slot]
        integers[columns.ROUNDS_LEFT] = integers[columns.LAXITY]
    total_reward = 0.0
    for slot in range(len(rewards)):
        total_reward += rewards[slot]
    log[columns.LOG_REWARD] = total_reward
