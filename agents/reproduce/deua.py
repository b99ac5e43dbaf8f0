"""The benchmark of "A Decentralized Collaborative Approach for Online Edge User Allocation"."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from agents.registry import load_for_problem
from agents.reproduce.benchmark_training import train_benchmark_agent
from eua_gym import CLOUD, Trace, UniformUserGenerator
from eua_gym.io import read_tables, read_trace

MINUTES = 1440
# The authors' rejected users and cost (github.com/anonymous-reposit/DEUA). None of these is ours.
PUBLISHED: dict[int, dict[str, Any]] = {
    2000: {"LB": (46, 36_143), "UC": (50, 22_678), "FC": (47, 23_486)},
    5000: {"LB": (143, 68_021), "UC": (194, 37_749), "FC": (156, 44_913)},
    8000: {"LB": (329, 88_585), "UC": (493, 50_042), "FC": (357, 65_964)},
}
OUR_HEURISTICS = {"LB": "least-loaded", "UC": "duration-match"}
ENV_OPTIONS = {
    "observe_duration": True,
    "cloud": "last_resort",
    "user_value": 0,
    "rejection_cost": 100,
}
PRICE_PER_CAPACITY = 0.085 / 60  # Per minute.


def compute_cost(trace: Trace, allocation: np.ndarray) -> float:
    """Return the rent of allocation (n_users,) in minutes 0 to 1440. Last minutes are free."""
    served = allocation != CLOUD
    changes = np.zeros((trace.n_servers, max(trace.n_slots, MINUTES) + 1), np.int64)
    np.add.at(changes, (allocation[served], trace.arrivals[served]), 1)
    np.add.at(changes, (allocation[served], (trace.arrivals + trace.durations - 1)[served]), -1)
    active_minutes = (changes.cumsum(axis=1)[:, : MINUTES + 1] > 0).sum(axis=1)
    return float(active_minutes @ np.asarray(trace.server_costs))


def run_benchmark(directory: Path, agent: Any) -> pd.DataFrame:
    """directory has servers-N.csv and users-N.csv for each published N."""
    rows = []
    for count, published in PUBLISHED.items():
        trace = read_trace(
            directory / f"servers-{count}.csv", sessions=directory / f"users-{count}.csv"
        )
        for method, source in (OUR_HEURISTICS | {"learned": agent}).items():
            simulator = load_for_problem(source, "online", {}, {}).play_episodes(
                [trace], ENV_OPTIONS
            )
            allocation, (rejected, cost) = (
                simulator.get_allocation(0),
                published.get(method, ("", "")),
            )
            row: dict[str, Any] = {
                "users": count,
                "method": method,
                "rejected": int((allocation == CLOUD).sum()),
            }
            row |= {"cost": round(compute_cost(trace, allocation))}
            row |= {"published rejected": rejected, "published cost": cost}
            rows.append(
                row | {"cost vs published FC": f"{row['cost'] / published['FC'][1] - 1:+.1%}"}
            )
        rejected, cost = published["FC"]
        rows.append(
            {"users": count, "method": "FC", "published rejected": rejected, "published cost": cost}
        )
    return pd.DataFrame(rows, dtype=object).fillna("")


class SyntheticTraceGenerator:
    """Eight-hour traces on the benchmark's sites (n, 3), with new capacities and users."""

    def __init__(self, sites: np.ndarray) -> None:
        self.sites = sites
        self.positions = UniformUserGenerator(
            np.column_stack([sites, np.ones((len(sites), 3))]), 3000
        )

    def __call__(self, rng: np.random.Generator) -> Trace:
        capacities, count = rng.integers(80, 241, (len(self.sites), 3)), 3000
        peak_rate = rng.uniform(2, 12)  # Arrivals per minute.
        n_slots = int(min(count / (0.7 * peak_rate), 480))
        density = 0.7 + 0.3 * np.sin(2 * np.pi * (np.arange(n_slots) / 720 + rng.random()))
        arrivals = np.arange(n_slots).repeat(rng.poisson(peak_rate * density))[:count]
        users = np.column_stack(
            [self.positions(rng).users[:, :2], rng.integers(11, 31, (count, 3))]
        )
        servers, costs = (
            np.column_stack([self.sites, capacities]),
            PRICE_PER_CAPACITY * capacities.sum(axis=1),
        )
        return Trace(
            users[: len(arrivals)], servers, arrivals, rng.integers(21, 41, len(arrivals)), costs
        )


def train_agent(directory: Path, out: Path) -> Path:
    """Train on synthetic traces. Of the benchmark's files it uses only the sites' positions."""
    generator = SyntheticTraceGenerator(read_tables(directory / "servers-2000.csv").servers[:, :3])
    return train_benchmark_agent(generator, ENV_OPTIONS, out, steps=400, discount=0.97)
