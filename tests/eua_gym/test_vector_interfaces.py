"""The vector envs with Gymnasium's and Stable-Baselines3's own tools."""

import copy
import io

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from eua_gym.sb3 import EUAVecEnv

SHORT = {"n_users": 30, "n_slots": 10}


def test_online_vector_envs_have_each_envs_slot_and_user():
    singles = [gymnasium.make("EUA-Mobile-v0", **SHORT).unwrapped for _ in range(3)]
    native = gymnasium.make_vec("EUA-Mobile-v0", 3, **SHORT)
    sb3_env = EUAVecEnv("EUA-Mobile-v0", 3, **SHORT)
    native.reset(seed=4)
    sb3_env.seed(4)
    sb3_env.reset()
    for seed, env in enumerate(singles, 4):
        env.reset(seed=seed)
    for _ in range(20):
        actions = native.action_masks().argmax(axis=1)
        native.step(actions)
        sb3_env.step(actions)
        for env, action in zip(singles, actions, strict=True):
            env.step(action)
        for name in ("slot", "current_user"):
            expected = [getattr(env, name) for env in singles]
            assert list(native.get_attr(name)) == sb3_env.get_attr(name) == expected


@pytest.mark.parametrize(
    "options",
    [{"autoreset_mode": "SameStep"}, {"device": "cpu"}, {"vectorization_mode": "sync"}],
)
def test_sb3_env_refuses_options_that_it_cannot_follow(options):
    with pytest.raises(ValueError, match="Stable-Baselines3"):
        EUAVecEnv(num_envs=2, **options)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_episode_statistics_of_a_torch_env(mode):
    queues = []
    for device in (None, "cpu"):
        env = gymnasium.make_vec("EUA-v0", 3, device=device, autoreset_mode=mode, n_users=5)
        recorder = RecordEpisodeStatistics(env)
        recorder.reset(seed=0)
        for _ in range(12):
            recorder.step(np.asarray(env.action_masks()).argmax(axis=1))
        queues.append((list(recorder.return_queue), list(recorder.length_queue)))
    assert queues[0] == queues[1] and len(queues[0][0]) == 6


def test_a_torch_envs_rewards_are_ordinary_tensors_to_torch():
    env = gymnasium.make_vec("EUA-v0", 2, device="cpu", reward="dense")
    env.reset(seed=0)
    _, rewards, terminated, _, _ = env.step(env.action_masks().byte().argmax(dim=1))
    file = io.BytesIO()
    torch.save(rewards, file)
    file.seek(0)
    results = [rewards * ~terminated, np.float64(1) * rewards, copy.deepcopy(rewards)]
    for result in (*results, torch.load(file)):
        assert type(result) is torch.Tensor and result.equal(rewards)
