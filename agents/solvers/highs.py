"""Runs SciPy's HiGHS in a child process, which enforces a time limit and can be interrupted.

HiGHS checks its own limit only between some of its phases, and ignores signals.
"""

import pickle
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

# Native code may print, so the results use a copy of standard output.
_WORKER_SOURCE = """
import os, pickle, signal, sys, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
output = os.fdopen(os.dup(1), "wb")
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
from scipy.optimize import milp
while sys.stdin.buffer.peek(1):
    deadline, arguments = pickle.load(sys.stdin.buffer)
    arguments["options"]["time_limit"] = max(deadline - time.time(), 0.01)
    result = milp(**arguments)
    bound = result.fun if result.status == 0 and not arguments["integrality"].any() else None
    pickle.dump((result.x, result.get("mip_dual_bound") if bound is None else bound), output)
    output.flush()
"""
GRACE_FRACTION, GRACE_SECONDS = 0.1, 0.3  # How long after its limit a solve is killed.
_local = threading.local()


class MILPResult(NamedTuple):
    values: np.ndarray | None  # The best solution found.
    bound: float  # No solution has a higher objective value.


class _Worker:
    def __init__(self) -> None:
        command = [sys.executable, "-P", "-c", _WORKER_SOURCE]
        self.process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.stop = weakref.finalize(self, _stop_process, self.process)

    def exchange(self, request: Any) -> Any:
        pickle.dump(request, self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)


def _stop_process(process: subprocess.Popen) -> None:
    process.kill()
    process.wait()


def start_worker() -> _Worker:
    """Return this thread's worker. Starting it early hides its import time."""
    if not hasattr(_local, "worker") or _local.worker.process.poll() is not None:
        _local.worker = _Worker()
    return _local.worker


def maximize(
    coefficients: np.ndarray,
    integrality: np.ndarray,
    upper_bounds: np.ndarray,
    constraints: list[tuple[Any, Any, Any]],
    seconds: float,
    **options: Any,
) -> MILPResult:
    """Maximize coefficients (n,) @ x for 0 ≤ x ≤ upper_bounds (n,), within about `seconds`.

    Each constraint is (matrix, low, high). options are those of scipy.optimize.milp.
    """
    if seconds <= 0:
        return MILPResult(None, np.inf)
    worker = start_worker()
    arguments = {"c": -coefficients, "integrality": integrality, "bounds": (0, upper_bounds)}
    arguments |= {"constraints": constraints, "options": {"mip_rel_gap": 0} | options}
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(worker.exchange, (time.time() + seconds, arguments))
        try:
            values, bound = future.result(seconds * (1 + GRACE_FRACTION) + GRACE_SECONDS)
        except TimeoutError:
            return MILPResult(None, np.inf)
        except EOFError, BrokenPipeError:
            status = worker.process.wait()
            raise ChildProcessError(
                f"the MILP solver's process exited with status {status}"
            ) from None
        finally:
            if not future.done():
                worker.stop()
    return MILPResult(values, np.inf if bound is None else -bound)
