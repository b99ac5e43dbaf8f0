"""Lowers the rent of an allocation, and keeps its numbers of served and of moved users.

Servers are first closed one by one, in the order that the dual suggests. A large neighborhood
search follows, by logic-based Benders decomposition: a covering problem proposes a cheaper set of
servers within a neighborhood, a repair tests it, and each failure adds a cut to that problem.
"""

from collections.abc import Callable

import numpy as np

from agents.annealing import NO_USER
from agents.planning.bounds import ValueInequality
from agents.planning.covering import MAX_CUTS, CoveringProblem
from agents.planning.cuts import derive_capacity_cut, derive_coverage_cut, derive_value_cut
from agents.planning.insertion import MIN_STALL, preempt_users, return_users
from agents.planning.moves import select_target
from agents.planning.problem import Problem, sort_users
from agents.planning.repair import NO_CLASS, repair_overload
from agents.planning.state import State, commit_attempt, get_user, move_user, roll_back
from edgegym.jit import jit_without_allocation
from eua_gym.core.rules import CLOUD

NEIGHBORHOOD_SIZE = 40
NEIGHBOR_SAMPLES = 16  # For each server that the search for a neighborhood visits.
MAX_VISITED_SERVERS = 3 * NEIGHBORHOOD_SIZE
CLOSING_STALL = 150  # The stall limit of the repair after one server is closed.
STEPS_PER_STALL = 200  # With fewer steps per server and iteration, that limit is lower.
FINAL_CLOSING_STALL = 32  # The same after the search, when few attempts succeed.
# In a neighborhood, that limit grows with each earlier visit of its center.
INITIAL_STALL = 150
STALL_GROWTH = 1.15
MAX_VISITS = 36
# The interpreter's work, in evaluated moves.
STEPS_PER_PROPOSAL = 6_000
STEPS_PER_NEIGHBORHOOD = 30_000


@jit_without_allocation
def _evacuate_servers(problem: Problem, state: State, servers: np.ndarray) -> int:
    """Move the users of servers (n_closed,) to open ones. Return one that has none, or NO_USER."""
    for server in servers:
        while state.user_counts[server] > 0:
            user = get_user(problem, state, server, 0)
            target = select_target(problem, state, user)
            if target == CLOUD:
                return user
            move_user(problem, state, user, target)
    return NO_USER


class RentSearch:
    """Changes state in place.

    Args:
        problem: The instance.
        state: The allocation, with every server open.
        rng: Seeds the proposals.
    """

    def __init__(self, problem: Problem, state: State, rng: np.random.Generator) -> None:
        self.problem = problem
        self.state = state
        self.rng = rng

    def lower_rent(
        self,
        inequality: ValueInequality,
        steps: int,
        is_optimal: Callable[[], bool],
        report_progress: Callable[[float], None],
    ) -> None:
        """Search until the steps are spent, or is_optimal returns True.

        Args:
            inequality: The dual's estimate of what each server is worth.
            steps: The budget. The servers are closed one by one regardless of it.
            is_optimal: Returns whether the state's rent has reached its lower bound.
            report_progress: Receives the share of the steps that is spent.
        """
        rents = self.problem.rents
        end_step = self.state.steps[0] + steps
        is_candidate = self._find_candidates()
        candidates = np.flatnonzero(is_candidate)
        rents_per_value = rents[candidates] / inequality.server_values[candidates]
        affordable_stall = steps // (STEPS_PER_STALL * max(len(candidates), 1))
        closing_stall = min(max(affordable_stall, MIN_STALL), CLOSING_STALL)
        self._close_servers(candidates[np.argsort(rents_per_value)[::-1]], closing_stall)

        # The fraction orders the servers with equally many visits at random.
        visits = np.where(is_candidate, self.rng.random(len(rents)), np.inf)
        neighborhood = candidates
        covering = CoveringProblem(rents[candidates[:NEIGHBORHOOD_SIZE]])
        while self.state.steps[0] < end_step and visits.min() < MAX_VISITS and not is_optimal():
            center = int(visits.argmin())
            if len(candidates) > NEIGHBORHOOD_SIZE:
                neighborhood = self._sample_neighborhood(center, is_candidate)
                covering = CoveringProblem(rents[neighborhood])
            covering.remove_uncertain_cuts()
            if covering.cut_count == 0:
                covering.add_cut(derive_value_cut(inequality, self.state, neighborhood))
            max_stall = int(INITIAL_STALL * STALL_GROWTH ** int(visits[center]))
            self._search_neighborhood(neighborhood, covering, max_stall, end_step)
            visits[neighborhood] += 1
            self.state.steps[0] += STEPS_PER_NEIGHBORHOOD + len(rents)
            report_progress(1 - (end_step - self.state.steps[0]) / steps)

    def reach_local_optimum(self) -> None:
        """Repeat until no server can be closed, and no user be added or returned to its server."""
        problem = self.problem
        state = self.state
        users = sort_users(problem)
        while True:
            allocation = state.allocation.copy()
            state.is_open[:] = True
            preempt_users(problem, state, users)
            is_moved = (state.allocation != CLOUD) & (problem.previous != CLOUD)
            is_moved &= state.allocation != problem.previous
            if is_moved.any():
                return_users(problem, state, users[is_moved[users]], MIN_STALL)
            state.is_open[:] = state.user_counts > 0
            active_servers = np.flatnonzero(state.is_open & ~self._find_servers_with_kept_users())
            most_expensive_first = active_servers[np.argsort(-problem.rents[active_servers])]
            self._close_servers(most_expensive_first, FINAL_CLOSING_STALL)
            if np.array_equal(allocation, state.allocation):
                return

    def _find_servers_with_kept_users(self) -> np.ndarray:
        allocation = self.state.allocation
        kept_servers = allocation[(allocation == self.problem.previous) & (allocation != CLOUD)]
        return np.bincount(kept_servers, minlength=len(self.problem.rents)) > 0

    def _find_candidates(self) -> np.ndarray:
        """Return the (n_servers,) mask of the servers that it may pay to close."""
        problem = self.problem
        has_pairs = np.diff(problem.server_indptr) > 0
        is_candidate = has_pairs & (problem.rents > 0) & ~self._find_servers_with_kept_users()
        # If a server of an unserved user could be closed, that user could have been served.
        is_unserved_pair = (self.state.allocation == CLOUD).repeat(np.diff(problem.indptr))
        is_candidate[problem.server_indices[is_unserved_pair]] = False
        return is_candidate

    def _close_servers(self, servers: np.ndarray, max_stall: int) -> None:
        """Close each of servers (n_selected,) in turn, if its users can be moved."""
        state = self.state
        for server in servers:
            state.is_open[server] = False
            if self._evacuate(np.array([server])) == NO_USER and self._repair(max_stall):
                commit_attempt(self.problem, state)
            else:
                roll_back(self.problem, state, state.attempt_log)
                state.is_open[server] = True

    def _evacuate(self, servers: np.ndarray) -> int:
        self.state.move_allowance[0] = 0
        return _evacuate_servers(self.problem, self.state, servers)

    def _repair(self, max_stall: int) -> bool:
        is_repaired = repair_overload(self.problem, self.state, max_stall, NO_CLASS)
        return is_repaired and self.state.move_allowance[0] >= 0

    def _sample_neighborhood(self, center: int, is_candidate: np.ndarray) -> np.ndarray:
        """Return candidates around center, by a breadth-first search over sampled shared users."""
        problem = self.problem
        queue = [center]
        for server in queue:
            has_enough = np.count_nonzero(is_candidate[queue]) >= NEIGHBORHOOD_SIZE
            if has_enough or len(queue) >= MAX_VISITED_SERVERS:
                break
            first_entry, end_entry = problem.server_indptr[server : server + 2]
            users = problem.user_indices[
                self.rng.integers(first_entry, end_entry, NEIGHBOR_SAMPLES)
            ]
            pairs = self.rng.integers(problem.indptr[users], problem.indptr[users + 1])
            neighbors = dict.fromkeys(problem.server_indices[pairs].tolist())
            queue += [neighbor for neighbor in neighbors if neighbor not in queue]
        servers = np.array(queue)
        return servers[is_candidate[servers]][:NEIGHBORHOOD_SIZE]

    def _search_neighborhood(
        self, neighborhood: np.ndarray, covering: CoveringProblem, max_stall: int, end_step: int
    ) -> None:
        """Test cheaper sets of open servers among neighborhood (n_neighbors,)."""
        problem = self.problem
        state = self.state
        while covering.cut_count < MAX_CUTS and state.steps[0] < end_step:
            state.is_open[neighborhood] = state.user_counts[neighborhood] > 0
            was_open = state.is_open[neighborhood]
            key = int(self.rng.integers(2**62))
            selection, steps = covering.find_cheaper_selection(was_open, key)
            state.steps[0] += steps + STEPS_PER_PROPOSAL
            if selection is None:
                return

            state.is_open[neighborhood] = selection
            uncovered_user = self._evacuate(neighborhood[was_open & ~selection])
            if uncovered_user != NO_USER:
                cut = derive_coverage_cut(problem, neighborhood, uncovered_user)
            elif self._repair(max_stall):
                commit_attempt(problem, state)
                continue
            else:
                cut = derive_capacity_cut(problem, state, neighborhood, was_open, self.rng)
            covering.add_cut(cut)
            roll_back(problem, state, state.attempt_log)
            state.is_open[neighborhood] = was_open
