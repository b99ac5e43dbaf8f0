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
    served, capacities = allocation != rules.CLOUD, instance.capacities
    servers, count = allocation[served], instance.n_servers
    load = np.column_stack([np.bincount(servers, d, count) for d in instance.demands[served].T])
    return (
        load,
        np.bincount(servers, minlength=count),
        load / np.where(capacities > 0, capacities, 1),
    )


def explain_unserved(instance: Instance, allocation: np.ndarray) -> list[str]:
    """Return one of REASONS for each unserved user of allocation (n_users,), and "" for others."""
    score(instance, allocation)
    coverage, load = instance.coverage, compute_server_loads(instance, allocation)[0]
    users = coverage.get_user_indices()
    is_unserved = allocation[users] == rules.CLOUD
    users, servers = users[is_unserved], coverage.server_indices[is_unserved]
    amounts = load[servers] + instance.demands[users]
    fits = np.all(rules.is_within_capacity(amounts, instance.capacities[servers]), axis=1)
    codes = np.where(allocation == rules.CLOUD, 0, len(REASONS))
    codes[users] = REASONS.index("no_capacity")
    codes[users[fits]] = REASONS.index("not_worth_serving")
    return np.array([*REASONS, ""], object)[codes].tolist()
