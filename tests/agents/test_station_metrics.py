"""A user's metrics in an evaluation of the station env."""

import numpy as np
import pytest

import agents
from edgegym.user_code import UserCodeError

OPTIONS = {"n_clients": 6, "n_stations": 2, "max_cycles": 24, "progress": False}


def compute_mean_reward(env, steps):
    return steps["reward"].mean()


@pytest.mark.parametrize(
    "scenario_options", [{"scenario": "static"}, {"departure_rate": 0.3}, {"scenario": "poisson"}]
)
def test_steps_match_the_envs_round_totals(scenario_options):
    def check_steps(env, steps):
        series = env.metrics().series
        for name, weights in (("clients", None), ("reward", steps["reward"])):
            totals = np.bincount(steps["round"], weights, len(series[name]))
            assert totals == pytest.approx(series[name])
        return len(steps)

    options = OPTIONS | scenario_options
    results = agents.evaluate(["random"], "station", 5, metrics={"steps": check_steps}, **options)
    assert (results.rows["steps"] > 0).all()
    assert "steps" in results.table()


def test_steps_hold_each_clients_state_before_its_action():
    class SecondClientUploads:
        def act(self, observations):
            return {"client_0": 0, "client_1": 1}

    tables = []
    agents.evaluate(
        [SecondClientUploads()],
        "station",
        1,
        metrics={"unused": lambda env, steps: tables.append(steps) or 0},
        scenario="static",
        stations=[[0, 0]],
        clients=[[0.25, 0.5, 8, 1], [0.75, 0.125, 4, 0.5]],
        max_cycles=2,
    )
    assert tables[0].drop(columns="reward").to_dict("list") == {
        "round": [0, 0, 1, 1],
        "client": [0, 1, 0, 1],
        "laxity": [8, 4, 8, 4],
        "rounds_left": [8, 4, 7, 4],
        "bandwidth": [1, 0.5, 1, 0.5],
        "x": [0.25, 0.75, 0.25, 0.75],
        "y": [0.5, 0.125, 0.5, 0.125],
        "action": [0, 1, 0, 1],
    }


def test_metrics_run_in_worker_processes():
    metrics = {"own": compute_mean_reward}
    rows = agents.evaluate(["deadline"], "station", 6, metrics=metrics, jobs=2, **OPTIONS).rows
    assert rows["own"].tolist() == pytest.approx(rows["mean_reward"].tolist())


@pytest.mark.parametrize(("resumed_value", "expected_call_count"), [(1, 2), (2, 7)])
def test_resuming_reuses_a_chunk_unless_the_metric_changed(
    resumed_value, expected_call_count, tmp_path
):
    calls = []

    def evaluate(value, max_call_count):
        def return_value(env, steps):
            calls.append(value)
            if len(calls) > max_call_count:
                raise RuntimeError("interrupted")
            return value

        metrics = {"own": return_value}
        return agents.evaluate(
            ["deadline"], "station", 6, metrics=metrics, resume_dir=tmp_path, **OPTIONS
        )

    with pytest.raises(RuntimeError, match=r"(?s)interrupted.*return_value\(env, steps\)"):
        evaluate(1, max_call_count=5)
    calls.clear()
    assert evaluate(resumed_value, max_call_count=7).rows["own"].tolist() == [resumed_value] * 6
    assert len(calls) == expected_call_count


@pytest.mark.parametrize("value", [np.nan, None, np.ones(2)])
def test_an_invalid_value_names_the_function(value):
    def return_invalid_value(env, steps):
        return value

    with pytest.raises(UserCodeError, match=r"return_invalid_value.*finite number"):
        agents.evaluate(["random"], "station", 1, metrics={"own": return_invalid_value}, **OPTIONS)


def test_a_metric_cannot_replace_a_schedulers_column():
    rows = agents.evaluate(["cpr-linear"], "station", 1, **OPTIONS).rows
    for name in rows.columns:
        with pytest.raises(ValueError, match="needs a name of its own"):
            agents.evaluate(["cpr-linear"], "station", metrics={name: compute_mean_reward})
