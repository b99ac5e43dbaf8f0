"""What a client observes: its own state, its distances, and the stations' load forecast."""

import math
from enum import IntEnum
from typing import Any

import numpy as np
from gymnasium import spaces

from edgegym.jit import inline
from station_gym import rules
from station_gym import state as columns
from station_gym.config import Config
from station_gym.state import StationData, StationSettings, StationState


class Field(IntEnum):
    """Columns of an observation. m distances follow, then m flags for the last station used.

    Loads are in channels. The forecast assumes that each client that has uploaded returns at its
    deadline and every w rounds after that.
    """

    LAXITY = 0  #: w
    LEFT = 1  #: w_left, the rounds until the deadline
    BANDWIDTH = 2  #: b over the largest B
    X = 3  #: the client's position
    Y = 4
    SLOT = 5  #: its row in the arrays
    LOAD = 6  #: the forecast's long-run mean
    PAST_NOW = 7  #: channels used w rounds ago
    PAST_DEADLINE = 8  #: channels used w rounds before the deadline
    DUE_NOW = 9  #: the forecast for this round
    NOW_PEAK = 10  #: the forecast's maximum over this round and every w-th after it
    NOW_MEAN = 11  #: its mean over the same rounds
    DEADLINE_PEAK = 12  #: the same maximum from the deadline on
    DEADLINE_MEAN = 13
    BETWEEN_PEAK = 14  #: the lowest such maximum among the later rounds up to the deadline
    BETWEEN_MEAN = 15


N_FIELDS = len(Field)
# Kernels index with plain integers.
(
    LAXITY, LEFT, BANDWIDTH, X, Y, SLOT, LOAD, PAST_NOW, PAST_DEADLINE, DUE_NOW, NOW_PEAK, NOW_MEAN,
    DEADLINE_PEAK, DEADLINE_MEAN, BETWEEN_PEAK, BETWEEN_MEAN,
) = map(int, Field)  # fmt: skip
PEAK, MEAN, LOWEST_PEAK, LOWEST_MEAN = range(4)  # Columns of profiles.


def create_observation_space(config: Config) -> spaces.Dict:
    m, (corner, far_corner) = config.n_stations, config.get_area()
    low, high = np.zeros(N_FIELDS + 2 * m), np.ones(N_FIELDS + 2 * m)
    high[SLOT:N_FIELDS] = config.n_clients + 1
    high[[LAXITY, LEFT]] = config.get_laxity_choices().max()
    # An empty slot observes zeros.
    low[[X, Y]], high[[X, Y]] = np.minimum(corner - 1, 0), np.maximum(far_corner + 1, 0)
    high[N_FIELDS : N_FIELDS + m] = 1.001 * np.hypot(*(far_corner - corner))
    box = spaces.Box(low.astype(np.float32), high.astype(np.float32))
    return spaces.Dict({"observation": box, "action_mask": spaces.MultiBinary(m + 1)})


@inline
def compute_load_forecast(
    data: StationData, state: StationState, settings: StationSettings, env: int
) -> float:
    """Write env's forecast and profiles, and return the mean load.

    Row profile_offsets[p] + k of profiles summarizes the rounds k, k + p, … from now. A laxity
    above the horizon counts as equal to it.
    """
    forecast, profiles = state.forecast[env], state.profiles[env]
    horizon, load = len(forecast), 0.0
    for row in range(len(profiles)):
        profiles[row, MEAN] = 0.0
    for slot in range(state.client_integers.shape[1]):
        integers = state.client_integers[env, slot]
        if integers[columns.CLIENT_ID] >= 0 and integers[columns.LAST_STATION] > 0:
            bandwidth = state.client_floats[env, slot, columns.BANDWIDTH]
            laxity, rounds_left = integers[columns.LAXITY], integers[columns.ROUNDS_LEFT]
            load += bandwidth / (settings.max_capacity * laxity)
            if rounds_left <= horizon:
                row = data.profile_offsets[min(laxity, horizon)] + rounds_left - 1
                profiles[row, MEAN] += bandwidth / settings.max_capacity
    for offset in range(horizon):
        forecast[offset] = 0.0
    for index in range(len(data.periods)):
        period = data.periods[index]
        for phase in range(period):
            offset, due = phase, profiles[data.profile_offsets[period] + phase, MEAN]
            while offset < horizon:
                forecast[offset] += due
                offset += period
    for index in range(len(data.periods)):
        period = data.periods[index]
        lowest_peak = lowest_mean = math.inf
        for phase in range(period):
            offset, peak, total, count = phase, 0.0, 0.0, 0
            while offset < horizon:
                peak, total, count = (
                    max(peak, forecast[offset]),
                    total + forecast[offset],
                    count + 1,
                )
                offset += period
            mean, profile = total / count, profiles[data.profile_offsets[period] + phase]
            if phase > 0:
                lowest_peak, lowest_mean = min(lowest_peak, peak), min(lowest_mean, mean)
            profile[PEAK], profile[MEAN] = peak, mean
            profile[LOWEST_PEAK] = lowest_peak if phase else peak
            profile[LOWEST_MEAN] = lowest_mean if phase else mean
    return load


@inline
def observe_client(
    data: StationData,
    state: StationState,
    settings: StationSettings,
    env: int,
    slot: int,
    load: float,
    integers: np.ndarray,
    floats: np.ndarray,
    row: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Write a client's observation row (16 + 2m,) and mask (m + 1,), and its nearest station.

    integers (8,) and floats (6,) are its state, and load is the forecast's mean.
    """
    horizon, m, log = state.forecast.shape[1], len(data.capacities), state.logs[env]
    laxity, rounds_left = integers[columns.LAXITY], integers[columns.ROUNDS_LEFT]
    x, y, bandwidth = floats[columns.X], floats[columns.Y], floats[columns.BANDWIDTH]
    first_row, past_round = (
        data.profile_offsets[min(laxity, horizon)],
        state.round_index[env] - laxity,
    )
    now = state.profiles[env, first_row]
    deadline = state.profiles[env, first_row + min(rounds_left, horizon) - 1]
    row[LAXITY], row[LEFT] = laxity, rounds_left
    row[BANDWIDTH] = bandwidth * (1 / settings.max_capacity)
    row[X], row[Y], row[SLOT], row[LOAD] = x, y, slot, load
    row[PAST_NOW] = log[past_round, columns.LOG_CHANNELS] if past_round >= 0 else 0.0
    past_round += rounds_left - 1
    row[PAST_DEADLINE] = log[past_round, columns.LOG_CHANNELS] if past_round >= 0 else 0.0
    row[DUE_NOW], row[NOW_PEAK], row[NOW_MEAN] = state.forecast[env, 0], now[PEAK], now[MEAN]
    row[DEADLINE_PEAK] = load if rounds_left > horizon else deadline[PEAK]
    row[DEADLINE_MEAN] = load if rounds_left > horizon else deadline[MEAN]
    row[BETWEEN_PEAK], row[BETWEEN_MEAN] = deadline[LOWEST_PEAK], deadline[LOWEST_MEAN]

    mask[0] = rounds_left > 1
    min_squared, nearest, last_station = math.inf, 0, integers[columns.LAST_STATION]
    for station in range(m):
        squared = rules.compute_squared_distance(x, y, data.stations[env], station)
        is_legal = bandwidth <= data.capacities[station]
        row[N_FIELDS + station] = math.sqrt(np.float32(squared))
        row[N_FIELDS + m + station] = last_station == station + 1
        mask[station + 1] = is_legal
        squared = squared if is_legal else math.inf
        nearest += (station + 1 - nearest) * (squared < min_squared)  # A branch would mispredict.
        min_squared = min(min_squared, squared)
    integers[columns.NEAREST_STATION] = nearest
    floats[columns.NEAREST_ENERGY] = rules.compute_energy(settings, min_squared)


def get_distances(observations: Any) -> Any:
    """Return the (..., m) distances to the stations.

    Args:
        observations: (..., 16 + 2m), an array or a tensor.
    """
    return observations[..., N_FIELDS : (observations.shape[-1] + N_FIELDS) // 2]


def get_last_station_flags(observations: Any) -> Any:
    """Return the (..., m) flags of the last station used. All are 0 before the first upload.

    Args:
        observations: (..., 16 + 2m), an array or a tensor.
    """
    return observations[..., (observations.shape[-1] + N_FIELDS) // 2 :]
