"""The baselines that fit any objective: cloud and marginal-gain."""

import gymnasium
import numpy as np
import pytest

import agents
import eua_gym
from agents.cli import main
from eua_gym import Instance, LinearObjective
from eua_gym.core.objectives import UtilizationObjective
from tests.oracles.static import (
    allocate_by_best_action,
    compute_power_profit,
    sample_small_instance,
)

# Two users that both fit on the one server, and a third out of its range.
INSTANCE = Instance([[0, 0, 1], [1, 0, 1], [50, 0, 1]], [[0, 0, 10, 5]])


def count_cloud_users(instance, allocation):
    return float((allocation < 0).sum())


@pytest.mark.parametrize(("cloud", "illegal_count"), [("always", 0), ("last_resort", 2)])
def test_cloud_serves_nobody_even_if_it_is_masked(cloud, illegal_count):
    options = {"instance": INSTANCE, "objective": count_cloud_users, "cloud": cloud}
    results = agents.evaluate(["cloud"], **options)
    row = results.rows.iloc[0]
    episode = agents.run_episode("cloud", gymnasium.make("EUA-v0", **options))
    assert (row.reward, row.allocated, row.illegal_actions) == (3, 0, illegal_count)
    assert (episode.total_reward, episode.info["illegal_actions"]) == (3, illegal_count)
    assert ("ignores the action mask" in str(results)) == (cloud == "last_resort")


@pytest.mark.parametrize("cloud", ["always", "last_resort"])
def test_cloud_serves_nobody_online(cloud):
    trace = eua_gym.Trace(INSTANCE.users, INSTANCE.servers, [0, 1, 1], [3, 2, 1])
    options = {"trace": trace, "cloud": cloud}
    row = agents.evaluate(["cloud"], "EUA-Online-v0", **options).rows.iloc[0]
    episode = agents.run_episode("cloud", gymnasium.make("EUA-Online-v0", **options))
    assert (row.reward, row.allocated, episode.total_reward) == (0, 0, 0)
    illegal_count = 2 if cloud == "last_resort" else 0
    assert row.illegal_actions == episode.info["illegal_actions"] == illegal_count


def test_cloud_warns_if_a_wrapper_serves_users():
    env = gymnasium.make("EUA-v0", instance=INSTANCE)
    env = gymnasium.wrappers.TransformAction(env, lambda action: 0, env.action_space)
    with pytest.warns(UserWarning, match="agent 'cloud' has served users"):
        agents.run_episode("cloud", env)


def test_the_default_table_has_the_baselines_of_its_problem(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    main(["evaluate", "--instances", "2", "--set", "n_users=10", "--jobs", "1"])
    output = capsys.readouterr().out
    assert all(name in output for name in ("cloud", "marginal-gain", "mcf"))
    assert "longest-dwell" not in output
    rows = agents.evaluate(env="EUA-Online-v0", instances=1, n_users=10).rows
    assert {"cloud", "mcf", "longest-dwell"} <= set(rows["agent"])
    with pytest.raises(ValueError, match="only the EUA envs have default agents"):
        agents.evaluate(env="station")


@pytest.mark.parametrize("cloud", ["always", "last_resort"])
@pytest.mark.parametrize("order", ["ascending", "arrival"])
@pytest.mark.parametrize(
    "objective",
    [
        UtilizationObjective(0.7),
        LinearObjective(lambda instance: instance.users[:, 2], 1.5, distance_cost=0.02),
        compute_power_profit,
    ],
)
def test_marginal_gain_matches_the_oracle(objective, order, cloud):
    options = {"objective": objective, "order": order, "cloud": cloud}
    for seed in range(4):
        instance = sample_small_instance(np.random.default_rng(seed), n_users=14)
        expected = allocate_by_best_action(objective, instance, order, cloud)
        env = gymnasium.make("EUA-v0", instance=instance, **options)
        episode = agents.run_episode("marginal-gain", env)
        assert env.unwrapped.allocation.tolist() == expected
        assert episode.info["illegal_actions"] == 0
    row = agents.evaluate(["marginal-gain"], instances=[instance], **options).rows.iloc[0]
    assert row.reward == pytest.approx(objective(instance, np.array(expected)))


@pytest.mark.parametrize("objective", [LinearObjective(1, 1), lambda instance, allocation: 0])
def test_marginal_gain_prefers_the_first_server_in_a_tie(objective):
    instance = Instance([[0, 0, 1]], [[0, 0, 10, 5], [0, 0, 10, 5]])
    assert agents.load("marginal-gain", objective=objective).allocate(instance).tolist() == [0]
