"""Random cities: layouts, server sizes, loads and demands."""

import numpy as np

from edgegym.validation import check_choice
from eua_gym.core.instance import Instance
from eua_gym.generators.uniform import DEMAND_LEVELS


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _sample_demands(rng: np.random.Generator, n_users: int) -> np.ndarray:
    demand_type = rng.random()
    if demand_type < 0.55:
        mix = None if rng.random() < 0.8 else rng.dirichlet([2, 2, 2])
        return DEMAND_LEVELS[rng.choice(3, n_users, p=mix)]
    if demand_type < 0.65:
        return rng.uniform(rng.uniform(0, 0.6), 1, (n_users, 4))
    n_types = n_users if demand_type < 0.85 else rng.integers(1, 7)
    size = rng.lognormal(0, rng.uniform(0.1, 0.8), (n_types, 1))
    type_demands = size * rng.lognormal(0, rng.uniform(0.05, 0.8), (n_types, 4))
    return type_demands[np.arange(n_users) % n_types]


def _sample_city(rng: np.random.Generator, is_diverse: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return users (n_users, 6) and servers (n_servers, 7), with lengths in mean radii."""
    users_per_server = sample_log_uniform(rng, *((1.2, 150) if is_diverse else (5, 12)))
    n_servers = int(np.clip(rng.uniform(250, 600) / users_per_server, rng.integers(6, 20), 100))
    n_users = int(n_servers * users_per_server)
    overlap = sample_log_uniform(rng, *((0.7, 16) if is_diverse else (2, 3.5)))
    load = sample_log_uniform(rng, *((0.15, 8) if rng.random() < 0.7 * is_diverse else (0.5, 1.3)))

    side = np.sqrt(n_servers * np.pi / overlap)  # in mean radii
    sites = rng.uniform(0, side, (n_servers, 2))
    clustered = rng.integers(0, n_servers // 2)
    parents = rng.integers(clustered, n_servers, clustered)
    sites[:clustered] = sites[parents] + rng.normal(0, rng.uniform(0.1, 0.6), (clustered, 2))
    spread = rng.uniform(0, 0.5) if is_diverse else 0.2
    radii = rng.uniform(1 - spread, 1 + spread, n_servers)

    points = rng.uniform(-1.5, side + 1.5, (5 * n_users, 2))
    if is_diverse and rng.random() < 0.4:
        in_hotspot = np.flatnonzero(rng.random(len(points)) < rng.uniform(0.1, 0.6))
        hotspots = sites[rng.integers(n_servers, size=rng.integers(1, 8))]
        points[in_hotspot] = rng.choice(hotspots, len(in_hotspot)) + rng.normal(
            0, 0.7, (len(in_hotspot), 2)
        )
    discs = np.column_stack([sites, radii, np.zeros((n_servers, 4))])
    covered = np.diff(Instance(np.pad(points, ((0, 0), (0, 4))), discs).coverage.indptr) > 0
    if is_diverse and rng.random() < 0.15:
        covered |= rng.random(len(points)) < 0.3
    covered[0] = True
    points = points[covered][:n_users]

    demands = _sample_demands(rng, len(points))
    totals = demands.sum(axis=0)
    balance = np.full(4, totals.mean()) if rng.random() < 0.7 else totals * rng.lognormal(0, 0.3, 4)
    variation = rng.uniform(0, 0.4) if is_diverse else rng.uniform(0.2, 0.33)
    capacities = rng.normal(1, variation, (n_servers, 4)).clip(min=0) * balance / n_servers / load
    if is_diverse and rng.random() < 0.3:
        capacities *= rng.lognormal(0, 0.5, (n_servers, 1))
    if is_diverse and rng.random() < 0.1:
        is_unused = rng.permutation(4) < rng.integers(1, 4)
        demands[:, is_unused] = 0
        capacities[:, is_unused] *= rng.integers(2)
    return np.column_stack([points, demands]), np.column_stack([sites, radii, capacities])


def _vary_sizes(
    rng: np.random.Generator, users: np.ndarray, servers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Apply any of: tiers of server sizes, a light load, few users, few servers."""
    sites, radii, capacities = servers[:, :2], servers[:, 2], servers[:, 3:]
    if rng.random() < 0.55:
        tiers = np.exp(rng.uniform(0, rng.uniform(1, 5), rng.choice([2, 3, 4, len(servers)])))
        sizes = rng.choice(tiers, (len(servers), 1), p=rng.dirichlet(np.ones(len(tiers))))
        capacities *= sizes / (sizes.mean() if rng.random() < 0.5 else np.median(sizes))
        if rng.random() < 0.3:
            radii *= (sizes[:, 0] / sizes.min()) ** rng.uniform(0, 0.4)
    if rng.random() < 0.3:
        capacities *= sample_log_uniform(rng, 2, 50)
    if rng.random() < 0.3:
        users = users[: int(sample_log_uniform(rng, 3, 150))]
    if rng.random() < 0.3:
        servers = servers[np.hypot(*(sites - users[0, :2]).T).argsort()[: rng.integers(2, 20)]]
        distances = np.linalg.norm(users[:, None, :2] - servers[:, :2], axis=2)
        is_near = (distances <= servers[:, 2] * rng.uniform(1, 1.3)).any(axis=1)
        is_near[0] = True
        users = users[is_near]
    return users, servers


class RandomCityGenerator:
    """Samples a new city for every instance, with lengths in units of the mean radius.

    Half of the cities have the paper's proportions. The others have 2 to 100 servers, scattered or
    clustered, whose sizes differ by up to 150 times; up to 2,850 users; demand from 0.003 to 8
    times the capacity; and discrete or continuous demands.

    Args:
        version: 2, or 1 for cities of similar servers, on which format 1 checkpoints trained.
    """

    def __init__(self, version: int = 2) -> None:
        check_choice("version", version, (1, 2))
        self.version = version

    def __call__(self, rng: np.random.Generator) -> Instance:
        is_diverse = rng.random() < 0.5
        users, servers = _sample_city(rng, is_diverse)
        if self.version > 1 and is_diverse and rng.random() < 0.7:
            users, servers = _vary_sizes(rng, users, servers)
        return Instance(users, servers)
