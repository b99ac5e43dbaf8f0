"""What the solvers with bounds return."""

from dataclasses import dataclass

import numpy as np

from agents.solvers.lexicographic import LexicographicSolver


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


def build_lexicographic_solution(solver: LexicographicSolver) -> Solution:
    instance = solver.instance
    bounds = solver.get_bounds()
    has_costs = instance.server_costs is not None
    return Solution(
        allocation=solver.best,
        proved=bounds.proved,
        bound=bounds.user_bound / instance.n_users,
        servers_bound=None if has_costs else bounds.rent_bound / instance.n_servers,
        rent_bound=bounds.rent_bound,
    )
