"""The candidate observation: one row of unit-free features per server that covers the user."""

import math
from enum import IntEnum

import numpy as np

from edgegym.jit import inline

FEATURE_BOUND = 2.0
# The rows of references and inverse_references, which hold the demands of typical users.
MEDIUM = 0
LARGE = 1
# A resource that nobody demands has this inverse reference demand, so it limits no count.
UNDEMANDED_INVERSE = 1e250
MIN_RESIDUAL = 1e-200
MAX_RELATIVE_SIZE = 1e9
MAX_FITTING_COUNT = 1e6
COUNT_TOLERANCE = 1e-6  # Keeps an exact fit from being rounded down.
# The quantities that saturate maps to 1.
MEDIUM_COUNT_SCALE = 4.0
LARGE_COUNT_SCALE = 2.0
SERVER_COUNT_SCALE = 2.0
ACTIVATION_COST_SCALE = 4.0  # In user values.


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
    MEDIUM_COUNT_LOSS = 9  #: half the decrease of the medium count that the assignment causes
    LARGE_COUNT_LOSS = 10  #: the whole decrease of the large count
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
    USER_VALUE = (
        2  #: the user's value relative to the mean of all users; 0 for a function objective
    )
    FEASIBLE_COUNT = 3  #: the number of feasible rows
    ACTIVE_FEASIBLE_COUNT = 4  #: the number of those that are active
    SERVERS_USED = 5  #: the share of active servers
    UTILIZATION = 6  #: the utilization so far
    UTILIZATION_WEIGHT = 7  #: its weight in the objective


N_SHARED_FIELDS = CandidateField.DISTANCE_COST + 1  # The columns that every problem has.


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
    return min(size, MAX_RELATIVE_SIZE)


@inline
def update_running_references(
    demand: np.ndarray, count: int, references: np.ndarray, inverse_references: np.ndarray
) -> None:
    """Add the count-th demand (R,) to the running mean and maximum in references (2, R)."""
    for k in range(len(demand)):
        if count == 1:
            references[MEDIUM, k] = demand[k]
            references[LARGE, k] = demand[k]
        references[MEDIUM, k] += (demand[k] - references[MEDIUM, k]) / count
        references[LARGE, k] = max(references[LARGE, k], demand[k])
        inverse_references[MEDIUM, k] = invert_demand(references[MEDIUM, k])
        inverse_references[LARGE, k] = invert_demand(references[LARGE, k])


@inline
def insert_candidate(
    items: np.ndarray,
    distances: np.ndarray,
    count: int,
    feasible_count: int,
    item: int,
    distance: float,
    is_feasible: bool,
) -> int:
    """Insert item into the top-K list items, distances (K,), and return the list's new length.

    The list has count entries: first feasible_count feasible ones, and each group nearest first.
    """
    capacity = len(items)
    position = count
    while position > 0:
        if (position <= feasible_count) == is_feasible:
            precedes = distance < distances[position - 1]
        else:
            precedes = is_feasible
        if not precedes:
            break
        if position < capacity:
            items[position] = items[position - 1]
            distances[position] = distances[position - 1]
        position -= 1
    if position < capacity:
        items[position] = item
        distances[position] = distance
    return min(count + 1, capacity)


@inline
def clear_rows(rows: np.ndarray, count: int) -> None:
    """Zero the first count of rows (K, F)."""
    for position in range(count):
        for column in range(rows.shape[1]):
            rows[position, column] = 0


@inline
def write_coverage_features(
    row: np.ndarray, distance: float, radius: float, is_active: bool
) -> None:
    """Write the columns of row (F,) that every covering server has."""
    row[CandidateField.COVERS] = 1
    row[CandidateField.ACTIVE] = is_active
    row[CandidateField.DISTANCE] = distance / (radius + MIN_RESIDUAL)


@inline
def write_cost_features(
    row: np.ndarray, activation_cost: float, distance_cost: float, user_value: float
) -> None:
    """Write the cost columns of row (F,), which must be 0, relative to a positive user_value."""
    if activation_cost != 0:
        scale = ACTIVATION_COST_SCALE * user_value
        row[CandidateField.ACTIVATION_COST] = saturate(activation_cost, scale)
    if distance_cost != 0:
        row[CandidateField.DISTANCE_COST] = saturate(distance_cost, user_value)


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
    medium_before = MAX_FITTING_COUNT
    large_before = MAX_FITTING_COUNT
    medium_after = MAX_FITTING_COUNT
    large_after = MAX_FITTING_COUNT
    max_utilization = 0.0
    total_utilization = 0.0
    resource_count = 0
    for k in range(len(demand)):
        before = max(capacity[k] - load[k], MIN_RESIDUAL)
        after = max(before - demand[k], MIN_RESIDUAL)
        medium_before = min(medium_before, before * inverse_references[MEDIUM, k])
        large_before = min(large_before, before * inverse_references[LARGE, k])
        medium_after = min(medium_after, after * inverse_references[MEDIUM, k])
        large_after = min(large_after, after * inverse_references[LARGE, k])
        utilization = min((load[k] + demand[k]) / (capacity[k] + MIN_RESIDUAL), 1.0)
        max_utilization = max(max_utilization, utilization)
        total_utilization += utilization
        resource_count += capacity[k] > 0
    medium_count = math.floor(medium_after + COUNT_TOLERANCE)
    large_count = math.floor(large_after + COUNT_TOLERANCE)
    medium_loss = math.floor(medium_before + COUNT_TOLERANCE) - medium_count
    large_loss = math.floor(large_before + COUNT_TOLERANCE) - large_count
    row[CandidateField.FEASIBLE] = 1
    row[CandidateField.MAX_UTILIZATION] = max_utilization
    row[CandidateField.MEAN_UTILIZATION] = total_utilization / max(resource_count, 1)
    row[CandidateField.MEDIUM_COUNT] = saturate(medium_count, MEDIUM_COUNT_SCALE)
    row[CandidateField.LARGE_COUNT] = saturate(large_count, LARGE_COUNT_SCALE)
    row[CandidateField.MEDIUM_COUNT_LOSS] = min(0.5 * medium_loss, FEATURE_BOUND)
    row[CandidateField.LARGE_COUNT_LOSS] = min(1.0 * large_loss, FEATURE_BOUND)
    row[CandidateField.LARGE_REMAINDER] = large_after - large_count
    return large_after


@inline
def write_server_sizes(capacities: np.ndarray, sizes: np.ndarray) -> int:
    """Write SERVER_SIZE of capacities (n_servers, R) to sizes. Return the provided resources."""
    n_servers = len(capacities)
    resource_count = 0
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
