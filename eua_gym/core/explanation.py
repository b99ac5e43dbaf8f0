"""Explains an allocation: why users are unserved, and how loaded servers are."""

import numpy as np

from eua_gym.core import rules
from eua_gym.core.instance import Instance
from eua_gym.core.score import score

REASONS = ("no_coverage", "no_capacity", "not_worth_serving")


def compute_server_loads(
    instance: Instance, allocation: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return load (n_servers, R), user counts (n_servers,) and load over capacity (n_servers, R).

    allocation is (n_users,), and must be feasible.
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


def explain_unserved(instance: Instance, allocation: np.ndarray) -> list[str]:
    """Return one of REASONS for each unserved user of allocation (n_users,), and "" for others."""
    score(instance, allocation)  # Raises if the allocation is infeasible.
    load, _, _ = compute_server_loads(instance, allocation)

    # The covering pairs of the unserved users, and whether each has room for its user.
    pair_users = instance.coverage.get_user_indices()
    is_unserved = allocation[pair_users] == rules.CLOUD
    users = pair_users[is_unserved]
    servers = instance.coverage.server_indices[is_unserved]
    amounts = load[servers] + instance.demands[users]
    fits = np.all(rules.is_within_capacity(amounts, instance.capacities[servers]), axis=1)

    labels = [*REASONS, ""]
    codes = np.where(allocation == rules.CLOUD, labels.index("no_coverage"), labels.index(""))
    codes[users] = labels.index("no_capacity")
    codes[users[fits]] = labels.index("not_worth_serving")
    return np.array(labels, object)[codes].tolist()
