"""Random cities: layouts, server sizes, loads and demands. Lengths are in mean radii."""

from dataclasses import dataclass, replace

import numpy as np

from edgegym.validation import check_choice
from eua_gym.core.instance import DEMAND_OFFSET, Instance
from eua_gym.generators.uniform import DEMAND_LEVELS

N_RESOURCES = 4
MAX_SERVERS = 100
RADIUS_COLUMN = 2
CAPACITY_OFFSET = 3


@dataclass(frozen=True)
class _CityFamily:
    """The parameters of one kind of city. A pair is the range of a log-uniform distribution."""

    is_diverse: bool = False  # Enables hotspots, extreme loads, and unused resources.
    users_per_server: tuple[float, float] = (5, 12)
    overlap: tuple[float, float] = (2, 3.5)  # the servers' total area over the city's
    has_paper_demands: bool = False  # the three levels, equally likely, and balanced capacities
    demand_level_probability: float = 0.55
    size_variation_probability: float = 0.0


_REGULAR = _CityFamily()
_DIVERSE = _CityFamily(is_diverse=True, users_per_server=(1.2, 150), overlap=(0.7, 16))
_VARIED = replace(_DIVERSE, size_variation_probability=0.7)
_PAPER = replace(_REGULAR, overlap=(2.2, 3.8), has_paper_demands=True)
# For each version, the families and their probabilities.
_MIXTURES = {
    1: {_DIVERSE: 0.5, _REGULAR: 0.5},
    2: {_VARIED: 0.5, _REGULAR: 0.5},
    3: {
        replace(_VARIED, demand_level_probability=0.3): 0.25,
        replace(_VARIED, demand_level_probability=0.3, users_per_server=(0.8, 8)): 0.15,
        replace(_REGULAR, demand_level_probability=0.15): 0.15,
        _PAPER: 0.45,
    },
}


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _sample_sites(rng: np.random.Generator, n_servers: int, side: float) -> np.ndarray:
    """Return (n_servers, 2) positions in a square. Up to half are near another server."""
    sites = rng.uniform(0, side, (n_servers, 2))
    n_clustered = rng.integers(0, n_servers // 2)
    parents = rng.integers(n_clustered, n_servers, n_clustered)
    deviation = rng.uniform(0.1, 0.6)
    sites[:n_clustered] = sites[parents] + rng.normal(0, deviation, (n_clustered, 2))
    return sites


def _sample_user_positions(
    rng: np.random.Generator,
    family: _CityFamily,
    n_users: int,
    side: float,
    sites: np.ndarray,
    radii: np.ndarray,
) -> np.ndarray:
    """Return up to (n_users, 2) positions, mostly within radii (m,) of sites (m, 2)."""
    points = rng.uniform(-1.5, side + 1.5, (5 * n_users, 2))
    if family.is_diverse and rng.random() < 0.4:
        in_hotspot = np.flatnonzero(rng.random(len(points)) < rng.uniform(0.1, 0.6))
        hotspots = sites[rng.integers(len(sites), size=rng.integers(1, 8))]
        centers = rng.choice(hotspots, len(in_hotspot))
        points[in_hotspot] = centers + rng.normal(0, 0.7, (len(in_hotspot), 2))

    users = np.column_stack([points, np.zeros((len(points), N_RESOURCES))])
    servers = np.column_stack([sites, radii, np.zeros((len(sites), N_RESOURCES))])
    is_kept = np.diff(Instance(users, servers).coverage.indptr) > 0
    if family.is_diverse and rng.random() < 0.15:  # Also keep users that no server covers.
        is_kept |= rng.random(len(points)) < 0.3
    is_kept[0] = True
    return points[is_kept][:n_users]


def _sample_demands(rng: np.random.Generator, family: _CityFamily, n_users: int) -> np.ndarray:
    """Return (n_users, 4) demands: the paper's levels, uniform, or log-normal."""
    n_levels = len(DEMAND_LEVELS)
    if family.has_paper_demands:
        return DEMAND_LEVELS[rng.choice(n_levels, n_users)]
    quantile = rng.random()
    if quantile < family.demand_level_probability:
        level_probabilities = None if rng.random() < 0.8 else rng.dirichlet([2] * n_levels)
        return DEMAND_LEVELS[rng.choice(n_levels, n_users, p=level_probabilities)]
    other_quantile = (quantile - family.demand_level_probability) / (
        1 - family.demand_level_probability
    )
    if other_quantile < 2 / 9:
        return rng.uniform(rng.uniform(0, 0.6), 1, (n_users, N_RESOURCES))
    n_types = n_users if other_quantile < 2 / 3 else rng.integers(1, 7)
    sizes = rng.lognormal(0, rng.uniform(0.1, 0.8), (n_types, 1))
    type_demands = sizes * rng.lognormal(0, rng.uniform(0.05, 0.8), (n_types, N_RESOURCES))
    return type_demands[np.arange(n_users) % n_types]


def _sample_capacities(
    rng: np.random.Generator, family: _CityFamily, demands: np.ndarray, n_servers: int, load: float
) -> np.ndarray:
    """Return (n_servers, 4) capacities, whose sum is about that of demands (n, 4) over load."""
    total_demands = demands.sum(axis=0)
    if family.has_paper_demands or rng.random() < 0.7:
        totals = np.full(N_RESOURCES, total_demands.mean())
    else:
        totals = total_demands * rng.lognormal(0, 0.3, N_RESOURCES)
    deviation = rng.uniform(0, 0.4) if family.is_diverse else rng.uniform(0.2, 0.33)
    factors = rng.normal(1, deviation, (n_servers, N_RESOURCES)).clip(min=0)
    capacities = factors * totals / n_servers / load
    if family.is_diverse and rng.random() < 0.3:
        capacities *= rng.lognormal(0, 0.5, (n_servers, 1))
    return capacities


def _sample_city(rng: np.random.Generator, family: _CityFamily) -> tuple[np.ndarray, np.ndarray]:
    """Return users (n_users, 6) and servers (n_servers, 7)."""
    users_per_server = sample_log_uniform(rng, *family.users_per_server)
    target_user_count = rng.uniform(250, 600)
    min_servers = rng.integers(6, 20)
    n_servers = int(np.clip(target_user_count / users_per_server, min_servers, MAX_SERVERS))
    n_users = int(n_servers * users_per_server)
    overlap = sample_log_uniform(rng, *family.overlap)
    has_extreme_load = rng.random() < 0.7 and family.is_diverse
    load_range = (0.15, 8) if has_extreme_load else (0.5, 1.3)
    load = sample_log_uniform(rng, *load_range)

    side = np.sqrt(n_servers * np.pi / overlap)
    sites = _sample_sites(rng, n_servers, side)
    radius_spread = rng.uniform(0, 0.5) if family.is_diverse else 0.2
    radii = rng.uniform(1 - radius_spread, 1 + radius_spread, n_servers)
    positions = _sample_user_positions(rng, family, n_users, side, sites, radii)
    demands = _sample_demands(rng, family, len(positions))
    capacities = _sample_capacities(rng, family, demands, n_servers, load)
    if family.is_diverse and rng.random() < 0.1:
        is_unused = rng.permutation(N_RESOURCES) < rng.integers(1, N_RESOURCES)
        demands[:, is_unused] = 0
        capacities[:, is_unused] *= rng.integers(2)
    return np.column_stack([positions, demands]), np.column_stack([sites, radii, capacities])


def _apply_size_tiers(rng: np.random.Generator, servers: np.ndarray) -> None:
    """Scale the capacities, and sometimes the radii, of servers (n_servers, 7) in place."""
    max_log_size = rng.uniform(1, 5)
    n_tiers = rng.choice([2, 3, 4, len(servers)])
    tier_sizes = np.exp(rng.uniform(0, max_log_size, n_tiers))
    sizes = rng.choice(tier_sizes, (len(servers), 1), p=rng.dirichlet(np.ones(n_tiers)))
    reference_size = sizes.mean() if rng.random() < 0.5 else np.median(sizes)
    servers[:, CAPACITY_OFFSET:] *= sizes / reference_size
    if rng.random() < 0.3:
        servers[:, RADIUS_COLUMN] *= (sizes[:, 0] / sizes.min()) ** rng.uniform(0, 0.4)


def _crop_city(
    rng: np.random.Generator, users: np.ndarray, servers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the users (n, 6) and servers (m, 7) around the first user, with m from 2 to 19."""
    positions = users[:, :DEMAND_OFFSET]
    offsets = servers[:, :RADIUS_COLUMN] - positions[0]
    nearest_first = np.hypot(offsets[:, 0], offsets[:, 1]).argsort()
    servers = servers[nearest_first[: rng.integers(2, 20)]]
    distances = np.linalg.norm(positions[:, None] - servers[:, :RADIUS_COLUMN], axis=2)
    max_distances = servers[:, RADIUS_COLUMN] * rng.uniform(1, 1.3)
    is_kept = (distances <= max_distances).any(axis=1)
    is_kept[0] = True
    return users[is_kept], servers


def _vary_sizes(
    rng: np.random.Generator, users: np.ndarray, servers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Apply any of: tiers of server sizes, a light load, few users, few servers."""
    if rng.random() < 0.55:
        _apply_size_tiers(rng, servers)
    if rng.random() < 0.3:
        servers[:, CAPACITY_OFFSET:] *= sample_log_uniform(rng, 2, 50)
    if rng.random() < 0.3:
        users = users[: int(sample_log_uniform(rng, 3, 150))]
    if rng.random() < 0.3:
        return _crop_city(rng, users, servers)
    return users, servers


class RandomCityGenerator:
    """Samples a new city for every instance, with lengths in units of the mean radius.

    Regular cities have the paper's proportions. Diverse cities have 2 to 100 servers, scattered or
    clustered, whose sizes differ by up to 150 times; up to 2,850 users; demand from 0.003 to 8
    times the capacity; and discrete or continuous demands.

    Args:
        version: In version 2, half of the cities are regular. Version 1 also has only servers of
            similar sizes; format 1 checkpoints trained on it. In version 3, on which `graph`
            trains, 60% are regular, and three quarters of those have the paper's demands.
    """

    def __init__(self, version: int = 2) -> None:
        check_choice("version", version, tuple(_MIXTURES))
        self.version = version

    def __call__(self, rng: np.random.Generator) -> Instance:
        mixture = _MIXTURES[self.version]
        # Generator.choice draws one uniform sample, and inverts the cumulative probabilities.
        family = list(mixture)[rng.choice(len(mixture), p=list(mixture.values()))]
        users, servers = _sample_city(rng, family)
        if family.size_variation_probability and rng.random() < family.size_variation_probability:
            users, servers = _vary_sizes(rng, users, servers)
        return Instance(users, servers)
