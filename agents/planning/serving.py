"""Serves as many users as possible, from the highest class down, with few moves."""

from collections.abc import Callable

import numpy as np

from agents import annealing
from agents.planning.insertion import (
    MAX_STALL,
    MIN_STALL,
    count_unserved,
    insert_users,
    preempt_users,
    return_users,
)
from agents.planning.problem import Problem, sort_users
from agents.planning.ranking import count_kept_users, rank_allocation
from agents.planning.state import UNLIMITED_MOVES, State, create_state
from eua_gym.core.rules import CLOUD

MAX_GROUPS = 16  # With more classes than this, adjacent ones share their passes.
# Usually the users of few groups cannot all be served, and only those groups use their steps.
MAX_BUDGET_PARTS = 4
# Shares of a group's steps.
FIRST_INSERTION_SHARE = 0.05
LAST_INSERTION_SHARE = 0.2
ANNEALING_SHARE = 0.1  # An annealing step takes about five times as long as the others.
MAX_ANNEALING_STEPS = 12_000_000
PAIRS_PER_ANNEALING_STEP = 32  # A step scans a user's pairs, so with more it counts as several.

# In annealing, each class is worth this much more than the next. No temperature lets it be lost.
CLASS_VALUE = 10.0
TEMPERATURES = (*np.geomspace(0.1, 0.02, 11), 0.0)
# What a user on its previous server is worth. Less permits longer chains of moves.
SERVING_STAY_BONUSES = (0.3, 0.12, 0.05)
FINAL_STAY_BONUS = 0.15
MOVE_ALLOWANCES = (1, 2, 4)


def _split_into_groups(problem: Problem, users: np.ndarray) -> list[np.ndarray]:
    """Split users (n_selected,), in the order of sort_users, between classes."""
    boundaries = np.flatnonzero(np.diff(problem.classes[users])) + 1
    stride = len(boundaries) // MAX_GROUPS + 1
    return np.split(users, boundaries[stride - 1 :: stride])


class UserSearch:
    """Maximizes the served users of each class in turn, while the lower classes are absent.

    Args:
        problem: The instance.
        steps: The budget, in evaluated moves.
        rng: Seeds the moves.
    """

    def __init__(self, problem: Problem, steps: int, rng: np.random.Generator) -> None:
        self.problem = problem
        self.rng = rng
        self.users = sort_users(problem)
        self.groups = _split_into_groups(problem, self.users) if len(self.users) else []
        self.group_steps = steps // min(max(len(self.groups) - 1, 1), MAX_BUDGET_PARTS)
        self.state = create_state(problem, np.full(len(problem.demands), CLOUD), rng)

    def serve_users(self, get_user_bound: Callable[[], int]) -> State:
        """Return the result for a problem without previous servers.

        get_user_bound returns an upper bound on the served users, at which the search ends.
        """
        for group in self.groups:
            self._insert_users(group, UNLIMITED_MOVES, FIRST_INSERTION_SHARE)
            if count_unserved(self.state, group) == 0:
                continue
            min_unserved_count = len(group) - get_user_bound()
            if count_unserved(self.state, group) > min_unserved_count:
                self.state = self._anneal(group, stay_bonus=0)
                self._insert_users(group, UNLIMITED_MOVES, LAST_INSERTION_SHARE, min_unserved_count)
        preempt_users(self.problem, self.state, self.users)
        return self.state

    def serve_users_with_few_moves(
        self, was_served: np.ndarray, count_admissions: Callable[[np.ndarray, np.ndarray], int]
    ) -> State:
        """Return the result for a problem with previous servers.

        Args:
            was_served: (n_users,) the users that had a server. Serving them justifies any moves.
            count_admissions: From new, unserved users and the allocation, returns how many of them
                justify moves.
        """
        for group in self.groups:
            self._restore_service(group[was_served[group]])
            new_users = group[~was_served[group]]
            self._insert_users(new_users, 0, FIRST_INSERTION_SHARE)
            allocation = self.state.allocation
            if len(unserved_users := new_users[allocation[new_users] == CLOUD]):
                admission_count = count_admissions(unserved_users, allocation)
                self._insert_by_moving(new_users, len(unserved_users) - admission_count)

        was_unserved = self.state.allocation == CLOUD
        preempt_users(self.problem, self.state, self.users)
        is_evicted = was_served & ~was_unserved & (self.state.allocation == CLOUD)
        self._restore_service(self.users[is_evicted[self.users]])
        self._reduce_moves()
        return self.state

    def _restore_service(self, users: np.ndarray) -> None:
        """Serve users (n_selected,) that were served before, on the same servers if possible."""
        return_users(self.problem, self.state, users, MIN_STALL)
        self._insert_users(users, 0, FIRST_INSERTION_SHARE)
        self._insert_by_moving(users, max_unserved_count=0)

    def _insert_by_moving(self, group: np.ndarray, max_unserved_count: int) -> None:
        """Permit more and more moves, until few enough of group (n_selected,) are unserved."""
        for allowance in MOVE_ALLOWANCES:
            self._insert_users(group, allowance, FIRST_INSERTION_SHARE, max_unserved_count)
        for stay_bonus in SERVING_STAY_BONUSES:
            if count_unserved(self.state, group) <= max_unserved_count:
                return
            self._keep_if_better(self._anneal(group, stay_bonus))
        self._insert_users(group, UNLIMITED_MOVES, LAST_INSERTION_SHARE, max_unserved_count)

    def _reduce_moves(self) -> None:
        problem = self.problem
        return_users(problem, self.state, self._list_served_users(), MAX_STALL)
        kept_count = count_kept_users(problem, self.state.allocation)
        if kept_count == np.count_nonzero(problem.previous != CLOUD):
            return
        self._keep_if_better(self._anneal(self.users, FINAL_STAY_BONUS))
        return_users(problem, self.state, self._list_served_users(), MAX_STALL)

    def _keep_if_better(self, state: State) -> None:
        new_rank = rank_allocation(self.problem, state.allocation)
        if new_rank > rank_allocation(self.problem, self.state.allocation):
            self.state = state

    def _list_served_users(self) -> np.ndarray:
        return self.users[self.state.allocation[self.users] != CLOUD]

    def _insert_users(
        self, group: np.ndarray, move_allowance: int, share: float, min_unserved_count: int = 0
    ) -> None:
        insert_users(
            self.problem,
            self.state,
            group,
            move_allowance=move_allowance,
            steps=int(share * self.group_steps),
            min_unserved_count=max(min_unserved_count, 0),
        )

    def _anneal(self, group: np.ndarray, stay_bonus: float) -> State:
        """Return a new state, after a random walk that never loses a user to a lower class.

        Repairs follow the overload, while this walk collects the spare capacity of many servers.
        """
        problem = self.problem
        is_present = problem.classes >= problem.classes[group[-1]]
        user_values = np.where(is_present, CLASS_VALUE * (1 + problem.classes), -CLASS_VALUE)
        pair_counts = np.diff(problem.indptr)
        pair_values = user_values.repeat(pair_counts)
        if stay_bonus:
            pair_values[problem.previous.repeat(pair_counts) == problem.server_indices] += (
                stay_bonus
            )
        linear_problem = annealing.LinearProblem(
            pair_values=pair_values,
            server_costs=np.zeros(len(problem.rents)),
            demands=problem.demands,
            capacities=problem.capacities,
            indptr=problem.indptr,
            server_indices=problem.server_indices,
            server_indptr=problem.server_indptr,
            user_indices=problem.user_indices,
            pair_indices=np.empty(0, np.int64),  # Only server moves read it.
        )
        steps = min(int(ANNEALING_SHARE * self.group_steps), MAX_ANNEALING_STEPS)
        steps //= 1 + len(pair_values) // (PAIRS_PER_ANNEALING_STEP * len(self.users))
        allocation = self.state.allocation
        for temperature in TEMPERATURES:
            allocation = annealing.anneal_allocation(
                linear_problem,
                allocation,
                key=int(self.rng.integers(2**62)),
                steps=steps // len(TEMPERATURES),
                user_temperature=float(temperature),
                server_temperature=0.0,
                server_share=0.0,
            )
        return create_state(problem, allocation, self.rng)
