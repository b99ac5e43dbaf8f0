"""The exact optimum, by mixed-integer linear programming."""

import importlib
import time

import numpy as np

from agents.heuristics.static import run_all_heuristics
from agents.planning.planner import Planner, get_default_steps
from agents.solvers import highs
from agents.solvers.lexicographic import LexicographicSolver
from agents.solvers.milp_model import HULL_TIME_SHARE, MILPModel
from agents.solvers.objective_option import ObjectiveSolver
from agents.solvers.solution import Solution, build_lexicographic_solution
from edgegym.validation import check_positive
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import (
    CompiledObjective,
    Objective,
    compute_pair_values,
    evaluate_allocations,
    linearize_terms,
)

MAX_PAIRS = 500_000
# The share of the remaining time, and the relative gap, of each MILP that linearizes R.
LINEARIZED_STAGES = ((0.1, 0.05), (0.85, 1e-4))
START_STEPS_PER_SECOND = 2_000_000  # The search for a start takes a few percent of the time limit.
MIN_MILP_TIME_SHARE = 0.5  # However long that search, or its first compilation, has taken.
PROOF_TOLERANCE_PER_USER = 1e-5  # In units of one user's value.


class MILPAgent(ObjectiveSolver):
    """Solves with SciPy's HiGHS. Out of time, it returns its best allocation, as not proved.

    Args:
        objective: "lexicographic" for the most users, then the least rent or fewest servers;
            "reward" for the paper's R; or a LinearObjective. The default is the objective= of
            an env that was given one, and else "lexicographic".
        time_limit: Seconds per instance. The start of HiGHS's process does not count. The search
            for a first allocation always finishes, and leaves the MILPs at least half of the limit.
        utilization_weight: The weight in R. The default is the env's, or 0.5.
    """

    name = "optimal"
    default_objective = "lexicographic"
    objective: CompiledObjective | None

    def __init__(
        self,
        *,
        objective: Objective | str | None = None,
        time_limit: float = 60,
        utilization_weight: float | None = None,
    ) -> None:
        check_positive("time_limit", time_limit)
        super().__init__(objective, utilization_weight)
        self.time_limit = time_limit

    def allocate(self, instance: Instance) -> np.ndarray:
        """Return the allocation of solve.

        Args:
            instance: The users and servers.
        """
        return self.solve(instance).allocation

    def solve(self, instance: Instance) -> Solution:
        """Return the best allocation found, with bounds.

        Args:
            instance: The users and servers.
        """
        pair_count = len(instance.coverage.server_indices)
        if pair_count > MAX_PAIRS:
            raise ValueError(
                f"optimal's limit is {MAX_PAIRS:,} covering pairs, and this instance has "
                f"{pair_count:,}; the agents serve-most and search take any size"
            )
        highs.start_worker()
        importlib.import_module("scipy.spatial")  # For MILPModel, before the time limit starts.
        if self.objective is not None:
            allocations = list(run_all_heuristics(instance).values())
            return _maximize_objective(instance, self.objective, allocations, self.time_limit)
        steps = int(min(START_STEPS_PER_SECOND * self.time_limit, get_default_steps(instance)))
        start_time = time.perf_counter()
        planner = Planner(instance, None, steps=steps, seed=0)
        start = planner.find_allocation()
        remaining_seconds = self.time_limit - (time.perf_counter() - start_time)
        solver = LexicographicSolver(instance, planner.bounds, start)
        solver.solve(max(remaining_seconds, MIN_MILP_TIME_SHARE * self.time_limit))
        if solver.best is not start:
            solver.best = planner.reach_local_optimum(solver.best)
        return build_lexicographic_solution(solver)


def _maximize_objective(
    instance: Instance,
    objective: CompiledObjective,
    allocations: list[np.ndarray],
    time_limit: float,
) -> Solution:
    """Solve for R or a LinearObjective. The result is no worse than any of the allocations."""

    def evaluate(allocation: np.ndarray) -> float:
        return float(evaluate_allocations(objective, instance, allocation[None])[0])

    best = max(allocations, key=evaluate)
    terms = objective.get_terms(instance)
    pair_values = compute_pair_values(instance, terms.user_values, terms.distance_cost)
    budget = highs.TimeBudget(time_limit)
    hull_deadline = time.perf_counter() + HULL_TIME_SHARE * time_limit
    model = MILPModel(instance, pair_values, hull_deadline)
    # The solver's absolute tolerances suit coefficients near 1.
    max_user_value = abs(terms.user_values).max() + terms.utilization_weight / instance.n_users
    scale = 1 / (max_user_value or 1)
    coefficients = model.get_coefficients(pair_values, terms.server_costs)
    constraints = []

    if terms.utilization_weight:
        # Linearizations find good allocations quickly. The exact model then bounds them.
        for time_share, relative_gap in LINEARIZED_STAGES:
            user_values, costs = linearize_terms(terms, model.demands, model.capacities, best[None])
            linearized_values = compute_pair_values(instance, user_values, terms.distance_cost)
            result = model.maximize(
                scale * model.get_coefficients(linearized_values, costs),
                time_share * budget.get_remaining_seconds(),
                mip_rel_gap=relative_gap,
            )
            best = max(best, model.decode_allocation(result), key=evaluate)
        resource_weight = terms.utilization_weight / instance.n_provided_resources
        utilization_coefficients = np.full(instance.n_resources, resource_weight)
        product_coefficients = np.zeros(model.capacities.size)
        coefficients = np.concatenate(
            [coefficients, utilization_coefficients, product_coefficients]
        )
        constraints.append(model.build_utilization_rows())

    result = model.maximize(scale * coefficients, budget.get_remaining_seconds(), *constraints)
    best = max(best, model.decode_allocation(result), key=evaluate)
    best_value = evaluate(best)
    trivial_bound = terms.user_values.clip(min=0).sum() + terms.utilization_weight
    bound = float(max(min(result.bound / scale, trivial_bound), best_value))
    proved = bound - best_value < PROOF_TOLERANCE_PER_USER * instance.n_users / scale
    return Solution(allocation=best, proved=bool(proved), bound=bound)
