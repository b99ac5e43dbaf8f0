import math

import gymnasium
import numpy as np
import pytest

import agents
from agents.reproduce import deua, geam
from benchmarks.online import write_sparse_log
from eua_gym.io import read_trace
from tests.eua_gym.test_online_env import make_trace
from tests.oracles import online as oracle


def test_nearest_heuristic_matches_the_oracle():
    traces = [make_trace(seed, True) for seed in range(4)]
    rows = agents.evaluate(["nearest"], "EUA-Mobile-v0", traces).rows
    for trace, reward in zip(traces, rows["reward"], strict=True):

        def select_nearest(slot, user, feasible, trace=trace):
            position = oracle.get_position(trace, user, slot)
            return min(
                feasible, key=lambda s: math.dist(position, trace.servers[s, :2]), default=-1
            )

        assert reward == pytest.approx(oracle.run_policy(trace, select_nearest)["reward"])


def find_best_score(trace, prefix, costs):
    """Enumerate every sequence of decisions that starts with prefix, through the oracle."""
    episode = oracle.play_trace(trace, **costs)
    try:
        for server in (None, *prefix):
            _, _, feasible = episode.send(server)
    except StopIteration as end:
        return end.value["reward"]
    return max(find_best_score(trace, [*prefix, server], costs) for server in (-1, *feasible))


@pytest.mark.parametrize("mobile", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_hindsight_equals_brute_force_and_is_below_the_bound(seed, mobile):
    trace, costs = (
        make_trace(seed, mobile, 4, 2),
        {"server_cost": 0.4, "migration_cost": 0.5, "distance_cost": 0.002},
    )
    if trace.server_costs is not None:
        del costs["server_cost"]
    summary = agents.evaluate(
        ["hindsight", "upper-bound"], "EUA-Online-v0", [trace], **costs
    ).summary()
    assert summary.loc["hindsight", "reward"] == pytest.approx(find_best_score(trace, [], costs))
    assert summary.loc["hindsight", "proved"] == 1
    assert summary.loc["upper-bound", "reward"] >= summary.loc["hindsight", "reward"] - 1e-9


@pytest.mark.parametrize(
    ("env_id", "heuristic", "margin"),
    [("EUA-Online-v0", "mcf", 0.02), ("EUA-Mobile-v0", "longest-dwell", 0.035)],
)
def test_shipped_agent_beats_the_best_heuristic(env_id, heuristic, margin):
    assert agents.evaluate([heuristic, "online"], env_id, 3).compare()["difference"].item() > margin


def test_act_equals_the_batched_rollout():
    trace, agent = make_trace(0, True), agents.load("online")
    env, terminated = gymnasium.make("EUA-Online-v0", trace=trace, observation="candidates"), False
    observation, _ = env.reset()
    while not terminated:
        observation, _, terminated, _, info = env.step(agent.act(observation))
    assert agents.evaluate([agent], "EUA-Online-v0", [trace]).rows[
        "reward"
    ].item() == pytest.approx(info["reward"])
    with pytest.raises(ValueError, match="trained on observations"):
        agent.act(gymnasium.make("EUA-v0", observation="candidates").reset()[0])


def test_deua_heuristics_match_the_published_figures(data_file):
    table = deua.run_benchmark(data_file("deua"), "online-deua").set_index("method")
    rows = table.loc[["LB", "UC"]].drop(columns="cost vs published FC").astype(float)
    assert rows["rejected"].tolist() == pytest.approx(rows["published rejected"].tolist(), rel=0.01)
    assert rows["cost"].tolist() == pytest.approx(rows["published cost"].tolist(), rel=0.003)
    assert np.less(
        table.loc["learned", "cost"].to_numpy(),
        0.95 * table.loc["FC", "published cost"].astype(float),
    ).all()


def test_geam_heuristics_match_the_published_figures(data_file, monkeypatch):
    monkeypatch.setattr(geam, "TEST_TRACES", 30)
    rows = geam.run_benchmark(data_file("geam-servers.csv"), "online-geam")
    rewards = [float(cell.split()[0]) for cell in rows["R"]]
    assert rewards[:5] == pytest.approx(list(geam.PUBLISHED.values()), abs=0.01)
    assert rewards[-1] > rewards[4] + 0.02


def test_shipped_agent_leaves_isolated_sessions_in_the_cloud(tmp_path):
    write_sparse_log(tmp_path / "sessions.csv")
    trace = read_trace(sessions=tmp_path / "sessions.csv")
    rewards = agents.evaluate(["mcf", "online"], "EUA-Online-v0", [trace]).summary()["reward"]
    assert rewards["mcf"] == pytest.approx(-1)
    assert rewards["online"] >= -0.01
