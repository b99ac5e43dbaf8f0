"""The arrays of the static simulator. User axes are in step order."""

from enum import IntEnum
from typing import Annotated, NamedTuple

from edgegym.structs import Array


class InfoField(IntEnum):
    """Columns of StaticState.info, which an env converts in one call."""

    ALLOCATED = 0
    SERVERS_USED = 1
    UTILIZATION = 2
    REWARD = 3


class PairField(IntEnum):
    """Columns of StaticData.pair_features: the part of a candidate's row that no action changes."""

    LATER_SMALL = 0  # This and the next four are copied to the CandidateField of the same name.
    LATER_MEDIUM = 1
    LATER_LARGE = 2
    LATER_COUNT = 3
    LATER_EXCLUSIVE = 4
    LATER_DEMAND = 5  # In large users.
    DISTANCE = 6


N_COPIED_FIELDS = int(PairField.LATER_DEMAND)


class StaticSettings(NamedTuple):
    """Integer options of the kernels. All but samples are flags."""

    observe_candidates: int
    observe_users: int
    observe_objective: int
    observe_later_users: int
    dense_reward: int
    check_capacity: int
    cloud_is_last_resort: int
    samples: int
    skip_forced_steps: int


class StaticData(NamedTuple):
    """The loaded instances and the objective's terms for them, padded to a common size."""

    n_users: Annotated[Array, "int64[problems]"]
    n_servers: Annotated[Array, "int64[problems]"]
    n_provided_resources: Annotated[Array, "int64[problems]"]
    user_rows: Annotated[Array, "int32[problems, users]"]  # The instance's row for each step.
    positions: Annotated[Array, "float64[problems, users, 2]"]
    demands: Annotated[Array, "float64[problems, users, R]"]
    servers: Annotated[Array, "float64[problems, servers, 3]"]  # x, y and radius.
    server_sizes: Annotated[Array, "float64[problems, servers]"]
    capacities: Annotated[Array, "float64[problems, servers, R]"]
    indptr: Annotated[Array, "int32[problems, user_bounds]"]
    server_indices: Annotated[Array, "int32[problems, pairs]"]
    pair_features: Annotated[Array, "float32[problems, pairs, PAIR_FEATURES]"]
    inverse_references: Annotated[Array, "float64[problems, 2, R]"]

    user_values: Annotated[Array, "float64[problems, users]"]
    mean_user_value: Annotated[Array, "float64[problems]"]  # Of the magnitudes; positive.
    server_costs: Annotated[Array, "float64[problems, servers]"]
    relative_costs: Annotated[Array, "float32[problems, servers]"]  # Without observe_objective.
    distance_cost: Annotated[Array, "float64[problems]"]
    utilization_weight: Annotated[Array, "float64[problems]"]


class StaticState(NamedTuple):
    """The running episodes. An observation buffer that is not in use has one row."""

    problem_index: Annotated[Array, "int64[envs]"]  # The row of data that the env plays.
    actions: Annotated[Array, "int64[envs]"]
    rewards: Annotated[Array, "float64[envs]"]
    terminated: Annotated[Array, "bool[envs]"]
    illegal_actions: Annotated[Array, "int64[envs]"]
    info: Annotated[Array, "float64[envs, 4]"]

    step_index: Annotated[Array, "int64[envs]"]
    allocation: Annotated[Array, "int32[envs, users]"]
    load: Annotated[Array, "float64[envs, servers, R]"]
    user_counts: Annotated[Array, "int32[envs, servers]"]
    served_count: Annotated[Array, "int64[envs]"]
    active_count: Annotated[Array, "int64[envs]"]
    served_demand: Annotated[Array, "float64[envs, R]"]
    active_capacity: Annotated[Array, "float64[envs, R]"]
    linear_return: Annotated[Array, "float64[envs]"]  # The objective without its utilization term.

    references: Annotated[Array, "float64[envs, 2, R]"]
    inverse_references: Annotated[Array, "float64[envs, 2, R]"]
    candidate_count: Annotated[Array, "int64[envs]"]  # The rows of `candidates` that are written.
    feasible_count: Annotated[Array, "int64[envs]"]  # The selected pairs that are feasible.
    candidate_pairs: Annotated[Array, "int32[envs, candidates]"]
    candidate_distances: Annotated[Array, "float32[envs, candidates]"]
    candidate_servers: Annotated[Array, "int32[envs, candidates]"]

    action_mask: Annotated[Array, "int8[envs, actions]"]
    candidates: Annotated[Array, "float32[envs, candidates, FEATURES]"]
    context: Annotated[Array, "float32[envs, CONTEXT]"]
    user: Annotated[Array, "float32[envs, USER_COLUMNS]"]
    servers: Annotated[Array, "float32[envs, observed_servers, SERVER_COLUMNS]"]
    users: Annotated[Array, "float32[envs, observed_users, USER_TABLE_COLUMNS]"]
