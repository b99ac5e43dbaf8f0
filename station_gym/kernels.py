"""The station step. It allocates nothing, and compiles for the CPU and for CUDA."""

import math

import numpy as np

from edgegym.jit import get_thread_count, get_thread_index, inline, jit_without_allocation
from edgegym.rng import random_int, random_uniform
from station_gym import rules
from station_gym import state as columns
from station_gym.observation import compute_load_forecast, observe_client
from station_gym.state import StationData, StationSettings, StationState
from station_gym.traces import NEVER


@inline
def shuffle_order(order: np.ndarray, key: int, round_index: int) -> None:
    """Write the round's random permutation to order (n_slots,)."""
    for index in range(len(order)):
        other = random_int(key, round_index, index, index + 1)
        order[index] = order[other]
        order[other] = index


@inline
def _move_client(
    integers: np.ndarray, floats: np.ndarray, key: int, speed: float, area: np.ndarray
) -> None:
    """Advance one round of random-waypoint movement in area (2, 2), without pauses."""
    if floats[columns.X] == floats[columns.GOAL_X] and floats[columns.Y] == floats[columns.GOAL_Y]:
        integers[columns.WAYPOINT_COUNTER] += 2
        for axis in range(2):
            counter = integers[columns.WAYPOINT_COUNTER] + axis
            fraction = random_uniform(key + 1, integers[columns.CLIENT_ID], counter)
            floats[columns.GOAL_X + axis] = area[0, axis] + fraction * (
                area[1, axis] - area[0, axis]
            )
    dx, dy = floats[columns.GOAL_X] - floats[columns.X], floats[columns.GOAL_Y] - floats[columns.Y]
    distance = math.sqrt(dx * dx + dy * dy)
    if distance <= speed:
        floats[columns.X], floats[columns.Y] = floats[columns.GOAL_X], floats[columns.GOAL_Y]
    else:
        floats[columns.X] += dx * (speed / distance)
        floats[columns.Y] += dy * (speed / distance)


@inline
def _replace_client(data: StationData, state: StationState, env: int, slot: int) -> None:
    """Remove the slot's client, if any, and admit its next one if that arrives in this round."""
    integers, floats = state.client_integers[env, slot], state.client_floats[env, slot]
    round_index, client = state.round_index[env], integers[columns.NEXT_CLIENT_ID]
    if integers[columns.CLIENT_ID] >= 0:
        state.departed[env, slot] = True
        state.logs[env, round_index, columns.LOG_DEPARTED_WEIGHT] += 1 / integers[columns.LAXITY]
        for column in range(len(integers)):
            state.departed_integers[env, slot, column] = integers[column]
        for column in range(len(floats)):
            state.departed_floats[env, slot, column] = floats[column]
    integers[columns.CLIENT_ID], integers[columns.NEXT_CHANGE] = -1, NEVER
    if client < 0:
        return
    schedule, properties = data.trace_integers[env, client], data.trace_floats[env, client]
    integers[columns.NEXT_CHANGE] = schedule[columns.TRACE_ARRIVAL]
    if schedule[columns.TRACE_ARRIVAL] == round_index:
        integers[columns.CLIENT_ID] = client
        integers[columns.NEXT_CLIENT_ID] = schedule[columns.TRACE_SUCCESSOR]
        integers[columns.NEXT_CHANGE] = schedule[columns.TRACE_DEPARTURE]
        integers[columns.LAXITY] = integers[columns.ROUNDS_LEFT] = schedule[columns.TRACE_LAXITY]
        integers[columns.LAST_STATION] = integers[columns.WAYPOINT_COUNTER] = 0
        floats[columns.BANDWIDTH] = properties[columns.TRACE_BANDWIDTH]
        floats[columns.X] = floats[columns.GOAL_X] = properties[columns.TRACE_X]
        floats[columns.Y] = floats[columns.GOAL_Y] = properties[columns.TRACE_Y]


@inline
def _clear_observation(row: np.ndarray, mask: np.ndarray, can_idle: int) -> None:
    for column in range(len(row)):
        row[column] = 0
    for action in range(len(mask)):
        mask[action] = 0
    mask[0] = can_idle


@inline
def step_env(data: StationData, state: StationState, settings: StationSettings, env: int) -> None:
    """Play env's current round, unless round_index is -1, and prepare the next one.

    After its last round, an env has only empty slots.
    """
    n_slots, key = state.clients.shape[1], data.keys[env]
    is_running = state.round_index[env] < data.last_rounds[env]
    if is_running and state.round_index[env] >= 0:
        if settings.can_share_channels:
            shuffle_order(state.packing_order[env], key, state.round_index[env])
        rules.step_round(data, state, settings, env)
    state.round_index[env] += is_running
    for slot in range(n_slots):
        integers, floats = state.client_integers[env, slot], state.client_floats[env, slot]
        if state.departed[env, slot]:
            state.departed[env, slot] = False
            _clear_observation(state.last_observations[env, slot], state.last_masks[env, slot], 0)
        if not is_running:
            integers[columns.CLIENT_ID], state.rewards[env, slot] = -1, 0.0
            continue
        if integers[columns.CLIENT_ID] >= 0 and settings.speed > 0:
            _move_client(integers, floats, key, settings.speed, data.area)
        if integers[columns.NEXT_CHANGE] == state.round_index[env]:
            _replace_client(data, state, env, slot)

    load = compute_load_forecast(data, state, settings, env)
    for slot in range(n_slots):
        integers, floats = state.client_integers[env, slot], state.client_floats[env, slot]
        row, mask = state.observations[env, slot], state.masks[env, slot]
        state.clients[env, slot] = integers[columns.CLIENT_ID]
        if integers[columns.CLIENT_ID] >= 0:
            observe_client(data, state, settings, env, slot, load, integers, floats, row, mask)
        else:
            _clear_observation(row, mask, 1)
        if state.departed[env, slot]:
            integers, floats = state.departed_integers[env, slot], state.departed_floats[env, slot]
            row, mask = state.last_observations[env, slot], state.last_masks[env, slot]
            observe_client(data, state, settings, env, slot, load, integers, floats, row, mask)


@jit_without_allocation
def step_envs(
    first: int, end: int, data: StationData, state: StationState, settings: StationSettings
) -> None:
    for env in range(first + get_thread_index(), end, get_thread_count()):
        step_env(data, state, settings, env)
