import errno
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import gymnasium
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import agents
from agents.dsam.training import PRESETS, DSAMTraining
from agents.graph.config import GraphTraining
from agents.reinforce.baselines import standardize_advantages
from agents.shipped import BEST_CHECKPOINT_FILENAME, LAST_CHECKPOINT_FILENAME
from agents.training import checkpoints, train
from agents.training.checkpoints import Checkpoint, CheckpointError
from agents.training.devices import select_device
from agents.training.distributed import select_backend
from agents.training.soap import Soap
from eua_gym import LinearObjective, Scenario
from tests.agents.training_cases import CONFIGS, call_after_step
from tests.conftest import ROOT


def assert_same_run(one, other):
    for name in (LAST_CHECKPOINT_FILENAME, BEST_CHECKPOINT_FILENAME):
        weights = [Checkpoint.read(run / name).weights for run in (one, other)]
        torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("name", CONFIGS)
def test_ctrl_c_saves_and_resuming_is_exact(name, tmp_path, monkeypatch):
    whole = train(replace(CONFIGS[name], out=tmp_path / "whole"))
    config = replace(CONFIGS[name], out=tmp_path / "broken")
    call_after_step(monkeypatch, 3, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(config)
    assert Checkpoint.read(config.out / LAST_CHECKPOINT_FILENAME).step == 3
    assert_same_run(whole, train(replace(config, resume=True)))
    log = pd.read_csv(config.out / "log.csv")
    events = EventAccumulator(str(config.out)).Reload().Scalars("validation/reward")
    assert log["step"].tolist() == [event.step for event in events] == [0, 2, 4, 6]
    assert Checkpoint.read(config.out).step == log["step"][log["validation/reward"].idxmax()]


def test_a_killed_process_resumes(tmp_path, run_python):
    settings = "--steps 60 --validate-every 1 --n-users 40 --validation-instances 4 --device cpu"
    command = ["-m", "agents.cli", "train", "dsam", *settings.split(), "--out"]
    process = subprocess.Popen(
        [sys.executable, *command, tmp_path / "killed"], stderr=subprocess.DEVNULL
    )
    while not (tmp_path / "killed" / "log.csv").exists() and process.poll() is None:
        time.sleep(0.05)
    time.sleep(0.1)
    process.kill()
    assert process.wait() != 0
    run_python(*command, "killed", "--resume")
    run_python(*command, "whole")
    assert_same_run(tmp_path / "whole", tmp_path / "killed")


def test_another_run_is_never_overwritten(tmp_path):
    config = replace(CONFIGS["dsam"], out=tmp_path / "run")
    train(config)
    before = {path: path.read_bytes() for path in config.out.iterdir()}
    with pytest.raises(FileExistsError, match="already holds a run"):
        train(config)
    with pytest.raises(ValueError, match="seed was 0, now 1"):
        train(replace(config, resume=True, seed=1))
    with pytest.raises(ValueError, match="kind was 'dsam'"):
        train(replace(CONFIGS["ippo"], out=config.out, resume=True))
    with pytest.raises(FileExistsError, match="other files"):
        train(replace(config, out=tmp_path))
    assert before == {path: path.read_bytes() for path in config.out.iterdir()}


@pytest.mark.parametrize("name", ["dsam", "graph", "ippo"])
def test_a_non_finite_loss_keeps_the_last_good_state(name, tmp_path, monkeypatch):
    call_after_step(
        monkeypatch, 3, lambda self: next(self.model.parameters()).data.fill_(torch.nan)
    )
    with pytest.raises(FloatingPointError, match="not finite at step 4"):
        train(replace(CONFIGS[name], out=tmp_path))
    assert Checkpoint.read(tmp_path / LAST_CHECKPOINT_FILENAME).step == 2


def test_a_full_disk_keeps_the_last_good_state(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    call_after_step(monkeypatch, 3, lambda _: monkeypatch.setattr(os, "fsync", full))
    with pytest.raises(OSError, match=r"could not write .*last.safetensors: No space"):
        train(replace(CONFIGS["dsam"], out=tmp_path))
    assert Checkpoint.read(tmp_path / LAST_CHECKPOINT_FILENAME).step == 2 and not list(
        tmp_path.glob(".*.partial")
    )


def test_bad_checkpoints(tmp_path, monkeypatch):
    path, good = tmp_path / "file", (ROOT / "agents/weights/dsam.safetensors").read_bytes()
    for content, cause in (
        (good[:-10], "truncated"),
        (b"", "truncated"),
        (good[:-10] + b"0123456789", "checksum"),
        (safetensors.torch.save({"w": torch.ones(1)}), "not an edgegym checkpoint"),
    ):
        path.write_bytes(content)
        with pytest.raises(CheckpointError, match=cause):
            agents.load(path)
    torch.save({"w": torch.ones(1)}, path)
    with pytest.raises(CheckpointError, match="not an edgegym checkpoint"):
        agents.load(path)
    with monkeypatch.context() as future:
        future.setattr(checkpoints, "FORMAT_VERSION", 99)
        Checkpoint("dsam", {}, 0, {}).save(path)
    with pytest.raises(CheckpointError, match="format 99"):
        agents.load(path)


def test_a_checkpoint_acts_the_same_in_a_new_process(tmp_path, run_python):
    run = train(replace(CONFIGS["dsam"], out=tmp_path / "run"))
    code = "import agents, eua_gym; instance = eua_gym.Scenario().sample(0)\n"
    code += "print(agents.load('run').allocate(instance).tolist())"
    assert run_python("-c", code).strip() == str(
        agents.load(run).allocate(Scenario().sample(0)).tolist()
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has CUDA")
def test_cuda_asked_for_but_absent(tmp_path):
    with pytest.raises(ValueError, match="sees 0 CUDA devices"):
        train(replace(CONFIGS["dsam"], device="cuda", out=tmp_path / "run"))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "config",
    [
        *(
            DSAMTraining(n_users=100, steps=80, baseline=b)
            for b in ("local", "shared", "scst", "ema")
        ),
        GraphTraining(steps=60),
    ],
    ids=lambda config: f"{config.kind}-{config.baseline}",
)
def test_every_baseline_learns(config, tmp_path):
    train(replace(config, out=tmp_path, validation_instances=32, progress=False))
    rewards = pd.read_csv(tmp_path / "log.csv")["validation/reward"]
    assert rewards.iloc[-1] > rewards.iloc[0] + 0.015


def test_paper_preset_has_the_papers_settings():
    paper = PRESETS["paper"]
    assert (paper.model.width, paper.model.layers, paper.model.heads, paper.model.feed_forward) == (
        256,
        3,
        8,
        512,
    )
    assert (paper.baseline, paper.model.mask, paper.batch_size * paper.steps) == (
        "scst",
        "coverage",
        10**7,
    )
    assert [paper.compute_learning_rate(step) for step in (0, 999, 2000)] == pytest.approx(
        [1e-4, 1e-4, 0.9604e-4]
    )


def test_soap_beats_adam_on_a_regression_with_correlated_inputs():
    torch.manual_seed(0)
    stretch = torch.linalg.qr(torch.randn(8, 8))[0] * torch.logspace(0, -1.5, 8)
    target, errors = torch.randn(8, 8), []
    for make in (Soap, torch.optim.Adam):
        weight = torch.zeros(8, 8, requires_grad=True)
        optimizer = make([weight])
        for step in range(300):
            optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 300)
            optimizer.zero_grad()
            ((weight - target) @ stretch @ torch.randn(8, 32)).square().sum().backward()
            optimizer.step()
        errors.append((weight - target).norm().item())
    assert errors[0] < 0.8 * errors[1]


def test_two_torchrun_processes_give_one_processs_gradient(tmp_path, run_python):
    script = ROOT / "tests/agents/gradient_worker.py"
    run_python(script, "one")
    launch = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    run_python(*launch, script, "two")
    one, two = (
        safetensors.torch.load_file(tmp_path / name / "gradients") for name in ("one", "two")
    )
    for name in CONFIGS:
        assert one[name].norm() > 0 and (one[name] - two[name]).norm() < 1e-4 * one[name].norm()
    for name in ("dsam", "ippo"):
        assert Checkpoint.read(tmp_path / "two" / name / LAST_CHECKPOINT_FILENAME).step == 2


def test_open_event_file_receives_later_steps(tmp_path, monkeypatch):
    reader = EventAccumulator(str(tmp_path))
    call_after_step(monkeypatch, 1, lambda _: reader.Reload())
    train(replace(CONFIGS["dsam"], out=tmp_path))
    assert [event.step for event in reader.Reload().Scalars("validation/reward")] == [0, 2, 4, 6]


@pytest.mark.parametrize("name", ["dsam", "mlp"])
def test_resume_detects_changed_content(name, tmp_path):
    (servers := tmp_path / "servers.csv").write_text("x,y,radius,cpu,ram,disk,bw\n0,0,90,9,9,9,9\n")
    config = replace(CONFIGS[name], servers=str(servers), out=tmp_path / "run", resume=True)
    train(config)
    with pytest.raises(ValueError, match="objective was None"):
        train(replace(config, objective=LinearObjective()))
    servers.write_text(servers.read_text().replace("90", "80"))
    with pytest.raises(ValueError, match="servers_content was"):
        train(config)


def test_resume_compares_a_data_frame_of_servers_by_value(tmp_path):
    servers = pd.DataFrame([[0, 0, 90, 9, 9, 9, 9], [50, 0, 90, 9, 9, 9, 9]], dtype=float)
    config = replace(CONFIGS["mlp"], servers=servers, out=tmp_path, resume=True)
    train(config)
    with pytest.raises(ValueError, match="servers_values was"):
        train(replace(config, servers=servers + 1))

    # Format 2 stored a digest that included pandas' bytecode, under two keys.
    checkpoint = Checkpoint.read(tmp_path / LAST_CHECKPOINT_FILENAME)
    del checkpoint.config["servers_values"]
    checkpoint.config |= dict.fromkeys(("servers", "servers_content"), "0" * 32)
    checkpoint.save(tmp_path / LAST_CHECKPOINT_FILENAME)
    assert train(config) == tmp_path


def test_dsam_trains_on_an_id_with_registered_observation_options(tmp_path, monkeypatch):
    options = {"observation": "candidates", "max_candidates": 8}
    specification = replace(gymnasium.spec("EUA-v0"), id="Candidates-v0", kwargs=options)
    monkeypatch.setitem(gymnasium.registry, "Candidates-v0", specification)
    registered = train(replace(CONFIGS["dsam"], env="Candidates-v0", out=tmp_path / "registered"))
    assert_same_run(registered, train(replace(CONFIGS["dsam"], out=tmp_path / "plain")))
    with pytest.raises(ValueError, match="max_candidates has no effect"):
        train(replace(CONFIGS["dsam"], env_options=options, out=tmp_path / "refused"))


def test_graph_options_change_its_training_instances():
    cpu, rng = torch.device("cpu"), np.random.default_rng(0)
    learner = (
        replace(CONFIGS["graph"], utilization_weight=0.9).resolve_defaults(cpu).build_learner(cpu)
    )
    tasks = [learner.tasks(rng) for _ in range(9)]
    assert {(instance.n_users, objective.utilization_weight) for instance, objective in tasks} == {
        (40, 0.9)
    }
    with pytest.raises(ValueError, match="order has no effect"):
        replace(learner.config, env_options={"order": "arrival"}).build_learner(cpu)


def test_soap_updates_a_scalar_parameter():
    weight = torch.tensor(3.0, requires_grad=True)
    optimizer = Soap([weight], 0.1)
    for _ in range(100):
        optimizer.zero_grad()
        weight.square().backward()
        optimizer.step()
    assert abs(weight) < 0.1


def test_equal_advantages_are_not_amplified():
    assert standardize_advantages(np.full((8, 1), 0.02)) == pytest.approx(np.ones((8, 1)), rel=0.01)


@pytest.mark.parametrize(
    ("name", "process_count", "index", "backend"),
    [("auto", 2, 1, "cpu:gloo,cuda:nccl"), ("auto", 3, 0, "gloo"), ("cuda:0", 2, 0, "gloo")],
)
def test_torchrun_device_and_backend_with_two_gpus(
    name, process_count, index, backend, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(process_count))
    monkeypatch.setenv("LOCAL_RANK", str(process_count - 1))
    assert (select_device(name).index, select_backend(name, select_device(name))) == (
        index,
        backend,
    )
