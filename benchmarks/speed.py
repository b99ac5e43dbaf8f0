"""Times every public feature, small and large. Run it on an idle machine."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import agents
import station_gym
from benchmarks import env_speed
from benchmarks.harness import (
    allocate_from_arrays,
    measure_seconds,
    print_result,
    run_python,
    run_sections,
)
from benchmarks.training_speed import time_dsam, time_ippo
from edgegym.tables import write_table
from eua_gym import Instance, Scenario, score
from eua_gym.core.instance import SERVER_COLUMNS, USER_COLUMNS
from eua_gym.io import read_tables

CLI = ("-m", "agents.cli")
FIRST_STEP = "import eua_gym, gymnasium\nenv = gymnasium.make({!r}, observation={!r})\n"
FIRST_STEP += "env.reset(); env.step(0)"
FIRST_CALLS = {
    f"the first step of {env_id}, {observation}": FIRST_STEP.format(env_id, observation)
    for env_id in ("EUA-v0", "EUA-Online-v0", "EUA-Mobile-v0")
    for observation in ("servers", "candidates")
} | {
    "import station_gym to the first step": "import station_gym\n"
    "env = station_gym.parallel_env(); env.reset(); env.step(dict.fromkeys(env.agents, 1))",
    "import agents to the first search": "import agents, eua_gym\n"
    "agents.load('search').allocate(eua_gym.Scenario().sample(0))",
}


def _write_allocate_files(instance: Instance, directory: Path, suffix: str) -> list[Any]:
    """Write the instance as two tables, and return the arguments of edgegym allocate."""
    servers, users, out = (directory / f"{name}.{suffix}" for name in ("servers", "users", "out"))
    write_table(servers, SERVER_COLUMNS, instance.servers.tolist())
    write_table(users, USER_COLUMNS, instance.users.tolist())
    return ["--servers", servers, "--users", users, "--out", out]


def time_startup() -> None:
    """whole processes: with warm caches, and the first time, which compiles"""
    print_result("edgegym --help", f"{measure_seconds(partial(run_python, *CLI, '--help')):.2f} s")
    for label, code in FIRST_CALLS.items():
        with tempfile.TemporaryDirectory() as cache:
            run = partial(run_python, "-c", code, NUMBA_CACHE_DIR=cache)
            cold = measure_seconds(run, 1, warm=False)
            warm = measure_seconds(run, 3, warm=False)
        print_result(label, f"{warm:.2f} s, {cold:.1f} s")
    with tempfile.TemporaryDirectory() as cache:
        arguments = _write_allocate_files(Scenario().sample(0), Path(cache), "csv")
        run = partial(run_python, *CLI, "allocate", *arguments, NUMBA_CACHE_DIR=cache)
        cold = measure_seconds(run, 1, warm=False)
        warm = measure_seconds(run, 3, warm=False)
    print_result("edgegym allocate, 500 users", f"{warm:.2f} s, {cold:.1f} s")


def time_eua_agents() -> None:
    """milliseconds an instance, input checks and coverage included: 100, 500 and 10,000 users"""
    scenarios = [Scenario(n_users=100), Scenario()]
    scenarios.append(Scenario(n_users=10_000, server_fraction=1, capacity_mean=350))
    cases: list[tuple[str, dict[str, Any], int]] = [
        *((name, {}, 200) for name in ("random", "greedy", "mcf", "droeua")),
        *((name, {}, 20) for name in ("dsam", "graph")),
        *(("dsam", {"decoding": decoding}, 5) for decoding in ("sample", "beam")),
        ("search", {}, 10),
        ("serve-most", {}, 2),
        ("ga", {}, 1),
    ]
    for name, options, count in cases:
        agent = agents.load(name, **options)
        cells = []
        for scenario in scenarios[: 2 if name == "ga" else 3]:
            instances = [
                scenario.sample(seed) for seed in range(1 if scenario is scenarios[-1] else count)
            ]
            cells.append(
                1000
                * measure_seconds(partial(allocate_from_arrays, agent, instances), 3)
                / len(instances)
            )
        print_result(f"{name} {options or ''}", "".join(f"{cell:10.3f}" for cell in cells))
    samples = [scenario.sample(0) for scenario in scenarios]
    checks = [partial(score, one, agents.load("mcf").allocate(one)) for one in samples]
    print_result("score", "".join(f"{1000 * measure_seconds(check, 50):10.3f}" for check in checks))


def time_station_agents() -> None:
    """milliseconds a round through act(): 100 and 10,000 clients"""
    for name in ("deadline", "ippo", "preemptive", "cpr-linear"):
        cells = []
        for n_clients in (100, 10_000):
            env = station_gym.parallel_env(n_clients=n_clients)
            agent = agents.load(name)
            times = []
            observations, _ = env.reset(seed=0)
            for _ in range(200 if n_clients == 100 else 12):
                live = {client: observations[client] for client in env.agents}
                times.append(measure_seconds(partial(agent.act, live), 1, warm=False))
                observations = env.step(dict.fromkeys(live, 0))[0]
            cells.append(1000 * np.mean(times[2:]))
        print_result(name, "".join(f"{cell:10.2f}" for cell in cells))


def time_commands() -> None:
    """reading files, and whole commands"""
    heuristics = ("random", "greedy", "mcf", "droeua")
    table = partial(run_python, *CLI, "evaluate", *heuristics, "--instances", 10_000)
    print_result(
        "edgegym evaluate: four heuristics, 10,000 instances", f"{measure_seconds(table, 1):.1f} s"
    )
    with tempfile.TemporaryDirectory() as directory:
        for n_users, suffix in ((1000, "csv"), (131_072, "csv"), (20_000, "xlsx")):
            instance = Scenario(
                n_users=n_users, server_fraction=1, capacity_mean=n_users / 30
            ).sample(0)
            arguments = _write_allocate_files(instance, Path(directory), suffix)
            run = partial(run_python, *CLI, "allocate", *arguments)
            times = (
                measure_seconds(partial(read_tables, arguments[1], arguments[3]), 1),
                measure_seconds(run, 1, warm=False),
            )
            print_result(
                f"{n_users:,} users as {suffix}: read_tables, edgegym allocate",
                "{:.3f} s, {:.1f} s".format(*times),
            )


if __name__ == "__main__":
    run_sections(
        __doc__,
        *(time_startup, env_speed.time_eua_envs, env_speed.time_online_envs),
        *(env_speed.time_server_counts, env_speed.time_station_envs, env_speed.time_video),
        *(time_eua_agents, time_station_agents, time_commands, time_dsam, time_ippo),
    )
