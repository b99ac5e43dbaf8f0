"""Samples the problems of a pool, which episodes then share."""

from collections.abc import Callable

import numpy as np

from edgegym.progress import show_progress
from edgegym.validation import check_count, reject_options

MAX_POOL_SIZE = 1_000_000
MAX_POOL_SEED = 2**63 - 1
# The first element of a problem's spawn key. It separates the pool's random streams from that of
# every env.reset(seed=int), and from those of training, validation and test.
POOL_STREAM = 7


def check_pool_size(size: int | None, max_size: int = MAX_POOL_SIZE) -> None:
    """Raise ValueError unless size is None or a valid problem_pool."""
    if size is not None:
        check_count("problem_pool", size, 1, min(max_size, MAX_POOL_SIZE))


def validate_pool_seed(size: int | None, seed: int | None) -> int:
    """Return the seed of a pool of size problems, given an env's option pool_seed."""
    if size is None:
        reject_options("without a problem_pool", pool_seed=seed)
    if seed is None:
        return 0
    check_count("pool_seed", seed, 0, MAX_POOL_SEED)
    return seed


def require_pool[T](pool: T | None) -> T:
    """Return the pool that refresh_pool changes, or raise ValueError."""
    if pool is None:
        raise ValueError("refresh_pool requires an env that was made with problem_pool=")
    return pool


def sample_pool[P](
    sample_problem: Callable[[np.random.Generator], P], seed: int, sample_indices: range
) -> list[P]:
    """Return a problem for each of sample_indices. It depends only on seed and its index."""
    problems: list[P] = []
    with show_progress("problem pool") as report_progress:
        for index in sample_indices:
            sequence = np.random.SeedSequence(seed, spawn_key=(POOL_STREAM, index))
            problems.append(sample_problem(np.random.default_rng(sequence)))
            report_progress(len(problems) / len(sample_indices))
    return problems
