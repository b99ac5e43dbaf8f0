"""Slow references for the static agents that optimize any function."""

import numpy as np

from eua_gym import InfeasibleAllocation, Instance, score


def sample_small_instance(rng, n_users, n_servers=4):
    users = np.column_stack([rng.uniform(0, 100, (n_users, 2)), rng.uniform(1, 4, (n_users, 2))])
    sites = rng.uniform(0, 100, (n_servers, 2))
    radii = rng.uniform(50, 80, n_servers)
    return Instance(users, np.column_stack([sites, radii, rng.uniform(4, 10, (n_servers, 2))]))


def compute_power_profit(instance, allocation):
    """Revenue less idle power, cubic load power and latency."""
    is_served = allocation >= 0
    load = np.bincount(allocation[is_served], instance.users[is_served, 2], instance.n_servers)
    power = 0.6 * (load > 0) + 2 * (load / instance.servers[:, 3]) ** 3
    return is_served.sum() - power.sum() - 0.004 * instance.compute_distances(allocation).sum()


def is_feasible(instance, allocation):
    try:
        score(instance, allocation)
    except InfeasibleAllocation:
        return False
    return True


def allocate_by_best_action(objective, instance, order, cloud):
    """Score the whole allocation after each action of each user."""
    users = list(range(instance.n_users))
    if order == "ascending":
        users.sort(key=lambda user: instance.users[user, 2:].sum())
    allocation = [-1] * instance.n_users
    for user in users:
        options = [
            [*allocation[:user], server, *allocation[user + 1 :]]
            for server in range(instance.n_servers)
        ]
        options = [option for option in options if is_feasible(instance, option)]
        if cloud == "always" or not options:
            options.append(allocation)
        allocation = max(options, key=lambda option: objective(instance, np.array(option)))
    return allocation
