"""The exact optimum, by mixed-integer linear programming."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from agents.solvers import highs
from agents.solvers.heuristics import run_all_heuristics
from agents.solvers.lexicographic import LexicographicSolver, summarize_solver
from agents.solvers.milp_model import MILPModel
from agents.solvers.priorities import Priorities
from agents.solvers.search import parse_objective
from edgegym.validation import check_positive
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import compute_pair_values, evaluate_allocations, linearize_terms

MAX_PAIRS = 500_000


@dataclass(frozen=True)
class Solution:
    """An allocation with bounds on the optimum.

    Args:
        allocation: (n_users,) a server index per user; -1 is the cloud.
        proved: Whether no allocation is better.
        bound: An upper bound on the objective or, if it is lexicographic, on the share served.
        servers_bound: A lower bound on the share of servers that serves as many users.
        rent_bound: The same for the rent, which is the server count if there are no costs.
    """

    allocation: np.ndarray
    proved: bool
    bound: float
    servers_bound: float | None = None
    rent_bound: float | None = None


class MILPAgent:
    """Solves with SciPy's HiGHS. Out of time, it returns its best allocation, as not proved.

    Args:
        objective: "lexicographic" for the most users, then the least rent or fewest servers;
            "reward" for the paper's R; or a LinearObjective.
        time_limit: Seconds per instance.
        utilization_weight: The weight in R. The default is 0.5.
    """

    def __init__(
        self,
        *,
        objective: Any = "lexicographic",
        time_limit: float = 60,
        utilization_weight: float | None = None,
    ) -> None:
        check_positive("time_limit", time_limit)
        self.objective = parse_objective("optimal", objective, utilization_weight)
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
        deadline = time.perf_counter() + self.time_limit
        if (pair_count := len(instance.coverage.server_indices)) > MAX_PAIRS:
            raise ValueError(
                f"optimal's limit is {MAX_PAIRS:,} covering pairs, and this instance has "
                f"{pair_count:,}; the agent search takes any size"
            )
        highs.start_worker()
        allocations = run_all_heuristics(instance)
        if self.objective is not None:
            return self._maximize_objective(instance, allocations, deadline)
        priorities = Priorities(instance)
        solver = LexicographicSolver(priorities, max(allocations, key=priorities.evaluate))
        solver.solve(deadline)
        return Solution(**summarize_solver(solver))

    def _maximize_objective(
        self, instance: Instance, allocations: list[np.ndarray], deadline: float
    ) -> Solution:
        def evaluate(allocation: np.ndarray) -> float:
            return float(evaluate_allocations(self.objective, instance, allocation[None])[0])

        terms, best = self.objective.get_terms(instance), max(allocations, key=evaluate)
        pair_values = compute_pair_values(instance, terms.user_values, terms.distance_cost)
        model = MILPModel(instance, pair_values, deadline - 0.5 * self.time_limit)
        # The solver's absolute tolerances suit coefficients near 1.
        scale = 1 / (abs(terms.user_values).max() + terms.utilization_weight / len(best) or 1)
        coefficients, constraints = model.get_coefficients(pair_values, terms.server_costs), []
        if terms.utilization_weight:
            # Linearizations find good allocations quickly. The exact model then bounds them.
            for time_share, gap in ((0.1, 0.05), (0.85, 1e-4)):
                values, costs = linearize_terms(terms, model.demands, model.capacities, best[None])
                values = compute_pair_values(instance, values, terms.distance_cost)
                seconds = time_share * (deadline - time.perf_counter())
                result = model.maximize(
                    scale * model.get_coefficients(values, costs), seconds, mip_rel_gap=gap
                )
                best = max(best, model.decode_allocation(result), key=evaluate)
            ratios = np.full(
                instance.n_resources, terms.utilization_weight / instance.n_provided_resources
            )
            coefficients = np.concatenate([coefficients, ratios, np.zeros(model.capacities.size)])
            constraints.append(model.build_utilization_rows())
        result = model.maximize(scale * coefficients, deadline - time.perf_counter(), *constraints)
        best = max(best, model.decode_allocation(result), key=evaluate)
        trivial_bound = terms.user_values.clip(min=0).sum() + terms.utilization_weight
        bound = float(max(min(result.bound / scale, trivial_bound), evaluate(best)))
        return Solution(best, bound - evaluate(best) < 1e-5 * len(best) / scale, bound)
