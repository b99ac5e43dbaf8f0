"""Times the online heuristics' decisions against the number of servers that cover each user."""

import time
from collections.abc import Callable
from functools import partial

import gymnasium
import numpy as np

import agents
from agents.heuristics.table import HEURISTICS
from benchmarks.harness import print_result, run_sections
from eua_gym import Trace

ENV_ID = "EUA-Online-v0"
SERVER_COUNTS = (10, 100, 1000, 3000)
USER_COUNT = 1000
SLOT_COUNT = 50


def create_trace(server_count: int) -> Trace:
    """Return a trace in which every server covers every user."""
    rng = np.random.default_rng(0)
    users = np.hstack([rng.uniform(0, 100, (USER_COUNT, 2)), rng.uniform(1, 4, (USER_COUNT, 4))])
    sites = rng.uniform(0, 100, (server_count, 2))
    capacities = rng.uniform(500, 1000, (server_count, 4))
    servers = np.column_stack([sites, np.full(server_count, 200), capacities])
    arrivals = np.sort(rng.integers(SLOT_COUNT, size=USER_COUNT))
    return Trace(users, servers, arrivals, rng.integers(1, 20, USER_COUNT))


def measure_microseconds(function: Callable[[], object]) -> float:
    """Return the CPU time of a second call, per user."""
    function()
    start_time = time.process_time()
    function()
    return 1e6 * (time.process_time() - start_time) / USER_COUNT


def create_evaluation(name: str, trace: Trace) -> Callable[[], object]:
    return partial(agents.evaluate, [name], ENV_ID, [trace], progress=False)


def create_episode(observation: str, name: str, trace: Trace) -> Callable[[], object]:
    env = gymnasium.make(ENV_ID, trace=trace, observation=observation)
    return partial(agents.run_episode, name, env)


def time_decisions() -> None:
    """CPU microseconds per decision, with 10, 100, 1,000 and 3,000 covering servers"""
    traces = [create_trace(count) for count in SERVER_COUNTS]
    factories: dict[str, Callable[[str, Trace], Callable[[], object]]] = {
        "evaluate": create_evaluation,
        "run_episode, servers": partial(create_episode, "servers"),
        "run_episode, candidates": partial(create_episode, "candidates"),
    }
    for label, create_call in factories.items():
        for name in HEURISTICS:
            times = [measure_microseconds(create_call(name, trace)) for trace in traces]
            print_result(f"{label}: {name}", "".join(f"{value:8.1f}" for value in times))


if __name__ == "__main__":
    run_sections(__doc__, time_decisions)
