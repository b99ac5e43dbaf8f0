"""The wheel and the examples."""

import runpy
import shutil
import sys
import zipfile

import pytest

from agents.shipped import SHIPPED
from tests.conftest import ROOT

PACKAGES = ("edgegym", "eua_gym", "station_gym", "agents")


def test_the_wheel_works_away_from_the_checkout(tmp_path, run_python):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run_python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    # Files named like the cache directories simulate a read-only install, even for root.
    for directory in [path.parent for path in site.rglob("__init__.py")]:
        (directory / "__pycache__").touch()
    code = f"""
import agents, gymnasium, station_gym
env = gymnasium.make("eua_gym:EUA-v0"); env.reset()
print(agents.__file__, [type(agents.load(name)).__name__ for name in {SHIPPED}])
"""
    output = run_python(
        "-c", code, PYTHONPATH=str(site), XDG_CACHE_HOME=str(site / "agents/py.typed")
    )
    assert str(site) in output and output.count("Agent") == len(SHIPPED)
    assert sum(path.stat().st_size for path in site.rglob("*.safetensors")) < 10e6


@pytest.mark.parametrize(
    ("module", "excluded"),
    [("eua_gym.static.env", "torch"), ("station_gym", "torch"), ("agents.cli", "numpy")],
)
def test_slow_imports_are_deferred(module, excluded, run_python):
    modules = run_python("-c", f"import sys, {module}; print(*sys.modules)").split()
    assert excluded not in modules


@pytest.mark.parametrize(
    ("command", "printed", "written"),
    [
        (
            "train_dsam.py --steps 3 --instances 5 --out run",
            "greedy",
            ["map.png", "learning_curve.png"],
        ),
        (
            "train_ippo.py --scenario batched --steps 1 --episodes 2 --out run",
            "cpr-linear",
            ["ratios.png"],
        ),
        ("train_online.py --steps 1 --traces 2 --frames 2 --out run", "mcf", ["episode.gif"]),
        ("sb3_candidates.py --updates 1 --num-envs 2 --instances 2", "maskable-ppo", []),
        ("own_agent.py", "select_best_fit", []),
        ("sb3_eua.py --updates 1 --num-envs 2 --instances 1", "evaluation: 0", []),
        ("sb3_station.py --scenario uniform --updates 1 --episodes 1", "maskable-ppo", []),
    ],
)
def test_examples(command, printed, written, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", command.split())
    runpy.run_path(str(ROOT / "examples" / sys.argv[0]), run_name="__main__")
    assert printed in capsys.readouterr().out
    assert all((tmp_path / "run" / name).exists() for name in written)
