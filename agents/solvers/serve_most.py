"""The default of `edgegym allocate`: most users served, then fewest moves, then least rent."""

from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from agents.planning.planner import Planner, get_default_steps
from agents.solvers import highs
from agents.solvers.lexicographic import LexicographicSolver
from agents.solvers.objective_option import ObjectiveSolver
from agents.solvers.solution import Solution, build_lexicographic_solution
from edgegym.validation import check_count
from eua_gym.core.instance import Instance
from eua_gym.io.previous import REMOVED_SERVER

# The largest numbers of covering pairs for which MILPs solve every level, or only the moves.
MAX_MILP_PAIRS = 300
MAX_MOVE_MILP_PAIRS = 4_000
# A result is repeatable if every MILP finishes, or reaches the node limit, within the time limit.
NODE_LIMIT = 300
MILP_SECONDS = 2.0
MOVE_MILP_SECONDS = 5.0


@runtime_checkable
class MoveMinimizer(Protocol):
    """A solver that can keep users on their previous servers."""

    minimizes_moves: bool

    def solve(self, instance: Instance, previous: ArrayLike | None = None) -> Solution:
        """Return a solution that moves few users from previous (n_users,)."""


class ServeMostAgent(ObjectiveSolver):
    """A local search with bounds from linear programs. MILPs then improve a small instance.

    Args:
        steps: The budget of the search, in evaluated moves. The default is 20,000 per user, from
            3 × 10⁷ to 10⁹.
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
            previous: (n_users,) earlier servers; -1 for none, and -2 for one that was removed. No
                user loses service to others of the same or a lower priority.
        """
        previous_servers = None if previous is None else _validate_previous(instance, previous)
        pair_count = len(instance.coverage.server_indices)
        is_small = pair_count <= MAX_MILP_PAIRS
        solves_moves = previous is not None and MAX_MILP_PAIRS < pair_count <= MAX_MOVE_MILP_PAIRS
        if is_small or solves_moves:
            highs.start_worker()
        steps = get_default_steps(instance) if self.steps is None else self.steps
        planner = Planner(instance, previous_servers, steps=steps, seed=self.seed)
        solver = LexicographicSolver(instance, planner.bounds, planner.serve_users())
        if solves_moves:
            solver.minimize_moves(MOVE_MILP_SECONDS, NODE_LIMIT)
        solver.best = planner.lower_rent(solver.best)
        if previous is not None:
            solver.best = planner.reach_fixed_point(solver.best)
        if is_small:
            solver.solve(MILP_SECONDS, NODE_LIMIT)
            solver.best = planner.reach_local_optimum(solver.best)
        return build_lexicographic_solution(solver)


def _validate_previous(instance: Instance, previous: ArrayLike) -> np.ndarray:
    servers = np.asarray(previous)
    is_index_vector = servers.shape == (instance.n_users,) and servers.dtype.kind == "i"
    if not is_index_vector or servers.min() < REMOVED_SERVER or servers.max() >= instance.n_servers:
        raise ValueError(
            f"previous must be {instance.n_users} server indices, with -1 for none and -2 for a "
            "removed server"
        )
    return servers
