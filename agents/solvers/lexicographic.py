"""Solves and bounds the lexicographic objective: users served, then moves, then rent."""

import time
from typing import Any

import numpy as np

from agents.solvers.milp_model import MILPModel
from agents.solvers.priorities import Priorities
from eua_gym.core import rules
from eua_gym.core.instance import Instance

TOLERANCE = 1e-6


def compute_user_bound(instance: Instance) -> int:
    """Bound the served users by those that fit somewhere, and by each resource's total."""
    users, servers = instance.coverage.get_user_indices(), instance.coverage.server_indices
    fits = np.ones(len(users), bool)
    for demands, capacities in zip(instance.demands.T, instance.capacities.T, strict=True):
        fits &= rules.is_within_capacity(demands[users], capacities[servers])
    demands = instance.demands[np.bincount(users[fits], minlength=instance.n_users) > 0]
    totals = instance.capacities[np.unique(servers[fits])].sum(axis=0) * (1 + 1e-9)
    return int((np.sort(demands, axis=0).cumsum(axis=0) <= totals).all(axis=1).sum())


def compute_rent_bound(priorities: Priorities, served_count: int) -> float:
    """Bound the rent by the cheapest fractional capacity for the served_count smallest demands."""
    instance, rents, bound = priorities.instance, priorities.rents, 0.0
    degrees = np.bincount(instance.coverage.server_indices, minlength=instance.n_servers)
    requirements = np.sort(instance.demands, axis=0)[:served_count].sum(axis=0)
    pairs = zip((*requirements, served_count), (*instance.capacities.T, degrees), strict=True)
    for required, capacities in pairs:
        usable = np.flatnonzero((capacities > 0) & (degrees > 0))
        usable = usable[np.argsort(rents[usable] / capacities[usable])]
        sizes, costs = (np.append(0, values[usable].cumsum()) for values in (capacities, rents))
        bound = max(bound, float(np.interp(required * (1 - 1e-9), sizes, costs)))
    return bound


class LexicographicSolver:
    """Improves `best` (n_users,) by one MILP per priority, and tightens the bounds."""

    def __init__(self, priorities: Priorities, best: np.ndarray) -> None:
        self.priorities, self.best = priorities, best
        self.user_bound = compute_user_bound(priorities.instance)
        self.kept_bound = int(priorities.is_previous_pair.sum())
        self.rent_bound = 0.0

    def solve(self, deadline: float, keep_count: bool = False, **options: Any) -> None:
        """Run until deadline. With relax=True only the bounds change.

        With keep_count, no attempt is made to serve more users than `best` does.
        """
        priorities, start_time = self.priorities, time.perf_counter()
        has_previous = bool(priorities.is_previous_pair.any())
        model = MILPModel(
            priorities.instance,
            priorities.is_previous_pair if has_previous else None,
            start_time + 0.5 * (deadline - start_time),
        )
        constraints: list[tuple[Any, Any, Any]] = []

        def maximize(coefficients: np.ndarray, time_share: float, relax: bool = False) -> float:
            seconds, relax = (
                time_share * (deadline - time.perf_counter()),
                relax or "relax" in options,
            )
            result = model.maximize(
                coefficients, seconds, *constraints, **options | {"relax": relax}
            )
            if not relax:
                self.best = max(self.best, model.decode_allocation(result), key=priorities.evaluate)
            return result.bound

        users = model.get_coefficients(1, 0)
        if priorities.evaluate(self.best)[0] < self.user_bound:
            bound = maximize(users, 0.7, relax=keep_count)
            self.user_bound = int(min(bound + TOLERANCE, self.user_bound))
        count = priorities.evaluate(self.best)[0]
        constraints.append((users, count, count if keep_count else np.inf))
        if has_previous:
            kept = model.get_coefficients(priorities.is_previous_pair, 0)
            if priorities.evaluate(self.best)[1] < self.kept_bound:
                self.kept_bound = int(min(maximize(kept, 0.7) + TOLERANCE, self.kept_bound))
            constraints.append((kept, priorities.evaluate(self.best)[1], np.inf))
        unit = priorities.rents.mean() or 1
        self.rent_bound = -unit * maximize(model.get_coefficients(0, priorities.rents / unit), 1)

    def get_bounds(self) -> tuple[int, float, bool]:
        """Return the bounds on users and on rent, and whether they prove `best` optimal."""
        served_count, kept_count, negative_rent = self.priorities.evaluate(self.best)
        rent_bound = max(self.rent_bound, compute_rent_bound(self.priorities, served_count))
        if not (self.priorities.rents % 1).any():
            rent_bound = float(np.ceil(rent_bound * (1 - TOLERANCE)))
        rent_bound = abs(min(rent_bound, -negative_rent))
        user_bound = max(self.user_bound, served_count)
        is_cheapest = rent_bound >= -negative_rent * (1 - 10 * TOLERANCE)
        proved = served_count == user_bound and kept_count >= self.kept_bound and is_cheapest
        return user_bound, rent_bound, bool(proved)


def summarize_solver(solver: LexicographicSolver) -> dict[str, Any]:
    """Return the fields of a Solution."""
    instance, (user_bound, rent_bound, proved) = solver.priorities.instance, solver.get_bounds()
    fields = {"allocation": solver.best, "proved": proved, "bound": user_bound / instance.n_users}
    servers_bound = rent_bound / instance.n_servers if instance.server_costs is None else None
    return fields | {"servers_bound": servers_bound, "rent_bound": rent_bound}
