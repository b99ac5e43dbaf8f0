"""Checks and scores a finished allocation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from edgegym.jit import jit
from edgegym.validation import check_number
from eua_gym.core import rules
from eua_gym.core.instance import Instance, get_resource_names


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
    """Return load, user_counts, utilization, and the first uncovered user or -1."""
    load = np.zeros((len(servers), users.shape[1] - 2))
    user_counts = np.zeros(len(servers), np.int64)
    demands = users[:, 2:]
    for user, server in enumerate(allocation):
        if server != rules.CLOUD:
            if not rules.is_covered(servers, server, users[user, 0], users[user, 1]):
                return load, user_counts, 0.0, user
            rules.assign_user(demands, user, load, user_counts, server)
    totals = np.zeros((3, load.shape[1]))
    utilization = rules.compute_total_utilization(servers[:, 3:], load, user_counts, totals)
    return load, user_counts, utilization, -1


def score(instance: Instance, allocation: ArrayLike, utilization_weight: float = 0.5) -> Score:
    """Check an allocation and compute its metrics.

    Args:
        instance: The users and servers.
        allocation: (n_users,) a server index per user; -1 is the cloud.
        utilization_weight: The weight of utilization in R, from 0 to 1.

    Raises:
        InfeasibleAllocation: A user is not covered by its server, or a server is over capacity.
    """
    check_number("utilization_weight", utilization_weight, 0, 1)
    server_indices = np.asarray(allocation)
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
    load, user_counts, utilization, uncovered_user = _accumulate_load(
        instance.users, instance.servers, server_indices.astype(np.int64)
    )
    if uncovered_user >= 0:
        raise InfeasibleAllocation(
            f"server {server_indices[uncovered_user]} does not cover user {uncovered_user}"
        )
    capacities = instance.capacities
    # Twice the rules' tolerance, as the same demands summed in another order round differently.
    overloaded = load > capacities * (1 + 2 * rules.TOLERANCE)
    if overloaded.any():
        server, k = np.argwhere(overloaded)[0]
        raise InfeasibleAllocation(
            f"server {server} is over capacity: its users need {load[server, k]:.12g} "
            f"{get_resource_names(instance.n_resources)[k]} and it has {capacities[server, k]:.12g}"
        )
    allocated = int(user_counts.sum()) / instance.n_users
    return Score(
        allocated=allocated,
        servers_used=int(np.count_nonzero(user_counts)) / instance.n_servers,
        utilization=utilization,
        reward=(1 - utilization_weight) * allocated + utilization_weight * utilization,
    )
