"""Checks and scores a finished allocation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from edgegym.jit import jit
from edgegym.validation import check_number
from eua_gym.core import rules
from eua_gym.core.coverage import is_within_distance
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET, Instance, get_resource_names

# Twice the rules' tolerance, as the same demands summed in another order round differently.
CAPACITY_TOLERANCE = 2 * rules.TOLERANCE


class InfeasibleAllocation(ValueError):
    """An allocation violates a coverage or capacity constraint, or is malformed."""


@dataclass(frozen=True)
class Score:
    """The paper's metrics of an allocation, as fractions from 0 to 1.

    Args:
        allocated: The share of users on an edge server (Eq. 8).
        servers_used: The share of servers with at least one user.
        utilization: Served demand over the active servers' capacity, averaged over resources.
        reward: R, the weighted mean of allocated and utilization (Eq. 6).
    """

    allocated: float
    servers_used: float
    utilization: float
    reward: float


@jit
def _accumulate_load(
    users: np.ndarray, servers: np.ndarray, allocation: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float, int]:
    """Return load, user_counts, utilization, and the first uncovered user or -1.

    users is (n_users, 2 + R), servers (n_servers, 3 + R) and allocation (n_users,).
    """
    demands = users[:, DEMAND_OFFSET:]
    capacities = servers[:, CAPACITY_OFFSET:]
    load = np.zeros(capacities.shape)
    user_counts = np.zeros(len(servers), np.int64)
    for user, server in enumerate(allocation):
        if server != rules.CLOUD:
            if not rules.is_covered(servers, server, users[user, 0], users[user, 1]):
                return load, user_counts, 0.0, user
            rules.assign_user(demands, user, load, user_counts, server)
    totals = np.zeros((rules.N_TOTAL_ROWS, load.shape[1]))
    utilization = rules.compute_total_utilization(capacities, load, user_counts, totals)
    return load, user_counts, utilization, -1


@jit
def _find_distant_user(
    users: np.ndarray, servers: np.ndarray, allocation: np.ndarray, max_distances: np.ndarray
) -> int:
    """Return the first user whose server is beyond max_distances (n_users,), or -1."""
    for user, server in enumerate(allocation):
        x = users[user, 0]
        y = users[user, 1]
        is_served = server != rules.CLOUD
        if is_served and not is_within_distance(servers, server, x, y, max_distances[user]):
            return user
    return -1


def _validate_allocation(instance: Instance, allocation: ArrayLike) -> np.ndarray:
    """Return allocation as (n_users,) int64 server indices, or raise InfeasibleAllocation."""
    server_indices = np.asarray(allocation)
    if instance.n_users == 0 and server_indices.shape == (0,):  # An empty list has a float dtype.
        return server_indices.astype(np.int64)
    if server_indices.shape != (instance.n_users,) or server_indices.dtype.kind not in "iu":
        raise InfeasibleAllocation(
            f"an allocation must be integers of shape ({instance.n_users},), "
            f"got {server_indices.dtype} of shape {server_indices.shape}"
        )
    if server_indices.min() < rules.CLOUD or server_indices.max() >= instance.n_servers:
        user = np.argmax((server_indices < rules.CLOUD) | (server_indices >= instance.n_servers))
        raise InfeasibleAllocation(
            f"user {user} is on server {server_indices[user]}, but the servers are 0 to "
            f"{instance.n_servers - 1} and the cloud is -1"
        )
    return server_indices.astype(np.int64)


def _check_coverage_limits(instance: Instance, allocation: np.ndarray) -> None:
    """Raise InfeasibleAllocation if allocation (n_users,) violates is_down or max_distances."""
    if instance.planning_limits.is_down is not None:
        is_on_down_server = (allocation != rules.CLOUD) & instance.planning_limits.is_down[
            allocation
        ]
        if is_on_down_server.any():
            user = int(is_on_down_server.argmax())
            raise InfeasibleAllocation(
                f"user {user} is on server {allocation[user]}, which is down"
            )
    if (max_distances := instance.planning_limits.max_distances) is not None:
        user = _find_distant_user(instance.users, instance.servers, allocation, max_distances)
        if user >= 0:
            distance = instance.compute_distances(allocation)[user]
            raise InfeasibleAllocation(
                f"user {user} is {distance:.12g} m from server {allocation[user]}, and its "
                f"max_distance is {max_distances[user]:.12g} m"
            )


def _check_capacities(instance: Instance, load: np.ndarray) -> None:
    """Raise InfeasibleAllocation if load (n_servers, R) exceeds a capacity."""
    capacities = instance.capacities
    is_overloaded = load > capacities * (1 + CAPACITY_TOLERANCE)
    if is_overloaded.any():
        server, resource = np.argwhere(is_overloaded)[0]
        resource_name = get_resource_names(instance.n_resources)[resource]
        condition = (
            ""
            if instance.planning_limits.max_load == 1
            else f" at max_load {instance.planning_limits.max_load:g}"
        )
        raise InfeasibleAllocation(
            f"server {server} is over capacity: its users need {load[server, resource]:.12g} "
            f"{resource_name} and it has {capacities[server, resource]:.12g}{condition}"
        )


def score(instance: Instance, allocation: ArrayLike, utilization_weight: float = 0.5) -> Score:
    """Check an allocation and compute its metrics. They are all 0 for a slot without users.

    Args:
        instance: The users and servers.
        allocation: (n_users,) a server index per user; -1 is the cloud.
        utilization_weight: The weight of utilization in R, from 0 to 1.

    Raises:
        InfeasibleAllocation: A user's server does not cover it, is down or is beyond its
            max_distance, or a server is over its usable capacity.
    """
    check_number("utilization_weight", utilization_weight, 0, 1)
    server_indices = _validate_allocation(instance, allocation)
    load, user_counts, utilization, uncovered_user = _accumulate_load(
        instance.users, instance.servers, server_indices
    )
    if uncovered_user >= 0:
        raise InfeasibleAllocation(
            f"server {server_indices[uncovered_user]} does not cover user {uncovered_user}"
        )
    _check_coverage_limits(instance, server_indices)
    _check_capacities(instance, load)
    allocated = int(user_counts.sum()) / max(instance.n_users, 1)
    return Score(
        allocated=allocated,
        servers_used=int(np.count_nonzero(user_counts)) / instance.n_servers,
        utilization=utilization,
        reward=(1 - utilization_weight) * allocated + utilization_weight * utilization,
    )
