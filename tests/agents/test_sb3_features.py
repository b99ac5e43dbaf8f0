"""A Stable-Baselines3 model gets the features of its training, and no others."""

import gymnasium
import numpy as np
import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import agents
from eua_gym import Instance, Scenario

BASE_INSTANCE = Scenario.of("EUA-v0", n_users=20).sample(0)


def create_instance(user_feature_count=0, server_feature_count=0):
    features = {}
    if user_feature_count:
        features["user_features"] = np.ones((BASE_INSTANCE.n_users, user_feature_count))
    if server_feature_count:
        features["server_features"] = np.ones((BASE_INSTANCE.n_servers, server_feature_count))
    return Instance(BASE_INSTANCE.users, BASE_INSTANCE.servers, **features)


def make_env(instance, observation="candidates"):
    return gymnasium.make("EUA-v0", instance=instance, observation=observation)


@pytest.mark.parametrize("is_normalized", [False, True])
@pytest.mark.parametrize("observation", ["candidates", "servers"])
@pytest.mark.parametrize("user_feature_count", [0, 2])
def test_further_features_do_not_change_the_result(user_feature_count, observation, is_normalized):
    training_instance = create_instance(user_feature_count)
    envs = DummyVecEnv([lambda: make_env(training_instance, observation)])
    if is_normalized:
        envs = VecNormalize(envs, norm_obs_keys=[observation])
    model = MaskablePPO("MultiInputPolicy", envs, seed=0, device="cpu")
    expected = agents.run_episode(model, make_env(training_instance, observation), seed=0)

    instance = create_instance(2, 3)
    result = agents.run_episode(agents.as_agent(model), make_env(instance, observation), seed=0)
    assert result.total_reward == expected.total_reward
    rows = agents.evaluate({"model": model}, "EUA-v0", [instance] * 2).rows
    assert rows["reward"].tolist() == pytest.approx([expected.total_reward] * 2)


@pytest.mark.parametrize(
    ("feature_counts", "message"),
    [
        ((0, 0), "trained with 2 columns of user_features, and the env's problems have 0"),
        ((2, 0), "trained with 1 column of server_features, and the env's problems have 0"),
        ((3, 1), "trained with 2 columns of user_features, and the env's problems have 3"),
    ],
)
def test_missing_or_different_features_are_an_error(feature_counts, message):
    model = MaskablePPO("MultiInputPolicy", make_env(create_instance(2, 1)), device="cpu")
    instance = create_instance(*feature_counts)
    with pytest.raises(ValueError, match=message):
        agents.run_episode(model, make_env(instance), seed=0)
    with pytest.raises(ValueError, match=message):
        agents.evaluate({"model": model}, "EUA-v0", [instance])
