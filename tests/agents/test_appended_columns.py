"""A policy that was trained before columns were appended gets the columns of its training."""

import gymnasium
import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import agents
from agents.training.checkpoints import Checkpoint
from eua_gym import Trace
from eua_gym.observation import create_candidate_spaces
from tests.golden.recordings_0_2 import RELEASE_FIXTURES, SMALL_TRACE, Scorer

RELEASED_COLUMNS = 28
RELEASED_WEIGHTS = str(RELEASE_FIXTURES / "online.safetensors")
TRAINING = {"steps": 1, "batch_size": 1, "samples": 2, "validation_instances": 1} | SMALL_TRACE
TRAINING |= {"device": "cpu", "progress": False}


def make_env():
    return gymnasium.make("EUA-Online-v0", observation="candidates", **SMALL_TRACE)


def make_released_env():
    return gymnasium.wrappers.TransformObservation(
        make_env(),
        lambda values: values | {"candidates": values["candidates"][:, :RELEASED_COLUMNS]},
        gymnasium.spaces.Dict(create_candidate_spaces(16, RELEASED_COLUMNS, 12)),
    )


def record_actions(select_action, env):
    observation, _ = env.reset(seed=0)
    actions = []
    terminated = False
    while not terminated:
        actions.append(int(select_action(observation)))
        observation, _, terminated, _, _ = env.step(actions[-1])
    assert len(set(actions)) > 2
    return actions


def test_sb3_model_and_its_normalizer_get_their_columns():
    normalizer = VecNormalize(DummyVecEnv([make_released_env]), norm_obs_keys=["candidates"])
    normalizer.reset()
    model = MaskablePPO("MultiInputPolicy", normalizer, seed=0, device="cpu")

    def predict_action(observation):
        inputs = normalizer.normalize_obs(observation)
        mask = observation["action_mask"] > 0
        return model.predict(inputs, deterministic=True, action_masks=mask)[0]

    expected = record_actions(predict_action, make_released_env())
    assert record_actions(agents.as_agent(model).act, make_env()) == expected
    function = agents.as_agent(
        lambda inputs: inputs["candidates"].shape[1],
        normalizer=normalizer,
        observation="candidates",
    )
    assert function.act(make_env().reset()[0]) == RELEASED_COLUMNS


def test_own_module_keeps_its_columns_when_loaded_resumed_or_used_as_init(tmp_path):
    run = agents.train_policy(
        Scorer, "EUA-Online-v0", out=tmp_path / "a", candidate_columns=RELEASED_COLUMNS, **TRAINING
    )
    for path in run.glob("*.safetensors"):
        checkpoint = Checkpoint.read(path)
        del checkpoint.config["candidate_columns"]  # Release 0.2.0 stored only the shapes.
        checkpoint.save(path)
    agents.train_policy(Scorer, "EUA-Online-v0", out=run, resume=True, **TRAINING)
    tuned = agents.train_policy(
        Scorer, "EUA-Online-v0", out=tmp_path / "b", init=str(run), **TRAINING
    )
    assert Checkpoint.read(tuned).weights["rows.weight"].shape == (4, RELEASED_COLUMNS)

    agent = agents.load(run, policy=Scorer)
    assert record_actions(agent.act, make_env()) == record_actions(agent.act, make_released_env())
    trace = make_env().unwrapped.scenario.sample(0)
    reward = agents.evaluate([agent], "EUA-Online-v0", [trace]).rows["reward"].item()
    assert reward == pytest.approx(agents.run_episode(agent, make_env(), seed=0).total_reward)


def test_mlp_starts_further_columns_with_zero_weights(tmp_path):
    options = TRAINING | {"width": 64, "init": RELEASED_WEIGHTS, "learning_rate": 1e-30}
    run = agents.train_policy("mlp", "EUA-Online-v0", out=tmp_path, candidate_columns=30, **options)
    agent = agents.load(run)
    weight = Checkpoint.read(run).weights["network.0.weight"]
    torch.testing.assert_close(weight[:, RELEASED_COLUMNS:30], torch.zeros(64, 2))
    np.testing.assert_equal(
        record_actions(agent.act, make_env()),
        record_actions(agents.load(RELEASED_WEIGHTS).act, make_env()),
    )


def test_more_columns_than_the_env_has_are_an_error(tmp_path):
    with pytest.raises(ValueError, match=r"candidate_columns is 99.* EUA-Online-v0 has 37 columns"):
        agents.train_policy("mlp", "EUA-Online-v0", out=tmp_path, candidate_columns=99, **TRAINING)


def make_trace_with_features(**features):
    users = [[0, 0, 1], [5, 0, 1], [9, 0, 1]]
    servers = [[0, 0, 100, 2], [20, 0, 100, 5]]
    return Trace(users, servers, [0, 1, 1], [3, 2, 2], **features)


def test_online_mlp_trains_on_features_and_starts_new_ones_with_zero_weights(tmp_path):
    def train_mlp(name, init, **features):
        trace = make_trace_with_features(**features)
        options = TRAINING | {"init": init, "learning_rate": 1e-30}
        options = {key: value for key, value in options.items() if key not in SMALL_TRACE}
        run = agents.train_policy(
            "mlp", "EUA-Online-v0", generator=lambda rng: trace, out=tmp_path / name, **options
        )
        return Checkpoint.read(run).weights["network.0.weight"]

    server_features = [[7, 1], [8, 3]]
    first = train_mlp("first", None, server_features=server_features)
    init = str(tmp_path / "first")
    second = train_mlp(
        "second", init, user_features=[[1], [2], [4]], server_features=server_features
    )
    expected = torch.cat([first[:, :-2], torch.zeros(len(first), 1), first[:, -2:]], dim=1)
    torch.testing.assert_close(second, expected)
    with pytest.raises(ValueError, match=r"init was trained with 2 server_features.* has 0"):
        train_mlp("third", init)
