"""The mixed-integer linear program (MILP) of each level of the lexicographic objective."""

import time

import numpy as np

from agents.planning.problem import Problem
from agents.planning.ranking import compute_rent, count_kept_users, count_served_users
from agents.solvers import highs
from agents.solvers.milp_model import HULL_TIME_SHARE, MILPModel
from eua_gym.core.instance import Instance

LEVEL_TIME_SHARE = 0.7  # Of the remaining time, for each MILP but the last.

type LevelResult = tuple[np.ndarray, float]  # An (n_users,) allocation, and an upper bound.


class LevelModel:
    """Each method keeps the earlier levels as good as they are in `best` (n_users,).

    Args:
        instance: The users and servers.
        problem: The same with the users' classes and previous servers.
        seconds: The time limit of all MILPs together.
        node_limit: The most branch-and-bound nodes of each.
    """

    def __init__(
        self, instance: Instance, problem: Problem, seconds: float, node_limit: int | None
    ) -> None:
        self.problem = problem
        self.budget = highs.TimeBudget(seconds)
        self.options = {} if node_limit is None else {"node_limit": node_limit}
        pair_users = instance.coverage.get_user_indices()
        self.pair_classes = problem.classes[pair_users]
        is_previous_pair = problem.previous[pair_users] == instance.coverage.server_indices
        self.model = MILPModel(
            instance,
            pair_values=2 * self.pair_classes + is_previous_pair,  # Users that differ stay apart.
            hull_deadline=time.perf_counter() + HULL_TIME_SHARE * seconds,
        )
        self.class_rows = self.model.build_sum_rows(self.pair_classes, problem.classes.max() + 1)
        self.kept_coefficients = self.model.get_coefficients(is_previous_pair, server_costs=0)

    def maximize_users(self, best: np.ndarray, user_class: int) -> LevelResult:
        min_counts = count_served_users(self.problem, best)
        min_counts[: user_class + 1] = 0
        coefficients = self.model.get_coefficients(self.pair_classes == user_class, server_costs=0)
        return self._maximize(coefficients, LEVEL_TIME_SHARE, min_counts)

    def maximize_kept_users(self, best: np.ndarray) -> LevelResult:
        min_counts = count_served_users(self.problem, best)
        return self._maximize(self.kept_coefficients, LEVEL_TIME_SHARE, min_counts)

    def minimize_rent(self, best: np.ndarray, unit: float) -> LevelResult:
        """The bound is on the negative rent, in the given unit."""
        rents = self.problem.rents
        # A server that costs more than best cannot improve it, and would spoil the scaling.
        is_excluded = rents > compute_rent(self.problem, best)
        costs = np.where(is_excluded, 0, rents) / unit
        excluded_row = self.model.get_coefficients(0, server_costs=is_excluded.astype(float))
        return self._maximize(
            self.model.get_coefficients(0, server_costs=costs),
            1.0,
            count_served_users(self.problem, best),
            (self.kept_coefficients, count_kept_users(self.problem, best), np.inf),
            (excluded_row, 0, 0),
        )

    def _maximize(
        self,
        coefficients: np.ndarray,
        time_share: float,
        min_counts: np.ndarray,
        *constraints: highs.Constraint,
    ) -> LevelResult:
        """coefficients has one entry per variable, and min_counts is (n_classes,)."""
        result = self.model.maximize(
            coefficients,
            time_share * self.budget.get_remaining_seconds(),
            (self.class_rows, min_counts, np.inf),
            *constraints,
            relax=False,
            **self.options,
        )
        return self.model.decode_allocation(result), result.bound
