"""Measures upper-bound: its values, its validity against hindsight, and its time."""

import resource
import time

import numpy as np

import agents
from benchmarks.cities import make_uniform_servers
from benchmarks.harness import format_mean, print_result, run_sections
from eua_gym import TraceGenerator

BOUND = "upper-bound"
LINEAR_BOUND = ("upper-bound", {"steps": 0})
ENV_IDS = ("EUA-Online-v0", "EUA-Mobile-v0")
ROUNDING = 1e-9
MAX_COSTS = {
    "user_value": 3,
    "server_cost": 6,
    "migration_cost": 10,
    "distance_cost": 0.01,
    "rejection_cost": 20,
}


def compare_bounds() -> None:
    """the score in percent on 4 test traces of each env"""
    entries = {"steps=0": LINEAR_BOUND, "upper-bound": BOUND, "online": "online"}
    for env in ENV_IDS:
        rows = agents.evaluate(entries, env, 4, progress=False).rows
        for label, agent_rows in rows.groupby("agent", sort=False):
            seconds = agent_rows["seconds"].mean()
            print_result(f"{env}, {label}", f"{format_mean(agent_rows['reward'])}; {seconds:.1f} s")


def compare_with_hindsight() -> None:
    """100 small traces of each env, each with random costs, of which a quarter are 0"""
    entries = {"hindsight": "hindsight", "upper-bound": BOUND, "steps=0": LINEAR_BOUND}
    for env in ENV_IDS:
        scores = []
        for seed in range(100):
            rng = np.random.default_rng(seed)
            costs = {
                name: rng.uniform(0, limit) * (rng.random() > 0.25)
                for name, limit in MAX_COSTS.items()
            }
            servers = make_uniform_servers(int(rng.integers(2, 7)))
            speed_range = (20, 80) if env == "EUA-Mobile-v0" else None
            generator = TraceGenerator(servers, 40, 10, mean_duration=6, speed_range=speed_range)
            results = agents.evaluate(entries, env, [generator(rng)], progress=False, **costs)
            scores.append(results.rows["reward"].to_numpy())
        hindsight, bound, linear_bound = np.transpose(scores)
        print_result(f"{env}: below hindsight", str((bound < hindsight - ROUNDING).sum()))
        print_result(f"{env}: above steps=0", str((bound > linear_bound + ROUNDING).sum()))
        print_result(f"{env}: points above hindsight", format_mean(bound - hindsight))
        print_result(f"{env}: the same with steps=0", format_mean(linear_bound - hindsight))


def time_large_traces() -> None:
    """moving users on 1,464 servers, at 190 arrivals a slot"""
    servers = make_uniform_servers(1464)
    for n_users in (10_000, 20_000):
        generator = TraceGenerator(servers, n_users, n_users // 190, speed_range=(7, 21))
        trace = generator(np.random.default_rng(0))
        start_time = time.process_time()
        rows = agents.evaluate([BOUND], "EUA-Mobile-v0", [trace], progress=False).rows
        seconds = time.process_time() - start_time
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        print_result(
            f"{n_users:,} sessions, {trace.durations.sum():,} user-slots",
            f"{100 * rows['reward'].item():.1f}%; {seconds:.0f} s of CPU; peak {peak:.2f} GB",
        )


if __name__ == "__main__":
    run_sections(__doc__, compare_bounds, compare_with_hindsight, time_large_traces)
