"""Exhaustive search for the lexicographic objective, in exact arithmetic on the rents."""

import itertools
from fractions import Fraction

import numpy as np

from eua_gym import Instance

CLOUD = -1


def sample_instance(seed, n_users=7, n_servers=4, orders=0, **limits):
    """Rents, and each server's and user's size, are spread over `orders` orders of magnitude."""
    rng = np.random.default_rng(seed)

    def sample_scales(count):
        """Most values are alike, as an outlier among ordinary values is the hard case."""
        scales = 10 ** rng.uniform(0, orders, 3)
        return rng.choice(scales, count, p=(0.6, 0.25, 0.15))

    sizes = sample_scales(n_users)
    demands = rng.integers(0, 7, (n_users, 2)) * sizes[:, None]
    capacities = rng.integers(5, 16, (n_servers, 2)) * rng.choice(sizes, n_servers)[:, None]
    rents = rng.uniform(5, 40, n_servers) * sample_scales(n_servers)
    if seed % 2:
        rents = rents.round() * (rng.random(n_servers) > 0.1)
    users = np.column_stack([rng.uniform(0, 300, (n_users, 2)), demands])
    sites = rng.uniform(0, 300, (n_servers, 2))
    servers = np.column_stack([sites, np.full(n_servers, 200), capacities])
    return Instance(users, servers, rents, **limits)


def list_covering_servers(instance, user):
    limits = instance.planning_limits
    distances = np.hypot(*(instance.servers[:, :2] - instance.users[user, :2]).T)
    covers = distances <= instance.servers[:, 2]
    if limits.max_distances is not None:
        covers &= distances <= limits.max_distances[user]
    if limits.is_down is not None:
        covers &= ~limits.is_down
    return np.flatnonzero(covers).tolist()


def fits(demand, capacity):
    return (demand <= capacity * (1 + 1e-10)).all(axis=-1)


def list_allocations(instance):
    """Return all feasible allocations, as an (n_allocations, n_users) array."""
    options = [[CLOUD, *list_covering_servers(instance, user)] for user in range(instance.n_users)]
    allocations = np.array(list(itertools.product(*options)))
    for server, capacity in enumerate(instance.capacities):
        allocations = allocations[fits((allocations == server) @ instance.demands, capacity)]
    return allocations


def compute_rent(instance, allocation):
    servers = set(np.asarray(allocation).tolist()) - {CLOUD}
    return sum(Fraction(instance.server_costs[server]) for server in servers)


def compute_levels(instance, allocations, previous=None):
    """Return (n_allocations, n_levels): the users served by class from the highest, then kept."""
    previous = np.full(instance.n_users, CLOUD) if previous is None else previous
    priorities = instance.planning_limits.priorities
    keys = []
    for user, server in enumerate(previous):
        can_stay = server in list_covering_servers(instance, user)
        can_stay = can_stay and fits(instance.demands[user], instance.capacities[server])
        keys.append((0 if priorities is None else priorities[user], can_stay, server != CLOUD))
    is_served = allocations != CLOUD
    levels = [
        is_served[:, [key == level for key in keys]].sum(axis=1)
        for level in sorted(set(keys), reverse=True)
    ]
    return np.column_stack([*levels, (is_served & (allocations == previous)).sum(axis=1)])


def find_optimum(instance, previous=None):
    """Return the best levels, as a list, and the least rent with them."""
    allocations = list_allocations(instance)
    levels = compute_levels(instance, allocations, previous)
    best_levels = max(levels.tolist())
    ties = allocations[(levels == best_levels).all(axis=1)]
    return best_levels, min(compute_rent(instance, allocation) for allocation in ties)


def find_closable_server(instance, allocation):
    """Return an active server whose users fit on the others by first fit, largest first."""
    active_servers = set(allocation.tolist()) - {CLOUD}
    demands = instance.demands
    capacities = instance.capacities
    for closed_server in active_servers:
        loads = {server: demands[allocation == server].sum(axis=0) for server in active_servers}
        users = np.flatnonzero(allocation == closed_server)
        for user in sorted(users, key=lambda user: -demands[user].sum()):
            targets = [
                server
                for server in list_covering_servers(instance, user)
                if server in active_servers - {closed_server}
                and fits(loads[server] + demands[user], capacities[server])
            ]
            if not targets:
                break
            loads[targets[0]] += demands[user]
        else:
            return closed_server
    return None
