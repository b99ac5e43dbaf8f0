"""Runs simulated annealing in rounds, and keeps the best allocation under the true objective."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from agents.annealing import LinearProblem, anneal_allocation
from agents.planning.steps import StepBudget
from edgegym.progress import show_progress
from eua_gym.core.coverage import transpose_coverage
from eua_gym.core.instance import Instance

ROUND_COUNT = 32
MIN_ROUND_STEPS = 1_000
MAX_ROUND_BUDGET = StepBudget(steps_per_user=150, min_steps=MIN_ROUND_STEPS, max_steps=4_000_000)
# The last rounds keep their servers, and then only descend. These are shares of the budget.
SERVER_MOVES_END = 0.85
DESCENT_START = 0.96


class LinearCoefficients(NamedTuple):
    pair_values: np.ndarray  # (n_pairs,)
    server_costs: np.ndarray  # (n_servers,)


class AnnealingObjective(Protocol):
    """An objective on one instance. Allocations are (n_users,)."""

    def evaluate(self, allocation: np.ndarray) -> tuple[float, ...]:
        """Return the allocation's true value, to be compared lexicographically."""

    def linearize(self, allocation: np.ndarray) -> LinearCoefficients:
        """Return the approximation that a round anneals on, if it starts from the allocation."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Geometric cooling. Temperatures are in units of a pair's mean value."""

    initial_temperature: float = 0.12
    final_temperature: float = 0.06
    server_temperature_ratio: float = 1.0
    server_share: float = 0.4  # The share of steps that server moves get.

    def compute_temperature(self, progress: float) -> float:
        """Return the temperature of user moves, after the share `progress` of the budget."""
        if progress >= DESCENT_START:
            return 0.0
        cooling = self.final_temperature / self.initial_temperature
        return self.initial_temperature * cooling**progress


def _iterate_counted_rounds(steps: int, max_round_steps: int) -> Iterator[tuple[float, int]]:
    """Yield the share of the budget spent before each round, and the round's steps."""
    round_steps = int(np.clip(steps // ROUND_COUNT, MIN_ROUND_STEPS, max_round_steps))
    for steps_done in range(0, steps, round_steps):
        yield steps_done / steps, min(round_steps, steps - steps_done)


def _iterate_timed_rounds(deadline: float, max_round_steps: int) -> Iterator[tuple[float, int]]:
    """Yield the same for a time budget, with round lengths from the speed so far."""
    start_time = time.perf_counter()
    total_seconds = deadline - start_time
    steps_done = 0
    round_steps = MIN_ROUND_STEPS
    while (now := time.perf_counter()) < deadline:
        elapsed_seconds = now - start_time
        if steps_done:
            round_seconds = min(total_seconds / ROUND_COUNT, deadline - now)
            speed = steps_done / elapsed_seconds
            round_steps = int(np.clip(speed * round_seconds, MIN_ROUND_STEPS, max_round_steps))
        yield elapsed_seconds / total_seconds, round_steps
        steps_done += round_steps


def run_annealing(
    instance: Instance,
    allocation: np.ndarray,
    *,
    objective: AnnealingObjective,
    schedule: Schedule,
    rng: np.random.Generator,
    steps: int,
    deadline: float | None = None,
) -> np.ndarray:
    """Return the best allocation that annealing finds from allocation (n_users,).

    A deadline, on the perf_counter clock, replaces the budget of steps.
    """
    current = np.array(allocation, np.int64)
    coverage = instance.coverage
    if len(coverage.server_indices) == 0:
        return current
    demands = instance.demands
    capacities = instance.capacities
    server_indptr, user_indices, pair_indices = transpose_coverage(coverage, instance.n_servers)

    max_round_steps = MAX_ROUND_BUDGET.compute_steps(instance.n_users)
    if deadline is None:
        rounds = _iterate_counted_rounds(steps, max_round_steps)
    else:
        rounds = _iterate_timed_rounds(deadline, max_round_steps)

    best = current
    best_value = objective.evaluate(best)
    with show_progress("search") as report_progress:
        for progress, round_steps in rounds:
            pair_values, server_costs = objective.linearize(current)
            mean_value = np.add.reduce(abs(pair_values)) / len(pair_values)  # Faster than mean().
            unit = float(mean_value or server_costs.mean() or 1)
            problem = LinearProblem(
                pair_values=pair_values / unit,
                server_costs=server_costs / unit,
                demands=demands,
                capacities=capacities,
                indptr=coverage.indptr,
                server_indices=coverage.server_indices,
                server_indptr=server_indptr,
                user_indices=user_indices,
                pair_indices=pair_indices,
            )
            temperature = schedule.compute_temperature(progress)
            current = anneal_allocation(
                problem,
                current,
                key=int(rng.integers(2**62)),
                steps=round_steps,
                user_temperature=temperature,
                server_temperature=temperature * schedule.server_temperature_ratio,
                server_share=schedule.server_share if progress < SERVER_MOVES_END else 0.0,
            )
            value = objective.evaluate(current)
            if value > best_value:
                best = current
                best_value = value
            report_progress(progress)
    return best
