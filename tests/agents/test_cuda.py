"""The trainers and agents on a GPU, against the CPU. Skipped where there is none."""

import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import agents
from agents.dsam.model import DSAMModelConfig
from agents.dsam.training import PRESETS
from agents.mlp import MLPPolicy
from agents.shipped import LAST_CHECKPOINT_FILENAME
from agents.training import train
from agents.training.checkpoints import Checkpoint
from agents.training.devices import GraphedFunction
from eua_gym import Scenario
from tests.agents.training_cases import CONFIGS, EUA, call_after_step, compute_gradient, run_steps

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
CONFIGS = CONFIGS | {
    "paper": replace(PRESETS["paper"], **EUA, compile=False),
    "lstm": replace(CONFIGS["dsam"], model=DSAMModelConfig(encoder="lstm"), baseline="scst"),
}
CONFIGS = {name: replace(config, device_step=True) for name, config in CONFIGS.items()}


@pytest.mark.parametrize("name", CONFIGS)
def test_gradient_matches_cpu(name):
    # The device steps of DSAM and IPPO have random streams of their own.
    config = replace(CONFIGS[name], mixed_precision=False, device_step=name in ("mlp", "online"))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected, actual = (compute_gradient(config, device) for device in (CPU, GPU))
    assert (actual - expected).norm() < 2e-3 * expected.norm()


@pytest.mark.parametrize("devices", [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize("device_step", [False, True])
@pytest.mark.parametrize("name", CONFIGS)
def test_run_resumes_on_either_device(name, device_step, devices, tmp_path, monkeypatch):
    config = replace(CONFIGS[name], device_step=device_step)
    call_after_step(monkeypatch, 3, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(replace(config, out=tmp_path, device=devices[0]))
    stopped = Checkpoint.read(tmp_path / LAST_CHECKPOINT_FILENAME).weights
    train(replace(config, out=tmp_path, device=devices[1], resume=True))
    ended = Checkpoint.read(tmp_path / LAST_CHECKPOINT_FILENAME).weights
    assert pd.read_csv(tmp_path / "log.csv")["step"].tolist() == [0, 2, 4, 6]
    assert not all(stopped[key].equal(ended[key]) for key in ended)


class SynchronizingPolicy(MLPPolicy):
    def forward(self, observation):
        assert observation["context"].sum().item() == observation["context"].sum().item()
        return super().forward(observation)


@pytest.mark.parametrize(
    ("policy", "is_captured"), [(MLPPolicy, True), (SynchronizingPolicy, False)]
)
def test_rollout_is_a_cuda_graph_if_the_module_allows(policy, is_captured):
    learner = (
        replace(CONFIGS["mlp"], policy=policy, n_users=200).resolve_defaults(GPU).build_learner(GPU)
    )
    before = learner.validate()["reward"]
    for index in range(3):
        learner.step(index)
    assert (learner.worker.run_block.graph is not None) == is_captured
    assert learner.apply_gradients.graph is not None and learner.validate()["reward"] != before


@pytest.mark.parametrize("name", ["dsam", "paper"])
def test_step_is_a_cuda_graph(name):
    learner = CONFIGS[name].resolve_defaults(GPU).build_learner(GPU)
    for index in range(3):
        learner.step(index)
    assert learner.run_step.graph is not None


@pytest.mark.parametrize("name", ["ippo", "per-client"])
def test_ippo_graphs_match_eager_steps(name, monkeypatch):
    config = replace(CONFIGS[name], steps=18, mixed_precision=False)
    learner, actual = run_steps(config, GPU)
    graphs = list(learner.update_graphs.values())
    for collector in learner.collectors:
        graphs += collector.rollout_graphs.values()
    assert all(graphed.graph is not None for graphed in graphs)
    monkeypatch.setattr(GraphedFunction, "__call__", lambda graphed: graphed.function())
    _, expected = run_steps(config, GPU)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


def test_training_preserves_the_callers_cuda_generator(tmp_path):
    state = torch.cuda.get_rng_state()
    for device in ("cpu", "cuda"):
        train(replace(CONFIGS["dsam"], out=tmp_path / device, device=device))
    assert torch.cuda.get_rng_state().equal(state)


def test_out_of_memory_keeps_the_checkpoint_and_names_the_option(tmp_path, monkeypatch):
    call_after_step(monkeypatch, 3, lambda _: torch.empty(2**40, device="cuda"))
    with pytest.raises(MemoryError, match="lower --batch-size"):
        train(replace(CONFIGS["dsam"], out=tmp_path, device="cuda"))
    assert Checkpoint.read(tmp_path / LAST_CHECKPOINT_FILENAME).step == 2


@pytest.mark.parametrize("device", ["auto", "cuda:0"])
def test_torchrun_processes_can_share_a_gpu(device, tmp_path, run_python):
    count = torch.cuda.device_count() + 1
    launch = (
        f"-m torch.distributed.run --nproc-per-node={count} --standalone --local-addr=127.0.0.1"
    )
    flags = f"--n-users 40 --steps 4 --batch-size {count} --device {device} --out run"
    run_python(*f"{launch} -m agents.cli train dsam {flags}".split())
    assert Checkpoint.read(tmp_path / "run" / LAST_CHECKPOINT_FILENAME).step == 4


@pytest.mark.parametrize(("name", "decoding"), [("dsam", "beam"), ("graph", "greedy")])
def test_shipped_allocator_matches_cpu(name, decoding):
    both = [agents.load(name, decoding=decoding, device=device) for device in ("cpu", "cuda")]
    instances = [Scenario().sample(seed) for seed in range(9)]
    matches = [np.array_equal(*(agent.allocate(one) for agent in both)) for one in instances]
    assert sum(matches) >= 7  # Rounding may break a near tie.


def test_shipped_ippo_matches_cpu():
    both = {device: ("ippo", {"device": device}) for device in ("cpu", "cuda")}
    rewards = agents.evaluate(both, "station", 2, max_cycles=64).summary()["mean_reward"]
    assert rewards["cuda"] == pytest.approx(rewards["cpu"], rel=0.02)
