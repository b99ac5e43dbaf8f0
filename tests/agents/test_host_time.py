"""The host-time benchmark's counts, and the host calls of the trainers on the meta device."""

import numpy as np
import pytest
import torch

from agents.ippo.config import IPPOTraining
from agents.training.devices import GraphedFunction
from benchmarks.host_timer import META, simulate_gpu
from edgegym.backends import TorchBackend
from station_gym import StationVectorEnv
from station_gym.kernels import step_envs


def test_timer_counts_eager_calls_and_replays():
    values = torch.zeros(4, device=META)
    with simulate_gpu() as timer:
        backend = TorchBackend(META)
        launch = backend.bind_kernel(step_envs, 1)
        graphed = GraphedFunction(lambda: (values[1:] + 1, launch(), launch()), META)

        def run_step():
            graphed()
            launch()
            backend.bind_kernel(step_envs, 1)()
            values[1:].neg()
            backend.from_numpy(np.zeros(5))
            torch.ones(3).neg()

        host_time = timer.measure_calls(run_step, call_count=2)
    assert host_time.counts == {
        "graph replays": 2,
        "graph nodes": 3 + 1,
        "direct launches": 1,
        "operations": 2,
        "views": 1,
        "uploads": 1,
        "uploaded bytes": 40,
    }


def test_timer_rejects_an_upload_in_a_graph():
    graphed = GraphedFunction(lambda: torch.ones(3).to(META), META)
    with simulate_gpu() as timer, pytest.raises(RuntimeError, match="cannot capture"):
        timer.measure_calls(graphed)


def test_ippo_step_replays_two_graphs_and_uploads_nothing():
    config = IPPOTraining(num_envs=2, rounds=4, minibatches=2, peak_penalty=1, device_step=True)
    with simulate_gpu() as timer:
        learner = config.resolve_defaults(META).build_learner(META)
        counts = timer.measure_calls(lambda: learner.step(0), repeats=1).counts
    assert counts["graph replays"] == 2
    assert counts["operations"] <= 6
    assert not counts.keys() & {"uploads", "direct launches"}


def test_pooled_station_reset_uploads_nothing():
    with simulate_gpu() as timer:
        env = StationVectorEnv(2, device=META, problem_pool=3)
        counts = timer.measure_calls(env.reset, repeats=1).counts
    assert "uploads" not in counts
