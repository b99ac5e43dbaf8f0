"""Explains an allocation: why users are unserved, and how loaded servers are."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgegym.jit import inline, jit
from eua_gym.core import rules
from eua_gym.core.coverage import Coverage
from eua_gym.core.instance import DEMAND_OFFSET, Instance
from eua_gym.core.score import score

REASONS = ("no_coverage", "no_capacity", "not_worth_serving")
NO_COVERAGE, NO_CAPACITY, NOT_WORTH_SERVING = range(len(REASONS))
SHARE_RESOLUTION = 2.0**-40  # Load shares that differ only by rounding are a tie.
NOT_APPLICABLE = rules.CLOUD  # In place of an index.


def compute_server_loads(
    instance: Instance, allocation: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return load (n_servers, R), user counts (n_servers,) and load over capacity (n_servers, R).

    allocation is (n_users,).
    """
    is_served = allocation != rules.CLOUD
    servers = allocation[is_served]
    resource_loads = [
        np.bincount(servers, weights=demands, minlength=instance.n_servers)
        for demands in instance.demands[is_served].T
    ]
    load = np.column_stack(resource_loads)
    user_counts = np.bincount(servers, minlength=instance.n_servers)
    capacities = instance.capacities
    return load, user_counts, load / np.where(capacities > 0, capacities, 1)


class Explanation(NamedTuple):
    """Why each user is unserved. Each array is (n_users,), and NOT_APPLICABLE for served users.

    Args:
        reasons: An index into REASONS.
        closest_fit_servers: For a covered user, the covering server whose highest load share would
            be the lowest with the user added. A tie goes to the nearer server.
        blocking_resources: For a no_capacity user, the resource with that highest load share.
    """

    reasons: np.ndarray
    closest_fit_servers: np.ndarray
    blocking_resources: np.ndarray

    def list_reasons(self) -> list[str]:
        """Return one of REASONS for each unserved user, and "" for others."""
        return select_names(REASONS, self.reasons)


def select_names(names: Sequence[str], indices: np.ndarray) -> list[str]:
    """Return the name of each of indices (n,), and "" for NOT_APPLICABLE or CLOUD."""
    return np.array([*names, ""], object)[indices].tolist()


@inline
def _find_fullest_resource(
    demands: np.ndarray, user: int, capacities: np.ndarray, load: np.ndarray, server: int
) -> tuple[int, float]:
    """Return the resource with the highest load share if server took user, and that share."""
    fullest_resource = 0
    peak_share = 0.0
    for resource in range(load.shape[1]):
        amount = load[server, resource] + demands[user, resource]
        share = amount / capacities[server, resource] if amount > 0 else 0.0
        if share > peak_share:
            fullest_resource = resource
            peak_share = share
    return fullest_resource, peak_share


@jit
def _explain_users(
    users: np.ndarray,
    servers: np.ndarray,
    capacities: np.ndarray,
    load: np.ndarray,
    coverage: Coverage,
    allocation: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of an Explanation. capacities and load are (n_servers, R)."""
    demands = users[:, DEMAND_OFFSET:]
    reasons = np.full(len(users), NOT_APPLICABLE, np.int8)
    closest_fit_servers = np.full(len(users), NOT_APPLICABLE, np.int32)
    blocking_resources = np.full(len(users), NOT_APPLICABLE, np.int8)
    for user in range(len(users)):
        if allocation[user] != rules.CLOUD:
            continue
        reasons[user] = NO_COVERAGE
        best_key = (np.inf, np.inf)
        for pair in range(coverage.indptr[user], coverage.indptr[user + 1]):
            server = coverage.server_indices[pair]
            resource, share = _find_fullest_resource(demands, user, capacities, load, server)
            distance = rules.compute_squared_distance(
                servers, server, users[user, 0], users[user, 1]
            )
            key = (np.rint(share / SHARE_RESOLUTION), distance)
            if key < best_key:
                best_key = key
                fits = rules.is_within_capacity(share, 1.0)
                reasons[user] = NOT_WORTH_SERVING if fits else NO_CAPACITY
                closest_fit_servers[user] = server
                blocking_resources[user] = NOT_APPLICABLE if fits else resource
    return reasons, closest_fit_servers, blocking_resources


def explain_allocation(instance: Instance, allocation: np.ndarray) -> Explanation:
    """Explain the unserved users of allocation (n_users,), or raise InfeasibleAllocation."""
    score(instance, allocation)
    load, _, _ = compute_server_loads(instance, allocation)
    fields = _explain_users(
        instance.users,
        instance.servers,
        instance.capacities,
        load,
        instance.coverage,
        allocation.astype(np.int64),
    )
    return Explanation(*fields)


def explain_unserved(instance: Instance, allocation: np.ndarray) -> list[str]:
    """Return one of REASONS for each unserved user of allocation (n_users,), and "" for others."""
    return explain_allocation(instance, allocation).list_reasons()


def count_blocking_resources(
    instance: Instance, allocation: np.ndarray, resource_names: Sequence[str]
) -> dict[str, int]:
    """Return the number of no_capacity users per blocking resource, largest first, without zeros.

    allocation is (n_users,), and resource_names has the R names.
    """
    resources = explain_allocation(instance, allocation).blocking_resources
    names = select_names(resource_names, resources[resources != NOT_APPLICABLE])
    return dict(Counter(names).most_common())


def compute_turned_away_demand(
    instance: Instance, allocation: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the demand (n_servers, R) and the user counts (n_servers,) that servers turned away.

    Each unserved, covered user of allocation (n_users,) counts once, at its closest-fit server.
    """
    servers = explain_allocation(instance, allocation).closest_fit_servers
    demand, user_counts, _ = compute_server_loads(instance, servers)
    return demand, user_counts
