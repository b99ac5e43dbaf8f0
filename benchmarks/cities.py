"""Instances unlike those that the graph policy trains on."""

import os
from pathlib import Path

import numpy as np

from agents.seeds import Stream, make_rng
from eua_gym import Instance, Scenario
from eua_gym.generators.random_cities import sample_log_uniform
from eua_gym.io import read_tables

LAYOUTS = ("grid", "roads", "ring", "downtown", "macro-and-small")
DEMANDS = ("heavy-tailed", "specialized", "two-sizes")


def _sample_sites(layout: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    radii = rng.uniform(100, 150, 81)
    if layout == "grid":
        return 125.0 * np.argwhere(np.ones((9, 9))), radii
    if layout == "roads":
        offsets = rng.uniform(0, 1500, 81)
        road = 500.0 * rng.integers(1, 3, 81)
        points = np.column_stack([offsets, road])
        return np.where(rng.random((81, 1)) < 0.5, points, points[:, ::-1]), radii
    if layout == "ring":
        angle = rng.uniform(0, 2 * np.pi, 81)
        return rng.normal(700, 30, (81, 1)) * np.c_[np.cos(angle), np.sin(angle)], radii
    if layout == "downtown":
        return rng.laplace(0, 220, (81, 2)), radii
    return rng.uniform(0, 1300, (81, 2)), np.where(np.arange(81) < 6, 450, 90.0)


def _sample_demands(kind: str, n_users: int, rng: np.random.Generator) -> np.ndarray:
    if kind == "heavy-tailed":
        return (1 + rng.pareto(2.5, (n_users, 1))) * rng.uniform(0.7, 1.3, (n_users, 4))
    if kind == "specialized":  # Each user demands mostly one resource.
        return rng.uniform(0.5, 1.5, (n_users, 4)) + 4 * np.eye(4)[rng.integers(4, size=n_users)]
    return np.where(rng.random((n_users, 1)) < 0.8, 1, 6) * rng.uniform(0.9, 1.1, (n_users, 4))


def sample_unseen_instance(layout: str, demand: str, rng: np.random.Generator) -> Instance:
    """600 users on 81 servers, with resources in units of very different sizes."""
    sites, radii = _sample_sites(layout, rng)
    servers = np.column_stack([sites, radii, np.zeros((len(sites), 4))])
    points = Scenario(servers=servers, n_users=600).sample(rng).users[:, :2]
    demands = _sample_demands(demand, len(points), rng) * (1, 1024, 50, 10)
    shares = rng.uniform(0.5, 1.5, (len(sites), 4)) * radii[:, None] / radii.sum()
    servers[:, 3:] = shares * demands.sum(axis=0) / rng.uniform(0.5, 1.2)
    return Instance(np.column_stack([points, demands]), servers)


def sample_metropolis(n_users: int, clustered: bool = False, seed: int = 0) -> Instance:
    """The 1,464 metropolitan sites of the EUA dataset, with demand about equal to capacity.

    Users are uniform over the covered area or, if clustered, drawn around random sites.
    """
    rng = np.random.default_rng(seed)
    servers = read_tables(
        Path(os.environ["EUA_DATA_DIR"]) / "sites-optus-melbourne-metro.csv"
    ).servers
    servers[:, 2] = rng.uniform(450, 750, len(servers))
    users = Scenario(servers=servers, n_users=n_users).sample(rng).users.copy()
    if clustered:
        users[:, :2] = rng.choice(servers[:, :2], n_users) + rng.uniform(-300, 300, (n_users, 2))
    mean = users[:, 2:].sum() / 4 / len(servers)
    servers[:, 3:] = rng.normal(mean, mean * 10 / 35, (len(servers), 4)).clip(min=0)
    return Instance(users, servers)


def make_uniform_servers(n_servers: int) -> np.ndarray:
    """Return (n_servers, 7) random servers at about the density and capacity of EUA-v0."""
    rng = np.random.default_rng(0)
    sites = rng.uniform(0, 117 * np.sqrt(n_servers), (n_servers, 2))
    capacities = rng.normal(35, 10, (n_servers, 4)).clip(min=0)
    return np.column_stack([sites, rng.uniform(100, 150, n_servers), capacities])


def sample_mixed_city(index: int) -> Instance:
    """Return a test city with mixed server sizes, at a demand of 5% to 150% of the capacity."""
    rng = make_rng(Stream.TEST, 1, index)
    city = sample_unseen_instance(LAYOUTS[index % 5], DEMANDS[index % 3], rng)
    users = city.users[: int(sample_log_uniform(rng, 10, 600))]
    servers = city.servers.copy()
    servers[:, 3:] *= rng.lognormal(0, rng.uniform(0, 1.5), (len(servers), 1))
    load = sample_log_uniform(rng, 0.05, 1.5)
    servers[:, 3:] *= users[:, 2:].sum(axis=0) / servers[:, 3:].sum(axis=0) / load
    servers[:, 3:] = np.maximum(servers[:, 3:], np.median(users[:, 2:], axis=0))
    return Instance(users, servers)


SITE_SIZES = np.array([1, 2, 4])
SITE_SIZE_PROBABILITIES = (0.5, 0.3, 0.2)
DEMAND_SIZES = np.array(
    [[1, 2, 10, 5], [2, 4, 20, 10], [1, 4, 50, 5], [4, 8, 40, 20], [2, 2, 10, 40]]
)


def sample_rental_city(n_users: int, n_servers: int, load: float, seed: int) -> Instance:
    """Return clustered sites of three sizes, with rents that grow more slowly than size.

    Radii are 0.9 to 2 km. Users of five sizes are around the sites, and their total demand is the
    share `load` of each resource's capacity. Seeds from 100 on are for measuring, not for tuning.
    """
    rng = make_rng(Stream.TEST, 5, n_users, round(100 * load), seed)
    centers = rng.uniform(0, 1_400 * np.sqrt(n_servers), (max(n_servers // 12, 2), 2))
    sites = rng.choice(centers, n_servers) + rng.normal(0, 1_300, (n_servers, 2))
    radii = rng.uniform(900, 2_000, n_servers)
    points = rng.choice(sites, n_users) + rng.normal(0, 500, (n_users, 2))
    demands = rng.choice(DEMAND_SIZES, n_users)
    sizes = rng.choice(SITE_SIZES, n_servers, p=SITE_SIZE_PROBABILITIES)
    capacities = np.outer(sizes / sizes.sum(), demands.sum(axis=0) / load).round()
    rents = (450 * sizes**0.8 * rng.uniform(0.8, 1.2, n_servers)).round()
    users = np.column_stack([points, demands])
    return Instance(users, np.column_stack([sites, radii, capacities]), rents)
