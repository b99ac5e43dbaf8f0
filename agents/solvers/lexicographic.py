"""Solves the lexicographic objective by one mixed-integer linear program (MILP) per level."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from agents.planning.bounds import LPBounds, round_up_rent
from agents.planning.problem import get_servable_mask
from agents.planning.ranking import (
    compute_rent,
    count_kept_users,
    count_served_users,
    rank_allocation,
)
from eua_gym.core.instance import Instance
from eua_gym.core.rules import CLOUD

if TYPE_CHECKING:
    from agents.solvers.level_model import LevelModel

# The solver's bounds are trusted to this absolute error, which is ten times its tolerances.
SOLVER_ERROR = 1e-5
# A rent is proved if no allocation is cheaper by more than this share of the least positive rent.
RENT_PROOF_TOLERANCE = 2 * SOLVER_ERROR
MAX_RENT_IN_UNITS = 1e7  # Beyond it, rounding errors would exceed the solver's tolerances.


class Bounds(NamedTuple):
    user_bound: int  # No allocation that is as good in the priorities serves more users.
    rent_bound: float  # No allocation that is as good in users and moves costs less.
    proved: bool  # Whether the bounds prove the best allocation optimal.


class LexicographicSolver:
    """Improves `best` (n_users,), and tightens the bounds of the linear programs."""

    def __init__(self, instance: Instance, lp_bounds: LPBounds, best: np.ndarray) -> None:
        self.instance = instance
        self.lp_bounds = lp_bounds
        self.problem = lp_bounds.problem
        self.best = best
        # Each of these bounds holds where the levels before it are as good as in best.
        servable_users = get_servable_mask(self.problem)
        self.class_bounds = np.bincount(self.problem.classes, servable_users).astype(np.int64)
        self.kept_bound = int(np.count_nonzero(self.problem.previous != CLOUD))
        self.rent_bound = 0.0

    def solve(self, seconds: float, node_limit: int | None = None) -> None:
        """Optimize the levels in order, and fix each one's value for the later ones.

        Args:
            seconds: The time limit, without any start of the HiGHS process.
            node_limit: The most branch-and-bound nodes of each MILP.
        """
        if self.get_bounds().proved:
            return
        model = self._build_model(seconds, node_limit)
        user_class = len(self.class_bounds)
        while model.budget.get_remaining_seconds() > 0:
            unproved_classes = np.flatnonzero(self._get_user_gaps()[:user_class])
            if len(unproved_classes) == 0:
                break
            user_class = int(unproved_classes[-1])
            bound = self._update_best(*model.maximize_users(self.best, user_class))
            self.class_bounds[user_class] = min(bound, self.class_bounds[user_class])
        if self._has_avoidable_moves():
            self._maximize_kept_users(model)
        # A lower rent may permit a finer unit, with which the solver is more exact.
        unit = np.inf
        while not self._is_rent_proved(self._get_rent_bound()) and self._get_rent_unit() < unit / 2:
            unit = self._get_rent_unit()
            bound = self._update_best(*model.minimize_rent(self.best, unit))
            self.rent_bound = max(self.rent_bound, -unit * bound)

    def minimize_moves(self, seconds: float, node_limit: int) -> None:
        """Solve only the level of the moves, with the arguments of solve."""
        if self._has_avoidable_moves():
            self._maximize_kept_users(self._build_model(seconds, node_limit))

    def get_bounds(self) -> Bounds:
        served_count = int(np.count_nonzero(self.best != CLOUD))
        are_users_proved = not self._get_user_gaps().any()
        user_bound = served_count
        if not are_users_proved:
            user_bound = self.lp_bounds.user_bound
            if len(self.class_bounds) == 1:
                user_bound = min(user_bound, int(self.class_bounds[0]))
        rent_bound = self._get_rent_bound()
        is_rent_proved = self._is_rent_proved(rent_bound)
        return Bounds(
            user_bound=max(user_bound, served_count),
            rent_bound=rent_bound,
            proved=are_users_proved and not self._has_avoidable_moves() and is_rent_proved,
        )

    def _build_model(self, seconds: float, node_limit: int | None) -> LevelModel:
        from agents.solvers.level_model import LevelModel  # It imports SciPy, which loads slowly.

        return LevelModel(self.instance, self.problem, seconds, node_limit)

    def _update_best(self, allocation: np.ndarray, bound: float) -> float:
        """Keep a MILP's allocation (n_users,) if it is better, and return a safe upper bound."""
        if rank_allocation(self.problem, allocation) > rank_allocation(self.problem, self.best):
            self.best = allocation
        return bound + SOLVER_ERROR

    def _maximize_kept_users(self, model: LevelModel) -> None:
        bound = self._update_best(*model.maximize_kept_users(self.best))
        self.kept_bound = int(min(bound, self.kept_bound))

    def _has_avoidable_moves(self) -> bool:
        return count_kept_users(self.problem, self.best) < self.kept_bound

    def _get_user_gaps(self) -> np.ndarray:
        """Return how many more users each class (n_classes,) could have at most."""
        counts = count_served_users(self.problem, self.best)
        gaps = (self.class_bounds - counts).clip(min=0)
        if gaps.any():
            # A class can also gain the users of the classes below it.
            max_gains = self.lp_bounds.user_bound - counts.sum() + counts.cumsum() - counts
            gaps = np.minimum(gaps, max_gains)
        return gaps

    def _get_rent_bound(self) -> float:
        milp_bound = round_up_rent(self.problem.rents, self.rent_bound)
        bound = max(self.lp_bounds.compute_rent_bound(self.best), milp_bound)
        return min(bound, compute_rent(self.problem, self.best))

    def _is_rent_proved(self, rent_bound: float) -> bool:
        rent = compute_rent(self.problem, self.best)
        if rent == 0:
            return True
        return rent - rent_bound <= RENT_PROOF_TOLERANCE * self._get_least_rent()

    def _get_least_rent(self) -> float:
        rents = self.problem.rents
        return float(rents[rents > 0].min())

    def _get_rent_unit(self) -> float:
        """The solver's tolerances are absolute, so the least rent must not be far below 1."""
        rent = compute_rent(self.problem, self.best)
        return max(self._get_least_rent(), rent / MAX_RENT_IN_UNITS)
