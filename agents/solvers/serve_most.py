"""The default of `edgegym allocate`: most users served, then fewest moves, then least rent."""

import time
from typing import Any

import numpy as np

from agents.seeds import make_rng_from_data
from agents.solvers import highs
from agents.solvers.heuristics import run_all_heuristics
from agents.solvers.lexicographic import LexicographicSolver, summarize_solver
from agents.solvers.optimal import Solution
from agents.solvers.priorities import Priorities
from agents.solvers.schedules import Schedule, run_annealing
from edgegym.validation import check_count
from eua_gym.core import rules
from eua_gym.core.instance import Instance

STEPS_PER_USER, STEP_RANGE = 20_000, (500_000, 40_000_000)
# The largest numbers of covering pairs for which a MILP, or its relaxation, is solved.
MAX_MILP_PAIRS, MAX_MILP_PAIRS_WITH_PREVIOUS, MAX_LP_PAIRS = 300, 4_000, 30_000
# The node limit makes a result repeatable. The time limits apply to hard instances.
NODE_LIMIT, MILP_SECONDS, MILP_SECONDS_WITH_PREVIOUS, LP_SECONDS = 300, 1.0, 5.0, 10.0
PACKING_SCHEDULE = Schedule(0.15, 0.05, 0.1, 0.1)
RENT_SCHEDULE = Schedule(0.05, 0.02, 0.5, 0.8)
MOVE_SCHEDULE = Schedule(0.1, 0.02, 0.1, 0.1)


class ServeMostAgent:
    """Anneals from the best heuristic. A MILP then improves small instances, and bounds others.

    Args:
        steps: The number of attempted moves. The default is 20,000 per user, from 5 × 10⁵ to
            4 × 10⁷.
        seed: Seeds the moves.
    """

    objective = None  # Lexicographic.

    def __init__(self, *, steps: int | None = None, seed: int = 0) -> None:
        check_count("seed", seed, 0)
        if steps is not None:
            check_count("steps", steps, 0)
        self.steps, self.seed = steps, seed

    def allocate(self, instance: Instance) -> np.ndarray:
        """Return the allocation of solve.

        Args:
            instance: The users and servers.
        """
        return self.solve(instance).allocation

    def solve(self, instance: Instance, previous: Any = None) -> Solution:
        """Return an allocation, with bounds on the users served and on the rent.

        Args:
            instance: The users and servers. Without server_costs, each server's rent is 1.
            previous: (n_users,) earlier servers, negative for none. Users stay on them, unless
                moves are required to serve as many users as a run without previous does.
        """
        pair_count = len(instance.coverage.server_indices)
        if pair_count <= MAX_LP_PAIRS:
            highs.start_worker()
        priorities = Priorities(instance)
        best = max(run_all_heuristics(instance), key=priorities.evaluate)
        best = self._anneal(priorities, best, (0, 0.0), PACKING_SCHEDULE, 0.4)
        best = self._anneal(priorities, best, (0, 0.3), RENT_SCHEDULE, 0.6)
        solver = _run_solver(priorities, best, pair_count <= MAX_MILP_PAIRS)
        if previous is not None:
            previous = np.asarray(previous)
            is_valid = previous.shape == best.shape and previous.dtype.kind == "i"
            if not is_valid or previous.max() >= instance.n_servers:
                raise ValueError(
                    f"previous must be {instance.n_users} server indices, negative for none"
                )
            user_bound = solver.user_bound
            solver = self._minimize_moves(Priorities(instance, previous), solver.best)
            solver.user_bound = min(solver.user_bound, user_bound)
        return Solution(**summarize_solver(solver))

    def _anneal(
        self,
        priorities: Priorities,
        allocation: np.ndarray,
        weights: tuple[float, float],
        schedule: Schedule,
        budget_share: float,
        evaluate: Any = None,
    ) -> np.ndarray:
        instance, coefficients = priorities.instance, priorities.linearize(*weights)
        steps = np.clip(STEPS_PER_USER * instance.n_users, *STEP_RANGE)
        steps = int(budget_share * (steps if self.steps is None else self.steps))
        rng, evaluate = (
            make_rng_from_data(self.seed, instance.users),
            evaluate or priorities.evaluate,
        )
        return run_annealing(
            instance, allocation, lambda _: coefficients, evaluate, schedule, rng, steps
        )

    def _minimize_moves(self, priorities: Priorities, fresh: np.ndarray) -> LexicographicSolver:
        """Serve at least as many users as fresh (n_users,) does, with few moves."""
        instance, target = priorities.instance, priorities.evaluate(fresh)[0]
        actions = np.full(instance.n_users, rules.CLOUD)
        users = instance.coverage.get_user_indices()[priorities.is_previous_pair]
        actions[users] = priorities.previous[users]
        best = rules.apply_actions(instance.demands, instance.capacities, actions)[0]

        def evaluate(allocation: np.ndarray) -> tuple[Any, ...]:
            """Rank as the priorities do, but let no user beyond the target justify a move."""
            served_count, kept_count, negative_rent = priorities.evaluate(allocation)
            return min(served_count, target), kept_count, served_count, negative_rent

        # A smaller bonus for staying permits longer chains of moves per additional user.
        for stay_bonus, share in ((3.0, 0.1), (0.3, 0.3), (0.12, 0.4), (0.05, 0.4)):
            best = self._anneal(
                priorities, best, (stay_bonus, 0.03), MOVE_SCHEDULE, share, evaluate
            )
            if evaluate(best)[0] == target:
                break
        best = max(best, fresh, key=evaluate)
        if evaluate(best)[1] < len(users):
            best = self._anneal(priorities, best, (0.15, 0.01), MOVE_SCHEDULE, 0.6, evaluate)
        is_small = len(priorities.is_previous_pair) <= MAX_MILP_PAIRS_WITH_PREVIOUS
        return _run_solver(priorities, best, is_small, keep_count=True)


def _run_solver(
    priorities: Priorities, best: np.ndarray, is_small: bool, keep_count: bool = False
) -> LexicographicSolver:
    solver = LexicographicSolver(priorities, best)
    if len(priorities.is_previous_pair) <= MAX_LP_PAIRS:
        options = {"node_limit": NODE_LIMIT} if is_small else {"relax": True}
        milp_seconds = MILP_SECONDS_WITH_PREVIOUS if keep_count else MILP_SECONDS
        solver.solve(
            time.perf_counter() + (milp_seconds if is_small else LP_SECONDS), keep_count, **options
        )
    return solver
