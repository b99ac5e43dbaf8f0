"""The benchmark of "A Decentralized Collaborative Approach for Online Edge User Allocation"."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from agents.evaluation.sweep import evaluate
from agents.reproduce.benchmark_training import train_benchmark_agent
from eua_gym import CLOUD, Trace, UniformUserGenerator
from eua_gym.io import read_tables, read_trace

MINUTES = 1440
SYNTHETIC_USER_COUNT = 3000


class Result(NamedTuple):
    rejected: int
    cost: int


# The authors' results (github.com/anonymous-reposit/DEUA). None of these is ours.
PUBLISHED = {
    2000: {"LB": Result(46, 36_143), "UC": Result(50, 22_678), "FC": Result(47, 23_486)},
    5000: {"LB": Result(143, 68_021), "UC": Result(194, 37_749), "FC": Result(156, 44_913)},
    8000: {"LB": Result(329, 88_585), "UC": Result(493, 50_042), "FC": Result(357, 65_964)},
}
OUR_HEURISTICS = {"LB": "least-loaded", "UC": "duration-match"}
ENV_OPTIONS: dict[str, Any] = {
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


def _count_rejected(trace: Trace, allocation: np.ndarray) -> int:
    return int((allocation == CLOUD).sum())


def _compare_methods(trace: Trace, user_count: int, agent: object) -> list[dict[str, object]]:
    """Return a row for each of our methods on one of the benchmark's traces, and for FC."""
    published = PUBLISHED[user_count]
    metrics = {"rejected": _count_rejected, "cost": compute_cost}
    entries = OUR_HEURISTICS | {"learned": agent}
    results = evaluate(entries, "EUA-Online-v0", [trace], metrics=metrics, **ENV_OPTIONS)
    rows: dict[str, dict[str, object]] = {}
    for method in (*entries, "FC"):
        rows[method] = {"users": user_count, "method": method}
    for method, rejected, cost in results.rows[["agent", "rejected", "cost"]].to_numpy():
        rows[method] |= {"rejected": int(rejected), "cost": round(cost)}
    for method, result in published.items():
        rows[method] |= {"published rejected": result.rejected, "published cost": result.cost}
    for method, cost in results.rows[["agent", "cost"]].to_numpy():
        rows[method]["cost vs published FC"] = f"{round(cost) / published['FC'].cost - 1:+.1%}"
    return list(rows.values())


def run_benchmark(directory: Path, agent: object) -> pd.DataFrame:
    """directory has servers-N.csv and users-N.csv for each published N."""
    rows = []
    for count in PUBLISHED:
        trace = read_trace(
            directory / f"servers-{count}.csv", sessions=directory / f"users-{count}.csv"
        )
        rows += _compare_methods(trace, count, agent)
    return pd.DataFrame(rows, dtype=object).fillna("")


class SyntheticTraceGenerator:
    """Eight-hour traces on the benchmark's sites (n, 3), with new capacities and users."""

    def __init__(self, sites: np.ndarray) -> None:
        self.sites = sites
        self.positions = UniformUserGenerator(
            np.column_stack([sites, np.ones((len(sites), 3))]), SYNTHETIC_USER_COUNT
        )

    def __call__(self, rng: np.random.Generator) -> Trace:
        count = SYNTHETIC_USER_COUNT
        capacities = rng.integers(80, 241, (len(self.sites), 3))
        peak_rate = rng.uniform(2, 12)  # Arrivals per minute.
        n_slots = int(min(count / (0.7 * peak_rate), 480))
        density = 0.7 + 0.3 * np.sin(2 * np.pi * (np.arange(n_slots) / 720 + rng.random()))
        arrivals = np.arange(n_slots).repeat(rng.poisson(peak_rate * density))[:count]
        users = np.column_stack(
            [self.positions(rng).users[:, :2], rng.integers(11, 31, (count, 3))]
        )
        servers = np.column_stack([self.sites, capacities])
        costs = PRICE_PER_CAPACITY * capacities.sum(axis=1)
        return Trace(
            users[: len(arrivals)], servers, arrivals, rng.integers(21, 41, len(arrivals)), costs
        )


def train_agent(directory: Path, out: Path) -> Path:
    """Train on synthetic traces. Of the benchmark's files it uses only the sites' positions."""
    generator = SyntheticTraceGenerator(read_tables(directory / "servers-2000.csv").servers[:, :3])
    return train_benchmark_agent(generator, ENV_OPTIONS, out, steps=400, discount=0.97)
