"""The compact storage of a rollout's decisions, and the refusal of a step that cannot fit."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from agents.mlp.config import PolicyTraining
from agents.reinforce import step_memory
from agents.reinforce.decisions import CANDIDATE_ROWS, DecisionRecorder, select_decisions
from agents.reinforce.module_learner import ModuleLearner
from agents.training import memory, train
from tests.agents.training_cases import CONFIGS

CPU = torch.device("cpu")


def test_recorder_restores_the_candidates_and_stores_only_used_rows():
    generator = torch.Generator().manual_seed(0)
    counts = torch.tensor([[2, 0, 4], [1, 3, 4], [0, 1, 2]])  # (n_steps, num_envs)
    is_used = torch.arange(4) < counts[..., None]
    steps = {
        "candidates": (1 + torch.rand(3, 3, 4, 5, generator=generator)) * is_used[..., None],
        "action_mask": is_used.to(torch.int8),
        "terminated": torch.tensor([[0, 0, 0], [0, 0, 1], [1, 0, 1]]).bool(),
    }
    recorder = DecisionRecorder(3, CPU)
    for block in (slice(0), slice(2), slice(2, 3)):
        recorder.record_steps({name: values[block] for name, values in steps.items()})
    decisions = recorder.get_decisions()

    assert decisions["env_indices"].tolist() == [0, 1, 2, 0, 1, 1]
    assert len(decisions[CANDIDATE_ROWS]) == 1 + (2 + 0 + 4) + (1 + 3) + 1
    rows = torch.tensor([5, 2, 1, 0, 4, 3])
    batch = select_decisions(decisions, ["candidates", "action_mask"], rows)
    assert torch.equal(batch["candidates"], steps["candidates"][~steps["terminated"]][rows])
    assert torch.equal(batch["action_mask"], is_used[~steps["terminated"]][rows])


def test_estimate_is_near_the_size_of_the_recorded_decisions():
    config = PolicyTraining(
        env="EUA-Mobile-v0", n_users=200, batch_size=1, samples=2, validation_instances=1
    )
    learner = config.resolve_defaults(CPU).build_learner(CPU)
    decisions = learner.collect_decisions(0)
    recorded_bytes = sum(values.nbytes for values in decisions.values()) / config.samples
    trace = learner.worker.simulator.get_problem(0)
    estimate = step_memory.estimate_episode_bytes(learner.prototype, trace, False)
    assert recorded_bytes < estimate < 1.6 * recorded_bytes


def test_step_that_cannot_fit_is_refused_before_the_run_starts(monkeypatch, tmp_path):
    monkeypatch.setattr(step_memory, "get_memory_limit", lambda: 4e9)
    config = replace(CONFIGS["online"], batch_size=10_000, samples=100, out=tmp_path / "run")
    with pytest.raises(ValueError, match=r"1,000,000 episodes .* has 4\.0 GB.* lower --batch-size"):
        train(config)
    assert not config.out.exists()


def test_refusal_states_how_many_episodes_fit(monkeypatch):
    monkeypatch.setattr(step_memory, "get_memory_limit", lambda: step_memory.BASE_BYTES + 3.5e9)
    step_memory.check_step_memory(10**9, 3)
    with pytest.raises(ValueError, match=r"about 4\.8 GB, .* which holds 3:"):
        step_memory.check_step_memory(10**9, 4)


@pytest.mark.parametrize("library", [np, torch])
def test_failed_allocation_names_the_option(library, monkeypatch, tmp_path):
    monkeypatch.setattr(ModuleLearner, "validate", lambda _: library.empty(2**58))
    with pytest.raises(MemoryError, match="cpu is out of memory: lower --batch-size"):
        train(replace(CONFIGS["online"], out=tmp_path))


def test_memory_limit_is_a_share_of_the_container_limit(monkeypatch, tmp_path):
    pytest.importorskip("resource")
    paths = [tmp_path / name for name in ("unlimited", "limited", "missing")]
    paths[0].write_text("max\n")
    paths[1].write_text("6000\n")
    monkeypatch.setattr(memory, "CGROUP_LIMIT_PATHS", paths)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert memory.get_memory_limit() == 3000
