"""The arrays of the static simulator. User axes are in step order."""

from typing import Annotated, NamedTuple

from edgegym.structs import Array

INFO_NAMES = ("allocated", "servers_used", "utilization", "reward")
INFO_ALLOCATED, INFO_SERVERS_USED, INFO_UTILIZATION, INFO_REWARD = range(4)
# Columns of StaticData.users, after x and y.
USER_VALUE_COLUMN = 2
# Columns of StaticData.servers, after x, y and radius.
SERVER_COST_COLUMN, SERVER_SIZE_COLUMN = 3, 4
# Columns of StaticData.pair_features: the distance, five LATER features, then the later demand.
PAIR_DISTANCE, PAIR_LATER_OFFSET, PAIR_LATER_DEMAND = 0, 1, 6
# Columns of StaticData.counts and StaticData.coefficients.
N_USERS, N_SERVERS, N_PROVIDED_RESOURCES = range(3)
DISTANCE_COST_COLUMN, UTILIZATION_WEIGHT_COLUMN, MEAN_USER_VALUE = range(3)
# Rows of StaticState.totals, and columns of StaticState.counters.
SERVED_DEMAND, ACTIVE_CAPACITY = range(2)
SERVED_COUNT, ACTIVE_COUNT, CANDIDATE_COUNT = range(3)


class StaticSettings(NamedTuple):
    """Integer options of the kernels. Those without a comment are flags."""

    observe_candidates: int
    observe_users: int
    dense_reward: int
    check_capacity: int
    cloud_is_last_resort: int
    hide_later_users: int
    samples: int = 1  # Envs per problem.
    skip_forced_steps: int = 0  # Play every step that has one legal action, for training.


class StaticData(NamedTuple):
    """The loaded instances, padded to a common size."""

    counts: Annotated[Array, "int64[problems, 3]"]
    coefficients: Annotated[Array, "float64[problems, 3]"]
    users: Annotated[Array, "float64[problems, users, 3]"]
    demands: Annotated[Array, "float64[problems, users, R]"]
    servers: Annotated[Array, "float64[problems, servers, 5]"]
    capacities: Annotated[Array, "float64[problems, servers, R]"]
    indptr: Annotated[Array, "int32[problems, user_bounds]"]
    server_indices: Annotated[Array, "int32[problems, pairs]"]
    pair_features: Annotated[Array, "float32[problems, pairs, pair_features]"]
    inverse_references: Annotated[Array, "float64[problems, 2, R]"]


class StaticState(NamedTuple):
    """The running episodes. An observation buffer that is not in use has axes of length 1."""

    actions: Annotated[Array, "int64[envs]"]
    rewards: Annotated[Array, "float64[envs]"]
    terminated: Annotated[Array, "bool[envs]"]
    illegal_actions: Annotated[Array, "int64[envs]"]
    info: Annotated[Array, "float64[envs, 4]"]

    step_index: Annotated[Array, "int64[envs]"]
    allocation: Annotated[Array, "int32[envs, users]"]
    load: Annotated[Array, "float64[envs, servers, R]"]
    user_counts: Annotated[Array, "int32[envs, servers]"]
    totals: Annotated[Array, "float64[envs, 2, R]"]
    counters: Annotated[Array, "int64[envs, 3]"]
    linear_return: Annotated[Array, "float64[envs]"]  # The objective without its utilization term.
    references: Annotated[Array, "float64[envs, 2, R]"]
    inverse_references: Annotated[Array, "float64[envs, 2, R]"]
    candidate_keys: Annotated[Array, "float64[envs, candidates]"]
    candidate_servers: Annotated[Array, "int32[envs, candidates]"]

    action_mask: Annotated[Array, "int8[envs, actions]"]
    candidates: Annotated[Array, "float32[envs, candidates, features]"]
    context: Annotated[Array, "float32[envs, 8]"]
    user: Annotated[Array, "float32[envs, user_columns]"]
    servers: Annotated[Array, "float32[envs, observed_servers, server_columns]"]
    users: Annotated[Array, "float32[envs, observed_users, user_table_columns]"]
