"""The default of `edgegym allocate`: most users served, then fewest moves, then least rent."""

import time
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from agents.heuristics.static import run_all_heuristics
from agents.seeds import make_rng_from_data
from agents.solvers import highs
from agents.solvers.lexicographic import LexicographicSolver
from agents.solvers.objective_option import ObjectiveSolver
from agents.solvers.optimal import Solution, build_lexicographic_solution
from agents.solvers.priorities import LinearizedPriorities, Priorities
from agents.solvers.schedules import Schedule, run_annealing
from edgegym.validation import check_count
from eua_gym.core import rules
from eua_gym.core.instance import Instance

STEPS_PER_USER = 20_000
MIN_DEFAULT_STEPS = 500_000
MAX_DEFAULT_STEPS = 40_000_000

# The largest numbers of covering pairs for which MILPs, or their relaxations, are solved.
MAX_MILP_PAIRS = 300
MAX_MILP_PAIRS_WITH_PREVIOUS = 4_000
MAX_LP_PAIRS = 30_000
# A result is repeatable if every solve finishes, or reaches the node limit, within its time limit.
NODE_LIMIT = 300
MILP_SECONDS = 1.0
MILP_SECONDS_WITH_PREVIOUS = 5.0
LP_SECONDS = 10.0


class Stage(NamedTuple):
    """One annealing run. In its linear objective, a served user is worth 1."""

    schedule: Schedule
    budget_share: float  # Its steps, relative to the agent's.
    rent_weight: float
    stay_bonus: float = 0


PACKING_SCHEDULE = Schedule(
    initial_temperature=0.15, final_temperature=0.05, server_temperature_ratio=0.1, server_share=0.1
)
RENT_SCHEDULE = Schedule(
    initial_temperature=0.05, final_temperature=0.02, server_temperature_ratio=0.5, server_share=0.8
)
MOVE_SCHEDULE = Schedule(
    initial_temperature=0.1, final_temperature=0.02, server_temperature_ratio=0.1, server_share=0.1
)
# Without a previous allocation: serve the most users, then lower the rent.
UNCONSTRAINED_STAGES = (
    Stage(PACKING_SCHEDULE, budget_share=0.4, rent_weight=0.0),
    Stage(RENT_SCHEDULE, budget_share=0.6, rent_weight=0.3),
)
# From a previous allocation, until enough users are served. A smaller bonus for staying permits
# longer chains of moves per additional user.
SERVING_STAGES = (
    Stage(MOVE_SCHEDULE, budget_share=0.1, rent_weight=0.03, stay_bonus=3.0),
    Stage(MOVE_SCHEDULE, budget_share=0.3, rent_weight=0.03, stay_bonus=0.3),
    Stage(MOVE_SCHEDULE, budget_share=0.4, rent_weight=0.03, stay_bonus=0.12),
    Stage(MOVE_SCHEDULE, budget_share=0.4, rent_weight=0.03, stay_bonus=0.05),
)
# After those, if any user has moved.
MOVE_REDUCTION_STAGE = Stage(MOVE_SCHEDULE, budget_share=0.6, rent_weight=0.01, stay_bonus=0.15)


class _StageObjective(LinearizedPriorities):
    """Ranks as the priorities do, but lets no user beyond target_count justify a move."""

    def __init__(self, priorities: Priorities, stage: Stage, target_count: int) -> None:
        super().__init__(priorities, rent_weight=stage.rent_weight, stay_bonus=stage.stay_bonus)
        self.target_count = target_count

    def evaluate(self, allocation: np.ndarray) -> tuple[float, ...]:
        rank = self.priorities.evaluate(allocation)
        capped_count = min(rank.served_count, self.target_count)
        return capped_count, rank.kept_count, rank.served_count, rank.negative_rent


@runtime_checkable
class MoveMinimizer(Protocol):
    """A solver that can keep users on their previous servers."""

    minimizes_moves: bool

    def solve(self, instance: Instance, previous: ArrayLike | None = None) -> Solution:
        """Return a solution that moves few users from previous (n_users,), negative for none."""


class ServeMostAgent(ObjectiveSolver):
    """Anneals from the best heuristic. A MILP then improves small instances, and bounds others.

    Args:
        steps: The number of attempted moves. The default is 20,000 per user, from 5 × 10⁵ to
            4 × 10⁷.
        seed: Seeds the moves.
    """

    name = "serve-most"
    minimizes_moves = True

    def __init__(self, *, steps: int | None = None, seed: int = 0) -> None:
        super().__init__("lexicographic", None)
        check_count("seed", seed, 0)
        if steps is not None:
            check_count("steps", steps, 0)
        self.steps = steps
        self.seed = seed

    def allocate(self, instance: Instance) -> np.ndarray:
        """Return the allocation of solve.

        Args:
            instance: The users and servers.
        """
        return self.solve(instance).allocation

    def solve(self, instance: Instance, previous: ArrayLike | None = None) -> Solution:
        """Return an allocation, with bounds on the users served and on the rent.

        Args:
            instance: The users and servers. Without server_costs, each server's rent is 1.
            previous: (n_users,) earlier servers, negative for none. Users stay on them, unless
                moves are required to serve as many users as a run without previous does.
        """
        previous_servers = None if previous is None else _validate_previous(instance, previous)
        if len(instance.coverage.server_indices) <= MAX_LP_PAIRS:
            highs.start_worker()
        unconstrained = self._solve_unconstrained(Priorities(instance))
        if previous_servers is None:
            return build_lexicographic_solution(unconstrained)
        solver = self._minimize_moves(Priorities(instance, previous_servers), unconstrained.best)
        solver.user_bound = min(solver.user_bound, unconstrained.user_bound)
        return build_lexicographic_solution(solver)

    def _solve_unconstrained(self, priorities: Priorities) -> LexicographicSolver:
        """Serve the most users at the least rent, without regard to moves."""
        instance = priorities.instance
        best = max(run_all_heuristics(instance).values(), key=priorities.evaluate)
        for stage in UNCONSTRAINED_STAGES:
            best = self._anneal(priorities, best, stage, target_count=instance.n_users)
        solver = LexicographicSolver(priorities, best)
        _run_solver(solver, MAX_MILP_PAIRS, MILP_SECONDS, keep_count=False)
        return solver

    def _minimize_moves(
        self, priorities: Priorities, unconstrained: np.ndarray
    ) -> LexicographicSolver:
        """Serve at least as many users as unconstrained (n_users,) does, with few moves."""
        instance = priorities.instance
        target_count = priorities.evaluate(unconstrained).served_count
        still_covered_users = instance.coverage.get_user_indices()[priorities.is_previous_pair]
        actions = np.full(instance.n_users, rules.CLOUD)
        actions[still_covered_users] = priorities.previous[still_covered_users]
        best, _, _ = rules.apply_actions(instance.demands, instance.capacities, actions)

        for stage in SERVING_STAGES:
            best = self._anneal(priorities, best, stage, target_count)
            if priorities.evaluate(best).served_count >= target_count:
                break
        objective = _StageObjective(priorities, MOVE_REDUCTION_STAGE, target_count)
        best = max(best, unconstrained, key=objective.evaluate)
        if priorities.evaluate(best).kept_count < len(still_covered_users):
            best = self._anneal(priorities, best, MOVE_REDUCTION_STAGE, target_count)

        solver = LexicographicSolver(priorities, best)
        _run_solver(
            solver, MAX_MILP_PAIRS_WITH_PREVIOUS, MILP_SECONDS_WITH_PREVIOUS, keep_count=True
        )
        return solver

    def _anneal(
        self, priorities: Priorities, allocation: np.ndarray, stage: Stage, target_count: int
    ) -> np.ndarray:
        instance = priorities.instance
        steps = self.steps
        if steps is None:
            steps = STEPS_PER_USER * instance.n_users
            steps = min(max(steps, MIN_DEFAULT_STEPS), MAX_DEFAULT_STEPS)
        return run_annealing(
            instance,
            allocation,
            objective=_StageObjective(priorities, stage, target_count),
            schedule=stage.schedule,
            rng=make_rng_from_data(self.seed, instance.users),
            steps=int(stage.budget_share * steps),
        )


def _validate_previous(instance: Instance, previous: ArrayLike) -> np.ndarray:
    servers = np.asarray(previous)
    is_index_vector = servers.shape == (instance.n_users,) and servers.dtype.kind == "i"
    if not is_index_vector or servers.max() >= instance.n_servers:
        raise ValueError(f"previous must be {instance.n_users} server indices, negative for none")
    return servers


def _run_solver(
    solver: LexicographicSolver, max_milp_pairs: int, milp_seconds: float, keep_count: bool
) -> None:
    """Solve MILPs for a small instance, relaxations for a medium one, and nothing otherwise."""
    pair_count = len(solver.priorities.instance.coverage.server_indices)
    if pair_count <= max_milp_pairs:
        solver.solve(time.perf_counter() + milp_seconds, keep_count, node_limit=NODE_LIMIT)
    elif pair_count <= MAX_LP_PAIRS:
        solver.solve(time.perf_counter() + LP_SECONDS, keep_count, relax=True)
