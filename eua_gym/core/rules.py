"""The rules of edge user allocation. Every env, heuristic and rollout calls these functions.

Shapes: demands (n_users, R); capacities and load (n_servers, R); user_counts (n_servers,).
A server is active if its user count is positive. The branches on STANDARD_RESOURCE_COUNT give the
compiler a constant trip count for the standard case.
"""

import numpy as np

from edgegym.jit import inline, inline_nonnegative, inline_vectorized, jit

CLOUD = -1
RADIUS_COLUMN = 2  # A row of servers starts with x, y and the radius.
STANDARD_RESOURCE_COUNT = 4
# Relative tolerance of capacity checks, so that an exact fit survives rounding: 0.1 + 0.2 ≤ 0.3.
TOLERANCE = 1e-10

# The rows of compute_total_utilization's scratch array.
_SERVED_DEMAND_ROW = 0
_ACTIVE_CAPACITY_ROW = 1
N_TOTAL_ROWS = 2


@inline
def compute_squared_distance(servers: np.ndarray, server: int, x: float, y: float) -> float:
    """Return the squared distance from (x, y) to a row of servers (n_servers, 3 or more)."""
    dx = x - servers[server, 0]
    dy = y - servers[server, 1]
    return dx * dx + dy * dy


@inline
def is_covered(servers: np.ndarray, server: int, x: float, y: float) -> bool:
    """Return whether the point is within the server's radius (Eq. 1)."""
    radius = servers[server, RADIUS_COLUMN]
    return compute_squared_distance(servers, server, x, y) <= radius * radius


@inline
def is_within_capacity(amount: float, capacity: float) -> bool:
    return amount <= capacity * (1 + TOLERANCE)


@inline_vectorized
def _fits_resources(demand: np.ndarray, capacity: np.ndarray, load: np.ndarray, count: int) -> bool:
    fits = True
    for k in range(count):
        fits &= is_within_capacity(load[k] + demand[k], capacity[k])
    return fits


@inline_nonnegative
def has_capacity(
    demands: np.ndarray, user: int, capacities: np.ndarray, load: np.ndarray, server: int
) -> bool:
    """Return whether the user's demand fits on the server in every resource (Eq. 2)."""
    demand = demands[user]
    capacity = capacities[server]
    if demands.shape[1] == STANDARD_RESOURCE_COUNT:
        return _fits_resources(demand, capacity, load[server], STANDARD_RESOURCE_COUNT)
    return _fits_resources(demand, capacity, load[server], demands.shape[1])


@inline_vectorized
def _fits_resources_after_swap(
    demand: np.ndarray, freed: np.ndarray, capacity: np.ndarray, load: np.ndarray, count: int
) -> bool:
    fits = True
    for k in range(count):
        fits &= is_within_capacity(load[k] - freed[k] + demand[k], capacity[k])
    return fits


@inline_nonnegative
def has_capacity_after_swap(
    demands: np.ndarray,
    user: int,
    evicted_user: int,
    capacities: np.ndarray,
    load: np.ndarray,
    server: int,
) -> bool:
    """Return whether the user fits on the server once evicted_user is removed from it."""
    demand = demands[user]
    freed = demands[evicted_user]
    capacity = capacities[server]
    if len(demand) == STANDARD_RESOURCE_COUNT:
        return _fits_resources_after_swap(
            demand, freed, capacity, load[server], STANDARD_RESOURCE_COUNT
        )
    return _fits_resources_after_swap(demand, freed, capacity, load[server], len(demand))


@inline
def add_scaled(total: np.ndarray, amounts: np.ndarray, scale: float) -> None:
    """Add scale × amounts (R,) to total (R,)."""
    if len(total) == STANDARD_RESOURCE_COUNT:
        for k in range(STANDARD_RESOURCE_COUNT):
            total[k] += scale * amounts[k]
    else:
        for k in range(len(total)):
            total[k] += scale * amounts[k]


@inline_nonnegative
def assign_user(
    demands: np.ndarray, user: int, load: np.ndarray, user_counts: np.ndarray, server: int
) -> None:
    add_scaled(load[server], demands[user], 1.0)
    user_counts[server] += 1


@inline_nonnegative
def unassign_user(
    demands: np.ndarray, user: int, load: np.ndarray, user_counts: np.ndarray, server: int
) -> None:
    add_scaled(load[server], demands[user], -1.0)
    user_counts[server] -= 1


@inline
def try_assign_user(
    demands: np.ndarray,
    user: int,
    capacities: np.ndarray,
    load: np.ndarray,
    user_counts: np.ndarray,
    server: int,
) -> int:
    """Assign the user to a covering server if it fits. Return the server, or CLOUD."""
    if server == CLOUD or not has_capacity(demands, user, capacities, load, server):
        return CLOUD
    assign_user(demands, user, load, user_counts, server)
    return server


@inline
def compute_utilization(
    served_demand: np.ndarray, active_capacity: np.ndarray, resource_count: float
) -> float:
    """Return the mean of served_demand (R,) over active_capacity (R,) (Eq. 9).

    resource_count is Instance.n_provided_resources. A resource that no active server has adds 0.
    """
    total = 0.0
    for k in range(len(served_demand)):
        if active_capacity[k] > 0:
            total += served_demand[k] / active_capacity[k]
    return total / resource_count


@inline
def count_provided_resources(capacities: np.ndarray) -> int:
    """Return the number of resources that some server has, and at least 1."""
    resource_count = 0
    for k in range(capacities.shape[1]):
        for server in range(len(capacities)):
            if capacities[server, k] > 0:
                resource_count += 1
                break
    return max(resource_count, 1)


@inline
def compute_total_utilization(
    capacities: np.ndarray, load: np.ndarray, user_counts: np.ndarray, totals: np.ndarray
) -> float:
    """Return compute_utilization over all servers. totals (2, R) is scratch and must be zero."""
    served_demand = totals[_SERVED_DEMAND_ROW]
    active_capacity = totals[_ACTIVE_CAPACITY_ROW]
    for server in range(len(user_counts)):
        is_active = user_counts[server] > 0
        add_scaled(served_demand, load[server], 1.0)
        add_scaled(active_capacity, capacities[server], 1.0 * is_active)
    return compute_utilization(served_demand, active_capacity, count_provided_resources(capacities))


@inline_nonnegative
def list_feasible_pairs(
    demands: np.ndarray,
    user: int,
    capacities: np.ndarray,
    load: np.ndarray,
    indptr: np.ndarray,
    server_indices: np.ndarray,
    check_capacity: bool,
    pairs: np.ndarray,
) -> int:
    """Write the user's feasible pairs to pairs (n_servers,), and return their count.

    indptr and server_indices are a Coverage. Without check_capacity, every covering pair is listed.
    """
    count = 0
    for pair in range(indptr[user], indptr[user + 1]):
        pairs[count] = pair  # The next pair overwrites an infeasible one, which avoids a branch.
        server = server_indices[pair]
        count += not check_capacity or has_capacity(demands, user, capacities, load, server)
    return count


@inline
def write_allocation(
    demands: np.ndarray,
    capacities: np.ndarray,
    actions: np.ndarray,
    allocation: np.ndarray,
    load: np.ndarray,
    user_counts: np.ndarray,
) -> None:
    """Write the results of apply_actions. load and user_counts must be zero."""
    for user in range(len(actions)):
        allocation[user] = try_assign_user(
            demands, user, capacities, load, user_counts, actions[user]
        )


@jit
def apply_actions(
    demands: np.ndarray, capacities: np.ndarray, actions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Try each user's covering server, actions (n_users,). Return allocation, load, user_counts."""
    load = np.zeros(capacities.shape)
    user_counts = np.zeros(len(capacities), np.int64)
    allocation = np.empty(len(actions), np.int64)
    write_allocation(demands, capacities, actions, allocation, load, user_counts)
    return allocation, load, user_counts
