"""Runs under `make test-clusters`, which installs Ray and Dask."""

import joblib
import pytest

import agents
from tests.conftest import ROOT

ray = pytest.importorskip("ray")
distributed = pytest.importorskip("distributed")


@pytest.fixture(autouse=True)
def disable_usage_reports(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")


def evaluate_rewards(jobs):
    results = agents.evaluate(
        ["mcf", "random"], instances=4, sweep={"n_users": [20, 30]}, jobs=jobs
    )
    return results.rows["reward"].tolist()


@pytest.mark.parametrize("env", ["eua", "station"])
def test_rllib_example(env, run_python):
    output = run_python(ROOT / "examples" / "rllib.py", "--env", env, "--iterations", 2)
    mean_return = float(output.split("iteration 2: mean return ")[1].split()[0])
    assert 0.4 < mean_return < 0.8 if env == "eua" else mean_return < -100


def test_sweep_on_dask():
    settings = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.Client(n_workers=2, threads_per_worker=1, **settings) as client,
        joblib.parallel_config("dask"),
        distributed.get_task_stream(client) as stream,
    ):
        on_cluster = evaluate_rewards(-1)
    assert stream.data and on_cluster == evaluate_rewards(1)


def test_sweep_on_ray():
    from ray.util.joblib import register_ray

    register_ray()
    with ray.init(num_cpus=2, include_dashboard=False), joblib.parallel_config("ray"):
        on_cluster = evaluate_rewards(2)
    assert on_cluster == evaluate_rewards(1)
