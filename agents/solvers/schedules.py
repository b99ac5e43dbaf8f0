"""Runs simulated annealing in rounds, and keeps the best allocation under the true objective."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from agents.solvers.annealing import Problem, anneal_allocation
from eua_gym.core.coverage import transpose_coverage
from eua_gym.core.instance import Instance

ROUND_COUNT, MIN_ROUND_STEPS, MAX_ROUND_STEPS, MAX_ROUND_STEPS_PER_USER = 32, 1_000, 4_000_000, 150
STEPS_PER_SECOND = 2e7  # An estimate, for deciding whether to show progress.


@dataclass(frozen=True)
class Schedule:
    """Geometric cooling. Temperatures are in units of a pair's mean value."""

    initial_temperature: float = 0.12
    final_temperature: float = 0.06
    server_temperature_ratio: float = 1.0
    server_share: float = 0.4  # The share of steps that server moves get.


def _iterate_counted_rounds(steps: int, max_length: int) -> Iterator[tuple[float, int]]:
    """Yield the share of the budget spent before each round, and the round's steps."""
    length = int(np.clip(steps // ROUND_COUNT, MIN_ROUND_STEPS, max_length))
    for done in range(0, steps, length):
        yield done / steps, min(length, steps - done)


def _iterate_timed_rounds(deadline: float, max_length: int) -> Iterator[tuple[float, int]]:
    """Yield the same for a time budget, with lengths from the speed so far."""
    start_time, done, length = time.perf_counter(), 0, MIN_ROUND_STEPS
    while (now := time.perf_counter()) < deadline:
        if done:
            seconds = min((deadline - start_time) / ROUND_COUNT, deadline - now)
            length = int(np.clip(done / (now - start_time) * seconds, MIN_ROUND_STEPS, max_length))
        yield (now - start_time) / (deadline - start_time), length
        done += length


def run_annealing(
    instance: Instance,
    allocation: np.ndarray,
    linearize: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    evaluate: Callable[[np.ndarray], Any],
    schedule: Schedule,
    rng: np.random.Generator,
    steps: int,
    deadline: float | None = None,
) -> np.ndarray:
    """Return the best allocation by `evaluate` that annealing finds from allocation (n_users,).

    Before each round, linearize(current) gives pair values (n_pairs,) and server costs
    (n_servers,). A deadline, on the perf_counter clock, replaces the budget of steps.
    """
    best = current = np.array(allocation, np.int64)
    if len(instance.coverage.server_indices) == 0:
        return best
    transposed = transpose_coverage(instance.coverage, instance.n_servers)
    arrays = (instance.demands, instance.capacities, *instance.coverage, *transposed)
    max_length = MAX_ROUND_STEPS_PER_USER * instance.n_users
    max_length = int(np.clip(max_length, MIN_ROUND_STEPS, MAX_ROUND_STEPS))
    rounds, seconds = _iterate_counted_rounds(steps, max_length), steps / STEPS_PER_SECOND
    if deadline is not None:
        rounds, seconds = (
            _iterate_timed_rounds(deadline, max_length),
            deadline - time.perf_counter(),
        )
    best_value, cooling = evaluate(best), schedule.final_temperature / schedule.initial_temperature
    with tqdm(desc="search", total=100, delay=2, leave=False, disable=seconds < 1) as bar:
        for progress, length in rounds:
            values, costs = linearize(current)
            unit = float(abs(values).mean() or costs.mean() or 1)
            # The last rounds keep their servers, and then only descend.
            temperature = schedule.initial_temperature * cooling**progress * (progress < 0.96)
            temperatures = (temperature, temperature * schedule.server_temperature_ratio)
            share, key = schedule.server_share * (progress < 0.85), int(rng.integers(2**62))
            problem = Problem(values / unit, costs / unit, *arrays)
            current = anneal_allocation(problem, current, key, length, temperatures, share)
            if (value := evaluate(current)) > best_value:
                best, best_value = current, value
            bar.update(int(100 * progress) - bar.n)
    return best
