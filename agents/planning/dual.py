"""Approximates the dual of the linear program (LP), in time and memory linear in the pairs.

The LP has a share x of each pair and y of each server, with x ≤ y and load ≤ y × capacity. Give
each user any value λ ≥ 0, and each resource of each server any price π ≥ 0. The users on one
server are then worth at most

    v = π · capacity + Σ max(0, λ − π · demand), summed over the server's pairs.

So in every allocation, the v of the active servers sum to at least the λ of the served users. That
holds however far λ and π are from their optima.

To find good ones, x and y are smoothed into logistic functions of log(λ / (π · demand)) and
log(v / rent). Each multiplier is scaled by the ratio of the two sides of its constraint, as in
Sinkhorn's algorithm, with Nesterov momentum. The logistic functions get steeper in stages. No step
depends on the unit of a resource or of the rents.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from agents.planning.problem import MIN_UNIT, RESOURCE_BLOCK, Problem, get_servable_mask
from edgegym.jit import jit_without_allocation, simd
from eua_gym.core.score import CAPACITY_TOLERANCE

STAGES = range(3, 10)  # The steepness of stage i is 2**i.
STEP_SIZE = 0.8
MOMENTUM = 0.98
REVERSAL_DAMPING = 0.8  # A further factor on a velocity that opposes its residual.
MAX_LOG_RESIDUAL = 1.0
MAX_ODDS = 1e8  # Beyond these odds, a share counts as 0 or 1.
SHARE_OFFSET = 1e-3  # Keeps the ratio of two negligible shares near 1.
MIN_RELATIVE_PRICE = 1e-4  # Relative to the initial one, so that a price can recover quickly.
FREE_SERVER_VALUE = 1e-3  # The initial v of a server without rent, relative to the least rent.
TINY = 1e-100  # Keeps logarithms finite.


class Multipliers(NamedTuple):
    user_values: np.ndarray  # (n_users,) λ; infinite for a user without a pair
    server_values: np.ndarray  # (n_servers,) v


class _PairSums(NamedTuple):
    served_shares: np.ndarray  # (n_users,) Σ x
    min_charges: np.ndarray  # (n_users,) the least π · demand
    load: np.ndarray  # (n_servers, R) the load if y were 1
    surpluses: np.ndarray  # (n_servers,) Σ max(0, λ − π · demand)


@simd
def _compute_charge(prices: np.ndarray, server: np.uint64, demands: np.ndarray, user: int) -> float:
    """Return π · demand. prices is (n_servers, R), and demands is (n_users, R)."""
    charge = 0.0
    for block in range(0, demands.shape[1], RESOURCE_BLOCK):
        for offset in range(RESOURCE_BLOCK):
            k = np.uint64(block + offset)
            charge += prices[server, k] * demands[np.uint64(user), k]
    return charge


@simd
def _add_demand(
    load: np.ndarray, server: np.uint64, demands: np.ndarray, user: int, share: float
) -> None:
    for block in range(0, demands.shape[1], RESOURCE_BLOCK):
        for offset in range(RESOURCE_BLOCK):
            k = np.uint64(block + offset)
            load[server, k] += share * demands[np.uint64(user), k]


@jit_without_allocation
def _sum_over_pairs(
    problem: Problem,
    user_values: np.ndarray,
    prices: np.ndarray,
    open_shares: np.ndarray,
    stage: int,
    sums: _PairSums,
) -> None:
    """Accumulate sums for λ (n_users,), π (n_servers, R) and y (n_servers,)."""
    max_ratio = MAX_ODDS ** (0.5**stage)
    for user in range(len(user_values)):
        value = user_values[user]
        min_charge = np.inf
        served_share = 0.0
        for pair in range(problem.indptr[user], problem.indptr[user + 1]):
            server = np.uint64(problem.server_indices[np.uint64(pair)])
            charge = _compute_charge(prices, server, problem.demands, user)
            min_charge = min(min_charge, charge)
            if charge >= max_ratio * value:
                continue
            share = 1.0
            if charge * max_ratio > value:
                odds_against = charge / value
                for _ in range(stage):
                    odds_against *= odds_against
                share = 1 / (1 + odds_against)
            served_share += open_shares[server] * share
            sums.surpluses[server] += max(value - charge, 0.0)
            _add_demand(sums.load, server, problem.demands, user, share)
        sums.min_charges[user] = min_charge
        sums.served_shares[user] = served_share


def _compute_logistic(log_ratios: np.ndarray, stage: int) -> np.ndarray:
    max_log_odds = np.log(MAX_ODDS)
    return 1 / (1 + np.exp((-(2.0**stage) * log_ratios).clip(-max_log_odds, max_log_odds)))


class _LogVariable:
    """Positive values that move by factors, between min_values and max_value."""

    def __init__(
        self, values: np.ndarray, min_values: ArrayLike = TINY, max_value: float = 1 / TINY
    ) -> None:
        self.min_logs = np.log(min_values)
        self.max_log = np.log(max_value)
        self.logs = np.log(values + TINY).clip(self.min_logs, self.max_log)
        self.velocity = np.zeros_like(self.logs)

    def update(self, ratios: np.ndarray, stage: int) -> None:
        """Raise the values whose ratios are above 1, and lower the others."""
        step = STEP_SIZE * np.log(ratios + TINY).clip(-MAX_LOG_RESIDUAL, MAX_LOG_RESIDUAL)
        self.velocity *= np.where(self.velocity * step < 0, REVERSAL_DAMPING * MOMENTUM, MOMENTUM)
        self.velocity += step
        logs = self.logs + (MOMENTUM * self.velocity + step) / 2**stage
        self.logs = logs.clip(self.min_logs, self.max_log)
        self.velocity *= self.logs == logs


class _DualAscent:
    """The updates of λ and π, which both LPs share.

    Args:
        problem: The instance.
        server_values: (n_servers,) positive initial estimates of v.
        max_user_value: The limit of λ. A user with a single server has no finite optimum.
    """

    def __init__(self, problem: Problem, server_values: np.ndarray, max_user_value: float) -> None:
        self.problem = problem
        self.capacities = problem.capacities * (1 + CAPACITY_TOLERANCE)
        is_limit = self.capacities > MIN_UNIT
        self.inverse_capacities = is_limit / np.where(is_limit, self.capacities, 1)
        resource_values = (server_values / is_limit.sum(axis=1).clip(min=1))[:, None]
        self.resource_values = _LogVariable(  # π × capacity
            np.broadcast_to(resource_values, is_limit.shape), MIN_RELATIVE_PRICE * resource_values
        )
        self.open_shares = np.ones(len(server_values))
        n_users = len(problem.demands)
        min_charges = self.evaluate(np.zeros(n_users)).user_values
        user_values = min_charges.clip(server_values.min() / n_users, max_user_value)
        self.user_values = _LogVariable(user_values, max_value=max_user_value)

    def evaluate(self, user_values: np.ndarray) -> Multipliers:
        """Return v for λ (n_users,), and each λ raised as far as that leaves every v as it is."""
        sums, server_values = self._sum_over_pairs(user_values, STAGES[-1])
        return Multipliers(np.maximum(user_values, sums.min_charges), server_values)

    def update(self, target_shares: np.ndarray, stage: int) -> np.ndarray:
        """Make one step toward serving target_shares (n_users,), and return v (n_servers,)."""
        sums, server_values = self._sum_over_pairs(np.exp(self.user_values.logs), stage)
        user_ratios = (target_shares + SHARE_OFFSET) / (sums.served_shares + SHARE_OFFSET)
        self.user_values.update(user_ratios, stage)
        self.resource_values.update(sums.load * self.inverse_capacities, stage)
        return server_values

    def _sum_over_pairs(self, user_values: np.ndarray, stage: int) -> tuple[_PairSums, np.ndarray]:
        prices = np.exp(self.resource_values.logs) * self.inverse_capacities
        sums = _PairSums(
            served_shares=np.empty(len(user_values)),
            min_charges=np.empty(len(user_values)),
            load=np.zeros(prices.shape),
            surpluses=np.zeros(len(prices)),
        )
        _sum_over_pairs(self.problem, user_values, prices, self.open_shares, stage, sums)
        return sums, (prices * self.capacities).sum(axis=1) + sums.surpluses


def iterate_user_multipliers(
    problem: Problem, iterations: int, report_progress: Callable[[float], None]
) -> Iterator[Multipliers]:
    """Yield the multipliers after each stage, for the LP that serves the most users."""
    pair_counts = np.diff(problem.server_indptr)
    user_capacities = (problem.capacities * problem.inverse_units).max(axis=1)
    # A served user is worth 1. An unserved one is charged more than that.
    ascent = _DualAscent(problem, np.minimum(pair_counts, user_capacities) / 2 + TINY, 2.0)
    for index, stage in enumerate(STAGES):
        for _ in range(iterations // len(STAGES)):
            ascent.update(_compute_logistic(-ascent.user_values.logs, stage), stage)
        report_progress((index + 1) / len(STAGES))
        yield ascent.evaluate(np.zeros(len(problem.demands)))


def iterate_rent_multipliers(
    problem: Problem,
    served_counts: np.ndarray,
    iterations: int,
    report_progress: Callable[[float], None],
) -> Iterator[Multipliers]:
    """Yield the same for the LP that serves served_counts (n_classes,) at the least rent.

    At least one rent must be positive.
    """
    classes = problem.classes
    rents = problem.rents / problem.rents.max()
    is_servable = get_servable_mask(problem)
    is_contested = served_counts < np.bincount(classes, weights=is_servable)
    initial_values = np.maximum(rents, FREE_SERVER_VALUE * rents[rents > 0].min()) + TINY
    ascent = _DualAscent(problem, initial_values, max_user_value=rents.sum())
    # In a class whose users are not all served, those with a λ above its threshold are left out.
    max_value = np.exp(ascent.user_values.logs[is_servable].max())
    thresholds = _LogVariable(np.full(len(served_counts), max_value), max_value=2 * rents.sum())
    log_rents = np.log(rents + TINY**2)
    for index, stage in enumerate(STAGES):
        for _ in range(iterations // len(STAGES)):
            target_shares = is_servable.astype(float)
            if is_contested.any():
                shares = _compute_logistic(
                    thresholds.logs[classes] - ascent.user_values.logs, stage
                )
                target_shares *= np.where(is_contested[classes], shares, 1)
                class_shares = np.bincount(classes, weights=target_shares)
                thresholds.update(served_counts / (class_shares + TINY), stage)
            server_values = ascent.update(target_shares, stage)
            ascent.open_shares = _compute_logistic(np.log(server_values + TINY) - log_rents, stage)
        report_progress((index + 1) / len(STAGES))
        yield ascent.evaluate(np.exp(ascent.user_values.logs))
