"""The benchmark of GEAM-DRL (github.com/ssea-lab/GEAM-DRL), DSAM's online successor."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from agents.estimates import format_interval
from agents.evaluation.sweep import evaluate
from agents.reproduce.benchmark_training import train_benchmark_agent
from eua_gym import Trace, TraceGenerator
from eua_gym.io import read_tables

N_SLOTS = 100
N_USERS = 1000
TEST_TRACES = 200
# The authors' R, on capacities that they did not publish. None of these is ours.
PUBLISHED = {"random": 0.7478, "greedy": 0.7561, "droeua": 0.7743, "nearest": 0.7864, "mcf": 0.8017}
PUBLISHED_GEAM_DRL = 0.8130
ENV_OPTIONS: dict[str, Any] = {
    "user_value": 0,
    "server_cost": 0,
    "experience_weight": 0.5,
    "utilization_weight": 0.5,
}


class GEAMTraceGenerator:
    """Uniform arrivals and positions on servers (n_servers, 7), with durations ⌈N(30, 5²)⌉."""

    def __init__(self, servers: np.ndarray) -> None:
        self.sessions = TraceGenerator(servers, N_USERS, N_SLOTS, amplitude=0)

    def __call__(self, rng: np.random.Generator) -> Trace:
        trace = self.sessions(rng)
        durations = np.ceil(rng.normal(30, 5, N_USERS)).clip(min=1)
        return Trace(trace.users, trace.servers, trace.arrivals, durations, n_slots=N_SLOTS)


def run_benchmark(servers: Path, agent: object) -> pd.DataFrame:
    agents = {name: name for name in (*PUBLISHED, "nearest-active")} | {"learned": agent}
    generator = GEAMTraceGenerator(read_tables(servers).servers)
    results = evaluate(agents, "EUA-Online-v0", TEST_TRACES, generator=generator, **ENV_OPTIONS)
    gains = results.compare(against="mcf").set_index("agent")
    published = PUBLISHED | {"learned": PUBLISHED_GEAM_DRL}
    rows = []
    for name, summary in results.summary().iterrows():
        gain = ""
        if name != "mcf":
            gain = format_interval(gains["difference"][name], gains["difference_ci"][name], 4)
        rows.append(
            {
                "method": f"{name} (published: GEAM-DRL)" if name == "learned" else name,
                "R": format_interval(summary["reward"], summary["reward_ci"], 4),
                "gain over mcf": gain,
                "published R": published.get(name, ""),
            }
        )
    return pd.DataFrame(rows)


def train_agent(servers: Path, out: Path) -> Path:
    generator = GEAMTraceGenerator(read_tables(servers).servers)
    return train_benchmark_agent(generator, ENV_OPTIONS, out, steps=500, discount=0.98)
