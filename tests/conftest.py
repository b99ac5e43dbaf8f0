import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
# The tests run on all cores already.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
# Without an NVIDIA driver, Triton kernels run in its interpreter.
os.environ.setdefault("TRITON_INTERPRET", "0" if shutil.which("nvidia-smi") else "1")


@pytest.fixture
def data_dir():
    if "EUA_DATA_DIR" not in os.environ:
        pytest.skip("EUA_DATA_DIR does not name a directory with the EUA dataset")
    return Path(os.environ["EUA_DATA_DIR"])


@pytest.fixture
def data_file(data_dir):
    def find(name):
        if not (data_dir / name).exists():
            pytest.skip(f"EUA_DATA_DIR has no {name}")
        return data_dir / name

    return find


@pytest.fixture(params=["EUA-v0", "EUA-Melbourne-v0"])
def env_id(request):
    if "Melbourne" in request.param:
        request.getfixturevalue("data_dir")
    return f"eua_gym:{request.param}"


@pytest.fixture
def run_python(tmp_path):
    """Runs Python in a new process, in an empty directory, and returns what it printed."""

    def run(*arguments, **environment):
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    return run
