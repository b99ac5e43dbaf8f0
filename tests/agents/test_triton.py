"""DSAM's device step against the CPU's: on a GPU if there is one, else under the interpreter."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from agents.dsam import triton_rollout
from agents.dsam.device_learner import DeviceLearner, is_supported
from agents.dsam.model import DSAM, DSAMModelConfig
from agents.dsam.training import DSAMTraining
from agents.reinforce.fused_learner import FusedLearner
from eua_gym import HotspotGenerator, Instance, LinearObjective, Scenario

CPU = torch.device("cpu")
DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else CPU
SMALL = {"n_users": 24, "server_fraction": 0.1, "capacity_mean": 12, "validation_instances": 1}
SIZES = {"validation_instances": 1} if DEVICE.type == "cuda" else SMALL


def build_learner(learner_type, config, device):
    torch.manual_seed(0)
    return learner_type(config.resolve_defaults(CPU), DSAM(config.model), device)


def flatten_gradients(learner):
    return torch.cat([parameter.grad.ravel() for parameter in learner.parameters]).cpu()


@pytest.mark.parametrize(
    ("mask", "baseline", "width"),
    [("feasible", "local", 64), ("coverage", "scst", 24), ("feasible", "shared", 256)],
)
def test_triton_step_matches_cpu_step(mask, baseline, width, monkeypatch):
    model_config = DSAMModelConfig(mask=mask, width=width)
    options = {"batch_size": 2, "samples": 2, "baseline": baseline, "utilization_weight": 0.3}
    config = DSAMTraining(model=model_config, **options, **SIZES)
    actual, expected = (
        build_learner(DeviceLearner, config, DEVICE),
        build_learner(FusedLearner, config, CPU),
    )
    batch = actual.sampler.sample_batch(2)
    noise = -torch.empty(2, 2, actual.sampler.pair_capacity, device=DEVICE).exponential_().log()
    actual.entropy_weight.fill_(config.entropy)
    metrics, rollout = actual.compute_batch_gradients(batch, noise)

    servers = config.make_simulator().scenario.servers
    offset = np.pad(servers[:, :2].mean(axis=0), (0, 4))
    instances = [Instance(users + offset, servers) for users in batch.users.cpu().numpy()]
    objective = config.make_simulator().objective
    tasks = iter([(instance, objective) for instance in instances])
    expected.tasks = lambda rng: next(tasks)
    run_rollouts, actions = expected.model.run_rollouts, rollout.actions.cpu().numpy()

    def replay_device_samples(host_batch, encoding, uniform_samples=None, record=False):
        """Choose the uniform samples with which the CPU's sampler makes the device's choices."""
        if uniform_samples is None:
            greedy = run_rollouts(host_batch, encoding)
            assert np.array_equal([one.actions[0] for one in greedy], actions[:, -1])
            return greedy
        legal, chosen = rollout.is_legal.cpu().numpy(), rollout.chosen_pairs.cpu().numpy()
        with torch.no_grad():
            weights = torch.vstack(encoding.folded).numpy()
        for instance, episode, user in np.argwhere(chosen >= 0):
            pairs = np.arange(*batch.indptr[instance, user : user + 2].tolist())
            pairs = pairs[legal[instance, episode, pairs] > 0]
            hidden = (
                rollout.glimpses[instance, episode, user].cpu().numpy() @ weights[:8] + weights[16]
            )
            hidden = (
                hidden
                + rollout.option_features[instance, episode].cpu().numpy()[pairs] @ weights[8:16]
            )
            logits = np.tanh(hidden) @ weights[17]
            values = logits + noise[instance, episode].cpu().numpy()[pairs]
            assert values[pairs == chosen[instance, episode, user]] >= values.max() - 1e-3
            probs = torch.tensor(logits).double().softmax(0).numpy()
            midpoints = probs.cumsum() - probs / 2
            uniform_samples[instance][episode, user] = midpoints[
                pairs == chosen[instance, episode, user]
            ][0]
        sampled = run_rollouts(host_batch, encoding, uniform_samples, record)
        assert np.array_equal([one.actions for one in sampled], actions[:, :2])
        return sampled

    monkeypatch.setattr(expected.model, "run_rollouts", replay_device_samples)
    expected_metrics = expected.compute_gradients(0)
    assert metrics[0].item() == pytest.approx(expected_metrics["reward"], abs=1e-6)
    difference = flatten_gradients(actual) - flatten_gradients(expected)
    assert 0 < difference.norm() < 2e-3 * flatten_gradients(expected).norm()


@pytest.mark.parametrize(("buffer", "size"), [("pair_capacity", 20), ("n_proposals", 24)])
def test_triton_buffer_overflow_is_detected(buffer, size):
    learner = build_learner(DeviceLearner, DSAMTraining(batch_size=1, samples=2, **SMALL), DEVICE)
    learner.state_dict()
    setattr(learner.sampler, buffer, size)
    learner.step(0)
    with pytest.raises(OverflowError, match="no-device-step"):
        learner.state_dict()


def test_triton_sampler_has_the_hosts_distribution():
    learner = build_learner(DeviceLearner, DSAMTraining(validation_instances=1), DEVICE)
    batch, host = learner.sampler.sample_batch(40), Scenario(n_users=20_000).sample(0)
    shares = np.bincount(host.coverage.server_indices) / 20_000
    assert not batch.has_overflow
    assert batch.covered.float().mean((0, 1)).cpu().numpy() == pytest.approx(shares, abs=0.009)


@pytest.mark.parametrize("baseline", ["local", "scst", "ema"])
@pytest.mark.parametrize("optimizer", ["soap", "adam"])
def test_triton_step_never_reads_a_tensor_on_the_host(baseline, optimizer, monkeypatch):
    monkeypatch.setattr(FusedLearner, "_prepare_validation_batches", lambda *_: [])
    config = DSAMTraining(baseline=baseline, optimizer=optimizer, **SMALL)
    learner = build_learner(DeviceLearner, config, torch.device("meta"))
    metrics = learner.compute_gradients(1) if optimizer == "adam" else learner.step(1)
    assert metrics["loss"].is_meta and all(
        parameter.grad.is_meta for parameter in learner.parameters
    )


def test_triton_step_leaves_other_problems_to_the_general_path():
    config = DSAMTraining()
    changes = [
        {"generator": HotspotGenerator()},
        {"objective": LinearObjective()},
        {"n_users": 5000},
    ]
    assert is_supported(config) and not any(is_supported(replace(config, **c)) for c in changes)


def test_triton_kernel_compiles_for_sm_80_and_sm_90(run_python):
    code = f"""
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from {triton_rollout.__name__} import rollout_kernel as kernel
types = dict.fromkeys(("indptr_ptr", "servers_ptr", "pairs_ptr", "actions_ptr"), "*i32")
types["legal_ptr"] = "*i8"
for capability, width in ((80, 64), (90, 256)):
    constants = dict(S=8, EPISODES=9, T=500, M=65, P=1864, W=width, M_BLOCK=128, W_BLOCK=width)
    constants['CHECK_CAPACITY'] = width < 99
    types |= dict.fromkeys(constants, "constexpr")
    signature = {{name: types.get(name, "*fp32") for name in kernel.arg_names}}
    target = GPUTarget("cuda", capability, 32)
    compiled = triton.compile(ASTSource(kernel, signature, constants), target, {{"num_warps": 1}})
    print(len(compiled.asm["cubin"]))
"""
    sizes = run_python("-c", code, TRITON_INTERPRET="0").split()
    assert len(sizes) == 2 and min(map(int, sizes)) > 1000
