"""Runs calls on joblib's active backend. Local worker processes exit with their parent."""

import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import joblib
from joblib.parallel import LokyBackend

# What joblib.delayed(function)(*args, **kwargs) returns.
type DelayedCall[T] = tuple[Callable[..., T], tuple[Any, ...], dict[str, Any]]

PARENT_POLL_SECONDS = 0.2
CALLS_PER_WORKER_IN_BATCH = 4


def run_in_parallel[T](calls: Iterable[DelayedCall[T]], jobs: int | None) -> Iterator[T]:
    """Yield the result of each call, in any order.

    Args:
        calls: Calls made with joblib.delayed.
        jobs: The number of workers, -1 for all cores, or None for joblib.parallel_config's.
    """
    backend, _ = joblib.parallel.get_active_backend()
    if not getattr(backend, "supports_return_generator", False):
        yield from _run_in_batches(calls, jobs)
        return
    # Only loky's workers are children of this process. On Windows a parent's id never changes.
    needs_watchdog = isinstance(backend, LokyBackend) and os.name == "posix"
    options = _get_watchdog_options(backend) if needs_watchdog else {}
    parallel = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1, **options)
    yield from parallel(calls)


def _run_in_batches[T](calls: Iterable[DelayedCall[T]], jobs: int | None) -> Iterator[T]:
    """Yield results early from a backend that returns only whole lists, such as Ray's."""
    with joblib.Parallel(jobs) as parallel:
        batch_size = CALLS_PER_WORKER_IN_BATCH * joblib.effective_n_jobs(jobs)
        for batch in itertools.batched(calls, batch_size, strict=False):
            yield from parallel(batch)


def _get_watchdog_options(backend: LokyBackend) -> dict[str, object]:
    """Return the joblib.Parallel options that add the watchdog to the backend's initializer."""
    initializer = backend.backend_kwargs.get("initializer")
    initargs = backend.backend_kwargs.get("initargs", ())
    return {"initializer": _initialize_worker, "initargs": (os.getpid(), initializer, initargs)}


def _initialize_worker(
    parent_pid: int, initializer: Callable[..., object] | None, initargs: tuple[object, ...]
) -> None:
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    if initializer is not None:
        initializer(*initargs)


def _exit_with_parent(parent_pid: int) -> None:
    """Exit once this process is reparented. Unlike PR_SET_PDEATHSIG, polling works on macOS."""
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_SECONDS)
    os._exit(1)
