"""Trains agents from scratch, and measures them on test instances."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import agents
from agents.evaluation.suites import StationSuite
from agents.graph.config import GraphTraining
from agents.graph.model import GraphModelConfig
from agents.ippo.config import IPPOTraining
from agents.ippo.model import ActorCriticConfig
from agents.station.optimum import compute_min_cost
from agents.station.scripted import stack_observations
from agents.training import RunConfig, train
from benchmarks.harness import MELBOURNE, format_mean, print_result, run_sections
from station_gym.observation import Field, get_distances

ABLATIONS: dict[str, dict[str, Any]] = {
    "the default": {},
    "no message passing": {"model": GraphModelConfig(rounds=0)},
    "no forecast loss": {"model": GraphModelConfig(forecast_weight=0)},
    "no server gates": {"model": GraphModelConfig(gates=False)},
    "smallest users first": {"model": GraphModelConfig(order="smallest")},
    "whole-city credit": {"baseline": "shared"},
    "advantages not standardized": {"standardize": False},
    "Adam": {"optimizer": "adam"},
}


def _train_and_test(config: RunConfig, *test: Any, **options: Any) -> tuple[float, Any]:
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        run = train(replace(config, out=Path(directory), progress=False))
        return time.perf_counter() - start_time, agents.evaluate(
            [run], *test, progress=False, **options
        ).rows


def train_graph_briefly() -> None:
    """graph after a short training on random cities, tested on 500 of the paper's instances"""
    for steps in (300, 800):
        seconds, rows = _train_and_test(GraphTraining(steps=steps), MELBOURNE, 500)
        print_result(f"{steps} steps in {seconds:.0f} s", format_mean(rows["reward"]))


def run_graph_ablations() -> None:
    """graph after 600 steps with one thing changed: R on 300 of the paper's instances, by seed"""
    for name, change in ABLATIONS.items():
        configs = [GraphTraining(steps=600, seed=seed, **change) for seed in range(2)]
        runs = joblib.Parallel(-1)(
            joblib.delayed(_train_and_test)(one, MELBOURNE, 300) for one in configs
        )
        print_result(name, ", ".join(format_mean(rows["reward"]) for _, rows in runs))


def compare_ippo_with_optimum() -> None:
    """IPPO's mean cost on static with the paper's reward, over the exact optimum; 20 episodes"""
    options: dict[str, Any] = {"scenario": "static", "reward": "paper"}
    suite, optimum = StationSuite(options), []
    env = suite.make_env()
    for index in range(20):
        observations, _ = stack_observations(env.reset(seed=suite.get_episode_seed(index))[0])
        laxities = observations[:, Field.LAXITY].astype(int)
        optimum.append(
            compute_min_cost(env.config, laxities, get_distances(observations).min(axis=1))
        )
    print_result("exact optimum", format_mean(optimum, 1, 4))
    configs = [IPPOTraining(model=ActorCriticConfig(shared), **options) for shared in (True, False)]
    runs = joblib.Parallel(-1)(
        joblib.delayed(_train_and_test)(one, "station", 20, **options) for one in configs
    )
    for name, (seconds, rows) in zip(("shared", "per client"), runs, strict=True):
        excess = -rows["mean_reward"] / np.array(optimum) - 1
        print_result(f"{name}, {seconds:.0f} s on one core", f"+{format_mean(excess)} %")


if __name__ == "__main__":
    run_sections(__doc__, train_graph_briefly, run_graph_ablations, compare_ippo_with_optimum)
