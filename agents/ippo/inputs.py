"""Converts observations to network inputs that do not depend on sizes or on the unit of length.

A row has N_FEATURES features; an offset to the log-odds of uploading; then, per station, its
squared distance in excess of the nearest one's, a flag if it was used last, and a mask logit.
"""

import math

import numpy as np
from numpy import float32

from edgegym.jit import get_thread_count, get_thread_index, inline, jit_without_allocation
from station_gym.observation import (
    BANDWIDTH,
    BETWEEN_PEAK,
    DEADLINE_PEAK,
    DUE_NOW,
    LAXITY,
    LEFT,
    LOAD,
    N_FIELDS,
    NOW_PEAK,
)
from station_gym.state import IDLE

# In version 1, distances are in the env's own unit. Up to version 2, the critic sees every feature.
FEATURE_VERSION = 3

# The columns of a row. The networks see the first N_FEATURES.
LOG_LAXITY = 0
LOG_LEFT = 1
LEFT_FRACTION = 2  # w_left / w
INVERSE_LEFT = 3
INVERSE_LAXITY = 4
RELATIVE_BANDWIDTH = 5
IS_NEW = 6  # 1 before the first upload
NEAREST_DISTANCE = 7
LAST_STATION_EXCESS = 8
LOG_LOAD = 9
SPARE_CAPACITY = 10  # ⌈load⌉ − load
FORECASTS = 11  # the observation's N_FORECASTS fields from DUE_NOW on, minus the load
# Each of the next three has two columns: for the forecast's peak, and for its mean.
SCALED_DEADLINE_GAPS = 18  # the deadline's phase minus this round's, in standard deviations
DEADLINE_GAPS = 20  # the same in channels
BETWEEN_GAPS = 22  # this round's phase minus the lowest later one, in channels
N_FEATURES = 24
UPLOAD_OFFSET = N_FEATURES
DISTANCE_OFFSET = N_FEATURES + 1

N_FORECASTS = N_FIELDS - DUE_NOW
MASKED_LOGIT = -1e9
MAX_NEAREST_DISTANCE = 1e4  # squared, like the next
MAX_EXCESS_DISTANCE = 20.0
LOG_LAXITY_CENTER = 1.75  # the mean of log2(w) / 2 over the default laxities
LOG2_E = 1 / math.log(2)


def get_input_size(n_stations: int) -> int:
    return DISTANCE_OFFSET + 3 * n_stations


@inline
def _apply_softsign(x: float32) -> float32:
    """Compress x into (-4, 4)."""
    return float32(4) * x / (float32(3) + abs(x))


@inline
def _compute_distance_scale(observation: np.ndarray, n_stations: int) -> float32:
    """Return the factor that makes the squared distance to the nearest station about 1."""
    total = float32(1e-30)  # It stays positive if every distance is 0.
    for station in range(n_stations):
        distance = observation[N_FIELDS + station]
        total += distance * distance
    # The nearest of m uniform stations is at about 1/m of the mean squared distance.
    return float32(0.8) * float32(n_stations * n_stations) / total


@inline
def _write_station_inputs(
    observation: np.ndarray, mask: np.ndarray, feature_version: int, row: np.ndarray
) -> bool:
    """Write the columns that depend on distances. Return whether any station is legal."""
    n_stations = len(mask) - 1
    scale = _compute_distance_scale(observation, n_stations) if feature_version > 1 else float32(1)
    nearest = float32(MAX_NEAREST_DISTANCE)
    has_legal_station = False
    for station in range(n_stations):
        distance = observation[N_FIELDS + station]
        squared_distance = distance * distance * scale
        is_legal = mask[station + 1] != 0
        nearest = min(nearest, squared_distance if is_legal else nearest)
        has_legal_station |= is_legal
        row[DISTANCE_OFFSET + station] = squared_distance
        row[DISTANCE_OFFSET + 2 * n_stations + station] = 0.0 if is_legal else MASKED_LOGIT

    has_uploaded = float32(0)
    last_excess = float32(0)
    for station in range(n_stations):
        excess = max(row[DISTANCE_OFFSET + station] - nearest, float32(0))
        excess = min(excess, float32(MAX_EXCESS_DISTANCE))
        is_last = observation[N_FIELDS + n_stations + station]
        row[DISTANCE_OFFSET + station] = excess
        row[DISTANCE_OFFSET + n_stations + station] = is_last
        has_uploaded += is_last
        last_excess += is_last * excess
    row[IS_NEW] = 1 - has_uploaded
    row[NEAREST_DISTANCE] = _apply_softsign(nearest) * 1.5 - 1
    row[LAST_STATION_EXCESS] = _apply_softsign(last_excess)
    return has_legal_station


@inline
def _write_client_features(observation: np.ndarray, row: np.ndarray) -> None:
    """Write the features of w, w_left and b. The constants center them in the default env."""
    laxity = max(observation[LAXITY], float32(1))  # An empty slot observes 0.
    rounds_left = max(observation[LEFT], float32(1))
    row[LOG_LAXITY] = math.log(laxity) * (LOG2_E / 2) - LOG_LAXITY_CENTER
    row[LOG_LEFT] = math.log(rounds_left) * (LOG2_E / 2) - 1
    row[LEFT_FRACTION] = float32(4) * rounds_left / laxity - 2
    row[INVERSE_LEFT] = float32(2) / rounds_left
    row[INVERSE_LAXITY] = float32(2) / laxity
    row[RELATIVE_BANDWIDTH] = observation[BANDWIDTH] - 1


@inline
def _write_load_features(observation: np.ndarray, row: np.ndarray) -> None:
    """Write the features of the forecast."""
    load = observation[LOAD]
    row[LOG_LOAD] = math.log(load + float32(1)) / 2 - 1.4
    row[SPARE_CAPACITY] = math.ceil(load) - load - 0.5
    inverse_deviation = float32(4) / math.sqrt(load + float32(1))
    for index in range(N_FORECASTS):
        excess = observation[DUE_NOW + index] - load
        row[FORECASTS + index] = _apply_softsign(excess * inverse_deviation)
    for index in range(2):  # The peak, then the mean.
        now = observation[NOW_PEAK + index]
        deadline_gap = observation[DEADLINE_PEAK + index] - now
        row[SCALED_DEADLINE_GAPS + index] = _apply_softsign(deadline_gap * inverse_deviation)
        row[DEADLINE_GAPS + index] = _apply_softsign(deadline_gap)
        row[BETWEEN_GAPS + index] = _apply_softsign(now - observation[BETWEEN_PEAK + index])


@jit_without_allocation
def compute_inputs(
    first: int,
    end: int,
    observations: np.ndarray,
    masks: np.ndarray,
    feature_version: int,
    inputs: np.ndarray,
) -> None:
    """Write inputs (n, get_input_size(m)) from observations (n, 16 + 2m) and masks (n, m + 1)."""
    for client in range(first + get_thread_index(), end, get_thread_count()):
        observation = observations[client]
        row = inputs[client]
        has_legal_station = _write_station_inputs(observation, masks[client], feature_version, row)
        _write_client_features(observation, row)
        _write_load_features(observation, row)
        if not has_legal_station:
            row[UPLOAD_OFFSET] = MASKED_LOGIT
        elif not masks[client, IDLE]:
            row[UPLOAD_OFFSET] = -MASKED_LOGIT
        else:  # This is about -ln w, so that an untrained client uploads about once per laxity.
            row[UPLOAD_OFFSET] = -1.4 * (row[LOG_LAXITY] + LOG_LAXITY_CENTER)
