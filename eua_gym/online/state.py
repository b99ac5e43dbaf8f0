"""The arrays of the online simulator. User axes are in the trace's row order."""

from enum import IntEnum
from typing import Annotated, NamedTuple

from edgegym.structs import Array
from eua_gym.online.objective import OnlineObjective

UNCOVERED = -2  # The server in OnlineState.decisions for a user that no server covers.


class InfoField(IntEnum):
    """Columns of OnlineState.info, which an env converts in one call."""

    REWARD = 0
    ALLOCATED = 1
    SERVERS_USED = 2
    REJECTED_ARRIVALS = 3
    MIGRATIONS_PER_USER = 4
    MEAN_DISTANCE = 5


class OnlineSettings(NamedTuple):
    """Scalar options of the kernels. All integers are flags."""

    objective: OnlineObjective
    observe_candidates: int
    observe_duration: int
    cloud_is_last_resort: int
    skip_forced_steps: int
    record_credit: int


class OnlineData(NamedTuple):
    """The loaded traces and the objective's terms for them, padded to a common size."""

    n_users: Annotated[Array, "int64[problems]"]
    n_slots: Annotated[Array, "int64[problems]"]
    user_slot_count: Annotated[Array, "float64[problems]"]
    mean_duration: Annotated[Array, "float64[problems]"]  # For local credit; no agent sees it.
    has_horizon: Annotated[Array, "bool[problems]"]
    is_mobile: Annotated[Array, "bool[problems]"]
    positions: Annotated[Array, "float64[problems, users, 2]"]
    demands: Annotated[Array, "float64[problems, users, R]"]
    arrivals: Annotated[Array, "int32[problems, users]"]
    departures: Annotated[Array, "int32[problems, users]"]  # The first slot without the user.
    arrival_order: Annotated[Array, "int32[problems, users]"]
    departure_order: Annotated[Array, "int32[problems, users]"]
    waypoint_indptr: Annotated[Array, "int32[problems, user_bounds]"]
    waypoint_times: Annotated[Array, "float64[problems, waypoints]"]
    waypoints: Annotated[Array, "float64[problems, waypoints, 2]"]

    n_servers: Annotated[Array, "int64[problems]"]
    n_provided_resources: Annotated[Array, "int64[problems]"]
    mean_radius: Annotated[Array, "float64[problems]"]  # Positive.
    servers: Annotated[Array, "float64[problems, servers, 3]"]  # x, y and radius.
    server_sizes: Annotated[Array, "float64[problems, servers]"]
    capacities: Annotated[Array, "float64[problems, servers, R]"]
    cell_size: Annotated[Array, "float64[problems]"]  # This and the next three are the Grid.
    n_buckets: Annotated[Array, "int64[problems]"]
    bucket_indptr: Annotated[Array, "int32[problems, bucket_bounds]"]
    bucket_servers: Annotated[Array, "int32[problems, bucket_entries]"]

    user_values: Annotated[Array, "float64[problems, users]"]
    server_costs: Annotated[Array, "float64[problems, servers]"]
    mean_server_cost: Annotated[Array, "float64[problems]"]  # Positive.
    costs: Annotated[Array, "float64[problems, 3]"]  # By CostField.


class OnlineState(NamedTuple):
    """The running episodes. A buffer that is not in use has one row."""

    problem_index: Annotated[Array, "int64[envs]"]  # The row of data that the env plays.
    actions: Annotated[Array, "int64[envs]"]
    rewards: Annotated[Array, "float64[envs]"]
    terminated: Annotated[Array, "bool[envs]"]
    illegal_actions: Annotated[Array, "int64[envs]"]
    info: Annotated[Array, "float64[envs, 6]"]

    # The current slot and its decisions.
    slot: Annotated[Array, "int64[envs]"]
    current_user: Annotated[Array, "int64[envs]"]
    arrived_count: Annotated[Array, "int64[envs]"]
    departed_count: Annotated[Array, "int64[envs]"]
    slot_arrival_count: Annotated[Array, "int64[envs]"]
    listed_count: Annotated[Array, "int64[envs]"]
    listed_users: Annotated[Array, "int32[envs, users]"]  # The present ones, if users move.
    pending_count: Annotated[Array, "int64[envs]"]
    decided_count: Annotated[Array, "int64[envs]"]
    pending_users: Annotated[Array, "int32[envs, users]"]  # Those with a decision in this slot.
    covering_count: Annotated[Array, "int64[envs]"]
    covering_servers: Annotated[Array, "int32[envs, server_bounds]"]  # Of the current user.

    # Users.
    allocation: Annotated[Array, "int32[envs, users]"]
    positions: Annotated[Array, "float64[envs, users, 2]"]
    velocities: Annotated[Array, "float64[envs, users, 2]"]
    user_distances: Annotated[Array, "float64[envs, users]"]  # To the user's server.
    waypoint_cursors: Annotated[Array, "int32[envs, users]"]

    # Servers. The values and distances are sums over their users.
    load: Annotated[Array, "float64[envs, servers, R]"]
    user_counts: Annotated[Array, "int32[envs, servers]"]
    last_departures: Annotated[Array, "int32[envs, servers]"]  # Of its users since activation.
    last_assignments: Annotated[Array, "int32[envs, servers]"]
    server_values: Annotated[Array, "float64[envs, servers]"]  # These three need record_credit.
    server_distances: Annotated[Array, "float64[envs, servers]"]
    server_rewards: Annotated[Array, "float32[envs, recorded_slots, servers]"]

    # Sums over the served users and the active servers.
    served_count: Annotated[Array, "int64[envs]"]
    served_value: Annotated[Array, "float64[envs]"]
    served_distance: Annotated[Array, "float64[envs]"]
    served_demand: Annotated[Array, "float64[envs, R]"]
    active_count: Annotated[Array, "int64[envs]"]
    active_cost: Annotated[Array, "float64[envs]"]
    active_capacity: Annotated[Array, "float64[envs, R]"]

    # Sums over the episode so far.
    migration_count: Annotated[Array, "int64[envs]"]
    present_user_slots: Annotated[Array, "int64[envs]"]
    served_user_slots: Annotated[Array, "int64[envs]"]
    active_server_slots: Annotated[Array, "int64[envs]"]
    distance_sum: Annotated[Array, "float64[envs]"]

    # The user, server and slot of the episode's decisions, as far as the rows last.
    decision_count: Annotated[Array, "int64[envs]"]
    decisions: Annotated[Array, "int32[envs, decisions, 3]"]

    # The history in the candidate observation. A "recent" sum decays in each slot.
    observed_arrivals: Annotated[Array, "int64[envs]"]
    recent_arrivals: Annotated[Array, "float64[envs]"]
    covered_arrivals: Annotated[Array, "float64[envs, servers]"]
    shared_arrivals: Annotated[Array, "float64[envs, servers]"]
    recent_shared_demands: Annotated[Array, "float64[envs, servers]"]
    recent_exclusive_counts: Annotated[Array, "float64[envs, servers]"]
    references: Annotated[Array, "float64[envs, 2, R]"]
    inverse_references: Annotated[Array, "float64[envs, 2, R]"]
    candidate_count: Annotated[Array, "int64[envs]"]  # The rows of `candidates` that are written.
    feasible_count: Annotated[Array, "int64[envs]"]  # The selected servers that are feasible.
    candidate_distances: Annotated[Array, "float64[envs, candidates]"]
    candidate_servers: Annotated[Array, "int32[envs, candidates]"]

    action_mask: Annotated[Array, "int8[envs, actions]"]
    candidates: Annotated[Array, "float32[envs, candidates, FEATURES]"]
    context: Annotated[Array, "float32[envs, CONTEXT]"]
    user: Annotated[Array, "float32[envs, USER_COLUMNS]"]
    servers: Annotated[Array, "float32[envs, observed_servers, SERVER_COLUMNS]"]
    time: Annotated[Array, "float32[envs, 2]"]
    velocity: Annotated[Array, "float32[envs, 2]"]
    duration: Annotated[Array, "float32[envs, 1]"]
