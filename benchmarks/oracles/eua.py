"""Edge user allocation, as a slow and direct implementation."""

import itertools
import math

import numpy as np

from eua_gym import Instance

SMALL_BUDGETS: list[tuple[str, dict]] = [
    *(
        (name, {})
        for name in (
            "random",
            "greedy",
            "mcf",
            "droeua",
            "nearest",
            "dsam",
            "dsam-melbourne",
            "graph",
        )
    ),
    ("dsam", {"decoding": "beam", "width": 3}),
    ("graph", {"decoding": "sample", "width": 2}),
    ("ga", {"population": 6, "generations": 5}),
    ("search", {"steps": 500}),
    ("search", {"steps": 500, "objective": "lexicographic", "start": "mcf"}),
    ("serve-most", {"steps": 500}),
    ("optimal", {"time_limit": 1}),
    ("optimal", {"time_limit": 1, "objective": "reward"}),
]


def list_covering_servers(instance, user):
    x, y = instance.users[user, :2]
    return [j for j, s in enumerate(instance.servers) if math.hypot(x - s[0], y - s[1]) <= s[2]]


def compute_load(instance, allocation):
    load = np.zeros((instance.n_servers, instance.n_resources))
    for user, server in enumerate(allocation):
        if server >= 0:
            load[server] += instance.users[user, 2:]
    return load


def is_feasible(instance, allocation):
    in_range = all(
        s < 0 or s in list_covering_servers(instance, u) for u, s in enumerate(allocation)
    )
    return (
        in_range
        and (compute_load(instance, allocation) <= instance.servers[:, 3:] * (1 + 1e-9)).all()
    )


def list_feasible_servers(instance, allocation, user):
    residual = instance.servers[:, 3:] - compute_load(instance, allocation)
    return [
        j
        for j in list_covering_servers(instance, user)
        if (instance.users[user, 2:] <= residual[j] + 1e-12).all()
    ]


def compute_reward(instance, allocation, weight=0.5):
    used = compute_load(instance, allocation).sum(0)
    active_capacity = instance.servers[sorted(set(allocation) - {-1}), 3:].sum(0)
    utilization = sum(u / r for u, r in zip(used, active_capacity, strict=True) if r > 0)
    utilization /= max(instance.servers[:, 3:].any(axis=0).sum(), 1)
    return (1 - weight) * np.mean(np.asarray(allocation) >= 0) + weight * utilization


def compute_priorities(allocation):
    return sum(server >= 0 for server in allocation), -len(set(allocation) - {-1})


def list_allocations(instance):
    choices = [[-1, *list_covering_servers(instance, user)] for user in range(instance.n_users)]
    return [one for one in itertools.product(*choices) if is_feasible(instance, one)]


def run_heuristic(instance, name):
    allocation = [-1] * instance.n_users
    order = range(instance.n_users)
    if name == "mcf":
        order = sorted(order, key=lambda user: instance.users[user, 2:].sum())
    for user in order:
        if not (candidates := list_feasible_servers(instance, allocation, user)):
            continue
        load = compute_load(instance, allocation)
        if name == "droeua":
            usage = (load / instance.servers[:, 3:]).mean(1)
            row = sum(usage.mean() > np.array([0.09, 0.22]))
            column = sum(usage.std() > np.array([0.03, 0.12]))
            omega = [[0, 1, 1], [3, 2, 1], [6, 5, 4]][row][column] / 6
            terms = np.array([[j not in allocation, usage[j]] for j in candidates])
            scaled = (terms - terms.min(0)) / np.where(
                np.ptp(terms, axis=0) > 0, np.ptp(terms, axis=0), 1
            )
            allocation[user] = candidates[np.argmin(scaled @ [omega, 1 - omega])]
            continue
        if name == "nearest":
            position = instance.users[user, :2]
            allocation[user] = min(
                candidates, key=lambda j: math.dist(position, instance.servers[j, :2])
            )
            continue
        if name == "mcf":
            candidates = [j for j in candidates if j in allocation] or candidates
        allocation[user] = max(candidates, key=lambda j: (instance.servers[j, 3:] - load[j]).sum())
    return allocation


def make_small_instance(seed, n_users=30, n_servers=5, capacity=14, n_resources=4):
    rng = np.random.default_rng(seed)
    users = np.c_[rng.uniform(0, 300, (n_users, 2)), rng.integers(1, 7, (n_users, n_resources))]
    sizes = rng.uniform(0.5, 1.5, (n_servers, n_resources)) * capacity
    return Instance(
        users, np.c_[rng.uniform(0, 300, (n_servers, 2)), rng.uniform(90, 190, n_servers), sizes]
    )


def make_degenerate_instance(seed):
    """Small, and often degenerate: one user, no coverage, zeros, exact fits, extreme scales."""
    rng = np.random.default_rng(seed)
    instance = make_small_instance(seed, rng.choice([1, 2, 5, 12]), rng.choice([1, 2, 4]))
    users = instance.users.copy()
    servers = instance.servers.copy()
    cases = rng.random(10) < 0.15
    if cases[0]:
        servers[:, 2] = rng.choice([0, 1e-3, 1e9])
    if cases[1]:
        users[:, :2] = servers[0, :2]
    if cases[2]:
        servers[:, 3:] *= rng.random((len(servers), 4)) < rng.choice([0, 0.6])
    if cases[3]:
        users[:, 2:] *= rng.random(4) < rng.choice([0, 0.6])
    if cases[4]:
        users[:, 2:] = rng.choice([0.1, 0.2], (len(users), 1))
        servers[:, 3:] = 0.3
    if cases[5]:
        shift = rng.choice([1e7, -1e12])
        users[:, :2] += shift
        servers[:, :2] += shift
    if cases[6]:
        users[0, :2] = 1e15
    if cases[7]:
        units = 10.0 ** rng.integers(-12, 13, 4)
        users[:, 2:] *= units
        servers[:, 3:] *= units
    if cases[8]:
        servers[0, 3:] = 1e15
    if cases[9]:
        users[-1, 2:] = rng.choice([1e-300, 1e15])
    return Instance(users, servers)
