"""Runs the searches in order: the most users, then the fewest moves, then the least rent."""

from collections.abc import Callable
from functools import cache

import numpy as np

from agents.planning.bounds import LPBounds
from agents.planning.problem import Problem, build_problem, compute_priority_levels
from agents.planning.ranking import rank_allocation
from agents.planning.renting import RentSearch
from agents.planning.serving import UserSearch
from agents.planning.state import State, create_state
from agents.planning.steps import StepBudget
from agents.seeds import make_rng_from_data
from edgegym.progress import show_progress
from eua_gym.core import rules
from eua_gym.core.instance import Instance
from eua_gym.core.rules import CLOUD

DEFAULT_BUDGET = StepBudget(steps_per_user=20_000, min_steps=30_000_000, max_steps=1_000_000_000)
MAX_REPEATED_UPDATES = 5


def get_default_steps(instance: Instance) -> int:
    return DEFAULT_BUDGET.compute_steps(instance.n_users)


class Planner:
    """The searches and the bounds for one instance.

    Args:
        instance: The users and servers.
        previous: (n_users,) earlier servers, as build_problem takes them.
        steps: The budget of each search, in evaluated moves.
        seed: Seeds the moves.
        get_unconstrained_mask: Returns the (n_users,) mask of the users that a run without
            previous serves. Planners with the same instance, steps and seed can share it. The
            default computes the mask on its first call.
    """

    def __init__(
        self,
        instance: Instance,
        previous: np.ndarray | None,
        *,
        steps: int,
        seed: int,
        get_unconstrained_mask: Callable[[], np.ndarray] | None = None,
    ) -> None:
        self.instance = instance
        self.problem: Problem = build_problem(instance, previous)
        self.bounds = LPBounds(self.problem, steps)
        self.steps = steps
        self.seed = seed
        self._rng = make_rng_from_data(seed, instance.users)
        self._get_unconstrained_mask = get_unconstrained_mask or cache(
            self._compute_unconstrained_mask
        )
        self._was_served = (
            np.zeros(instance.n_users, bool) if previous is None else previous != CLOUD
        )

    def find_allocation(self) -> np.ndarray:
        """Return the (n_users,) server of each user."""
        return self.lower_rent(self.serve_users())

    def serve_users(self) -> np.ndarray:
        """Return an allocation (n_users,) with the most users and the fewest moves found."""
        search = UserSearch(self.problem, self.steps, self._rng)
        if self._was_served.any():
            state = search.serve_users_with_few_moves(self._was_served, self._count_admissions)
            return state.allocation
        return search.serve_users(lambda: self.bounds.user_bound).allocation

    def lower_rent(self, allocation: np.ndarray) -> np.ndarray:
        """Return an allocation (n_users,) that is as good in users and moves, at a lower rent."""
        problem = self.problem
        state = create_state(problem, allocation, self._rng)
        inequality = self.bounds.derive_inequality(state.allocation)
        rent_bound = self.bounds.compute_rent_bound(state.allocation, inequality)
        search = RentSearch(problem, state, self._rng)
        with show_progress("rent") as report_progress:
            search.lower_rent(
                inequality,
                self.steps,
                is_optimal=lambda: problem.rents @ (state.user_counts > 0) <= rent_bound,
                report_progress=report_progress,
            )
        return self.reach_local_optimum(self._apply_rules(state))

    def reach_local_optimum(self, allocation: np.ndarray) -> np.ndarray:
        """Improve allocation (n_users,) until no server can be closed and no user be added."""
        problem = self.problem
        state = create_state(problem, allocation, self._rng)
        RentSearch(problem, state, self._rng).reach_local_optimum()
        improved = self._apply_rules(state)
        # The state's tolerance is tighter than the rules', so it may have omitted a user that fits.
        is_worse = rank_allocation(problem, improved) < rank_allocation(problem, allocation)
        return allocation if is_worse else improved

    def _apply_rules(self, state: State) -> np.ndarray:
        """Return the allocation (n_users,) checked from zero, as the state's sums of load drift."""
        problem = self.problem
        allocation, _, _ = rules.apply_actions(
            problem.demands, problem.capacities, state.allocation
        )
        return allocation

    def reach_fixed_point(self, allocation: np.ndarray) -> np.ndarray:
        """Update allocation (n_users,) from itself, until that changes nothing.

        A later run from the result, with the same input, then repeats the last of these updates.
        """
        for _ in range(MAX_REPEATED_UPDATES):
            served_count = np.count_nonzero(allocation != CLOUD)
            is_repeated = np.array_equal(allocation, self.problem.previous)
            if is_repeated or served_count == self.bounds.servable_count:
                break
            planner = Planner(
                self.instance,
                allocation,
                steps=self.steps,
                seed=self.seed,
                get_unconstrained_mask=self._get_unconstrained_mask,
            )
            updated = planner.serve_users()
            if rank_allocation(self.problem, updated) <= rank_allocation(self.problem, allocation):
                break
            allocation = self.reach_local_optimum(updated)
        return allocation

    def _compute_unconstrained_mask(self) -> np.ndarray:
        """Return the (n_users,) mask of the users that a run without previous serves."""
        planner = Planner(self.instance, None, steps=self.steps, seed=self.seed)
        return planner.serve_users() != CLOUD

    def _count_admissions(self, new_users: np.ndarray, allocation: np.ndarray) -> int:
        """Return how many of new_users (n_selected,) justify moves in allocation (n_users,).

        The limit is the number that a run without previous serves of each priority. So that run's
        result, with an unchanged input, moves nobody.
        """
        levels = compute_priority_levels(self.instance)
        differences = self._get_unconstrained_mask().astype(int) - (allocation != CLOUD)
        deficits = np.bincount(levels, weights=differences).clip(min=0)
        new_counts = np.bincount(levels[new_users], minlength=len(deficits))
        return int(np.minimum(deficits, new_counts).sum())
