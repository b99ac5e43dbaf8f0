"""The rules of one round: deadlines, channels and rewards."""

import math

import numpy as np

from edgegym.jit import inline
from station_gym.state import IDLE, NO_CLIENT, StationData, StationSettings, StationState

TOLERANCE = 1e-9  # Relative, so that 0.1 + 0.2 fits into a channel of 0.3.
MAX_PRICE_EXPONENT = 2.0


@inline
def compute_energy(settings: StationSettings, squared_distance: float) -> float:
    """Return the energy of an upload, ε·d^δ."""
    if settings.path_loss == 2:
        return settings.energy_cost * squared_distance
    return settings.energy_cost * squared_distance ** (settings.path_loss / 2)


@inline
def compute_squared_distance(x: float, y: float, stations: np.ndarray, index: int) -> float:
    """Return the squared distance from (x, y) to row index of stations (n_stations, 2)."""
    dx = x - stations[index, 0]
    dy = y - stations[index, 1]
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
    tree = state.residual_tree[env]
    leaf_count = 1
    while leaf_count < end - first:
        leaf_count *= 2
    for node in range(2 * leaf_count):
        tree[node] = capacity * (1 + TOLERANCE)
    channel_count = 0
    for position in range(first, end):
        bandwidth = state.bandwidths[env, state.queue[env, position]]
        node = 1
        while node < leaf_count:
            node = 2 * node + (tree[2 * node] < bandwidth)
        is_new_channel = node - leaf_count == channel_count
        state.opens_channel[env, position] = is_new_channel
        channel_count += is_new_channel
        tree[node] -= bandwidth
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
def _compute_idle_cost(settings: StationSettings, laxity: int, rounds_left: int) -> float:
    """Return the paper's cost of idling: ξ·w_left while w_left > w/κ, else ξ/w_left."""
    is_early = rounds_left * settings.idle_threshold > laxity
    return settings.idle_cost * (1.0 * rounds_left if is_early else 1 / rounds_left)


@inline
def _resolve_actions(
    data: StationData, state: StationState, settings: StationSettings, env: int
) -> None:
    """Apply the mask and the deadline to actions, charge idle clients, and count uploaders.

    The number of uploaders to station s is written to queue_bounds[s + 1].
    """
    actions = state.actions[env]
    rewards = state.rewards[env]
    bounds = state.queue_bounds[env]
    for station in range(len(bounds)):
        bounds[station] = 0
    client_count = 0
    miss_count = 0
    load = 0.0
    energy_bound = 0.0
    for slot in range(len(actions)):
        if state.clients[env, slot] == NO_CLIENT:
            actions[slot] = IDLE
            rewards[slot] = 0.0
            continue
        laxity = state.laxities[env, slot]
        rounds_left = state.rounds_left[env, slot]
        bandwidth = state.bandwidths[env, slot]
        client_count += 1
        load += bandwidth / (settings.max_capacity * laxity)
        energy_bound += state.nearest_energies[env, slot] / laxity

        action = actions[slot]
        is_station = IDLE < action <= len(data.capacities)
        if not is_station or bandwidth > data.capacities[action - 1]:
            action = IDLE
        if action == IDLE and rounds_left == 1:
            last_station = state.last_stations[env, slot]
            action = state.nearest_stations[env, slot] if last_station == IDLE else last_station
            miss_count += 1
        actions[slot] = action
        rewards[slot] = settings.base_reward
        if action != IDLE:
            bounds[action + 1] += 1
            continue
        if not settings.is_congestion_priced:
            rewards[slot] -= _compute_idle_cost(settings, laxity, rounds_left)
        state.rounds_left[env, slot] = rounds_left - 1

    round_index = state.round_index[env]
    state.log_clients[env, round_index] = client_count
    state.log_deadline_misses[env, round_index] = miss_count
    state.log_load[env, round_index] = load
    state.log_energy_bound[env, round_index] = energy_bound


@inline
def _sort_uploaders(state: StationState, settings: StationSettings, env: int) -> None:
    """Write queue by a counting sort. Station s then has the range queue_bounds[s - 1 : s + 1]."""
    actions = state.actions[env]
    bounds = state.queue_bounds[env]
    for station in range(1, len(bounds)):
        bounds[station] += bounds[station - 1]
    for rank in range(len(actions)):
        slot = state.packing_order[env, rank] if settings.can_share_channels else rank
        station = actions[slot]
        if station != IDLE:
            state.queue[env, bounds[station]] = slot
            bounds[station] += 1


@inline
def _charge_uploaders(
    data: StationData, state: StationState, settings: StationSettings, env: int, price: float
) -> None:
    """Subtract the costs of energy, channels and reallocation, and restart the deadlines."""
    rewards = state.rewards[env]
    uploader_count = state.queue_bounds[env, len(data.capacities)]
    total_energy = 0.0
    total_reallocation_cost = 0.0
    reallocation_count = 0
    for position in range(uploader_count):
        slot = state.queue[env, position]
        station = state.actions[env, slot]
        squared_distance = compute_squared_distance(
            state.x[env, slot], state.y[env, slot], data.stations[env], station - 1
        )
        energy = compute_energy(settings, squared_distance)
        total_energy += energy
        rewards[slot] -= energy + (price if state.opens_channel[env, position] else 0.0)
        last_station = state.last_stations[env, slot]
        if last_station != IDLE and last_station != station:
            cost = settings.reallocation_cost / state.rounds_left[env, slot]
            rewards[slot] -= cost
            total_reallocation_cost += cost
            reallocation_count += 1
        state.last_stations[env, slot] = station
        state.rounds_left[env, slot] = state.laxities[env, slot]

    round_index = state.round_index[env]
    state.log_energy[env, round_index] = total_energy
    state.log_reallocation_cost[env, round_index] = total_reallocation_cost
    state.log_reallocations[env, round_index] = reallocation_count


@inline
def step_round(data: StationData, state: StationState, settings: StationSettings, env: int) -> None:
    """Play one round of env: update its clients, and write its rewards and its log.

    state.actions is overwritten with what the clients did. Stations pack in packing_order.
    """
    round_index = state.round_index[env]
    _resolve_actions(data, state, settings, env)
    _sort_uploaders(state, settings, env)

    channel_count = 0
    for index in range(len(data.capacities)):
        first = state.queue_bounds[env, index]
        end = state.queue_bounds[env, index + 1]
        channel_count += pack_first_fit(
            state, env, first, end, data.capacities[index], settings.can_share_channels
        )
    state.log_channels[env, round_index] = channel_count

    price = compute_channel_price(settings, channel_count, state.log_load[env, round_index])
    _charge_uploaders(data, state, settings, env, price)
    total_reward = 0.0
    for slot in range(state.rewards.shape[1]):
        total_reward += state.rewards[env, slot]
    state.log_reward[env, round_index] = total_reward
