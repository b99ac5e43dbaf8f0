"""A reward of revenue less power and latency: its quality and its overhead."""

import tempfile
import time
from collections.abc import Callable
from functools import partial

import gymnasium
import numpy as np
import torch

import agents
from agents.mlp.config import PolicyTraining
from benchmarks.harness import format_mean, print_result, run_sections, time_interleaved
from eua_gym import SlotInstance

ENV_IDS = ("EUA-Online-v0", "EUA-Mobile-v0")
BASELINES = (
    "cloud",
    "marginal-gain",
    "greedy",
    "mcf",
    "nearest",
    "nearest-active",
    "least-loaded",
    "longest-dwell",
    "online",
)
IDLE_POWER = 1.5
PEAK_LOAD_POWER = 6.0
LATENCY_COST_PER_METER = 0.003
SLOT_COUNT = 240
TEST_TRACE_COUNT = 30
TIMED_STEPS = 4000
VECTOR_ENV_COUNT = 64


def compute_profit(
    instance: SlotInstance, allocation: np.ndarray, previous: np.ndarray
) -> np.ndarray:
    """Return (n_servers,) revenue less idle power, cubic load power and latency."""
    users = instance.users[allocation >= 0]
    servers = allocation[allocation >= 0]
    meters = np.hypot(*(users[:, :2] - instance.servers[servers, :2]).T)
    revenues = np.bincount(servers, 1 - LATENCY_COST_PER_METER * meters, instance.n_servers)
    loads = np.bincount(servers, users[:, 2], instance.n_servers)
    utilizations = loads / np.maximum(instance.capacities[:, 0], 1)
    return revenues - IDLE_POWER * (loads > 0) - PEAK_LOAD_POWER * utilizations**3


def _train_and_compare(env_id: str, **settings: float) -> None:
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        run = agents.train_policy(
            "mlp", env_id, objective=compute_profit, out=directory, progress=False, **settings
        )
        print_result("training", f"{time.perf_counter() - start_time:.0f} s")
        entries = {name: name for name in BASELINES} | {"mlp": str(run)}
        rows = agents.evaluate(
            entries, env_id, TEST_TRACE_COUNT, objective=compute_profit, jobs=-1, progress=False
        ).rows
    for name, group in rows.groupby("agent", sort=False):
        print_result(str(name), format_mean(group["reward"], 1 / SLOT_COUNT))


def compare_stationary() -> None:
    """the return per slot of mlp and of each baseline, on 30 traces of EUA-Online-v0"""
    _train_and_compare("EUA-Online-v0", steps=70)


def compare_mobile() -> None:
    """the same on EUA-Mobile-v0, whose long episodes call for smaller batches and more updates"""
    _train_and_compare(
        "EUA-Mobile-v0",
        steps=70,
        batch_size=2,
        minibatches=32,
        discount=0.95,
        learning_rate=1e-2,
        validation_instances=2,
    )


def _prepare_env_steps(env_id: str, env_count: int, **options: object) -> Callable[[], None]:
    """Return a function that takes TIMED_STEPS steps of each env, on the nearest server."""
    options["observation"] = "candidates"
    if env_count == 1:
        env = gymnasium.make(env_id, **options)  # type: ignore[arg-type]

        def step_env() -> None:
            env.reset(seed=0)
            for _ in range(TIMED_STEPS):
                if env.step(0)[2]:
                    env.reset()

        return step_env
    envs = gymnasium.make_vec(env_id, env_count, **options)  # type: ignore[arg-type]

    def step_vector_env() -> None:
        envs.reset(seed=0)
        for _ in range(TIMED_STEPS):
            envs.step(np.zeros(env_count, int))

    return step_vector_env


def _prepare_training_step(env_id: str, **options: object) -> Callable[[], object]:
    device = torch.device("cpu")
    config = PolicyTraining(env=env_id, **options).resolve_defaults(device)  # type: ignore[arg-type]
    return partial(config.build_learner(device).step, 0)


def time_steps() -> None:
    """the time of a step with the function, over that with the built-in score"""
    for env_id in ENV_IDS:
        interfaces: dict[str, Callable[..., Callable[[], object]]] = {
            "env": partial(_prepare_env_steps, env_id, 1),
            f"{VECTOR_ENV_COUNT} envs": partial(_prepare_env_steps, env_id, VECTOR_ENV_COUNT),
            "training": partial(_prepare_training_step, env_id),
        }
        for label, prepare in interfaces.items():
            functions = {"built-in": prepare(), "function": prepare(objective=compute_profit)}
            seconds = time_interleaved(functions, repeats=3)
            print_result(f"{env_id}: {label}", f"{seconds['function'] / seconds['built-in']:.1f}")


if __name__ == "__main__":
    run_sections(__doc__, time_steps, compare_stationary, compare_mobile)
