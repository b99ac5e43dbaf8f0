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

FEATURE_VERSION = 2  # Version 1 measured distances in the env's own unit.
N_FEATURES = 24
UPLOAD_OFFSET, DISTANCE_OFFSET = N_FEATURES, N_FEATURES + 1
MASKED_LOGIT = -1e9
LOG2_E = 1 / math.log(2)


def get_input_size(n_stations: int) -> int:
    return DISTANCE_OFFSET + 3 * n_stations


@inline
def _apply_softsign(x: float32) -> float32:
    return float32(4) * x / (float32(3) + abs(x))


@inline
def _write_station_inputs(
    observation: np.ndarray, mask: np.ndarray, feature_version: int, row: np.ndarray
) -> bool:
    """Write the columns that depend on distances. Return whether any station is legal."""
    m, scale = len(mask) - 1, float32(1)
    if feature_version > 1:
        # The nearest of m uniform stations is at about 1/m of the mean squared distance.
        total = float32(1e-30)
        for station in range(m):
            total += observation[N_FIELDS + station] * observation[N_FIELDS + station]
        scale = float32(0.8) * float32(m * m) / total
    nearest, has_uploaded, last_excess, has_station = float32(1e4), float32(0), float32(0), False
    for station in range(m):
        squared = observation[N_FIELDS + station] * observation[N_FIELDS + station] * scale
        is_legal = mask[station + 1] != 0
        nearest = min(nearest, squared if is_legal else nearest)
        has_station |= is_legal
        row[DISTANCE_OFFSET + station] = squared
        row[DISTANCE_OFFSET + 2 * m + station] = 0.0 if is_legal else MASKED_LOGIT
    for station in range(m):
        excess = min(max(row[DISTANCE_OFFSET + station] - nearest, float32(0)), float32(20))
        is_last = observation[N_FIELDS + m + station]
        row[DISTANCE_OFFSET + station], row[DISTANCE_OFFSET + m + station] = excess, is_last
        has_uploaded, last_excess = has_uploaded + is_last, last_excess + is_last * excess
    row[6], row[7] = 1 - has_uploaded, _apply_softsign(nearest) * 1.5 - 1
    row[8] = _apply_softsign(last_excess)
    return has_station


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
        observation, row = observations[client], inputs[client]
        has_station = _write_station_inputs(observation, masks[client], feature_version, row)
        laxity, left = max(observation[LAXITY], float32(1)), max(observation[LEFT], float32(1))
        load = observation[LOAD]
        row[0] = math.log(laxity) * (LOG2_E / 2) - 1.75
        row[1] = math.log(left) * (LOG2_E / 2) - 1
        # With the offset, an untrained client uploads about once per laxity.
        offset = -1.4 * (row[0] + 1.75) if masks[client, 0] else -MASKED_LOGIT
        row[UPLOAD_OFFSET] = offset if has_station else MASKED_LOGIT
        row[2], row[3], row[4] = (
            float32(4) * left / laxity - 2,
            float32(2) / left,
            float32(2) / laxity,
        )
        row[5] = observation[BANDWIDTH] - 1
        row[9], row[10] = math.log(load + float32(1)) / 2 - 1.4, math.ceil(load) - load - 0.5
        # A difference counts both in channels and in standard deviations of the load.
        inverse_deviation = float32(4) / math.sqrt(load + float32(1))
        for column in range(7):
            row[11 + column] = _apply_softsign(
                (observation[DUE_NOW + column] - load) * inverse_deviation
            )
        for column in range(2):  # The peak, then the mean.
            now = observation[NOW_PEAK + column]
            difference = observation[DEADLINE_PEAK + column] - now
            row[18 + column] = _apply_softsign(difference * inverse_deviation)
            row[20 + column] = _apply_softsign(difference)
            row[22 + column] = _apply_softsign(now - observation[BETWEEN_PEAK + column])
