"""Runs under `make test-integrations`, which installs these libraries."""

import gymnasium
import numpy as np
import pytest

import station_gym
from tests.conftest import ROOT

pytest.importorskip("torchrl")
SCENARIOS = [
    {"scenario": "mobile", "max_cycles": 50, "departure_rate": 0.05},
    {"scenario": "poisson"},
]


@pytest.mark.parametrize("name", ["torchrl_ppo", "tianshou_ppo"])
def test_example(name, run_python):
    output = run_python(
        ROOT / "examples" / f"{name}.py", "--iterations", 2, "--num-envs", 4, "--n-users", 100
    )
    assert 0.5 < float(output.split("iteration 2: mean return ")[1]) < 0.8


@pytest.mark.parametrize("options", SCENARIOS)
def test_torchrl_plays_a_whole_station_episode(options):
    from torchrl.envs import PettingZooWrapper

    env = station_gym.parallel_env(n_clients=25, fixed_agents=True, **options)
    rollout = PettingZooWrapper(env, categorical_actions=True, seed=0).rollout(1000)
    assert len(rollout) == 50 and rollout["next", "done"][-1].all()
    total = rollout["next", "slot", "reward"].sum().item()
    assert total == pytest.approx(env.metrics().series["reward"].sum(), rel=1e-4)


@pytest.mark.parametrize("options", SCENARIOS)
def test_supersuit_plays_a_whole_station_episode(options):
    import supersuit

    env = station_gym.parallel_env(n_clients=25, fixed_agents=True, **options)
    envs = supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(env), 2)
    envs.reset(seed=0)
    truncations = [envs.step(np.ones(50, int))[3].all() for _ in range(60)]
    assert np.flatnonzero(truncations).tolist() == [49]


def test_tianshou_wraps_the_station_env():
    from tianshou.env import PettingZooEnv

    env = PettingZooEnv(station_gym.env(n_clients=3, scenario="poisson", fixed_agents=True))
    env.reset(seed=0)
    assert [env.step(1)[3] for _ in range(18)] == [False] * 17 + [True]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("env_id", ["eua_gym:EUA-v0", "eua_gym:EUA-Mobile-v0"])
def test_minari_records_episodes_with_infos(env_id, tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(
        gymnasium.make(env_id, n_users=20, observation="candidates"), record_infos=True
    )
    observation, terminated = env.reset(seed=0)[0], False
    while not terminated:
        observation, _, terminated, _, info = env.step(observation["action_mask"].argmax())
    (episode,) = env.create_dataset("eua/test-v0").iterate_episodes()
    assert episode.infos["reward"][-1] == info["reward"] == pytest.approx(episode.rewards.sum())
