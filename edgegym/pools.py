"""Samples the problems of a pool, which episodes then share."""

from collections.abc import Callable

import numpy as np

from edgegym.progress import show_progress

MAX_POOL_SIZE = 1_000_000
# The first element of a problem's spawn key. It separates the pool's random streams from that of
# every env.reset(seed=int), and from those of training, validation and test.
POOL_STREAM = 7


def sample_pool[P](
    sample_problem: Callable[[np.random.Generator], P], seed: int, numbers: range
) -> list[P]:
    """Return a problem for each of numbers. It depends only on seed and its number."""
    problems: list[P] = []
    with show_progress("problem pool") as report_progress:
        for number in numbers:
            sequence = np.random.SeedSequence(seed, spawn_key=(POOL_STREAM, number))
            problems.append(sample_problem(np.random.default_rng(sequence)))
            report_progress(len(problems) / len(numbers))
    return problems
