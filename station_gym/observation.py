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
def _observe_stations(
    stations: np.ndarray,
    capacities: np.ndarray,
    x: float,
    y: float,
    bandwidth: float,
    last_station: int,
    row: np.ndarray,
    mask: np.ndarray,
) -> tuple[int, float]:
    """Write a client's columns for stations (m, 2) with capacities (m,), and their mask.

    Return the nearest legal station and its squared distance.
    """
    n_stations = len(capacities)
    min_squared_distance = math.inf
    nearest_station = 0
    for index in range(n_stations):
        station = index + 1
        squared_distance = compute_squared_distance(x, y, stations, index)
        is_legal = bandwidth <= capacities[index]
        row[N_FIELDS + index] = math.sqrt(np.float32(squared_distance))
        row[N_FIELDS + n_stations + index] = last_station == station
        mask[station] = is_legal
        squared_distance = squared_distance if is_legal else math.inf
        # This is arithmetic, because a branch would often be mispredicted.
        nearest_station += (station - nearest_station) * (squared_distance < min_squared_distance)
        min_squared_distance = min(min_squared_distance, squared_distance)
    return nearest_station, min_squared_distance


@inline
def observe_clients(
    data: StationData,
    state: StationState,
    settings: StationSettings,
    env: int,
    load: float,
    is_selected: np.ndarray,
    observations: np.ndarray,
    masks: np.ndarray,
) -> None:
    """Write the rows of observations (n_slots, 16 + 2m) and masks (n_slots, m + 1).

    is_selected (n_slots,) selects the rows, and load is the forecast's long-run mean. The clients'
    nearest stations are updated too.
    """
    horizon = state.forecast.shape[1]
    round_index = state.round_index[env]
    due_now = state.forecast[env, 0]
    stations = data.stations[env]
    laxities = state.laxities[env]
    all_rounds_left = state.rounds_left[env]
    last_stations = state.last_stations[env]
    bandwidths = state.bandwidths[env]
    all_x = state.x[env]
    all_y = state.y[env]
    nearest_stations = state.nearest_stations[env]
    nearest_energies = state.nearest_energies[env]
    past_channels = state.log_channels[env]
    phase_peaks = state.phase_peaks[env]
    phase_means = state.phase_means[env]
    lowest_peaks = state.lowest_peaks[env]
    lowest_means = state.lowest_means[env]
    for slot in range(len(is_selected)):
        if not is_selected[slot]:
            continue
        row = observations[slot]
        mask = masks[slot]
        laxity = laxities[slot]
        rounds_left = all_rounds_left[slot]
        bandwidth = bandwidths[slot]
        x = all_x[slot]
        y = all_y[slot]
        row[LAXITY] = laxity
        row[LEFT] = rounds_left
        row[BANDWIDTH] = bandwidth * (1 / settings.max_capacity)
        row[X] = x
        row[Y] = y
        row[SLOT] = slot

        past_round = round_index - laxity
        past_deadline = past_round + rounds_left - 1
        now = data.profile_offsets[min(laxity, horizon)]
        deadline = now + min(rounds_left, horizon) - 1
        row[LOAD] = load
        row[PAST_NOW] = past_channels[past_round] if past_round >= 0 else 0.0
        row[PAST_DEADLINE] = past_channels[past_deadline] if past_deadline >= 0 else 0.0
        row[DUE_NOW] = due_now
        row[NOW_PEAK] = phase_peaks[now]
        row[NOW_MEAN] = phase_means[now]
        row[DEADLINE_PEAK] = load if rounds_left > horizon else phase_peaks[deadline]
        row[DEADLINE_MEAN] = load if rounds_left > horizon else phase_means[deadline]
        row[BETWEEN_PEAK] = lowest_peaks[deadline]
        row[BETWEEN_MEAN] = lowest_means[deadline]

        mask[IDLE] = rounds_left > 1
        nearest_station, squared_distance = _observe_stations(
            stations, data.capacities, x, y, bandwidth, last_stations[slot], row, mask
        )
        nearest_stations[slot] = nearest_station
        nearest_energies[slot] = compute_energy(settings, squared_distance)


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
