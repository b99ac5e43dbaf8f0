import gymnasium
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

import agents
from agents.dsam.model import DSAM, DSAMModelConfig
from agents.dsam.sb3 import DSAMPolicy
from agents.reinforce.policy import PolicyAgent
from agents.seeds import Stream, make_rng
from eua_gym import Scenario, score
from eua_gym.sb3 import EUAVecEnv
from station_gym import StationVectorEnv
from station_gym.sb3 import OccupiedSlotBuffer, StationVecEnv


def test_eua_vec_env_matches_dummy_vec_env():
    options = {"n_users": 6, "reward": "dense"}
    both = (
        EUAVecEnv("EUA-v0", 3, **options),
        DummyVecEnv([lambda: gymnasium.make("EUA-v0", **options)] * 3),
    )
    for env in both:
        env.seed(4)
    np.testing.assert_equal(*(dict(env.reset()) for env in both))
    for _ in range(15):
        masks = [np.stack(env.env_method("action_masks")) for env in both]
        np.testing.assert_equal(*masks)
        actual, expected = (env.step(masks[0].argmax(1)) for env in both)
        np.testing.assert_equal(actual[:3], expected[:3])
        if actual[2][0]:
            np.testing.assert_equal(actual[3], expected[3])


def test_dsam_policy_is_dsam_and_survives_saving(tmp_path):
    model = MaskablePPO(
        DSAMPolicy, EUAVecEnv(num_envs=2, n_users=16), n_steps=16, batch_size=16, seed=0
    )
    before = model.policy.mlp_extractor.decoder.key.weight.clone()
    model.learn(32).save(tmp_path / "model")
    networks = model.policy.mlp_extractor
    assert not torch.equal(before, networks.decoder.key.weight)
    clone = DSAM(DSAMModelConfig(encoder="linear"))
    clone.encoder[0], clone.decoder = networks.encoder.cpu(), networks.decoder.cpu()
    agent, instance = (
        agents.as_agent(MaskablePPO.load(tmp_path / "model")),
        Scenario(n_users=80).sample(0),
    )
    assert (agent.allocate(instance) == PolicyAgent(clone).allocate(instance)).all()
    assert agent.illegal_actions == 0


def test_a_model_without_masks_has_its_illegal_actions_counted():
    agent = agents.as_agent(PPO("MultiInputPolicy", gymnasium.make("EUA-v0"), seed=0))
    allocation = agent.allocate(Scenario(n_users=30).sample(0))
    assert 0 < agent.illegal_actions <= (allocation == -1).sum()


@pytest.mark.parametrize(
    "options", [{"scenario": "uniform"}, {"departure_rate": 0.1, "max_cycles": 12}]
)
def test_station_vec_env_distinguishes_departure_from_truncation(options):
    env = StationVecEnv(2, n_clients=6, **options)
    native = StationVectorEnv(2, n_clients=6, **options)
    env.seed(3)
    observations = env.reset()
    step = native.reset(3)
    for _ in range(30):
        assert (observations == step.observations.reshape(12, -1)).all()
        assert env.action_masks().any(1).all()
        present = step.clients.ravel() >= 0
        observations, rewards, done, infos = env.step(np.ones(12, int))
        step = native.step(np.ones((2, 6), int))
        assert rewards == pytest.approx(step.rewards.ravel())
        for slot in np.flatnonzero(present):
            left = step.departed.ravel()[slot]
            assert done[slot] == (left or native.truncated)
            assert infos[slot].get("TimeLimit.truncated", False) == (native.truncated and not left)
        assert not done[~present].any()
        step = native.reset() if native.truncated else step


def list_stay_lengths(env):
    """Return the rounds that each client of the running simulations spends in its slot."""
    lengths = []
    for trace in env.native.simulator.traces:
        departures = trace.clients["departure"].clip(max=trace.last_round)
        lengths += (departures - trace.clients["arrival"]).tolist()
    return lengths


def test_vec_monitor_reports_each_clients_stay(tmp_path):
    env = StationVecEnv(2, n_clients=6, scenario="uniform")
    monitor = VecMonitor(env, str(tmp_path / "monitor.csv"))
    monitor.seed(0)
    monitor.reset()
    expected_lengths = []
    episodes = []
    total_reward = 0.0
    for _ in range(2):
        expected_lengths += list_stay_lengths(env)
        for _ in range(env.native.simulator.last_round):
            _, rewards, _, infos = monitor.step(np.ones(12, int))
            episodes += [info["episode"] for info in infos if "episode" in info]
            total_reward += rewards.sum()
    monitor.close()
    assert sorted(episode["l"] for episode in episodes) == sorted(expected_lengths)
    assert sorted(load_results(str(tmp_path))["l"]) == sorted(expected_lengths)
    assert sum(episode["r"] for episode in episodes) == pytest.approx(total_reward, rel=1e-5)


def test_simulation_that_ends_early_has_only_empty_slots():
    env = StationVecEnv(6, n_clients=520, n_stations=1, scenario="poisson", arrival_gap=1.97)
    env.seed(0)
    observations = env.reset()
    assert {trace.last_round for trace in env.native.simulator.traces} == {1024, 1040}
    expected_count = sum(list_stay_lengths(env))
    mask_count = 0
    observation_count = 0
    for _ in range(1040):
        mask_count += env.action_masks()[:, 1].sum()
        observation_count += observations.any(axis=1).sum()
        observations = env.step(np.zeros(env.num_envs, int))[0]
    assert mask_count == observation_count == expected_count


def test_maskable_ppo_on_stations_repeats_with_a_seed():
    def train_weights():
        env = StationVecEnv(n_clients=8, scenario="poisson")
        return (
            MaskablePPO("MlpPolicy", env, n_steps=24, batch_size=48, seed=0)
            .learn(192)
            .policy.state_dict()
        )

    torch.testing.assert_close(train_weights(), train_weights(), atol=0, rtol=0)


def test_eua_vec_env_has_per_env_options_attributes_and_episode_ends():
    env = EUAVecEnv("EUA-v0", 2, observation="candidates", render_mode="rgb_array")
    instances = [Scenario(n_users=count).sample(0) for count in (2, 3)]
    env.set_options([{"instance": instance} for instance in instances])
    env.reset()
    assert env.get_attr("instance") == instances and env.get_attr("instance", 1) == instances[1:]
    assert [env.step(np.zeros(2, int))[2].tolist() for _ in range(3)] == [
        [False] * 2,
        [True, False],
        [False, True],
    ]
    env.set_attr("tag", "a")
    env.set_attr("tag", "b", [1])
    assert env.get_attr("tag") == ["a", "b"] and not env.has_attr("missing")
    assert env.env_method("action_masks", indices=[1])[0].tolist() == env.action_masks()[1].tolist()
    assert env.render().shape == (2 * 640, 900, 3)
    with pytest.raises(AttributeError, match="cannot be set"):
        env.set_attr("utilization_weight", 1)


def test_station_vec_env_excludes_empty_slots_and_renders():
    env = StationVecEnv(n_clients=8, scenario="uniform", render_mode="rgb_array")
    model = MaskablePPO(
        "MlpPolicy", env, n_steps=16, seed=0, rollout_buffer_class=OccupiedSlotBuffer
    ).learn(128)
    (batch,) = model.rollout_buffer.get()
    assert len(model.ep_info_buffer) == 8 and (batch.observations[:, 0] > 0).all()
    assert sum(episode["l"] for episode in model.ep_info_buffer) == len(batch.actions) < 128
    assert env.render().shape == (480, 1100, 3) and len(env.get_images()) == 8


def test_recurrent_model_keeps_its_state_between_steps():
    class CountingModel:
        calls = []

        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            self.calls.append((state, bool(episode_start[0])))
            return np.int64(65), (state or 0) + 1

    agent = agents.as_agent(CountingModel())
    for _ in range(2):
        agent.allocate(Scenario(n_users=3).sample(0))
    assert CountingModel.calls == [(None, True), (1, False), (2, False)] * 2


def test_saved_model_is_loaded_only_if_named_as_one(tmp_path):
    model = MaskablePPO("MultiInputPolicy", EUAVecEnv(num_envs=2, observation="candidates"), seed=0)
    model.save(path := tmp_path / "model.zip")
    with pytest.raises(ValueError, match="name it as sb3:"):
        agents.load(path)
    rows = agents.evaluate(
        {"saved": f"sb3:MaskablePPO:{path}", "live": model}, instances=4, n_users=30
    ).rows
    assert (
        rows["reward"][:4].tolist() == rows["reward"][4:].tolist()
        and not rows["illegal_actions"].any()
    )
    instance = Scenario(n_users=30).sample(make_rng(Stream.TEST, 0, 1, 2))
    assert score(instance, agents.as_agent(model).allocate(instance)).reward == rows["reward"][2]


def test_dsam_policy_clips_its_inputs():
    policy = MaskablePPO(DSAMPolicy, EUAVecEnv(num_envs=1, capacity_mean=1e12)).policy
    observation = policy.obs_to_tensor(
        gymnasium.make("EUA-v0", capacity_mean=1e12).reset(seed=0)[0]
    )[0]
    assert policy.extract_features(observation).max() == 1e6
