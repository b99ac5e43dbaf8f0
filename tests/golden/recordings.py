"""Records released behavior through released interfaces only.

`python -m tests.golden.recordings` at commit ea7248c wrote fixtures/recordings.json. Never
regenerate it: a released env id keeps its dynamics.
"""

import json
import zlib
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

import agents
import eua_gym
import station_gym

FIXTURES = Path(__file__).parent / "fixtures"


def compute_checksum(array):
    return zlib.crc32(np.ascontiguousarray(array, np.int64).data)


def compute_weighted_sum(array):
    """A sum that depends on the position of each element, and tolerates rounding."""
    values = np.ravel(array).astype(float)
    return float(values @ np.cos(np.arange(len(values))))


def record_eua_episodes(env_id, **options):
    env, rng, values = gymnasium.make(env_id, **options), np.random.default_rng(0), []
    for seed in (0, None, 7):
        observation, info = env.reset(seed=seed)
        observations, rewards, terminated = [observation], [], False
        while not terminated:
            mask = observation["action_mask"] | (rng.random() < 0.05)
            action = rng.choice(np.flatnonzero(mask))
            observation, reward, terminated, _, info = env.step(action)
            observations.append(observation)
            rewards.append(reward)
        instance = env.unwrapped.instance
        arrays = [instance.users, instance.servers, rewards, env.unwrapped.allocation]
        arrays += [[row[key] for row in observations] for key in sorted(observation)]
        values += map(compute_weighted_sum, arrays)
        keys = ("allocated", "servers_used", "utilization", "reward", "illegal_actions")
        values += [info[key] for key in keys]
    return values


def record_station_episodes(**options):
    env, rng, values = station_gym.parallel_env(**options), np.random.default_rng(0), []
    for seed in (0, None):
        observations, _ = env.reset(seed=seed)
        rows, rewards, flags = [], [], []
        while env.agents:
            actions = rng.integers(4, size=len(env.agents)) * (rng.random(len(env.agents)) < 0.3)
            observations, reward, terminated, truncated, _ = env.step(
                dict(zip(env.agents, actions, strict=True))
            )
            for agent in sorted(observations):
                rows.append(np.concatenate(list(observations[agent].values())))
                rewards.append(reward[agent])
                flags.append([int(agent[7:]), terminated[agent], truncated[agent]])
        values += map(compute_weighted_sum, (rows, rewards, flags, env.state()))
        metrics = env.metrics()
        values += [metrics.alpha, metrics.gamma, metrics.deadline_misses, metrics.mean_reward]
    return values


def record_test_suite(name, env, metric, **options):
    return agents.evaluate([name], env, 3, **options).rows[metric].tolist()


def record_allocations(source, **options):
    agent, scenario = agents.load(source, **options), eua_gym.Scenario.of("EUA-v0", n_users=200)
    return [compute_checksum(agent.allocate(scenario.sample(seed))) for seed in range(8)]


def record_station_actions(source):
    checksums = []
    for seed in range(8):
        env, agent = station_gym.parallel_env(n_clients=12, max_cycles=40), agents.load(source)
        observations, history = env.reset(seed=seed)[0], []
        while env.agents:
            actions = agent.act({client: observations[client] for client in env.agents})
            observations = env.step(actions)[0]
            history += actions.values()
        checksums.append(compute_checksum(history))
    return checksums


UNEQUAL = {"bandwidths": (0.1, 0.45, 0.8), "capacity": (1, 0.5, 0.3), "laxities": (1, 3, 12, 70)}
DYNAMICS = {
    "EUA-v0": partial(record_eua_episodes, "EUA-v0"),
    "EUA-Melbourne-v0": partial(record_eua_episodes, "EUA-Melbourne-v0"),
    "EUA-v0, options": partial(
        record_eua_episodes,
        "EUA-v0",
        **{"n_users": 90, "server_fraction": 0.2, "capacity_mean": 12, "utilization_weight": 0.8},
        **{"reward": "dense", "mask": "coverage", "order": "arrival", "observe_users": True},
    ),
    **{
        f"station, {scenario}": partial(record_station_episodes, scenario=scenario, max_cycles=300)
        for scenario in station_gym.SCENARIOS
    },
    "station, options": partial(
        record_station_episodes, n_stations=3, max_cycles=99, reward="congestion", **UNEQUAL
    ),
    "EUA test suite": partial(record_test_suite, "mcf", "EUA-v0", "reward"),
    "station test suite": partial(record_test_suite, "always", "station", "mean_reward"),
}
ACTIONS = {
    **{
        name: partial(record_allocations, name)
        for name in ("random", "greedy", "mcf", "droeua", "dsam", "dsam-melbourne")
    },
    "ga": partial(record_allocations, "ga", generations=20),
    "dsam, beam": partial(record_allocations, "dsam", decoding="beam"),
    "dsam, sample": partial(record_allocations, "dsam", decoding="sample"),
    "released graph": partial(record_allocations, FIXTURES / "graph.safetensors"),
    "released ippo": partial(record_station_actions, FIXTURES / "ippo.safetensors"),
    **{name: partial(record_station_actions, name) for name in ("deadline", "cpr-linear")},
    "dsam run": partial(record_allocations, FIXTURES / "dsam-run"),
    "graph run": partial(record_allocations, FIXTURES / "graph-run"),
    "ippo run": partial(record_station_actions, FIXTURES / "ippo-run"),
}

if __name__ == "__main__":
    recordings = {name: record() for name, record in (DYNAMICS | ACTIONS).items()}
    lines = [f"{json.dumps(name)}: {json.dumps(values)}" for name, values in recordings.items()]
    (FIXTURES / "recordings.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
