"""Measures the EUA agents on test instances. It needs the EUA dataset in EUA_DATA_DIR."""

import resource
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import agents
from agents.evaluation.results import Results
from agents.heuristics.static import run_all_heuristics
from agents.heuristics.table import STATIC_HEURISTICS
from agents.reproduce.published import SETS
from agents.seeds import Stream, make_rng
from benchmarks import cities
from benchmarks.harness import (
    MELBOURNE,
    allocate_from_arrays,
    format_mean,
    print_result,
    run_sections,
    time_interleaved,
)
from edgegym.files import save_figure
from edgegym.rendering import create_figure
from eua_gym import Instance, Scenario, score

PLOT = Path("results/frontier/quality_against_time.png")
KINDS = {
    "heuristic": ("o", "tab:gray", ("random", "greedy", "mcf", "droeua")),
    "learned, one pass": ("s", "tab:blue", ("dsam", "graph")),
    "learned, best of 16": ("D", "tab:cyan", ("dsam beam", "graph sample")),
    "searched": (
        "^",
        "tab:orange",
        ("search", "search 1 s", "search from mcf", "ga", "optimal", "optimal reward"),
    ),
}
LABEL_OFFSETS = {  # In points, for labels that would overlap.
    "droeua": (-6, 2),
    "greedy": (6, -10),
    "dsam": (-6, 4),
    "graph": (-6, -4),
    "graph sample": (-4, 11),
    "search from mcf": (6, -6),
    "search": (6, 0),
    "optimal": (6, -3),
}


def evaluate_fast_agents() -> None:
    """the fast agents on 1,000 instances of each city"""
    for env, dsam in ((MELBOURNE, "dsam-melbourne"), ("EUA-v0", "dsam")):
        names = [*STATIC_HEURISTICS, dsam, "graph", "search"]
        print(env, agents.evaluate(names, env, 1000, jobs=-1), sep="\n")


def evaluate_all_agents() -> None:
    """every agent on the same 12 instances, one after another; also draws a plot"""
    agents_by_label: dict[str, Any] = {
        name: name for _, _, names in KINDS.values() for name in names
    }
    agents_by_label |= {
        "dsam": "dsam-melbourne",
        "dsam beam": ("dsam-melbourne", {"decoding": "beam"}),
        "graph sample": ("graph", {"decoding": "sample"}),
        "search 1 s": ("search", {"seconds": 1}),
        "search from mcf": ("search", {"start": "mcf"}),
        "optimal reward": ("optimal", {"objective": "reward", "time_limit": 30}),
    }
    results = agents.evaluate(agents_by_label, MELBOURNE, 12)
    print(results, results.compare(against="optimal reward").to_string(), sep="\n")
    results.save("results/frontier")
    plot_frontier(results)


def plot_frontier(results: Results) -> None:
    summary = results.summary()
    figure = create_figure(8.5, 5)
    axes = figure.subplots()
    for kind, (marker, color, names) in KINDS.items():
        rows = summary.loc[list(names)]
        x = rows["seconds"]
        y = 100 * rows["reward"]
        axes.errorbar(
            x, y, 100 * rows["reward_ci"], fmt=marker, color=color, elinewidth=0.6, label=kind
        )
        for name in names:
            offset = LABEL_OFFSETS.get(name, (6, 4))
            side = "right" if offset[0] < 0 else "left"
            axes.annotate(name, (x[name], y[name]), offset, textcoords="offset points", ha=side)
    paper = {
        "paper's DSAM": (0.55, 74.40),
        "paper's GA": (1011.51, 72.54),
        "paper's Optimal": (18.06, 78.30),
    }
    axes.plot(*zip(*paper.values(), strict=True), "kx", label="published, on other hardware")
    for name, point in paper.items():
        axes.annotate(name, point, (6, 4), textcoords="offset points")
    axes.set(xscale="log", xlim=(1e-5, 2e4), xlabel="seconds per instance", ylabel="reward (%)")
    axes.set_title("500 users, 65 servers; 12 test instances, 95% intervals")
    axes.legend(loc="lower right")
    axes.grid(alpha=0.25)
    save_figure(figure, PLOT)


def evaluate_paper_settings() -> None:
    """graph minus the best heuristic, in points, at the 30 settings of the paper's sets 1 to 3"""
    for option in list(SETS)[:3]:
        names = [*STATIC_HEURISTICS, "graph"]
        sweep = {option: SETS[option]}
        rows = agents.evaluate(names, MELBOURNE, 200, sweep=sweep, jobs=-1).rows
        means = rows.pivot_table("reward", option, "agent")
        gains = means["graph"] - means[list(STATIC_HEURISTICS)].max(axis=1)
        print_result(option, " ".join(f"{100 * gain:+.1f}" for gain in gains))


def evaluate_unseen_cities() -> None:
    """graph minus each instance's best heuristic, in points, on 15 kinds of city × 40 instances"""
    graph = agents.load("graph")
    rows: list[dict[str, Any]] = []
    for layout in cities.LAYOUTS:
        for demand in cities.DEMANDS:
            for _ in range(40):
                instance = cities.sample_unseen_instance(
                    layout, demand, make_rng(Stream.TEST, 0, 0, len(rows))
                )
                base = max(
                    score(instance, other).reward for other in run_all_heuristics(instance).values()
                )
                actual = score(instance, graph.allocate(instance)).reward
                rows.append({"layout": layout, "demand": demand, "gain": actual - base})
    gains = pd.DataFrame(rows)
    print((100 * gains.pivot_table("gain", "layout", "demand")).round(1))
    print_result("all", format_mean(gains["gain"]))


def _time_allocation(agent: Any, instance: Instance) -> tuple[float, float]:
    start_time = time.perf_counter()
    (allocation,) = allocate_from_arrays(agent, [instance])
    return time.perf_counter() - start_time, 100 * score(instance, allocation).reward


def _tile_instance(instance: Instance, tile_count: int) -> Instance:
    """Copies side by side, which keeps the coverage per user."""
    width = 2 * np.ptp(instance.servers[:, 0])
    users, servers = (
        np.concatenate([table + np.eye(table.shape[1])[0] * width * k for k in range(tile_count)])
        for table in (instance.users, instance.servers)
    )
    return Instance(users, servers)


def time_large_instances() -> None:
    """131,072 users on the 1,464 metropolitan sites"""
    agents_by_label = {name: agents.load(name) for name in ("mcf", "graph", "search")}
    for agent in agents_by_label.values():
        agent.allocate(Scenario().sample(0))
    for clustered in (False, True):
        instance = cities.sample_metropolis(131_072, clustered)
        kind = "around the sites" if clustered else "uniform"
        for name, agent in agents_by_label.items():
            seconds, reward = _time_allocation(agent, instance)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            label = f"{name}, users {kind}, {len(instance.coverage.server_indices):,} pairs"
            print_result(label, f"R {reward:.2f} in {seconds:.2f} s; peak so far {peak:.2f} GB")
    for clustered in (False, True):
        small = cities.sample_metropolis(13_107, clustered)
        # Ten small calls per repeat, so that all repeats take a similar time.
        timings = {
            "small": [small] * 10,
            "denser": [cities.sample_metropolis(131_072, clustered)],
            "wider": [_tile_instance(small, 10)],
        }
        ten_small, denser, wider = time_interleaved(
            {
                name: partial(allocate_from_arrays, agents_by_label["graph"], batch)
                for name, batch in timings.items()
            }
        ).values()
        base = ten_small / 10
        label = f"graph, 10 × 13,107 users{' around the sites' * clustered}: same, 10 × sites"
        print_result(label, f"{denser / base:.1f} ×, {wider / base:.1f} × the time")


if __name__ == "__main__":
    run_sections(
        __doc__,
        evaluate_fast_agents,
        evaluate_all_agents,
        evaluate_paper_settings,
        evaluate_unseen_cities,
        time_large_instances,
    )
