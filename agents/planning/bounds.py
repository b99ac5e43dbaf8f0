"""An upper bound on the users served and a lower bound on the rent, from the LP's dual."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from agents.planning import dual
from agents.planning.problem import Problem, get_servable_mask
from agents.planning.ranking import count_served_users
from edgegym.progress import show_progress
from eua_gym.core.rules import CLOUD

ROUNDING_MARGIN = 1e-11  # Relative. It keeps a bound valid despite the rounding of sums.
MAX_RENT_DECIMALS = 6
MAX_EXACT_INTEGER = 2**53
MIN_ITERATIONS = 70
MAX_ITERATIONS = 700
# An iteration's work is counted in pairs, and a user takes as long as this many.
PAIRS_PER_USER = 10
PAIRS_PER_STEP = 8  # The work that each step of the search's budget grants.
MAX_PAIR_VISITS = 5_000_000_000


class ValueInequality(NamedTuple):
    """Every allocation that serves enough users has server_values @ is_active ≥ required_value."""

    server_values: np.ndarray  # (n_servers,) positive
    required_value: float


def round_up_rent(rents: np.ndarray, bound: float) -> float:
    """Round a lower bound up to a multiple of the greatest common divisor of decimal rents."""
    for decimals in range(MAX_RENT_DECIMALS + 1):
        scale = 10**decimals
        integers = (rents * scale).round()
        if 0 < integers.sum() < MAX_EXACT_INTEGER and np.array_equal(integers / scale, rents):
            divisor = int(np.gcd.reduce(integers.astype(np.int64)))
            multiple = math.ceil(math.nextafter(bound * scale, 0) / divisor)
            return multiple * divisor / scale
    return bound


def _count_affordable_users(multipliers: dual.Multipliers) -> int:
    """Return how many of the least valuable users all servers together are worth."""
    least_totals = np.sort(multipliers.user_values).cumsum()
    max_total = multipliers.server_values.sum() * (1 + ROUNDING_MARGIN)
    return int(np.count_nonzero(least_totals <= max_total))


def _derive_inequality(
    problem: Problem, multipliers: dual.Multipliers, allocation: np.ndarray
) -> ValueInequality:
    """Require the least value of as many users of each class as allocation (n_users,) serves."""
    served_counts = count_served_users(problem, allocation)
    order = np.lexsort((multipliers.user_values, problem.classes))
    sorted_classes = problem.classes[order]
    ranks_in_class = np.arange(len(order)) - np.searchsorted(sorted_classes, sorted_classes)
    least_valuable_users = order[ranks_in_class < served_counts[sorted_classes]]
    required_value = multipliers.user_values[least_valuable_users].sum() * (1 - ROUNDING_MARGIN)
    return ValueInequality(multipliers.server_values + dual.TINY, required_value)


def _compute_fractional_rent(rents: np.ndarray, inequality: ValueInequality) -> float:
    """Return the least of rents (n_servers,) for which fractions of servers satisfy inequality."""
    values, required_value = inequality
    cheapest_first = np.argsort(rents / values)
    total_values = np.append(0, values[cheapest_first].cumsum())
    total_rents = np.append(0, rents[cheapest_first].cumsum())
    return float(np.interp(required_value, total_values, total_rents))


class LPBounds:
    """Solves each LP once, when it is first required.

    Args:
        problem: The instance.
        steps: The search's budget, to which the LPs' work is proportional.
    """

    def __init__(self, problem: Problem, steps: int) -> None:
        self.problem = problem
        work = len(problem.server_indices) + PAIRS_PER_USER * len(problem.demands)
        iterations = min(PAIRS_PER_STEP * steps, MAX_PAIR_VISITS) // work
        self.iterations = min(max(iterations, MIN_ITERATIONS), MAX_ITERATIONS)
        self.servable_count = int(np.count_nonzero(get_servable_mask(problem)))
        self._rent_multipliers: dual.Multipliers | None = None

    @cached_property
    def user_bound(self) -> int:
        """No allocation serves more users, whatever their classes."""
        with show_progress("bound on users") as report:
            stages = dual.iterate_user_multipliers(self.problem, self.iterations // 2, report)
            return min(map(_count_affordable_users, stages))

    def compute_user_bound(self, allocation: np.ndarray) -> int:
        """Return user_bound, without an LP if allocation (n_users,) serves every possible user."""
        served_count = int(np.count_nonzero(allocation != CLOUD))
        return served_count if served_count == self.servable_count else self.user_bound

    def derive_inequality(self, allocation: np.ndarray) -> ValueInequality:
        """Return an inequality for serving as many users as allocation (n_users,) does."""
        rents = self._get_optional_rents(allocation)
        if not rents[allocation[allocation != CLOUD]].any():
            return ValueInequality(np.ones(len(rents)), 0.0)
        if self._rent_multipliers is None:  # They also give valid bounds for later allocations.
            self._rent_multipliers = self._solve_rent_lp(rents, allocation)
        return _derive_inequality(self.problem, self._rent_multipliers, allocation)

    def compute_rent_bound(
        self, allocation: np.ndarray, inequality: ValueInequality | None = None
    ) -> float:
        """Bound the rent of serving and keeping as many users as allocation (n_users,) does.

        inequality is the result of derive_inequality(allocation), if the caller already has it.
        """
        if inequality is None:
            inequality = self.derive_inequality(allocation)
        rents = self.problem.rents
        bound = math.fsum(rents[self._find_required_servers(allocation)])
        bound += _compute_fractional_rent(self._get_optional_rents(allocation), inequality)
        return round_up_rent(rents, bound * (1 - ROUNDING_MARGIN))

    def _find_required_servers(self, allocation: np.ndarray) -> np.ndarray:
        """Return the (n_servers,) mask of those with more previous users than allocation moves."""
        previous = self.problem.previous
        can_stay = previous != CLOUD
        moved_count = np.count_nonzero(can_stay & (allocation != previous))
        return np.bincount(previous[can_stay], minlength=len(self.problem.rents)) > moved_count

    def _get_optional_rents(self, allocation: np.ndarray) -> np.ndarray:
        """Return the (n_servers,) rents, with 0 for the servers that must stay active."""
        return np.where(self._find_required_servers(allocation), 0, self.problem.rents)

    def _solve_rent_lp(self, rents: np.ndarray, allocation: np.ndarray) -> dual.Multipliers:
        """Return the best multipliers for rents (n_servers,) and allocation (n_users,)."""
        problem = self.problem._replace(rents=rents)
        served_counts = count_served_users(problem, allocation)

        def compute_bound(multipliers: dual.Multipliers) -> float:
            inequality = _derive_inequality(problem, multipliers, allocation)
            return _compute_fractional_rent(rents, inequality)

        with show_progress("bound on rent") as report:
            stages = dual.iterate_rent_multipliers(problem, served_counts, self.iterations, report)
            return max(stages, key=compute_bound)
