"""Times workloads for benchmarks.release. It uses only the public names of release 0.1.0.

It reads a workload's name from each line of stdin, and prints that workload's seconds.
"""

import sys
import time
from collections.abc import Callable
from functools import cache, partial

import gymnasium
import numpy as np

import agents
import eua_gym
import station_gym

type Workload = Callable[[], object]
EPISODE_STEPS = 500
UPLOAD_SHARE = 1 / 6  # As under a good policy.


def prepare_single_env() -> Workload:
    env = gymnasium.make("EUA-v0")

    def play_episodes() -> None:
        for seed in range(20):
            observation, _ = env.reset(seed=seed)
            for _ in range(EPISODE_STEPS):
                observation = env.step(observation["action_mask"].argmax())[0]

    return play_episodes


def prepare_vector_env(num_envs: int) -> Workload:
    env = gymnasium.make_vec("EUA-v0", num_envs)

    def play_episode() -> None:
        observations, _ = env.reset(seed=0)
        for _ in range(EPISODE_STEPS):
            observations = env.step(observations["action_mask"].argmax(axis=1))[0]

    return play_episode


def _sample_station_actions(shape: tuple[int, ...]) -> np.ndarray:
    rng = np.random.default_rng(0)
    return rng.integers(1, 11, shape) * (rng.random(shape) < UPLOAD_SHARE)


def prepare_parallel_env(n_clients: int, rounds: int) -> Workload:
    env = station_gym.parallel_env(n_clients=n_clients, max_cycles=rounds)
    actions = _sample_station_actions((rounds, n_clients)).tolist()

    def play_episode() -> None:
        env.reset(seed=0)
        for row in actions:
            env.step(dict(zip(env.agents, row, strict=True)))

    return play_episode


def prepare_batched_env(num_envs: int, n_clients: int, rounds: int) -> Workload:
    env = station_gym.StationVectorEnv(num_envs, n_clients=n_clients, max_cycles=rounds)
    actions = _sample_station_actions((rounds, num_envs, n_clients))

    def play_episode() -> None:
        env.reset(0)
        for row in actions:
            env.step(row)

    return play_episode


def prepare_agent(name: str, n_users: int, instance_count: int) -> Workload:
    agent = agents.load(name)
    scenario = eua_gym.Scenario(n_users=n_users)
    if n_users > 1000:
        scenario = eua_gym.Scenario(n_users=n_users, server_fraction=1, capacity_mean=350)
    instances = [scenario.sample(seed) for seed in range(instance_count)]
    return lambda: [agent.allocate(eua_gym.Instance(one.users, one.servers)) for one in instances]


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "EUA-v0": prepare_single_env,
    "EUA-v0, 16 envs": partial(prepare_vector_env, 16),
    "EUA-v0, 1,024 envs": partial(prepare_vector_env, 1024),
    "station parallel env, 100 clients": partial(prepare_parallel_env, 100, 1024),
    "station parallel env, 10,000 clients": partial(prepare_parallel_env, 10_000, 16),
    "station batched env, 32 × 100": partial(prepare_batched_env, 32, 100, 512),
    "station batched env, 1 × 10,000": partial(prepare_batched_env, 1, 10_000, 128),
    "mcf, 500 users": partial(prepare_agent, "mcf", 500, 200),
    "mcf, 10,000 users": partial(prepare_agent, "mcf", 10_000, 20),
    "dsam, 500 users": partial(prepare_agent, "dsam", 500, 30),
    "dsam, 10,000 users": partial(prepare_agent, "dsam", 10_000, 1),
    "graph, 100 users": partial(prepare_agent, "graph", 100, 15),
    "graph, 500 users": partial(prepare_agent, "graph", 500, 15),
    "graph, 10,000 users": partial(prepare_agent, "graph", 10_000, 3),
    "search, 100 users": partial(prepare_agent, "search", 100, 8),
    "search, 500 users": partial(prepare_agent, "search", 500, 4),
    "search, 10,000 users": partial(prepare_agent, "search", 10_000, 1),
    "ga, 100 users": partial(prepare_agent, "ga", 100, 1),
}


@cache
def get_workload(name: str) -> Workload:
    return WORKLOADS[name]()


def main() -> None:
    for line in sys.stdin:
        workload = get_workload(line.strip())
        start_time = time.perf_counter()
        workload()
        print(time.perf_counter() - start_time, flush=True)


if __name__ == "__main__":
    main()
