"""The log of a run that is interrupted between two validations."""

import signal
from dataclasses import replace

import pandas as pd
import pytest

from agents.mlp.config import PolicyTraining
from agents.shipped import LAST_CHECKPOINT_FILENAME
from agents.training import checkpoints, train
from agents.training.checkpoints import Checkpoint
from eua_gym import Trace
from eua_gym.online.simulator import OnlineSimulator
from tests.agents.training_cases import CONFIGS, call_after_step


def train_until_interrupt(config, step_count):
    with pytest.MonkeyPatch.context() as monkeypatch:
        call_after_step(monkeypatch, step_count, lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            train(config)


def read_log(run_directory):
    return pd.read_csv(run_directory / "log.csv", dtype=str).drop(columns="seconds")


@pytest.mark.parametrize("name", ["dsam", "ippo"])
def test_resumed_log_equals_uninterrupted_log(name, tmp_path):
    config = replace(CONFIGS[name], validate_every=4, resume=True, out=tmp_path / "resumed")
    expected = read_log(train(replace(config, out=tmp_path / "uninterrupted")))
    for step_count in (1, 3, 4, 5):
        train_until_interrupt(config, step_count)
    pd.testing.assert_frame_equal(read_log(train(config)), expected, check_exact=True)


def test_format_2_run_resumes_without_pending_sums(tmp_path, monkeypatch):
    config = replace(CONFIGS["dsam"], resume=True, out=tmp_path / "resumed")
    expected = read_log(train(replace(config, out=tmp_path / "uninterrupted")))
    train_until_interrupt(config, 3)
    path = config.out / LAST_CHECKPOINT_FILENAME
    checkpoint = Checkpoint.read(path)
    assert checkpoint.pending_sums["reward"]["step_count"] == 1
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT_VERSION", 2)
        replace(checkpoint, pending_sums={}).save(path)
    log = read_log(train(config))
    assert log["validation/reward"].tolist() == expected["validation/reward"].tolist()
    assert log.iloc[-1].tolist() == expected.iloc[-1].tolist()


def test_run_with_an_overridden_server_cost_resumes(tmp_path, monkeypatch):
    trace = Trace([[0, 0, 1]] * 3, [[0, 0, 9, 2], [1, 0, 9, 2]], [0, 1, 2], [3, 3, 3], [1, 2])
    options = {"trace": trace, "server_cost": 5}
    config = PolicyTraining(env="EUA-Online-v0", env_options=options, steps=2, out=tmp_path)
    with pytest.raises(ValueError, match="server_cost=5 would have no effect"):
        train(config)
    with monkeypatch.context() as patch:  # Version 0.2.0 had no such check.
        patch.setattr(OnlineSimulator, "_check_server_costs", lambda *_: None)
        train_until_interrupt(config, 1)
    checkpoint = Checkpoint.read(tmp_path / LAST_CHECKPOINT_FILENAME)
    del checkpoint.config["objective_values"]  # Nor did it store this.
    checkpoint.save(tmp_path / LAST_CHECKPOINT_FILENAME)
    assert read_log(train(replace(config, resume=True)))["step"].tolist() == ["0", "2"]
