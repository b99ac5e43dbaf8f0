"""Measures the online agents on test traces, and times large traces."""

import resource

import numpy as np

import agents
from benchmarks.cities import make_uniform_servers
from benchmarks.harness import print_result, run_sections
from eua_gym import TraceGenerator


def evaluate_online_agents() -> None:
    """200 test traces of each env; the first agent is the best heuristic"""
    names = ["cloud", "greedy", "nearest-active", "online"]
    for env, best in (("EUA-Online-v0", "mcf"), ("EUA-Mobile-v0", "longest-dwell")):
        others = [name for name in ("mcf", "longest-dwell") if name != best]
        results = agents.evaluate([best, *others, *names], env, 200, jobs=-1)
        print(env, results, results.compare(against=best).iloc[-1:].to_string(), sep="\n")


def time_large_traces() -> None:
    """mcf on 1,464 servers at a constant arrival rate"""
    servers = make_uniform_servers(1464)
    for n_users, speed_range in ((10**5, None), (10**5, (7, 21)), (10**6, None)):
        generator = TraceGenerator(servers, n_users, n_users // 190, speed_range=speed_range)
        trace = generator(np.random.default_rng(0))
        results = agents.evaluate(["mcf"], "EUA-Online-v0", [trace] * 2, progress=False)
        seconds = results.rows["seconds"].min()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        label = f"{n_users:,} sessions{', moving' if speed_range else ''}"
        print_result(label, f"{seconds:.2f} s; peak so far {peak:.2f} GB")


if __name__ == "__main__":
    run_sections(__doc__, evaluate_online_agents, time_large_traces)
