"""The arrays of the station simulator. Stations are numbered from 1, as actions are."""

from typing import Annotated, NamedTuple

from edgegym.structs import Array

NO_CLIENT = -1  # The client id of an empty slot.
IDLE = 0  # The action that selects no station, and the last station before the first upload.


class StationSettings(NamedTuple):
    """Scalar options of the kernel. Config documents those that it shares."""

    base_reward: float
    reallocation_cost: float
    channel_cost: float
    energy_cost: float
    path_loss: float
    idle_cost: float
    idle_threshold: float
    congestion: float
    speed: float
    max_capacity: float
    is_congestion_priced: int
    can_share_channels: int  # 0 if no two clients fit into one channel


class StationData(NamedTuple):
    """What no action changes."""

    stations: Annotated[Array, "float64[envs, stations, 2]"]
    keys: Annotated[Array, "int64[envs]"]
    last_rounds: Annotated[Array, "int64[envs]"]
    capacities: Annotated[Array, "float64[stations]"]
    area: Annotated[Array, "float64[2, 2]"]  # the lower and the upper corner
    periods: Annotated[Array, "int64[periods]"]  # the distinct laxities, capped at the horizon
    profile_offsets: Annotated[Array, "int64[period_bounds]"]  # by period, into the phases

    # The fields of traces.CLIENT_DTYPE, by client id.
    arrivals: Annotated[Array, "int64[envs, clients]"]
    departures: Annotated[Array, "int64[envs, clients]"]
    successors: Annotated[Array, "int64[envs, clients]"]
    laxities: Annotated[Array, "int64[envs, clients]"]
    bandwidths: Annotated[Array, "float64[envs, clients]"]
    initial_x: Annotated[Array, "float64[envs, clients]"]
    initial_y: Annotated[Array, "float64[envs, clients]"]


class StationState(NamedTuple):
    """The running episodes, the latest step's outputs, and scratch arrays."""

    round_index: Annotated[Array, "int64[envs]"]
    actions: Annotated[Array, "int64[envs, slots]"]

    # The client in each slot.
    clients: Annotated[Array, "int64[envs, slots]"]  # its id, or NO_CLIENT
    next_clients: Annotated[Array, "int64[envs, slots]"]
    next_changes: Annotated[Array, "int64[envs, slots]"]  # the next arrival's or departure's round
    laxities: Annotated[Array, "int64[envs, slots]"]  # w
    rounds_left: Annotated[Array, "int64[envs, slots]"]  # w_left
    last_stations: Annotated[Array, "int64[envs, slots]"]
    nearest_stations: Annotated[Array, "int64[envs, slots]"]  # among those with enough capacity
    waypoint_counters: Annotated[Array, "int64[envs, slots]"]
    bandwidths: Annotated[Array, "float64[envs, slots]"]
    nearest_energies: Annotated[Array, "float64[envs, slots]"]
    x: Annotated[Array, "float64[envs, slots]"]
    y: Annotated[Array, "float64[envs, slots]"]
    waypoint_x: Annotated[Array, "float64[envs, slots]"]
    waypoint_y: Annotated[Array, "float64[envs, slots]"]

    # Totals per round: log_NAME holds the field NAME of RoundLog.
    log_clients: Annotated[Array, "float64[envs, rounds]"]
    log_channels: Annotated[Array, "float64[envs, rounds]"]
    log_load: Annotated[Array, "float64[envs, rounds]"]
    log_energy: Annotated[Array, "float64[envs, rounds]"]
    log_energy_bound: Annotated[Array, "float64[envs, rounds]"]
    log_reallocations: Annotated[Array, "float64[envs, rounds]"]
    log_reallocation_cost: Annotated[Array, "float64[envs, rounds]"]
    log_departed_weight: Annotated[Array, "float64[envs, rounds]"]
    log_deadline_misses: Annotated[Array, "float64[envs, rounds]"]
    log_reward: Annotated[Array, "float64[envs, rounds]"]

    # The other fields of TimeStep.
    observations: Annotated[Array, "float32[envs, slots, observation_size]"]
    masks: Annotated[Array, "int8[envs, slots, actions]"]
    rewards: Annotated[Array, "float64[envs, slots]"]
    departed: Annotated[Array, "bool[envs, slots]"]
    last_observations: Annotated[Array, "float32[envs, slots, observation_size]"]
    last_masks: Annotated[Array, "int8[envs, slots, actions]"]

    # Scratch arrays of channel packing.
    packing_order: Annotated[Array, "int32[envs, slots]"]
    queue: Annotated[Array, "int32[envs, slots]"]  # the uploaders' slots, sorted by station
    queue_bounds: Annotated[Array, "int32[envs, queue_bounds]"]
    opens_channel: Annotated[Array, "bool[envs, slots]"]  # by position in queue
    residual_tree: Annotated[Array, "float64[envs, tree_nodes]"]

    # The load forecast, and its profile for each period and phase.
    forecast: Annotated[Array, "float64[envs, horizon]"]
    phase_loads: Annotated[Array, "float64[envs, phases]"]
    phase_peaks: Annotated[Array, "float64[envs, phases]"]
    phase_means: Annotated[Array, "float64[envs, phases]"]
    lowest_peaks: Annotated[Array, "float64[envs, phases]"]
    lowest_means: Annotated[Array, "float64[envs, phases]"]


class RoundLog(NamedTuple):
    """Totals over the clients. The last axis of each field is the round."""

    clients: Array
    channels: Array
    load: Array  # Σ b/(B·w)
    energy: Array
    energy_bound: Array
    reallocations: Array
    reallocation_cost: Array
    departed_weight: Array  # Σ 1/w over the clients that left before the round
    deadline_misses: Array
    reward: Array


def get_round_log(state: StationState) -> RoundLog:
    """Return the state's own (num_envs, n_rounds) log arrays."""
    return RoundLog._make(getattr(state, f"log_{name}") for name in RoundLog._fields)
