"""What happens to an allocation if one of its servers fails."""

import sys
from collections import Counter
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from agents.planning.insertion import (
    MIN_STALL,
    count_unserved,
    insert_users,
    preempt_users,
    return_users,
    unassign_users,
)
from agents.planning.problem import build_problem, sort_users
from agents.planning.state import UNLIMITED_MOVES, create_state, roll_back
from edgegym.progress import show_progress
from eua_gym.core.instance import Instance
from eua_gym.core.outage import Outage
from eua_gym.core.rules import CLOUD
from eua_gym.core.score import score

# The budget for all outages, and its limits for each, in evaluated moves.
TOTAL_STEPS = 1_000_000_000
MIN_OUTAGE_STEPS = 100_000
MAX_OUTAGE_STEPS = 5_000_000
# For each further user, this many users of other servers may move; with a share of the steps left.
MOVE_STAGES = ((0, 0.0), (1, 0.0), (4, 0.0), (UNLIMITED_MOVES, 0.3))
STEPS_PER_LOOKUP = 100  # The interpreter's work for one user's servers, in evaluated moves.


class _OutageSimulator:
    """Repairs allocation (n_users,) around a failed server, and then restores it."""

    def __init__(self, instance: Instance, allocation: np.ndarray) -> None:
        problem = build_problem(instance, allocation)
        # Odd classes are left for the failed server's users, just below the others of a priority.
        self.problem = problem._replace(classes=2 * problem.classes + 2)
        self.state = create_state(self.problem, allocation, np.random.default_rng(0))
        self.allocation = allocation
        self.was_active = self.state.user_counts > 0
        self.min_served_class = self.problem.classes.min(
            where=allocation != CLOUD, initial=sys.maxsize
        )
        sorted_users = sort_users(self.problem)
        self.user_ranks = np.empty(instance.n_users, np.int64)
        self.user_ranks[sorted_users] = np.arange(len(sorted_users))

    def simulate_outage(self, server: int, steps: int) -> Outage:
        problem = self.problem
        state = self.state
        users = self._list_users([server])
        state.is_open[server] = False
        problem.classes[users] -= 1
        unassign_users(problem, state, users)

        self._serve_lost_users(end_step=state.steps[0] + steps)
        changed_users = self._list_changed_users()
        moved_users = changed_users[state.allocation[changed_users] != CLOUD]
        return_users(problem, state, np.setdiff1d(moved_users, users), MIN_STALL)
        outage = self._describe_outage(server, users)

        roll_back(problem, state, state.commit_log)
        problem.classes[users] += 1
        state.is_open[server] = True
        return outage

    def _list_users(self, servers: Iterable[int]) -> np.ndarray:
        """Return the users on the servers."""
        starts = self.problem.server_indptr
        counts = self.state.user_counts
        lists = [self.state.user_lists[starts[server] :][: counts[server]] for server in servers]
        return np.concatenate([np.empty(0, np.int64), *lists])

    def _list_servers(self, users: np.ndarray) -> np.ndarray:
        """Return the servers that have a pair with any of users (n_selected,)."""
        indptr = self.problem.indptr
        lists = [self.problem.server_indices[indptr[user] : indptr[user + 1]] for user in users]
        servers = np.concatenate([np.empty(0, np.int64), *lists])
        self.state.steps[0] += STEPS_PER_LOOKUP * len(users) + len(servers)
        return np.unique(servers)

    def _list_changed_users(self) -> np.ndarray:
        logged_users = self.state.commit_log.users
        users = logged_users.members[: logged_users.size[0]]
        return users[self.state.allocation[users] != self.allocation[users]]

    def _sort_users(self, users: np.ndarray) -> np.ndarray:
        """Return users (n_selected,) in the order of sort_users, by their current classes."""
        return users[np.lexsort((self.user_ranks[users], -self.problem.classes[users]))]

    def _serve_lost_users(self, end_step: int) -> None:
        """Serve one class at a time from the highest, which may evict users of the later ones."""
        classes = self.problem.classes
        user_class = np.inf
        while True:
            users = self._list_changed_users()
            users = users[(self.state.allocation[users] == CLOUD) & (classes[users] < user_class)]
            if len(users) == 0:
                return
            user_class = classes[users].max()
            users = self._sort_users(users[classes[users] == user_class])
            self._insert_users(users, end_step)
            if user_class > self.min_served_class and count_unserved(self.state, users):
                if self.state.steps[0] < end_step:
                    self._insert_before_lower_classes(users, end_step)
                preempt_users(self.problem, self.state, users)

    def _insert_users(self, users: np.ndarray, end_step: int) -> None:
        for move_allowance, share in MOVE_STAGES:
            steps = int(share * (end_step - self.state.steps[0]))
            insert_users(
                self.problem, self.state, users, move_allowance=move_allowance, steps=steps
            )

    def _insert_before_lower_classes(self, users: np.ndarray, end_step: int) -> None:
        """Insert users (n_selected,) of one class, while the lower classes nearby are absent."""
        classes = self.problem.classes
        user_class = classes[users[0]]
        first_neighbors = self._list_users(self._list_servers(users))
        protected_neighbors = first_neighbors[classes[first_neighbors] >= user_class]
        neighbors = self._list_users(self._list_servers(np.append(users, protected_neighbors)))
        evicted_users = self._sort_users(neighbors[classes[neighbors] < user_class])
        unassign_users(self.problem, self.state, evicted_users)
        self._insert_users(users, end_step)
        return_users(self.problem, self.state, evicted_users, MIN_STALL)

    def _describe_outage(self, server: int, users: np.ndarray) -> Outage:
        changed_users = self._list_changed_users()
        was_served = self.allocation[changed_users] != CLOUD
        new_servers = self.state.allocation[changed_users[was_served]]
        is_served = new_servers != CLOUD
        takeovers = Counter(self.state.allocation[users].tolist())
        del takeovers[CLOUD]
        used_servers = np.unique(new_servers[is_served])
        return Outage(
            server=server,
            user_count=len(users),
            lost_count=int(np.count_nonzero(~is_served)),
            takeovers=dict(takeovers),
            other_move_count=int(np.count_nonzero(is_served)) - takeovers.total(),
            activated_servers=tuple(used_servers[~self.was_active[used_servers]].tolist()),
        )


def simulate_outages(instance: Instance, allocation: ArrayLike) -> list[Outage]:
    """Return the outage of each active server, with the most lost users first.

    Its users go to other servers, idle ones included, and other users may move to make room. Those
    lose service only to a user of a higher priority.

    Args:
        instance: The users and servers.
        allocation: (n_users,) a feasible server index per user; -1 is the cloud.
    """
    score(instance, allocation)  # Raises if the allocation is infeasible.
    simulator = _OutageSimulator(instance, np.asarray(allocation, np.int64))
    servers = np.flatnonzero(simulator.was_active).tolist()
    steps = min(max(TOTAL_STEPS // max(len(servers), 1), MIN_OUTAGE_STEPS), MAX_OUTAGE_STEPS)
    outages = []
    with show_progress("outages") as report_progress:
        for server in servers:
            outages.append(simulator.simulate_outage(server, steps))
            report_progress(len(outages) / len(servers))
    return sorted(outages, key=lambda outage: -outage.lost_count)
