"""Measures the default allocation, serve-most, against heuristics and, if small, a MILP."""

from typing import Any

import joblib
import numpy as np
import pandas as pd

import agents
from agents.heuristics.static import run_all_heuristics
from agents.planning.bounds import LPBounds
from agents.planning.problem import build_problem
from agents.planning.ranking import rank_allocation
from agents.seeds import Stream, make_rng
from agents.solvers.lexicographic import LexicographicSolver
from benchmarks.cities import make_uniform_servers, sample_mixed_city
from benchmarks.harness import format_mean, print_result, run_sections
from eua_gym import CLOUD, Instance, Scenario, score


def _collect_rows(function: Any, count: int) -> pd.DataFrame:
    return pd.DataFrame(joblib.Parallel(-1)(map(joblib.delayed(function), range(count))))


def _measure_mixed_city(index: int) -> dict[str, float]:
    instance = sample_mixed_city(index)
    heuristics = [
        score(instance, allocation) for allocation in run_all_heuristics(instance).values()
    ]
    best_reward = max(result.reward for result in heuristics)
    row = {}
    for name in ("graph", "search"):
        row[name] = score(instance, agents.load(name).allocate(instance)).reward - best_reward
    served = score(instance, agents.load("serve-most").allocate(instance)).allocated
    return row | {"serve-most": served - max(result.allocated for result in heuristics)}


def evaluate_mixed_cities() -> None:
    """200 cities of mixed sizes and loads, against each city's best heuristic, in points"""
    for name, gains in _collect_rows(_measure_mixed_city, 200).items():
        label = f"{name}, {'users served' if name == 'serve-most' else 'R'}"
        print_result(label, f"gain {format_mean(gains)}; loses in {(gains < -1e-9).sum()}")


def _sample_costed_instance(index: int, n_users: int) -> Instance:
    """Return an instance with rents, continuous demands for odd index, and a varying load."""
    rng = make_rng(Stream.TEST, 2, index)
    servers = make_uniform_servers(n_users // 6)
    servers[:, :2] = rng.permuted(servers[:, :2], axis=0)
    servers[:, 3:] *= rng.uniform(0.4, 1.2) * rng.lognormal(0, 0.4, (len(servers), 1))
    users = Scenario(servers=servers, n_users=n_users).sample(rng).users.copy()
    users[:, 2:] *= rng.uniform(0.7, 1.3, (n_users, 4)) ** (index % 2)
    return Instance(users, servers, servers[:, 3:].sum(axis=1) * rng.uniform(0.5, 2, len(servers)))


def _measure_rent(index: int) -> dict[str, Any]:
    instance = _sample_costed_instance(index, (60, 100, 150, 200)[index // 2 % 4])
    ours = agents.load("serve-most").solve(instance)
    exact = agents.load("optimal", time_limit=5).solve(instance)
    problem = build_problem(instance)
    (served,), _, rent = rank_allocation(problem, ours.allocation)
    (best_served,), _, best_rent = rank_allocation(problem, exact.allocation)
    within_bounds = served <= ours.bound * instance.n_users + 1e-6
    within_bounds &= -rent >= ours.rent_bound * (1 - 1e-9)
    row = {"proved": exact.proved, "optimal": served >= best_served, "excess": rent / best_rent - 1}
    return row | {"within_bounds": within_bounds}


def evaluate_rents() -> None:
    """the first 100 instances of 60 to 200 users that the MILP proves within 5 s"""
    rows = _collect_rows(_measure_rent, 130)
    print_result("results within their own bounds", f"{rows.within_bounds.sum()} of {len(rows)}")
    rows = rows[rows.proved].head(100)
    print_result("serves the optimal number of users", f"{rows.optimal.sum()} of {len(rows)}")
    print_result("rent above the optimum, %", format_mean(rows.excess))


def _measure_moves(index: int) -> dict[str, Any]:
    agent = agents.load("serve-most")
    instance = Scenario().sample(make_rng(Stream.TEST, 3, index))
    previous = agent.allocate(instance)
    unchanged = agent.solve(instance, previous).allocation
    row = {"unchanged": int(((previous != CLOUD) & (unchanged != previous)).sum())}
    users = instance.users.copy()
    users[:25] = Scenario().sample(make_rng(Stream.TEST, 4, index)).users[:25]
    previous[:25] = CLOUD
    instance = Instance(users, instance.servers)
    ours = agent.solve(instance, previous).allocation
    bounds = LPBounds(build_problem(instance, previous), steps=0)
    solver = LexicographicSolver(instance, bounds, ours)
    solver.minimize_moves(seconds=20, node_limit=10**6)
    for name, allocation in (("ours", ours), ("milp", solver.best)):
        row[name] = int(np.sum((previous != CLOUD) & (allocation != previous)))
    return row


def evaluate_moves() -> None:
    """12 instances of EUA-v0 with a previous allocation; the MILP has 20 s, and starts from ours"""
    rows = _collect_rows(_measure_moves, 12)
    print_result("moves with unchanged input", str(rows.unchanged.sum()))
    print_result("moves after 5% of the users change: ours", format_mean(rows.ours, 1))
    print_result("  the MILP's, for as many users served", format_mean(rows.milp, 1))
    print_result("  the largest ratio", f"{(rows.ours / rows.milp).max():.2f}")


if __name__ == "__main__":
    run_sections(__doc__, evaluate_mixed_cities, evaluate_rents, evaluate_moves)
