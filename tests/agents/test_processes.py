"""Child processes: the HiGHS worker, and the workers of run_in_parallel."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import joblib
import numpy as np
import pytest
from joblib.parallel import ThreadingBackend

import agents
from agents.parallel import run_in_parallel
from agents.solvers import highs
from benchmarks.oracles import eua as oracle

TIMEOUT_SECONDS = 60
# Solves a market split problem, which takes HiGHS hours. With the argument "parallel", each of two
# loky workers does. A process creates a file named after its id, and after its solver's.
PARENT_SCRIPT = """
import os, sys, threading
from pathlib import Path
import joblib, numpy as np
from agents.parallel import run_in_parallel
from agents.solvers import highs

def write_pid_files(solver_pid):
    for pid in (os.getpid(), solver_pid):
        Path(f"{pid}.pid").touch()

def solve_market_split():
    matrix = np.random.default_rng(0).integers(100, size=(7, 60))
    targets = matrix.sum(axis=1) // 2
    highs.wait_until_ready()
    threading.Timer(1, write_pid_files, [highs.start_worker().process.pid]).start()
    highs.maximize(np.zeros(60), np.ones(60), np.ones(60), [(matrix, targets, targets)], 600)

if sys.argv[1] == "parallel":
    list(run_in_parallel([joblib.delayed(solve_market_split)() for _ in range(2)], 2))
else:
    solve_market_split()
"""


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {TIMEOUT_SECONDS} seconds"
        time.sleep(0.05)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize(("mode", "process_count"), [("serial", 2), ("parallel", 4)])
def test_descendants_exit_with_their_parent(mode, process_count, signal_number, tmp_path):
    parent = subprocess.Popen(
        [sys.executable, "-c", PARENT_SCRIPT, mode],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == process_count)
        parent.send_signal(signal_number)
        # Every descendant inherits the pipe, so it reaches its end when the last one exits.
        parent.communicate(timeout=TIMEOUT_SECONDS)
    except BaseException:
        os.killpg(parent.pid, signal.SIGKILL)
        raise
    assert parent.returncode == -signal_number


class ListBackend(ThreadingBackend):
    """Returns only whole lists, as Ray's backend does."""

    supports_return_generator = False


@pytest.mark.parametrize("backend", ["loky", "threading", ListBackend(nesting_level=0)])
@pytest.mark.parametrize("jobs", [None, 1, 2])
def test_run_in_parallel_returns_every_result(backend, jobs):
    calls = (joblib.delayed(pow)(number, exp=2) for number in range(19))
    with joblib.parallel_config(backend):
        results = sorted(run_in_parallel(calls, jobs))
    assert results == [number**2 for number in range(19)]


def test_run_in_parallel_keeps_the_configured_initializer(tmp_path):
    with joblib.parallel_config("loky", initializer=os.chdir, initargs=(tmp_path,)):
        (directory,) = run_in_parallel([joblib.delayed(os.getcwd)()], 2)
    assert tmp_path.samefile(directory)


@pytest.fixture
def stop_worker():
    """Run the test with a new HiGHS worker, and leave none behind."""
    highs.start_worker().stop()
    yield
    highs.start_worker().stop()


@pytest.fixture
def mock_scipy_optimize(stop_worker, tmp_path, monkeypatch):
    """Return a function that sets the source of scipy.optimize on this process's sys.path."""

    def write_source(source):
        (tmp_path / "scipy").mkdir()
        (tmp_path / "scipy" / "__init__.py").touch()
        (tmp_path / "scipy" / "optimize.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    return write_source


def test_worker_imports_from_the_parents_sys_path(mock_scipy_optimize):
    mock_scipy_optimize("raise SystemExit(7)")
    with pytest.raises(ChildProcessError, match="exited with status 7"):
        highs.wait_until_ready()


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_unresponsive_solver_is_killed(is_interrupted, mock_scipy_optimize):
    mock_scipy_optimize("import time\ndef milp(**arguments): time.sleep(600)")
    highs.wait_until_ready()
    process = highs.start_worker().process
    ones = np.ones(1)
    if is_interrupted:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt) if is_interrupted else contextlib.nullcontext():
        result = highs.maximize(ones, ones, ones, [], 600 if is_interrupted else 0.1)
        assert result == (None, np.inf)
    assert process.poll() is not None


def test_worker_start_does_not_count_against_the_time_limit(stop_worker, tmp_path, monkeypatch):
    time_limit = 2
    instance = oracle.make_small_instance(0, 7, 3, capacity=9)
    assert agents.load("optimal", objective="reward").solve(instance).proved  # Compiles kernels.
    slow_script = tmp_path / "slow_worker.py"
    slow_script.write_text(
        f"import runpy, time; time.sleep({1.5 * time_limit})\n"
        f"runpy.run_path({str(highs._WORKER_SCRIPT)!r}, run_name='__main__')"
    )
    monkeypatch.setattr(highs, "_WORKER_SCRIPT", slow_script)

    highs.start_worker().stop()
    assert agents.load("optimal", objective="reward", time_limit=time_limit).solve(instance).proved

    highs.start_worker().stop()
    ones = np.ones(1)
    assert highs.maximize(ones, ones, ones, [], time_limit).bound == 1

    budget = highs.TimeBudget(time_limit)
    highs.start_worker().stop()
    budget.get_remaining_seconds()  # Restarts the worker.
    assert budget.get_remaining_seconds() > 0
