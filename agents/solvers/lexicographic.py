"""Solves and bounds the lexicographic objective: users served, then moves, then rent."""

import time
from typing import NamedTuple

import numpy as np

from agents.solvers import highs
from agents.solvers.milp_model import MILPModel
from agents.solvers.priorities import Priorities, Rank
from eua_gym.core import rules
from eua_gym.core.instance import Instance

SOLVER_TOLERANCE = 1e-6
RENT_PROOF_TOLERANCE = 10 * SOLVER_TOLERANCE
SUM_TOLERANCE = 1e-9  # Keeps a bound valid despite the rounding of sums.
# Shares of the remaining time: for the model's convex hulls, and for each MILP but the last.
HULL_TIME_SHARE = 0.5
PRIORITY_TIME_SHARE = 0.7


class Bounds(NamedTuple):
    user_bound: int  # No allocation serves more users.
    rent_bound: float  # No allocation that is as good in the higher priorities costs less.
    proved: bool  # Whether the bounds prove the best allocation optimal.


def compute_user_bound(instance: Instance) -> int:
    """Bound the served users by those that fit somewhere, and by each resource's total."""
    pair_users = instance.coverage.get_user_indices()
    pair_servers = instance.coverage.server_indices
    pair_fits = np.ones(len(pair_users), bool)
    for demands, capacities in zip(instance.demands.T, instance.capacities.T, strict=True):
        pair_fits &= rules.is_within_capacity(demands[pair_users], capacities[pair_servers])
    user_fits = np.bincount(pair_users[pair_fits], minlength=instance.n_users) > 0
    usable_servers = np.unique(pair_servers[pair_fits])
    total_capacities = instance.capacities[usable_servers].sum(axis=0) * (1 + SUM_TOLERANCE)
    # Row k is the least demand for each resource that any k + 1 users have.
    least_demands = np.sort(instance.demands[user_fits], axis=0).cumsum(axis=0)
    return int((least_demands <= total_capacities).all(axis=1).sum())


def compute_rent_bound(priorities: Priorities, served_count: int) -> float:
    """Bound the rent by the cheapest fractional capacity for the served_count smallest demands."""
    instance = priorities.instance
    covered_counts = np.bincount(instance.coverage.server_indices, minlength=instance.n_servers)
    covers_users = covered_counts > 0
    rents = priorities.rents[covers_users]
    # A server takes no more users than it covers, so the user count acts as one more resource.
    bound = _compute_fractional_rent(rents, covered_counts[covers_users], served_count)
    least_demands = np.sort(instance.demands, axis=0)[:served_count].sum(axis=0)
    for demand, capacities in zip(least_demands, instance.capacities[covers_users].T, strict=True):
        bound = max(bound, _compute_fractional_rent(rents, capacities, demand))
    return bound


def _compute_fractional_rent(rents: np.ndarray, capacities: np.ndarray, demand: float) -> float:
    """Return the least rent for demand, if any fraction of a server can be rented.

    rents and capacities are (n_servers,).
    """
    usable = np.flatnonzero(capacities > 0)
    cheapest_first = usable[np.argsort(rents[usable] / capacities[usable])]
    total_capacities = np.append(0, capacities[cheapest_first].cumsum())
    total_rents = np.append(0, rents[cheapest_first].cumsum())
    return float(np.interp(demand * (1 - SUM_TOLERANCE), total_capacities, total_rents))


class LexicographicSolver:
    """Improves `best` (n_users,) by one MILP per priority, and tightens the bounds."""

    def __init__(self, priorities: Priorities, best: np.ndarray) -> None:
        self.priorities = priorities
        self.best = best
        self.user_bound = compute_user_bound(priorities.instance)
        self.kept_bound = int(priorities.is_previous_pair.sum())
        self.rent_bound = 0.0

    def solve(
        self,
        deadline: float,
        keep_count: bool = False,
        *,
        relax: bool = False,
        node_limit: int | None = None,
    ) -> None:
        """Optimize the priorities in order, and fix each one's value for the later ones.

        Args:
            deadline: A perf_counter time, which any start of the HiGHS process postpones.
            keep_count: Make no attempt to serve more users than `best` does.
            relax: Solve only linear relaxations, which change the bounds and not `best`.
            node_limit: The most branch-and-bound nodes of each MILP.
        """
        budget = highs.TimeBudget(deadline - time.perf_counter())
        priorities = self.priorities
        has_previous = bool(priorities.is_previous_pair.any())
        hull_seconds = HULL_TIME_SHARE * budget.get_remaining_seconds()
        model = MILPModel(
            priorities.instance,
            pair_values=priorities.is_previous_pair if has_previous else None,
            hull_deadline=time.perf_counter() + hull_seconds,
        )
        options = {} if node_limit is None else {"node_limit": node_limit}
        constraints: list[highs.Constraint] = []

        def maximize(coefficients: np.ndarray, time_share: float, is_relaxed: bool) -> float:
            """Update `best`, and return the upper bound."""
            seconds = time_share * budget.get_remaining_seconds()
            result = model.maximize(
                coefficients, seconds, *constraints, relax=is_relaxed, **options
            )
            if not is_relaxed:
                self.best = max(self.best, model.decode_allocation(result), key=priorities.evaluate)
            return result.bound

        served_coefficients = model.get_coefficients(pair_values=1, server_costs=0)
        if self._rank_best().served_count < self.user_bound:
            bound = maximize(served_coefficients, PRIORITY_TIME_SHARE, relax or keep_count)
            self.user_bound = int(min(bound + SOLVER_TOLERANCE, self.user_bound))
        served_count = self._rank_best().served_count
        max_served_count = served_count if keep_count else np.inf
        constraints.append((served_coefficients, served_count, max_served_count))

        if has_previous:
            kept_coefficients = model.get_coefficients(priorities.is_previous_pair, server_costs=0)
            if self._rank_best().kept_count < self.kept_bound:
                bound = maximize(kept_coefficients, PRIORITY_TIME_SHARE, relax)
                self.kept_bound = int(min(bound + SOLVER_TOLERANCE, self.kept_bound))
            constraints.append((kept_coefficients, self._rank_best().kept_count, np.inf))

        rent_unit = priorities.rents.mean() or 1
        relative_rents = priorities.rents / rent_unit
        rent_coefficients = model.get_coefficients(pair_values=0, server_costs=relative_rents)
        self.rent_bound = -rent_unit * maximize(rent_coefficients, time_share=1, is_relaxed=relax)

    def get_bounds(self) -> Bounds:
        rank = self._rank_best()
        rent = -rank.negative_rent
        rent_bound = max(self.rent_bound, compute_rent_bound(self.priorities, rank.served_count))
        has_integer_rents = not (self.priorities.rents % 1).any()
        if has_integer_rents:
            rent_bound = float(np.ceil(rent_bound * (1 - SOLVER_TOLERANCE)))
        rent_bound = abs(min(rent_bound, rent))  # abs turns -0.0 into 0.0.
        user_bound = max(self.user_bound, rank.served_count)
        proved = (
            rank.served_count == user_bound
            and rank.kept_count >= self.kept_bound
            and rent_bound >= rent * (1 - RENT_PROOF_TOLERANCE)
        )
        return Bounds(user_bound, rent_bound, bool(proved))

    def _rank_best(self) -> Rank:
        return self.priorities.evaluate(self.best)
