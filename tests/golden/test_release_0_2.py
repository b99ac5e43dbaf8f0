"""Release 0.2.0 (commit 06072f6) keeps its dynamics, columns, rewards, checkpoints and traces."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import eua_gym
from tests.golden.recordings_0_2 import (
    ACTION_EPISODE_COUNT,
    EPISODES,
    NETWORKS,
    RELEASE_FIXTURES,
    REWARDS,
    TRACE_FILES,
    TRAININGS,
    sample_road_trace,
)


def read_fixture(filename):
    return json.loads((RELEASE_FIXTURES / filename).read_text())


@pytest.mark.parametrize("name", EPISODES)
def test_episodes_match_release(name, request):
    if "Melbourne" in name:
        request.getfixturevalue("data_dir")
    expected = read_fixture("episodes.json")[name]
    recorded = EPISODES[name]()
    # Later releases may append columns and info keys.
    actual = {key: value for key, value in recorded.items() if key in expected}
    assert actual == pytest.approx(expected, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("name", REWARDS)
def test_rewards_match_release(name):
    expected = read_fixture("rewards.json")[name]
    assert REWARDS[name]() == pytest.approx(expected, rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("name", NETWORKS)
def test_networks_act_like_release(name):
    expected = read_fixture("networks.json")[name]
    actual = NETWORKS[name]()
    match_count = np.isclose(actual, expected, rtol=0, atol=1e-9).sum()
    # Another processor's rounding may break a near tie in one of the episodes.
    assert match_count >= ACTION_EPISODE_COUNT - 1, f"expected {expected}, got {actual}"


@pytest.mark.parametrize("kind", TRAININGS)
def test_format_2_run_resumes_like_release(kind, tmp_path):
    """The release's run was interrupted after step 3 of 6."""
    run_directory = shutil.copytree(RELEASE_FIXTURES / f"{kind}-run", tmp_path / "run")
    stored_log = pd.read_csv(run_directory / "log.csv")
    TRAININGS[kind](run_directory, resume=True)
    log = pd.read_csv(run_directory / "log.csv")

    assert log["step"].tolist() == [0, 2, 4, 6]
    # A restart from step 0 would reach the same final row, but with other times in the first rows.
    assert log["seconds"][:2].tolist() == stored_log["seconds"].tolist()
    expected = read_fixture("runs.json")[kind]
    actual = {column: log[column].iloc[-1] for column in expected}
    assert actual == pytest.approx(expected, rel=0.01, abs=1e-5)


@pytest.mark.parametrize("filename", TRACE_FILES)
def test_format_1_trace_loads_completely(filename):
    expected = sample_road_trace(np.random.default_rng(0), **TRACE_FILES[filename])
    trace = eua_gym.Trace.load(RELEASE_FIXTURES / filename)
    for name in ("users", "servers", "arrivals", "durations", "server_costs", "n_slots"):
        np.testing.assert_equal(getattr(trace, name), getattr(expected, name), err_msg=name)
    assert trace == expected  # This also compares the paths, and whether the horizon is known.
