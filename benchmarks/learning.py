"""Trains agents from scratch, and measures them on test instances."""

import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd

import agents
from agents.dsam.training import DSAMTraining
from agents.evaluation.station_suite import StationSuite
from agents.graph.config import GraphTraining
from agents.graph.model import GraphModelConfig
from agents.ippo.config import IPPOTraining
from agents.ippo.model import ActorCriticConfig
from agents.mlp.config import PolicyTraining
from agents.reproduce.published import TABLE_3_DSAM
from agents.station.optimum import compute_min_cost
from agents.station.scripted import stack_observations
from agents.training import RunConfig, train
from benchmarks.harness import MELBOURNE, format_mean, print_result, run_sections
from station_gym.observation import Field, get_distances

ABLATION_BASE = GraphTraining(steps=300, validate_every=300, validation_instances=32)
ABLATIONS = {
    "the default": ABLATION_BASE,
    "no message passing": replace(ABLATION_BASE, model=GraphModelConfig(rounds=0)),
    "no forecast loss": replace(ABLATION_BASE, model=GraphModelConfig(forecast_weight=0)),
    "no server gates": replace(ABLATION_BASE, model=GraphModelConfig(gates=False)),
    "smallest users first": replace(ABLATION_BASE, model=GraphModelConfig(order="smallest")),
    "whole-city credit": replace(ABLATION_BASE, baseline="shared"),
    "advantages not standardized": replace(ABLATION_BASE, standardize=False),
    "Adam": replace(ABLATION_BASE, optimizer="adam"),
    "version 2 of the cities": replace(ABLATION_BASE, generator_version=2),
}
ABLATION_SEED_COUNT = 2
POOL_SIZE = 1024
POOL_SEED_COUNT = 2
STATION_OPTIONS: dict[str, Any] = {"scenario": "static", "reward": "paper"}
STATION_EPISODE_COUNT = 20


class _RunResult(NamedTuple):
    training_seconds: float
    rows: pd.DataFrame  # one for each test instance


def _train_and_evaluate(config: RunConfig, env: str, instance_count: int) -> _RunResult:
    options = STATION_OPTIONS if env == "station" else {}
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        run = train(replace(config, out=Path(directory), progress=False))
        training_seconds = time.perf_counter() - start_time
        results = agents.evaluate([run], env, instance_count, progress=False, **options)
    return _RunResult(training_seconds, results.rows)


def _train_in_parallel(
    configs: Sequence[RunConfig], env: str, instance_count: int
) -> list[_RunResult]:
    jobs = [joblib.delayed(_train_and_evaluate)(config, env, instance_count) for config in configs]
    return joblib.Parallel(n_jobs=-1)(jobs)


def train_graph_briefly() -> None:
    """graph after a short training on random cities, tested on 500 of the paper's instances"""
    for steps in (300, 800):
        seconds, rows = _train_and_evaluate(GraphTraining(steps=steps), MELBOURNE, 500)
        print_result(f"{steps} steps in {seconds:.0f} s", format_mean(rows["reward"]))


def run_graph_ablations() -> None:
    """graph after 300 steps with one thing changed: R on 300 of the paper's instances, by seed"""
    for name, config in ABLATIONS.items():
        configs = [replace(config, seed=seed) for seed in range(ABLATION_SEED_COUNT)]
        results = _train_in_parallel(configs, MELBOURNE, 300)
        print_result(name, ", ".join(format_mean(result.rows["reward"]) for result in results))


def train_dsam_per_weight() -> None:
    """DSAM after 1,200 steps at each reward weight: allocated, servers, utilization, reward"""
    configs = [
        DSAMTraining(env=MELBOURNE, steps=1200, validate_every=400, utilization_weight=weight)
        for weight in TABLE_3_DSAM
    ]
    for config, (_, rows) in zip(configs, _train_in_parallel(configs, MELBOURNE, 500), strict=True):
        weight = config.utilization_weight or 0
        rewards = (1 - weight) * rows["allocated"] + weight * rows["utilization"]
        columns = [rows["allocated"], rows["servers_used"], rows["utilization"], rewards]
        print_result(f"weight {weight}", ", ".join(map(format_mean, columns)))


def compare_pooled_training() -> None:
    """mlp's R with and without a problem pool, on 1,000 instances of EUA-v0, by training seed"""
    for problem_pool in (None, POOL_SIZE):
        seeds = range(POOL_SEED_COUNT)
        configs = [PolicyTraining(problem_pool=problem_pool, seed=seed) for seed in seeds]
        results = _train_in_parallel(configs, "EUA-v0", 1000)
        rewards = ", ".join(format_mean(result.rows["reward"]) for result in results)
        seconds = np.mean([result.training_seconds for result in results])
        print_result(f"problem_pool={problem_pool}, {seconds:.0f} s on one core", rewards)


def _compute_optimal_costs() -> np.ndarray:
    """Return the (STATION_EPISODE_COUNT,) minimum mean costs of the test episodes."""
    suite = StationSuite(STATION_OPTIONS)
    env = suite.make_env()
    costs = []
    for index in range(STATION_EPISODE_COUNT):
        client_observations, _ = env.reset(seed=suite.get_episode_seed(index))
        observations, _ = stack_observations(client_observations)
        laxities = observations[:, Field.LAXITY].astype(int)
        nearest_distances = get_distances(observations).min(axis=1)
        costs.append(compute_min_cost(env.config, laxities, nearest_distances))
    return np.array(costs)


def compare_ippo_with_optimum() -> None:
    """IPPO's mean cost on static with the paper's reward, over the exact optimum; 20 episodes"""
    optimal_costs = _compute_optimal_costs()
    print_result("exact optimum", format_mean(optimal_costs, scale=1, digits=4))
    configs = {
        "shared": IPPOTraining(model=ActorCriticConfig(shared=True), **STATION_OPTIONS),
        "per client": IPPOTraining(model=ActorCriticConfig(shared=False), **STATION_OPTIONS),
    }
    results = _train_in_parallel(list(configs.values()), "station", STATION_EPISODE_COUNT)
    for name, (seconds, rows) in zip(configs, results, strict=True):
        excess = -rows["mean_reward"] / optimal_costs - 1
        print_result(f"{name}, {seconds:.0f} s on one core", f"+{format_mean(excess)} %")


if __name__ == "__main__":
    run_sections(
        __doc__,
        train_graph_briefly,
        run_graph_ablations,
        train_dsam_per_weight,
        compare_pooled_training,
        compare_ippo_with_optimum,
    )
