"""The arrays of the station simulator. Stations are numbered from 1, as actions are."""

from typing import Annotated, NamedTuple

from edgegym.structs import Array

# Columns of client_integers and client_floats. Checkpoints store both in this order.
(
    CLIENT_ID,  # -1 while the slot is empty
    NEXT_CLIENT_ID,
    NEXT_CHANGE,  # the round of the slot's next arrival or departure
    LAXITY,
    ROUNDS_LEFT,  # w_left
    LAST_STATION,  # 0 before the first upload
    NEAREST_STATION,  # among those whose capacity is at least the client's bandwidth
    WAYPOINT_COUNTER,
) = range(8)
BANDWIDTH, NEAREST_ENERGY, X, Y, GOAL_X, GOAL_Y = range(6)
# Columns of trace_integers and trace_floats.
TRACE_INTEGER_NAMES = ("arrival", "departure", "successor", "laxity")
TRACE_ARRIVAL, TRACE_DEPARTURE, TRACE_SUCCESSOR, TRACE_LAXITY = range(4)
TRACE_FLOAT_NAMES = ("bandwidth", "x", "y")
TRACE_BANDWIDTH, TRACE_X, TRACE_Y = range(3)
# Columns of logs.
LOG_NAMES = (
    *("clients", "channels", "load", "energy", "energy_bound", "reallocations"),
    *("reallocation_cost", "departed_weight", "deadline_misses", "reward"),
)
(
    LOG_CLIENTS, LOG_CHANNELS, LOG_LOAD, LOG_ENERGY, LOG_ENERGY_BOUND, LOG_REALLOCATIONS,
    LOG_REALLOCATION_COST, LOG_DEPARTED_WEIGHT, LOG_DEADLINE_MISSES, LOG_REWARD,
) = range(10)  # fmt: skip


class StationSettings(NamedTuple):
    """Scalar options of the kernel. The first nine are fields of Config."""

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
    trace_integers: Annotated[Array, "int64[envs, clients, 4]"]
    trace_floats: Annotated[Array, "float64[envs, clients, 3]"]
    capacities: Annotated[Array, "float64[stations]"]
    area: Annotated[Array, "float64[2, 2]"]
    periods: Annotated[Array, "int64[periods]"]  # the distinct laxities, capped at the horizon
    profile_offsets: Annotated[Array, "int64[period_bounds]"]  # by period, into profiles


class StationState(NamedTuple):
    """The running episodes, the latest step's outputs, and scratch arrays."""

    round_index: Annotated[Array, "int64[envs]"]
    client_integers: Annotated[Array, "int64[envs, slots, 8]"]
    client_floats: Annotated[Array, "float64[envs, slots, 6]"]
    logs: Annotated[Array, "float64[envs, rounds, 10]"]
    actions: Annotated[Array, "int64[envs, slots]"]

    observations: Annotated[Array, "float32[envs, slots, observation_size]"]
    masks: Annotated[Array, "int8[envs, slots, actions]"]
    clients: Annotated[Array, "int64[envs, slots]"]
    rewards: Annotated[Array, "float64[envs, slots]"]
    departed: Annotated[Array, "bool[envs, slots]"]
    last_observations: Annotated[Array, "float32[envs, slots, observation_size]"]
    last_masks: Annotated[Array, "int8[envs, slots, actions]"]

    departed_integers: Annotated[Array, "int64[envs, slots, 8]"]
    departed_floats: Annotated[Array, "float64[envs, slots, 6]"]
    packing_order: Annotated[Array, "int32[envs, slots]"]
    queue: Annotated[Array, "int32[envs, slots]"]
    queue_bounds: Annotated[Array, "int32[envs, queue_bounds]"]
    opens_channel: Annotated[Array, "bool[envs, slots]"]
    residual_tree: Annotated[Array, "float64[envs, tree_nodes]"]
    forecast: Annotated[Array, "float64[envs, horizon]"]
    profiles: Annotated[Array, "float64[envs, phases, 4]"]
