"""The station step. It allocates nothing, and compiles for the CPU and for CUDA."""

import math

import numpy as np

from edgegym.jit import get_thread_count, get_thread_index, inline, jit_without_allocation
from edgegym.rng import random_int, random_uniform
from station_gym.forecast import compute_load_forecast
from station_gym.observation import clear_observation, observe_client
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
def _move_client(data: StationData, state: StationState, env: int, slot: int, speed: float) -> None:
    """Advance one round of random-waypoint movement, without pauses."""
    x = state.x[env, slot]
    y = state.y[env, slot]
    if x == state.waypoint_x[env, slot] and y == state.waypoint_y[env, slot]:
        _sample_waypoint(data, state, env, slot)
    dx = state.waypoint_x[env, slot] - x
    dy = state.waypoint_y[env, slot] - y
    distance = math.sqrt(dx * dx + dy * dy)
    if distance <= speed:
        state.x[env, slot] = state.waypoint_x[env, slot]
        state.y[env, slot] = state.waypoint_y[env, slot]
    else:
        state.x[env, slot] = x + dx * (speed / distance)
        state.y[env, slot] = y + dy * (speed / distance)


@inline
def _remove_client(state: StationState, env: int, slot: int) -> None:
    """Empty the slot. The client's other fields remain, for its last observation."""
    state.clients[env, slot] = NO_CLIENT
    state.departed[env, slot] = True
    state.log_departed_weight[env, state.round_index[env]] += 1 / state.laxities[env, slot]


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


@jit_without_allocation
def step_envs(
    first: int, end: int, data: StationData, state: StationState, settings: StationSettings
) -> None:
    """Play a round of each env in range(first, end), unless its round_index is -1, and observe.

    After its last round, an env has only empty slots. This is one function, as Numba would optimize
    the whole step again for each further level of helpers.
    """
    n_slots = state.clients.shape[1]
    for index in range(first + get_thread_index(), end, get_thread_count()):
        env = max(index, 0)  # Without max, Numba checks env for a negative value at each use.
        is_running = state.round_index[env] < data.last_rounds[env]
        if is_running and state.round_index[env] >= 0:
            if settings.can_share_channels:
                shuffle_order(state.packing_order[env], data.keys[env], state.round_index[env])
            step_round(data, state, settings, env)
        state.round_index[env] += is_running
        round_index = state.round_index[env]

        for slot in range(n_slots):
            if state.departed[env, slot]:
                state.departed[env, slot] = False
                clear_observation(state.last_observations[env, slot], state.last_masks[env, slot])
            if not is_running:
                state.clients[env, slot] = NO_CLIENT
                state.rewards[env, slot] = 0.0
            if state.clients[env, slot] == NO_CLIENT:
                continue
            if settings.speed > 0:
                _move_client(data, state, env, slot, settings.speed)
            if state.next_changes[env, slot] == round_index:
                _remove_client(state, env, slot)

        # The forecast omits a client before its first upload, so arrivals can follow it.
        load = compute_load_forecast(data, state, settings, env)
        for slot in range(n_slots):
            if state.departed[env, slot]:
                last_row = state.last_observations[env, slot]
                last_mask = state.last_masks[env, slot]
                observe_client(data, state, settings, env, slot, load, last_row, last_mask)
            if is_running and state.next_changes[env, slot] == round_index:
                _admit_next_client(data, state, env, slot)
            row = state.observations[env, slot]
            mask = state.masks[env, slot]
            if state.clients[env, slot] == NO_CLIENT:
                clear_observation(row, mask)
                mask[IDLE] = 1
            else:
                observe_client(data, state, settings, env, slot, load, row, mask)
