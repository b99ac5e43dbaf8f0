"""The long forms of tests: killed runs, degenerate instances, intervals and time limits."""

import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from tqdm import tqdm

import agents
from agents.shipped import BEST_CHECKPOINT_FILENAME, LAST_CHECKPOINT_FILENAME
from agents.training.checkpoints import Checkpoint
from benchmarks.cities import make_uniform_servers
from benchmarks.harness import measure_seconds, print_result, run_python, run_sections
from benchmarks.oracles import eua as oracle
from eua_gym import Instance, Scenario, score

TRAININGS = {
    "dsam": "--n-users 60 --validation-instances 2 --steps 400",
    "graph": "--n-users 60 --validation-instances 2 --batch-size 1 --steps 300",
    "ippo": "--n-clients 10 --max-cycles 24 --rounds 16 --minibatches 2 --steps 400",
}


def _kill_repeatedly(name: str) -> str:
    rng = np.random.default_rng()
    steps = []
    with tempfile.TemporaryDirectory() as directory:
        uninterrupted = Path(directory) / "whole"
        killed = Path(directory) / "killed"
        settings = f"-m agents.cli train {name} {TRAININGS[name]} --validate-every 1 --device cpu"
        command = [*settings.split(), "--no-progress", "--resume", "--out"]
        run_python(*command, uninterrupted)
        for _ in range(20):
            start_time = time.time()
            process = subprocess.Popen(
                [sys.executable, *command, killed], stdout=subprocess.DEVNULL
            )
            # Wait past start-up, so that the kill interrupts a step or a write.
            while not (
                (killed / LAST_CHECKPOINT_FILENAME).exists()
                and (killed / LAST_CHECKPOINT_FILENAME).stat().st_mtime > start_time
            ):
                if process.poll() is not None:
                    raise RuntimeError(
                        f"{name} ended before its kill, with status {process.returncode}"
                    )
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.15))
            process.kill()
            process.wait()
            steps.append(Checkpoint.read(killed / LAST_CHECKPOINT_FILENAME).step)
        run_python(*command, killed)
        pairs = [
            [Checkpoint.read(run / file).weights for run in (uninterrupted, killed)]
            for file in (LAST_CHECKPOINT_FILENAME, BEST_CHECKPOINT_FILENAME)
        ]
    same = all(one[key].equal(other[key]) for one, other in pairs for key in one)
    return f"{len(steps)} resumes between steps {steps[0]} and {steps[-1]}; same weights: {same}"


def check_killed_runs() -> None:
    """20 kills at random moments per trainer, against an uninterrupted run"""
    outcomes = joblib.Parallel(-1)(joblib.delayed(_kill_repeatedly)(name) for name in TRAININGS)
    for name, outcome in zip(TRAININGS, outcomes, strict=True):
        print_result(name, outcome)


def _collect_failures(seeds: range) -> list[str]:
    warnings.simplefilter("error", RuntimeWarning)
    failures = []
    for name, options in oracle.SMALL_BUDGETS:
        agent = agents.load(name, **options)
        for seed in seeds:
            instance = oracle.make_degenerate_instance(seed)
            try:
                allocation = agent.allocate(instance)
                assert oracle.is_feasible(instance, allocation)
                assert np.isfinite(score(instance, allocation).reward)
            except Exception as error:
                failures.append(f"{name} on seed {seed}: {error!r}")
    return failures


def check_degenerate_instances() -> None:
    """10,000 small instances, most of them degenerate, through every EUA agent"""
    chunks = [range(first, first + 250) for first in range(0, 10_000, 250)]
    done = joblib.Parallel(-1, return_as="generator")(
        map(joblib.delayed(_collect_failures), chunks)
    )
    failures = [failure for found in tqdm(done, total=len(chunks)) for failure in found]
    print_result(f"{len(oracle.SMALL_BUDGETS)} agents and modes", f"{len(failures)} failures")
    print(*failures, sep="\n")


def check_intervals() -> None:
    """how many of 200 evaluations' 95% intervals cover the mean of all of them"""
    cases: list[tuple[str, str, str, dict[str, Any]]] = [
        ("EUA-v0", "random", "reward", {"n_users": 100}),
        ("station", "random-station", "alpha", {"n_clients": 20, "max_cycles": 32}),
    ]
    for env, name, metric, options in cases:
        summary = pd.concat(
            agents.evaluate([name], env, 10, seed=seed, progress=False, **options).summary()
            for seed in range(200)
        )
        errors = (summary[metric] - summary[metric].mean()).abs()
        print_result(f"{name} on {env}", f"{(errors <= summary[f'{metric}_ci']).mean():.1%}")


def check_time_limit() -> None:
    """seconds that optimal takes with time_limit=5 and continuous demands"""
    agents.load("optimal").allocate(Scenario(n_users=20).sample(0))
    for n_users in (500, 5000, 20_000):
        instance = Scenario(servers=make_uniform_servers(n_users // 8), n_users=n_users).sample(0)
        users = instance.users.copy()
        users[:, 2:] *= np.random.default_rng(0).uniform(0.5, 1.5, (n_users, 4))
        for objective in ("lexicographic", "reward"):
            agent = agents.load("optimal", objective=objective, time_limit=5)
            run = partial(agent.allocate, Instance(users, instance.servers))
            print_result(f"{n_users:,} users, {objective}", f"{measure_seconds(run, 1, False):.1f}")


if __name__ == "__main__":
    run_sections(
        __doc__, check_killed_runs, check_degenerate_instances, check_intervals, check_time_limit
    )
