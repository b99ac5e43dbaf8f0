"""Installation and console output on other platforms."""

import io
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from agents.cli import main
from agents.registry import TRAINABLE_AGENTS
from tests.conftest import ROOT


@pytest.mark.parametrize(
    ("platform", "has_wheels"), [("linux", True), ("win32", True), ("darwin", False)]
)
def test_cuda_compiler_is_required_only_where_it_has_wheels(platform, has_wheels):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (requirement,) = map(Requirement, project["optional-dependencies"]["cuda"])
    assert requirement.marker.evaluate({"sys_platform": platform}) == has_wheels


def run_with_encoding(command, encoding):
    """Run the edgegym command, and return what it printed to a stream with that encoding."""
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sys, "stdout", stream)
        try:
            main(command.split())
        except SystemExit as exit_request:
            assert not exit_request.code
    return stream.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
@pytest.mark.parametrize("name", TRAINABLE_AGENTS)
def test_training_help_prints_in_any_encoding(name, encoding):
    assert "--learning-rate" in run_with_encoding(f"train {name} --help", encoding)


@pytest.mark.parametrize(
    ("encoding", "expected"), [("cp1252", r"é\u03b1.csv"), ("utf-8", "éα.csv")]
)
def test_output_escapes_only_unencodable_characters(encoding, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "points.csv").write_text("x,y\n0,0")
    command = "allocate --servers points.csv --users points.csv --agent mcf --out éα.csv"
    assert expected in run_with_encoding(command, encoding)
