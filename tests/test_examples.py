"""The CleanRL-style example runs, and no example is left out of the tests."""

import re
import runpy
import sys

import pytest

from tests.conftest import ROOT

EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


def test_cleanrl_example_trains_and_evaluates(monkeypatch, capsys):
    flags = ["--iterations", "2", "--num-envs", "4", "--n-users", "100"]
    monkeypatch.setattr(sys, "argv", ["cleanrl_ppo.py", *flags])
    runpy.run_path(str(ROOT / "examples" / "cleanrl_ppo.py"), run_name="__main__")
    output = capsys.readouterr().out
    returns = [float(value) for value in re.findall(r"mean return (\S+)", output)]
    assert len(returns) == 2
    assert all(0.5 < mean_return < 0.8 for mean_return in returns)
    assert re.findall(r"^ *(\w+) +100 .*±", output, re.MULTILINE) == ["greedy", "ppo"]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example_is_named_by_a_test(example):
    """A string literal must start with the file's name, or consist of its stem."""
    pattern = re.compile(rf'"{example.stem}(\.py|")')
    assert any(pattern.search(path.read_text()) for path in (ROOT / "tests").rglob("test_*.py"))
