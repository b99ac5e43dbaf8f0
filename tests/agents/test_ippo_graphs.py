"""IPPO's device path on CPU tensors, eagerly and with emulated CUDA graphs."""

from dataclasses import replace

import pytest
import torch

from tests.agents.graph_emulation import emulate_cuda_graphs
from tests.agents.training_cases import CONFIGS, run_steps

CPU = torch.device("cpu")


@pytest.mark.parametrize("name", ["ippo", "per-client"])
def test_replayed_steps_match_eager_steps(name, monkeypatch):
    """The steps cover several episodes, their shorter last batches, and the schedules."""
    monkeypatch.setattr("agents.ippo.learner.select_env_device", lambda device, _: device)
    config = replace(CONFIGS[name], steps=18, epochs=2, entropy=0.1, mixed_precision=False)
    _, expected = run_steps(config, CPU)
    recorders = emulate_cuda_graphs(monkeypatch)
    learner, actual = run_steps(config, CPU)
    assert len(learner.update_graphs) > 1
    assert all(recorders[graphed].calls for graphed in learner.update_graphs.values())
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
