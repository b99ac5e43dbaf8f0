"""A shared thread pool for kernels, which release the GIL."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise


def get_max_threads() -> int:
    """Return OMP_NUM_THREADS if it is set, as torch and joblib use it, else the core count."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdigit():
        return max(int(limit), 1)
    return os.cpu_count() or 1


@functools.cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Return this process's pool. A forked process does not inherit its parent's threads."""
    return ThreadPoolExecutor(max_workers=os.cpu_count(), thread_name_prefix="edgegym")


def run_in_threads[Result](jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Run each job on a thread of its own, the first on the calling thread."""
    futures = [_get_pool(os.getpid()).submit(job) for job in jobs[1:]]
    first_result = jobs[0]()
    return [first_result, *(future.result() for future in futures)]


def map_in_threads[Result](function: Callable[[int], Result], count: int) -> list[Result]:
    """Return [function(0), ..., function(count - 1)], computed on up to get_max_threads()."""

    def run_range(indices: range) -> list[Result]:
        return [function(index) for index in indices]

    jobs = [functools.partial(run_range, part) for part in split_range(count, get_max_threads())]
    return [result for results in run_in_threads(jobs) for result in results]


def split_range(count: int, max_parts: int) -> list[range]:
    """Split range(count) into at most max_parts contiguous ranges, and at least one."""
    n_parts = max(min(count, max_parts), 1)
    bounds = [count * part // n_parts for part in range(n_parts + 1)]
    return [range(start, stop) for start, stop in pairwise(bounds)]
