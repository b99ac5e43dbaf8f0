"""Measures search and ga on objectives that are plain, non-linear functions."""

import itertools
import time
from functools import partial

import numpy as np

import agents
from agents.heuristics.table import STATIC_HEURISTICS
from benchmarks.harness import format_mean, print_result, run_sections
from eua_gym import Instance, Scenario
from eua_gym.core.objectives import Objective

FIRST_SEED = 200_000  # Tuning used only lower seeds.
BASELINES = ("cloud", "marginal-gain", *STATIC_HEURISTICS)
SMALL_SERVER_COUNT = 4
SMALL_USER_COUNT = 8


def compute_loads(instance: Instance, allocation: np.ndarray) -> np.ndarray:
    """Return the (n_servers,) used share of the first resource."""
    demands = np.bincount(allocation + 1, instance.users[:, 2], instance.n_servers + 1)
    return demands[1:] / np.maximum(instance.servers[:, 3], 1e-9)


def compute_power_profit(instance: Instance, allocation: np.ndarray) -> float:
    """Revenue less idle power, cubic load power and latency, per user."""
    loads = compute_loads(instance, allocation)
    power = 0.8 * np.count_nonzero(loads) + 3 * (loads**3).sum()
    latency = 0.002 * instance.compute_distances(allocation).sum()
    return (np.count_nonzero(allocation >= 0) - power - latency) / instance.n_users


def compute_fair_service(instance: Instance, allocation: np.ndarray) -> float:
    """The share served times Jain's fairness index of the servers' loads."""
    loads = compute_loads(instance, allocation)
    fairness = loads.sum() ** 2 / max(instance.n_servers * (loads @ loads), 1e-12)
    return np.count_nonzero(allocation >= 0) / instance.n_users * fairness


def compute_worst_case_service(instance: Instance, allocation: np.ndarray) -> float:
    """The share served, less 1 per 300 m of the maximum distance."""
    max_distance = instance.compute_distances(allocation).max()
    return np.count_nonzero(allocation >= 0) / instance.n_users - max_distance / 300


OBJECTIVES = (compute_power_profit, compute_fair_service, compute_worst_case_service)


def sample_small_instance(seed: int) -> Instance:
    """Return users that most servers cover, with about as much demand as there is capacity."""
    rng = np.random.default_rng(seed)
    positions = rng.uniform(0, 200, (SMALL_USER_COUNT, 2))
    demands = rng.uniform(1, 4, (SMALL_USER_COUNT, 2))
    sites = rng.uniform(0, 200, (SMALL_SERVER_COUNT, 2))
    radii = rng.uniform(100, 160, SMALL_SERVER_COUNT)
    capacities = rng.uniform(3, 10, (SMALL_SERVER_COUNT, 2))
    return Instance(np.hstack([positions, demands]), np.column_stack([sites, radii, capacities]))


def list_feasible_allocations(instance: Instance) -> np.ndarray:
    """Return the (count, n_users) feasible allocations, by exhaustive enumeration."""
    offsets = instance.users[:, None, :2] - instance.servers[:, :2]
    is_covered = np.linalg.norm(offsets, axis=2) <= instance.servers[:, 2]
    options = [[-1, *np.flatnonzero(row)] for row in is_covered]
    allocations = np.array(list(itertools.product(*options)))
    for server, capacity in enumerate(instance.capacities):
        load = (allocations == server) @ instance.demands
        allocations = allocations[(load <= capacity).all(axis=1)]
    return allocations


def measure_agent(name: str, objective: Objective, instance: Instance) -> tuple[float, float]:
    """Return the value of the agent's allocation, and its CPU seconds."""
    options = {"objective": objective} if name in ("search", "ga", "marginal-gain") else {}
    agent = agents.load(name, **options)
    start_time = time.process_time()
    allocation = agent.allocate(instance)
    return objective(instance, allocation), time.process_time() - start_time


def compare_with_baselines(name: str = "search", count: int = 30) -> None:
    """150 users of EUA-v0; the gain is over each instance's best baseline, in points"""
    scenario = Scenario.of("EUA-v0", n_users=150)
    instances = [scenario.sample(FIRST_SEED + index) for index in range(count)]
    measure_agent(name, OBJECTIVES[0], sample_small_instance(0))  # Loads the compiled code.
    for objective in OBJECTIVES:
        values, seconds = np.transpose([measure_agent(name, objective, one) for one in instances])
        best_values = [
            max(measure_agent(baseline, objective, one)[0] for baseline in BASELINES)
            for one in instances
        ]
        gains = values - best_values
        print_result(
            f"{name}, {objective.__name__}",
            f"{format_mean(values)}; gain {format_mean(gains)}; better in {(gains > 0).sum()} of "
            f"{count}; CPU {seconds.mean():.2f} s, at most {seconds.max():.2f} s",
        )


def compare_ga_with_baselines(count: int = 10) -> None:
    """the same for ga and search, on the first 10 instances, as ga is slow"""
    compare_with_baselines("ga", count)
    compare_with_baselines("search", count)


def count_optima(count: int = 100) -> None:
    """8 users and 4 servers, against exhaustive enumeration"""
    counts = dict.fromkeys(OBJECTIVES, 0)
    for index in range(count):
        instance = sample_small_instance(FIRST_SEED + index)
        allocations = list_feasible_allocations(instance)
        for objective in OBJECTIVES:
            optimum = max(map(partial(objective, instance), allocations))
            counts[objective] += measure_agent("search", objective, instance)[0] > optimum - 1e-9
    for objective, optimal_count in counts.items():
        print_result(f"search, {objective.__name__}", f"optimal in {optimal_count} of {count}")


if __name__ == "__main__":
    run_sections(__doc__, compare_with_baselines, count_optima, compare_ga_with_baselines)
