"""The arrays of the online simulator. User axes are in the trace's row order."""

from typing import Annotated, NamedTuple

from edgegym.structs import Array

INFO_NAMES = (
    *("reward", "allocated", "servers_used"),
    *("rejected_arrivals", "migrations_per_user", "mean_distance"),
)
INFO_REWARD, INFO_ALLOCATED, INFO_SERVERS_USED, INFO_REJECTED, INFO_MIGRATIONS, INFO_DISTANCE = (
    range(6)
)
# Columns of OnlineData.counts, .coefficients, .sessions and .servers (after x, y and radius).
N_USERS, N_SERVERS, N_PROVIDED_RESOURCES, N_SLOTS, HAS_HORIZON, IS_MOBILE, N_BUCKETS = range(7)
CELL_SIZE, USER_SLOT_COUNT, MEAN_SERVER_COST, MEAN_RADIUS = range(4)
ARRIVAL, DEPARTURE = range(2)
SERVER_COST, SERVER_SIZE = 3, 4
# Columns of OnlineState.counters. Those with _SUM accumulate over the scored slots.
(
    CURRENT_USER, ARRIVED_COUNT, DEPARTED_COUNT, LISTED_COUNT, PENDING_CURSOR, PENDING_COUNT,
    SERVED_COUNT, ACTIVE_COUNT, SLOT_ARRIVALS, MIGRATION_COUNT, OBSERVED_ARRIVALS, COVERING_COUNT,
    CANDIDATE_COUNT, PRESENT_SUM, SERVED_SUM, ACTIVE_SUM,
) = range(16)  # fmt: skip
# Columns of OnlineState.sums.
ACTIVE_COST, DISTANCE, DISTANCE_SUM, RECENT_ARRIVALS = range(4)
# Columns of OnlineState.motion, and of .server_statistics.
X, Y, VELOCITY_X, VELOCITY_Y, SERVER_DISTANCE = range(5)
(
    LAST_DEPARTURE, LAST_ASSIGNMENT, DISTANCE_TOTAL, COVERED_ARRIVALS, SHARED_ARRIVALS,
    RECENT_SHARED_DEMAND, RECENT_EXCLUSIVE_COUNT,
) = range(7)  # fmt: skip
SERVED_DEMAND, ACTIVE_CAPACITY = range(2)  # Rows of OnlineState.totals.


class OnlineSettings(NamedTuple):
    """Scalar options of the kernels. OnlineEnv documents the floats."""

    user_value: float
    migration_cost: float
    distance_cost: float
    rejection_cost: float
    experience_weight: float
    utilization_weight: float
    observe_candidates: int
    observe_duration: int
    cloud_is_last_resort: int
    samples: int = 1  # Envs per problem.
    skip_forced_steps: int = 0  # Play every step that has one legal action, for training.
    record_server_rewards: int = 0  # Fill server_rewards, for local credit.


class OnlineData(NamedTuple):
    """The loaded traces, padded to a common size."""

    counts: Annotated[Array, "int64[problems, 7]"]
    coefficients: Annotated[Array, "float64[problems, 4]"]
    positions: Annotated[Array, "float64[problems, users, 2]"]
    demands: Annotated[Array, "float64[problems, users, R]"]
    sessions: Annotated[Array, "int32[problems, users, 2]"]
    arrival_order: Annotated[Array, "int32[problems, users]"]
    departure_order: Annotated[Array, "int32[problems, users]"]
    waypoint_indptr: Annotated[Array, "int32[problems, user_bounds]"]
    waypoints: Annotated[Array, "float64[problems, waypoints, 3]"]
    servers: Annotated[Array, "float64[problems, servers, 5]"]
    capacities: Annotated[Array, "float64[problems, servers, R]"]
    bucket_indptr: Annotated[Array, "int32[problems, bucket_bounds]"]
    bucket_servers: Annotated[Array, "int32[problems, bucket_entries]"]


class OnlineState(NamedTuple):
    """The running episodes. A buffer that is not in use has axes of length 1."""

    actions: Annotated[Array, "int64[envs]"]
    rewards: Annotated[Array, "float64[envs]"]
    terminated: Annotated[Array, "bool[envs]"]
    illegal_actions: Annotated[Array, "int64[envs]"]
    info: Annotated[Array, "float64[envs, 6]"]

    slot: Annotated[Array, "int64[envs]"]
    counters: Annotated[Array, "int64[envs, 16]"]
    sums: Annotated[Array, "float64[envs, 4]"]
    allocation: Annotated[Array, "int32[envs, users]"]
    motion: Annotated[Array, "float64[envs, users, 5]"]
    waypoint_cursors: Annotated[Array, "int32[envs, users]"]
    listed_users: Annotated[Array, "int32[envs, users]"]  # The present ones, if users move.
    pending_users: Annotated[Array, "int32[envs, users]"]  # Those with a decision in this slot.
    load: Annotated[Array, "float64[envs, servers, R]"]
    user_counts: Annotated[Array, "int32[envs, servers]"]
    totals: Annotated[Array, "float64[envs, 2, R]"]
    server_statistics: Annotated[Array, "float64[envs, servers, 7]"]
    server_rewards: Annotated[Array, "float32[envs, recorded_slots, servers]"]
    covering_servers: Annotated[Array, "int32[envs, server_bounds]"]
    scratch_servers: Annotated[Array, "int32[envs, server_bounds]"]
    references: Annotated[Array, "float64[envs, 2, R]"]
    inverse_references: Annotated[Array, "float64[envs, 2, R]"]
    candidate_keys: Annotated[Array, "float64[envs, candidates]"]
    candidate_servers: Annotated[Array, "int32[envs, candidates]"]

    action_mask: Annotated[Array, "int8[envs, actions]"]
    candidates: Annotated[Array, "float32[envs, candidates, features]"]
    context: Annotated[Array, "float32[envs, 12]"]
    user: Annotated[Array, "float32[envs, user_columns]"]
    servers: Annotated[Array, "float32[envs, observed_servers, server_columns]"]
    time: Annotated[Array, "float32[envs, 2]"]
    velocity: Annotated[Array, "float32[envs, 2]"]
    duration: Annotated[Array, "float32[envs, 1]"]
