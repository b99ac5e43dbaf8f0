import json

import numpy as np
import pandas as pd
import pytest
import safetensors
import torch
from torch import nn

import agents
from agents.cli import main
from agents.dsam.training import DSAMTraining
from agents.graph.config import GraphTraining
from agents.mlp import MLPPolicy
from agents.reinforce.rollout import sample_actions
from agents.seeds import Stream, make_rng
from agents.training import train
from eua_gym import HotspotGenerator, LinearObjective, Scenario

GENERATOR, OBJECTIVE = HotspotGenerator(n_users=60), LinearObjective(distance_cost=0.01)
SMALL = {"validation_instances": 16, "progress": False}


class LinearPolicy(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.layer = nn.Linear(observation_space["candidates"].shape[1], 1)
        self.scale = nn.Parameter(torch.tensor(1.0))

    def forward(self, observation):
        return nn.functional.pad(self.scale * self.layer(observation["candidates"])[..., 0], (0, 1))


class WrongShapePolicy(LinearPolicy):
    def forward(self, observation):
        return super().forward(observation)[:, :-1]


class NaNPolicy(LinearPolicy):
    def forward(self, observation):
        return super().forward(observation) * torch.nan


def compute_negative_distance(instance, allocation):
    return (allocation >= 0).mean() - instance.compute_distances(allocation).mean() / 90


def get_improvement(run):
    rewards = pd.read_csv(run / "log.csv")["validation/reward"]
    return rewards.iloc[-1] - rewards.iloc[0]


@pytest.mark.parametrize(
    ("objective", "baseline"),
    [(OBJECTIVE, None), (OBJECTIVE, "scst"), (OBJECTIVE, "ema"), (compute_negative_distance, None)],
)
def test_module_learns_and_reloads(objective, baseline, tmp_path):
    problem = {"generator": GENERATOR, "objective": objective}
    settings = {"steps": 30, "learning_rate": 0.1, "baseline": baseline, "out": tmp_path}
    run = agents.train_policy(LinearPolicy, **settings, **problem, **SMALL)
    assert get_improvement(run) > 0.02
    with safetensors.safe_open(run / "best.safetensors", "pt") as file:
        assert "test_train_policy" not in json.dumps(file.metadata())
    with pytest.raises(ValueError, match="pass its class"):
        agents.load(run)
    agent, instances = (
        agents.load(run, policy=LinearPolicy),
        [Scenario(generator=GENERATOR).sample(s) for s in range(3)],
    )
    rewards = agents.evaluate([agent], instances=instances, objective=objective).rows["reward"]
    assert rewards.tolist() == [objective(one, agent.allocate(one)) for one in instances]


@pytest.mark.parametrize("config_type", [DSAMTraining, GraphTraining])
@pytest.mark.parametrize("objective", [OBJECTIVE, compute_negative_distance])
def test_fused_trainers_take_a_generator_and_an_objective(config_type, objective, tmp_path):
    run = train(
        config_type(generator=GENERATOR, objective=objective, steps=2, out=tmp_path, **SMALL)
    )
    instances = list(map(GENERATOR, (make_rng(Stream.VALIDATION, 0, index) for index in range(16))))
    expected = (
        agents.evaluate([run], instances=instances, objective=objective).rows["reward"].mean()
    )
    log = pd.read_csv(run / "log.csv").rename(columns={"validation/scenario": "env"})
    best = log.loc[log["validation/reward"].idxmax()]
    assert best.get("env", best["validation/reward"]) == pytest.approx(expected, abs=1e-3)


class CloudBiasedPolicy(MLPPolicy):
    """It starts by serving nobody, where some random weights already score near the optimum."""

    def __init__(self, observation_space):
        super().__init__(observation_space)
        nn.init.constant_(self.network[-1].bias, -0.2)


def test_module_learns_online(tmp_path):
    options = {"n_users": 150, "n_slots": 20, "server_fraction": 0.1, "server_cost": 1}
    run = agents.train_policy(
        CloudBiasedPolicy, "EUA-Mobile-v0", steps=8, out=tmp_path, **options, **SMALL
    )
    assert get_improvement(run) > 0.4


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (WrongShapePolicy, r"WrongShapePolicy.forward must return .*17\), got shape \(\d+, 16\)"),
        (NaNPolicy, "NaNPolicy.forward returned a NaN"),
        (nn.Identity, "Identity must return a torch.nn.Module with trainable"),
    ],
)
def test_bad_module_is_named(policy, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        agents.train_policy(policy, steps=1, n_users=20, out=tmp_path, **SMALL)


def test_command_line_takes_a_module_a_generator_and_an_objective(tmp_path, capsys):
    problem = [
        "--set",
        f"generator={__name__}:GENERATOR",
        "--set",
        "objective=eua_gym:LinearObjective(1, 2, 0.01)",
    ]
    main(["train", f"{__name__}:LinearPolicy", "--steps", "2", "--out", str(tmp_path), *problem])
    agent = f"mine={tmp_path},policy={__name__}:LinearPolicy"
    main(["evaluate", agent, agent, "nearest", "--instances", "2", "--jobs", "1", *problem])
    assert "over instances and training seeds" in capsys.readouterr().out


def test_sampler_follows_the_masked_softmax():
    count = 20_000
    logits = np.tile(np.log([1, 50, 3, 4], dtype=np.float32), (count, 1))
    masks = np.tile(np.array([1, 0, 1, 1], np.int8), (count, 1))
    actions = np.zeros(count, np.int64)
    log_probs = np.zeros(count, np.float32)
    sample_actions(0, count, logits, masks, np.arange(count), actions.copy(), actions, log_probs)
    probabilities = np.array([1, 0, 3, 4]) / 8
    assert np.bincount(actions) / count == pytest.approx(probabilities, abs=0.01)
    assert np.exp(log_probs) == pytest.approx(probabilities[actions], rel=1e-5)
