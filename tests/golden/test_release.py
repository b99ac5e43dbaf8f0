"""Release 0.1.0 (commit ea7248c) keeps its dynamics, its agents' actions and its checkpoints."""

import json
import shutil

import pandas as pd
import pytest

from agents.cli import main
from tests.golden.recordings import ACTIONS, DYNAMICS, FIXTURES

EXPECTED = json.loads((FIXTURES / "recordings.json").read_text())
# The release wrote each run with these flags, and was interrupted after step 3 of 6.
RUNS = json.loads((FIXTURES / "runs.json").read_text())


@pytest.mark.parametrize("name", DYNAMICS)
def test_dynamics_match_release(name, request):
    if "Melbourne" in name:
        request.getfixturevalue("data_dir")
    assert DYNAMICS[name]() == pytest.approx(EXPECTED[name], rel=1e-7, abs=1e-9)


@pytest.mark.parametrize("name", ACTIONS)
def test_actions_match_release(name):
    # Another processor's rounding may break a near tie in one of the eight episodes.
    pairs = zip(ACTIONS[name](), EXPECTED[name], strict=True)
    assert sum(actual == expected for actual, expected in pairs) >= 7


@pytest.mark.parametrize("kind", RUNS)
def test_format_1_run_resumes_like_release(kind, tmp_path):
    run = shutil.copytree(FIXTURES / f"{kind}-run", tmp_path / "run")
    main(["train", kind, *RUNS[kind]["flags"].split(), "--out", str(run), "--resume"])
    log = pd.read_csv(run / "log.csv")
    assert log["step"].tolist() == [0, 2, 4, 6]
    assert log["train/reward"].iloc[-1] == pytest.approx(RUNS[kind]["train/reward"], rel=0.01)
