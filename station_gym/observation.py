"""What a client observes: its own state, its distances, and the stations' load forecast."""

import math
from enum import IntEnum

import numpy as np
from gymnasium import spaces

from edgegym.jit import inline
from edgegym.structs import Array
from station_gym.config import Config
from station_gym.rules import compute_energy, compute_squared_distance
from station_gym.state import IDLE, StationData, StationSettings, StationState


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
LAXITY = Field.LAXITY.value
LEFT = Field.LEFT.value
BANDWIDTH = Field.BANDWIDTH.value
X = Field.X.value
Y = Field.Y.value
SLOT = Field.SLOT.value
LOAD = Field.LOAD.value
PAST_NOW = Field.PAST_NOW.value
PAST_DEADLINE = Field.PAST_DEADLINE.value
DUE_NOW = Field.DUE_NOW.value
NOW_PEAK = Field.NOW_PEAK.value
NOW_MEAN = Field.NOW_MEAN.value
DEADLINE_PEAK = Field.DEADLINE_PEAK.value
DEADLINE_MEAN = Field.DEADLINE_MEAN.value
BETWEEN_PEAK = Field.BETWEEN_PEAK.value
BETWEEN_MEAN = Field.BETWEEN_MEAN.value


def get_observation_size(n_stations: int) -> int:
    return N_FIELDS + 2 * n_stations


def create_observation_space(config: Config) -> spaces.Dict:
    """Return one client's space. It includes the zeros that an empty slot observes."""
    lower_corner, upper_corner = config.get_area()
    low = np.zeros(get_observation_size(config.n_stations))
    high = np.ones_like(low)
    high[[LAXITY, LEFT]] = config.get_laxity_choices().max()
    low[[X, Y]] = np.minimum(lower_corner - 1, 0)
    high[[X, Y]] = np.maximum(upper_corner + 1, 0)
    high[SLOT:N_FIELDS] = config.n_clients + 1
    diagonal = np.hypot(*(upper_corner - lower_corner))
    get_distances(high)[:] = 1.001 * diagonal  # The margin covers rounding to float32.
    return spaces.Dict(
        {
            "observation": spaces.Box(low.astype(np.float32), high.astype(np.float32)),
            "action_mask": spaces.MultiBinary(config.n_stations + 1),
        }
    )


@inline
def clear_observation(row: np.ndarray, mask: np.ndarray) -> None:
    """Write zeros to row (16 + 2m,) and mask (m + 1,)."""
    for column in range(len(row)):
        row[column] = 0
    for action in range(len(mask)):
        mask[action] = 0


@inline
def _get_past_channels(log_channels: np.ndarray, round_index: int) -> float:
    """log_channels is one env's (n_rounds,) log."""
    return log_channels[round_index] if round_index >= 0 else 0.0


@inline
def _observe_loads(
    data: StationData, state: StationState, env: int, slot: int, load: float, row: np.ndarray
) -> None:
    """Write the columns from LOAD to BETWEEN_MEAN."""
    horizon = state.forecast.shape[1]
    laxity = state.laxities[env, slot]
    rounds_left = state.rounds_left[env, slot]
    past_round = state.round_index[env] - laxity
    first_phase = data.profile_offsets[min(laxity, horizon)]
    # Numba checks a signed index for a negative value at each use.
    now = np.uint64(first_phase)
    deadline = np.uint64(first_phase + min(rounds_left, horizon) - 1)
    is_beyond_horizon = rounds_left > horizon
    row[LOAD] = load
    row[PAST_NOW] = _get_past_channels(state.log_channels[env], past_round)
    row[PAST_DEADLINE] = _get_past_channels(state.log_channels[env], past_round + rounds_left - 1)
    row[DUE_NOW] = state.forecast[env, 0]
    row[NOW_PEAK] = state.phase_peaks[env, now]
    row[NOW_MEAN] = state.phase_means[env, now]
    row[DEADLINE_PEAK] = load if is_beyond_horizon else state.phase_peaks[env, deadline]
    row[DEADLINE_MEAN] = load if is_beyond_horizon else state.phase_means[env, deadline]
    row[BETWEEN_PEAK] = state.lowest_peaks[env, deadline]
    row[BETWEEN_MEAN] = state.lowest_means[env, deadline]


@inline
def observe_client(
    data: StationData,
    state: StationState,
    settings: StationSettings,
    env: int,
    slot: int,
    load: float,
    row: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Write a client's observation row (16 + 2m,) and mask (m + 1,), and its nearest station.

    load is the forecast's long-run mean.
    """
    n_stations = len(data.capacities)
    rounds_left = state.rounds_left[env, slot]
    last_station = state.last_stations[env, slot]
    bandwidth = state.bandwidths[env, slot]
    x = state.x[env, slot]
    y = state.y[env, slot]
    row[LAXITY] = state.laxities[env, slot]
    row[LEFT] = rounds_left
    row[BANDWIDTH] = bandwidth * (1 / settings.max_capacity)
    row[X] = x
    row[Y] = y
    row[SLOT] = slot
    _observe_loads(data, state, env, slot, load, row)

    mask[IDLE] = rounds_left > 1
    min_squared_distance = math.inf
    nearest_station = 0
    for index in range(n_stations):
        station = index + 1
        squared_distance = compute_squared_distance(x, y, data.stations[env], index)
        is_legal = bandwidth <= data.capacities[index]
        row[N_FIELDS + index] = math.sqrt(np.float32(squared_distance))
        row[N_FIELDS + n_stations + index] = 0
        mask[station] = is_legal
        squared_distance = squared_distance if is_legal else math.inf
        # This is arithmetic, because a branch would often be mispredicted.
        nearest_station += (station - nearest_station) * (squared_distance < min_squared_distance)
        min_squared_distance = min(min_squared_distance, squared_distance)
    # A comparison in the loop would compile to a branch, which is mispredicted for most clients.
    row[N_FIELDS + n_stations + max(last_station - 1, 0)] = min(last_station, 1)
    state.nearest_stations[env, slot] = nearest_station
    state.nearest_energies[env, slot] = compute_energy(settings, min_squared_distance)


def get_distances(observations: Array) -> Array:
    """Return the (..., m) distances to the stations.

    Args:
        observations: (..., 16 + 2m), an array or a tensor.
    """
    n_stations = (observations.shape[-1] - N_FIELDS) // 2
    return observations[..., N_FIELDS : N_FIELDS + n_stations]


def get_last_station_flags(observations: Array) -> Array:
    """Return the (..., m) flags of the last station used. All are 0 before the first upload.

    Args:
        observations: (..., 16 + 2m), an array or a tensor.
    """
    n_stations = (observations.shape[-1] - N_FIELDS) // 2
    return observations[..., N_FIELDS + n_stations :]
