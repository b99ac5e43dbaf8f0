"""The station step. It allocates nothing, and compiles for the CPU and for CUDA.

Loops over slots select their env's rows first. Indexing by env at each access costs 15% of a step.
"""

import math

import numpy as np

from edgegym.jit import get_thread_count, get_thread_index, inline, jit_without_allocation
from edgegym.rng import random_int, random_uniform
from station_gym.forecast import compute_load_forecast
from station_gym.observation import clear_observation, observe_clients
from station_gym.rules import step_round
from station_gym.state import IDLE, NO_CLIENT, StationData, StationSettings, StationState
from station_gym.traces import NEVER


@inline
def shuffle_order(order: np.ndarray, key: int, round_index: int) -> None:
    """Write the round's random permutation to order (n_slots,)."""
    for index in range(len(order)):
        other = random_int(key, round_index, index, index + 1)
        order[index] = order[other]
        order[other] = index


@inline
def _sample_waypoint(data: StationData, state: StationState, env: int, slot: int) -> None:
    """Sample the client's next waypoint, uniformly in the area."""
    key = data.keys[env] + 1  # The packing order uses the env's own key.
    client = state.clients[env, slot]
    counter = state.waypoint_counters[env, slot] + 2
    width = data.area[1, 0] - data.area[0, 0]
    height = data.area[1, 1] - data.area[0, 1]
    state.waypoint_x[env, slot] = data.area[0, 0] + random_uniform(key, client, counter) * width
    state.waypoint_y[env, slot] = (
        data.area[0, 1] + random_uniform(key, client, counter + 1) * height
    )
    state.waypoint_counters[env, slot] = counter


@inline
def _move_clients(data: StationData, state: StationState, env: int, speed: float) -> None:
    """Advance one round of random-waypoint movement, without pauses."""
    clients = state.clients[env]
    x = state.x[env]
    y = state.y[env]
    waypoint_x = state.waypoint_x[env]
    waypoint_y = state.waypoint_y[env]
    for slot in range(len(clients)):
        if clients[slot] == NO_CLIENT:
            continue
        if x[slot] == waypoint_x[slot] and y[slot] == waypoint_y[slot]:
            _sample_waypoint(data, state, env, slot)
        dx = waypoint_x[slot] - x[slot]
        dy = waypoint_y[slot] - y[slot]
        distance = math.sqrt(dx * dx + dy * dy)
        if distance <= speed:
            x[slot] = waypoint_x[slot]
            y[slot] = waypoint_y[slot]
        else:
            x[slot] += dx * (speed / distance)
            y[slot] += dy * (speed / distance)


@inline
def _remove_clients(state: StationState, env: int, is_running: bool) -> bool:
    """Apply this round's departures, and return whether there are any.

    A departed client's other fields remain, for its last observation.
    """
    round_index = state.round_index[env]
    clients = state.clients[env]
    next_changes = state.next_changes[env]
    departed = state.departed[env]
    has_departures = False
    for slot in range(len(clients)):
        if departed[slot]:
            departed[slot] = False
            clear_observation(state.last_observations[env, slot], state.last_masks[env, slot])
        if not is_running:
            clients[slot] = NO_CLIENT
            state.rewards[env, slot] = 0.0
        elif next_changes[slot] == round_index and clients[slot] != NO_CLIENT:
            clients[slot] = NO_CLIENT
            departed[slot] = True
            has_departures = True
            state.log_departed_weight[env, round_index] += 1 / state.laxities[env, slot]
    return has_departures


@inline
def _admit_next_client(data: StationData, state: StationState, env: int, slot: int) -> None:
    """Fill an empty slot if its next client arrives in this round, and set its next change."""
    client = state.next_clients[env, slot]
    if client == NO_CLIENT:
        state.next_changes[env, slot] = NEVER
        return
    if data.arrivals[env, client] != state.round_index[env]:
        state.next_changes[env, slot] = data.arrivals[env, client]
        return
    state.clients[env, slot] = client
    state.next_clients[env, slot] = data.successors[env, client]
    state.next_changes[env, slot] = data.departures[env, client]
    state.laxities[env, slot] = data.laxities[env, client]
    state.rounds_left[env, slot] = data.laxities[env, client]
    state.last_stations[env, slot] = IDLE
    state.waypoint_counters[env, slot] = 0
    state.bandwidths[env, slot] = data.bandwidths[env, client]
    state.x[env, slot] = data.initial_x[env, client]
    state.y[env, slot] = data.initial_y[env, client]
    state.waypoint_x[env, slot] = data.initial_x[env, client]
    state.waypoint_y[env, slot] = data.initial_y[env, client]


@inline
def _admit_clients(data: StationData, state: StationState, env: int, is_running: bool) -> None:
    """Apply this round's arrivals. Write is_occupied, and the empty slots' observations."""
    round_index = state.round_index[env]
    clients = state.clients[env]
    next_changes = state.next_changes[env]
    is_occupied = state.is_occupied[env]
    for slot in range(len(clients)):
        if is_running and next_changes[slot] == round_index:
            _admit_next_client(data, state, env, slot)
        is_occupied[slot] = clients[slot] != NO_CLIENT
        if not is_occupied[slot]:
            clear_observation(state.observations[env, slot], state.masks[env, slot])
            state.masks[env, slot, IDLE] = 1


@inline
def step_env(data: StationData, state: StationState, settings: StationSettings, env: int) -> None:
    """Play env's current round, unless round_index is -1, and prepare the next one.

    After its last round, an env has only empty slots.
    """
    is_running = state.round_index[env] < data.last_rounds[env]
    if is_running and state.round_index[env] >= 0:
        if settings.can_share_channels:
            shuffle_order(state.packing_order[env], data.keys[env], state.round_index[env])
        step_round(data, state, settings, env)
    state.round_index[env] += is_running
    if is_running and settings.speed > 0:
        _move_clients(data, state, env, settings.speed)
    has_departures = _remove_clients(state, env, is_running)

    # The forecast omits a client before its first upload, so arrivals can follow it.
    load = compute_load_forecast(data, state, settings, env)
    if has_departures:
        rows = state.last_observations[env]
        masks = state.last_masks[env]
        observe_clients(data, state, settings, env, load, state.departed[env], rows, masks)
    _admit_clients(data, state, env, is_running)
    rows = state.observations[env]
    masks = state.masks[env]
    observe_clients(data, state, settings, env, load, state.is_occupied[env], rows, masks)


@jit_without_allocation
def step_envs(
    first: int, end: int, data: StationData, state: StationState, settings: StationSettings
) -> None:
    """Step the envs in range(first, end)."""
    for env in range(first + get_thread_index(), end, get_thread_count()):
        step_env(data, state, settings, env)
