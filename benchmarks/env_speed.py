"""Times the environments through each interface."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

import station_gym
from benchmarks.cities import make_uniform_servers
from benchmarks.harness import measure_seconds, print_result, time_interleaved
from edgegym.files import save_animation
from eua_gym.sb3 import EUAVecEnv
from station_gym.sb3 import StationVecEnv

CANDIDATES: dict[str, Any] = {"observation": "candidates"}
POOL_SIZE = 4096


class Workload(NamedTuple):
    play: Callable[[], Any]
    steps: int


def _print_beside_cartpole(workloads: dict[str, Workload]) -> None:
    workloads = {"CartPole-v1": _make_single_workload("CartPole-v1")} | workloads
    times = time_interleaved({label: workload.play for label, workload in workloads.items()})
    rates = {label: workload.steps / times[label] for label, workload in workloads.items()}
    for label, rate in rates.items():
        print_result(label, f"{rate:>12,.0f} /s  {rate / rates['CartPole-v1']:6.1f} × CartPole")


def _make_single_workload(env_id: str, steps: int = 50_000, **options: Any) -> Workload:
    """Through gymnasium.make, taking the first legal action."""
    env = gymnasium.make(env_id, **options)
    masked = "EUA" in env_id

    def play() -> None:
        observation, _ = env.reset(seed=0)
        for step in range(steps):
            action = observation["action_mask"].argmax() if masked else step & 1
            observation, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                observation, _ = env.reset()

    return Workload(play, steps)


def _make_vector_workload(env: Any, calls: int = 501) -> Workload:
    """calls must span an episode and its reset. Choosing the first legal actions counts too."""
    env.reset()

    def play() -> None:
        for _ in range(calls):
            env.step(env.action_masks().argmax(axis=1))

    return Workload(play, env.num_envs * (calls - 1))


def time_eua_envs() -> None:
    """steps per second, resets included"""
    cases: list[dict[str, Any]] = [{}, {"reward": "dense"}, {"n_users": 50}, CANDIDATES]
    cases += [{"n_users": 20_000, "server_fraction": 1}, {"observe_users": True}]
    workloads = {
        f"make {options or ''}": _make_single_workload("EUA-v0", **options) for options in cases
    }
    pooled = CANDIDATES | {"problem_pool": POOL_SIZE}
    for num_envs, options in ((16, {}), (1024, {}), (1024, CANDIDATES), (1024, pooled)):
        env = gymnasium.make_vec("EUA-v0", num_envs, **options)
        workloads[f"make_vec, {num_envs} envs {options or ''}"] = _make_vector_workload(env)
    workloads["SB3 VecEnv, 1024 envs"] = _make_vector_workload(EUAVecEnv(num_envs=1024))
    _print_beside_cartpole(workloads)


def time_online_envs() -> None:
    """steps per second with the candidate observation, resets included"""
    workloads = {}
    for env_id, calls in (("EUA-v0", 501), ("EUA-Online-v0", 2001), ("EUA-Mobile-v0", 15_000)):
        workloads[f"{env_id}, make"] = _make_single_workload(env_id, **CANDIDATES)
        env = gymnasium.make_vec(env_id, 64, **CANDIDATES)
        workloads[f"{env_id}, make_vec, 64 envs"] = _make_vector_workload(env, calls)
    _print_beside_cartpole(workloads)


def time_server_counts() -> None:
    """candidate steps per second on 65 and 1,464 servers, at the same density of both"""
    workloads = {}
    for n_servers in (65, 1464):
        servers = make_uniform_servers(n_servers)
        options = {"servers": servers, "n_users": n_servers * 500 // 65, **CANDIDATES}
        workloads[f"{n_servers} servers, make"] = _make_single_workload("EUA-v0", **options)
        env = gymnasium.make_vec("EUA-v0", 64, **options)
        workloads[f"{n_servers} servers, make_vec, 64 envs"] = _make_vector_workload(env, 11_262)
    _print_beside_cartpole(workloads)


def time_video() -> None:
    """a frame for each of 500 steps, and the animation file"""
    env: Any = gymnasium.make("EUA-v0", render_mode="rgb_array")
    frames = []

    def play() -> None:
        observation, _ = env.reset(seed=0)
        for _ in range(500):
            observation = env.step(observation["action_mask"].argmax())[0]
            frames.append(env.render())

    print_result("frames", f"{measure_seconds(play, 1, warm=False):.1f} s")
    with tempfile.TemporaryDirectory() as directory:
        save = partial(save_animation, frames, Path(directory) / "episode.gif")
        print_result("GIF", f"{measure_seconds(save, 1, warm=False):.1f} s")


def _sample_station_actions(shape: tuple[int, ...]) -> np.ndarray:
    """One client in six uploads, as under a good policy."""
    rng = np.random.default_rng(0)
    return rng.integers(1, 11, shape) * (rng.random(shape) < 1 / 6)


def _make_parallel_workload(n_clients: int, rounds: int, episodes: int = 1) -> Workload:
    env = station_gym.parallel_env(n_clients=n_clients, max_cycles=rounds)
    actions = _sample_station_actions((rounds, n_clients)).tolist()

    def play() -> None:
        for seed in range(episodes):
            env.reset(seed=seed)
            for row in actions:
                _ = env.step(dict(zip(env.agents, row, strict=True)))

    return Workload(play, n_clients * rounds * episodes)


def _make_batched_workload(num_envs: int, rounds: int, **options: Any) -> Workload:
    env = station_gym.StationVectorEnv(num_envs, max_cycles=rounds, **options)
    actions = _sample_station_actions((rounds, num_envs, env.config.n_clients))

    def play() -> None:
        env.reset(0)
        for row in actions:
            env.step(row)

    return Workload(play, actions.size)


def _make_station_sb3_workload(num_envs: int) -> Workload:
    env = StationVecEnv(num_envs)
    actions = _sample_station_actions((1024, env.num_envs))
    env.reset()

    def play() -> None:
        for row in actions:
            env.step(row)

    return Workload(play, actions.size)


def _make_aec_workload(n_clients: int, turns: int = 40_000) -> Workload:
    env = station_gym.env(n_clients=n_clients)

    def play() -> None:
        env.reset(seed=0)
        for _ in env.agent_iter(turns):
            env.step(None if any(env.last()[2:4]) else 1)

    return Workload(play, turns)


def time_station_envs() -> None:
    """agent-steps per second on the mobile scenario, resets included"""
    _print_beside_cartpole(
        {
            # The workloads take similar times, as the minimum of a shorter one is less noisy.
            "parallel env, 100 clients": _make_parallel_workload(100, 1024, episodes=12),
            "parallel env, 10,000 clients": _make_parallel_workload(10_000, 128),
            "batched env, 32 × 100 clients": _make_batched_workload(32, 1024),
            "batched env, 1 × 10,000 clients": _make_batched_workload(1, 256, n_clients=10_000),
            "batched env, 32 × 100, unequal bandwidths": _make_batched_workload(
                32, 256, bandwidths=(0.2, 0.5)
            ),
            "SB3 VecEnv, 32 × 100 clients": _make_station_sb3_workload(32),
            "AEC env, 100 clients": _make_aec_workload(100),
            "AEC env, 10,000 clients": _make_aec_workload(10_000),
        }
    )
