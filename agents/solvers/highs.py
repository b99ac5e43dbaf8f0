"""Runs SciPy's HiGHS in a child process, which enforces a time limit and can be interrupted.

HiGHS checks its own limit only between some of its phases, and ignores signals. The start of the
process, which imports SciPy, counts against no time limit.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from scipy.sparse import sparray

# (matrix, low, high), for low ≤ matrix @ x ≤ high.
type Constraint = tuple[np.ndarray | sparray, ArrayLike, ArrayLike]

# A solve is killed when it exceeds its limit by this fraction plus these seconds.
GRACE_FRACTION = 0.1
GRACE_SECONDS = 0.3
_WORKER_SCRIPT = Path(__file__).with_name("highs_worker.py")
_thread_state = threading.local()


class MILPResult(NamedTuple):
    values: np.ndarray | None  # The best solution found.
    bound: float  # No solution has a higher objective value.


class _Worker:
    """A process that runs highs_worker.py."""

    def __init__(self) -> None:
        import_paths = [entry for entry in sys.path if isinstance(entry, str)]
        command = [sys.executable, "-P", str(_WORKER_SCRIPT), str(os.getpid()), *import_paths]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.stop = weakref.finalize(self, _stop_process, self.process)
        self._requests = cast(IO[bytes], self.process.stdin)
        self._responses = cast(IO[bytes], self.process.stdout)
        self._is_ready = False

    def wait_until_ready(self) -> None:
        if not self._is_ready:
            self._communicate(lambda: pickle.load(self._responses), timeout=None)
            self._is_ready = True

    def minimize(
        self, arguments: dict[str, object], seconds: float
    ) -> tuple[np.ndarray | None, float | None]:
        """Return the solution and the lower bound of scipy.optimize.milp(**arguments)."""
        deadline = time.time() + seconds

        def exchange_messages() -> tuple[np.ndarray | None, float | None]:
            pickle.dump((deadline, arguments), self._requests)
            self._requests.flush()
            return pickle.load(self._responses)

        timeout = seconds * (1 + GRACE_FRACTION) + GRACE_SECONDS
        return self._communicate(exchange_messages, timeout)

    def _communicate[T](self, function: Callable[[], T], timeout: float | None) -> T:
        """Call a function that blocks on the pipes. A timeout or Ctrl-C kills the process."""
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(function).result(timeout)
            except EOFError, BrokenPipeError:
                status = self.process.wait()
                raise ChildProcessError(
                    f"the MILP solver's process exited with status {status}"
                ) from None
            except BaseException:
                self.stop()
                raise


def _stop_process(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        with suppress(OSError):  # Closing flushes, and the reader is gone.
            pipe.close()


def start_worker() -> _Worker:
    """Return this thread's worker, without blocking. Starting it early hides its import time."""
    worker = getattr(_thread_state, "worker", None)
    if worker is None or worker.process.poll() is not None:
        worker = _Worker()
        _thread_state.worker = worker
    return worker


def wait_until_ready() -> None:
    """Block until this thread's worker can solve. Call this before computing a deadline."""
    start_worker().wait_until_ready()


class TimeBudget:
    """A time limit over several solves, which excludes every start and restart of the worker."""

    def __init__(self, seconds: float) -> None:
        wait_until_ready()
        self.deadline = time.perf_counter() + seconds

    def get_remaining_seconds(self) -> float:
        """Return the time left. If it is positive, the worker is ready."""
        remaining_seconds = self.deadline - time.perf_counter()
        if remaining_seconds > 0:
            wait_until_ready()
            self.deadline = time.perf_counter() + remaining_seconds
        return remaining_seconds


def maximize(
    coefficients: np.ndarray,
    integrality: np.ndarray,
    upper_bounds: np.ndarray,
    constraints: Sequence[Constraint],
    seconds: float,
    **options: float,
) -> MILPResult:
    """Maximize coefficients @ x for 0 ≤ x ≤ upper_bounds.

    Args:
        coefficients: (n_variables,) the objective.
        integrality: (n_variables,) nonzero for an integer variable.
        upper_bounds: (n_variables,).
        constraints: Each is (matrix, low, high).
        seconds: The approximate time limit, counted from when the worker is ready.
        options: Those of scipy.optimize.milp.
    """
    if seconds <= 0:
        return MILPResult(None, np.inf)
    arguments: dict[str, object] = {
        "c": -coefficients,
        "integrality": integrality,
        "bounds": (0, upper_bounds),
        "constraints": list(constraints),
        "options": {"mip_rel_gap": 0, **options},
    }
    worker = start_worker()
    worker.wait_until_ready()
    try:
        values, lower_bound = worker.minimize(arguments, seconds)
    except TimeoutError:
        return MILPResult(None, np.inf)
    return MILPResult(values, np.inf if lower_bound is None else -lower_bound)
