"""Simulated annealing on any objective function. A step calls it once, on a feasible neighbor."""

import time
from collections import deque
from collections.abc import Iterator

import numpy as np

from agents.planning.steps import StepBudget
from agents.solvers.neighbors import build_neighborhood, sample_neighbor
from edgegym.progress import show_progress
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import Objective, call_scalar_function

FUNCTION_BUDGET = StepBudget(steps_per_user=60, min_steps=8_000, max_steps=200_000)
ROUND_STEPS = 50  # Between updates of the temperature.
# The function's scale is unknown, so the unit of temperature is a quantile of the recent losses.
LOSS_WINDOW = 500
LOSS_QUANTILE = 0.25
INITIAL_TEMPERATURE = 0.2
FINAL_TEMPERATURE = 0.02
# With few users one cooling converges early, so the budget is split into cycles. A short cycle
# starts at a higher temperature, to leave the local optimum of the one before.
CYCLE_STEPS_PER_SQUARED_USER = 10
MIN_CYCLE_STEPS = 500
REHEATING_TEMPERATURE = 2.0


def _iterate_progress(steps: int, deadline: float | None) -> Iterator[float]:
    """Yield the spent share of the budget before each step. A deadline replaces steps."""
    if deadline is None:
        yield from (step / steps for step in range(steps))
        return
    start_time = time.perf_counter()
    while (now := time.perf_counter()) < deadline:
        yield (now - start_time) / (deadline - start_time)


def _compute_temperature(progress: float, step: int, cycle_steps: int) -> float:
    """Return the temperature in units of loss, after step steps and a share of the budget."""
    expected_steps = step / progress if progress else 0
    if expected_steps < 2 * cycle_steps:
        initial_temperature = INITIAL_TEMPERATURE
        cycle_progress = progress
    else:
        initial_temperature = REHEATING_TEMPERATURE
        cycle_progress = step % cycle_steps / cycle_steps
    return initial_temperature * (FINAL_TEMPERATURE / initial_temperature) ** cycle_progress


def anneal_function(
    function: Objective,
    instance: Instance,
    allocation: np.ndarray,
    *,
    rng: np.random.Generator,
    steps: int,
    deadline: float | None = None,
) -> np.ndarray:
    """Return the best allocation that annealing finds from the feasible allocation (n_users,).

    A deadline, on the perf_counter clock, replaces the budget of steps.
    """
    current = np.array(allocation, np.int64)
    neighborhood = build_neighborhood(instance)
    user_count = len(neighborhood.covered_users)
    if user_count == 0:
        return current
    fields = tuple(neighborhood)
    cycle_steps = max(CYCLE_STEPS_PER_SQUARED_USER * user_count**2, MIN_CYCLE_STEPS)
    key = int(rng.integers(2**62))
    current_value = call_scalar_function(function, instance, current)
    best = current
    best_value = current_value
    losses: deque[float] = deque(maxlen=LOSS_WINDOW)
    with show_progress("search") as report_progress:
        for step, progress in enumerate(_iterate_progress(steps, deadline)):
            if step % ROUND_STEPS == 0:
                unit = sorted(losses)[int(LOSS_QUANTILE * len(losses))] if losses else 0.0
                temperature = unit * _compute_temperature(progress, step, cycle_steps)
                # Metropolis' rule accepts a loss up to an exponentially distributed threshold.
                thresholds = rng.standard_exponential(ROUND_STEPS).tolist()
                report_progress(progress)
            neighbor = sample_neighbor(fields, current, key, step)
            value = call_scalar_function(function, instance, neighbor)
            loss = current_value - value
            if loss > 0:
                losses.append(loss)
            if loss <= temperature * thresholds[step % ROUND_STEPS]:
                current = neighbor
                current_value = value
            if value > best_value:
                best = neighbor
                best_value = value
    return best
