"""The candidate observation: one row of unit-free features per server that covers the user."""

import math
from enum import IntEnum

import numpy as np

from edgegym.jit import inline

DEFAULT_MAX_CANDIDATES, MAX_CANDIDATES_LIMIT = 16, 1024
FEATURE_BOUND = 2.0
MEDIUM, LARGE = 0, 1  # The rows of inverse_references.
# A resource that nobody demands has this inverse reference demand, so it limits no count.
UNDEMANDED_INVERSE, MIN_RESIDUAL = 1e250, 1e-200


class CandidateField(IntEnum):
    """Columns of obs["candidates"]. Values lie in [-2, 2]; counts and ratios are saturated.

    Feasible servers come first, nearest first. In the row of a covering server without capacity,
    the columns after DISTANCE are 0. Unused rows are 0. A medium and a large user have the mean
    demand of the middle and the top third of the users or, in arrival order, the mean and the
    maximum demand so far. The LATER columns and SURPLUS are 0 in arrival order.
    """

    COVERS = 0  #: 1 for a covering server
    FEASIBLE = 1  #: 1 if the user fits
    ACTIVE = 2  #: 1 if the server has a user
    DISTANCE = 3  #: distance over the server's radius
    MAX_UTILIZATION = 4  #: of the fullest resource, after the assignment
    MEAN_UTILIZATION = 5  #: over the resources, after the assignment
    SERVER_SIZE = 6  #: capacity relative to the mean server's; 1 is average
    MEDIUM_COUNT = 7  #: medium users that would still fit
    LARGE_COUNT = 8  #: large users that would still fit
    MEDIUM_COUNT_LOSS = 9  #: the decrease of the medium count that the assignment causes
    LARGE_COUNT_LOSS = 10  #: the same for large users
    LARGE_REMAINDER = 11  #: the fractional part of the large count
    ACTIVATION_COST = 12  #: the cost of activating the server, relative to a user's value
    DISTANCE_COST = 13  #: the distance cost of the assignment, relative to a user's value
    LATER_SMALL = 14  #: later small users that it covers, each divided by its server count
    LATER_MEDIUM = 15  #: the same for medium users
    LATER_LARGE = 16  #: the same for large users
    LATER_COUNT = 17  #: all later users that it covers
    LATER_EXCLUSIVE = 18  #: the same, each divided by the square of its server count
    SURPLUS = 19  #: residual capacity minus the expected later demand, in large users


class ContextField(IntEnum):
    """Elements of obs["context"]."""

    PROGRESS = 0  #: the share of users already allocated
    USER_SIZE = 1  #: demand relative to a medium user's; 1 is medium
    USER_VALUE = 2  #: the user's value relative to the mean; 1 is average
    FEASIBLE_COUNT = 3  #: the number of feasible servers
    ACTIVE_FEASIBLE_COUNT = 4  #: the number of those that are active
    SERVERS_USED = 5  #: the share of active servers
    UTILIZATION = 6  #: the utilization so far
    UTILIZATION_WEIGHT = 7  #: its weight in the objective


# Kernels index with plain integers.
(
    COVERS, FEASIBLE, ACTIVE, DISTANCE, MAX_UTILIZATION, MEAN_UTILIZATION, SERVER_SIZE,
    MEDIUM_COUNT, LARGE_COUNT, MEDIUM_COUNT_LOSS, LARGE_COUNT_LOSS, LARGE_REMAINDER,
    ACTIVATION_COST, DISTANCE_COST, LATER_SMALL, LATER_MEDIUM, LATER_LARGE, LATER_COUNT,
    LATER_EXCLUSIVE, SURPLUS,
) = map(int, CandidateField)  # fmt: skip
(
    PROGRESS, USER_SIZE, USER_VALUE, FEASIBLE_COUNT, ACTIVE_FEASIBLE_COUNT, SERVERS_USED,
    UTILIZATION, UTILIZATION_WEIGHT,
) = map(int, ContextField)  # fmt: skip


@inline
def saturate(value: float, scale: float) -> float:
    """Map a finite value into [-2, 2], monotonically, and scale to 1."""
    return 2 * value / (scale + abs(value))


@inline
def invert_demand(demand: float) -> float:
    return 1 / demand if demand > 1 / UNDEMANDED_INVERSE else UNDEMANDED_INVERSE


@inline
def compute_relative_size(demand: np.ndarray, inverse_reference: np.ndarray) -> float:
    """Return the largest ratio of demand (R,) to a reference demand, given its inverse (R,)."""
    size = 0.0
    for k in range(len(demand)):
        size = max(size, demand[k] * inverse_reference[k])
    return min(size, 1e9)


@inline
def update_running_references(
    demand: np.ndarray, count: int, references: np.ndarray, inverse_references: np.ndarray
) -> None:
    """Add the count-th demand (R,) to the running mean and maximum in references (2, R)."""
    for k in range(len(demand)):
        if count == 1:
            references[MEDIUM, k] = references[LARGE, k] = demand[k]
        references[MEDIUM, k] += (demand[k] - references[MEDIUM, k]) / count
        references[LARGE, k] = max(references[LARGE, k], demand[k])
        inverse_references[MEDIUM, k] = invert_demand(references[MEDIUM, k])
        inverse_references[LARGE, k] = invert_demand(references[LARGE, k])


@inline
def insert_candidate(keys: np.ndarray, items: np.ndarray, count: int, key: float, item: int) -> int:
    """Insert item into the sorted top-K list keys, items (K,) of length count. Return the count."""
    position = count
    while position > 0 and keys[position - 1] > key:
        if position < len(keys):
            keys[position], items[position] = keys[position - 1], items[position - 1]
        position -= 1
    if position < len(keys):
        keys[position], items[position] = key, item
    return min(count + 1, len(keys))


@inline
def compute_sort_key(distance: float, feasible: bool) -> float:
    """Return a key that orders feasible servers first, then by distance."""
    return -1 / (distance + 1e-30) if feasible else distance


@inline
def write_capacity_features(
    row: np.ndarray,
    demand: np.ndarray,
    capacity: np.ndarray,
    load: np.ndarray,
    inverse_references: np.ndarray,
) -> float:
    """Write the utilization and count columns of row (F,) for a feasible assignment.

    demand, capacity and load are (R,), and inverse_references is (2, R). Return the number of
    large users that would still fit, unrounded.
    """
    medium = large = medium_before = large_before = 1e6
    max_utilization = total_utilization = 0.0
    resource_count = 0
    for k in range(len(demand)):
        before = max(capacity[k] - load[k], MIN_RESIDUAL)
        after = max(before - demand[k], MIN_RESIDUAL)
        medium_before = min(medium_before, before * inverse_references[MEDIUM, k])
        large_before = min(large_before, before * inverse_references[LARGE, k])
        medium = min(medium, after * inverse_references[MEDIUM, k])
        large = min(large, after * inverse_references[LARGE, k])
        utilization = min((load[k] + demand[k]) / (capacity[k] + MIN_RESIDUAL), 1.0)
        max_utilization = max(max_utilization, utilization)
        total_utilization += utilization
        resource_count += capacity[k] > 0
    medium_count, large_count = math.floor(medium + 1e-6), math.floor(large + 1e-6)
    row[MAX_UTILIZATION] = max_utilization
    row[MEAN_UTILIZATION] = total_utilization / max(resource_count, 1)
    row[MEDIUM_COUNT], row[LARGE_COUNT] = saturate(medium_count, 4.0), saturate(large_count, 2.0)
    row[MEDIUM_COUNT_LOSS] = min(math.floor(medium_before + 1e-6) - medium_count, 4) * 0.5
    row[LARGE_COUNT_LOSS] = min(math.floor(large_before + 1e-6) - large_count, 2)
    row[LARGE_REMAINDER] = large - large_count
    return large


@inline
def write_server_sizes(capacities: np.ndarray, sizes: np.ndarray) -> int:
    """Write SERVER_SIZE of capacities (n_servers, R) to sizes. Return the provided resources."""
    n_servers, resource_count = len(capacities), 0
    for server in range(n_servers):
        sizes[server] = 0
    for k in range(capacities.shape[1]):
        total = 0.0
        for server in range(n_servers):
            total += capacities[server, k]
        if total > 0:
            resource_count += 1
            for server in range(n_servers):
                sizes[server] += capacities[server, k] / total * n_servers
    resource_count = max(resource_count, 1)
    for server in range(n_servers):
        sizes[server] = saturate(sizes[server], resource_count)
    return resource_count
