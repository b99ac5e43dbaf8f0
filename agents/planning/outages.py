"""What happens to an allocation if one of its servers fails."""

from collections import Counter

import numpy as np
from numpy.typing import ArrayLike

from agents.planning.insertion import insert_users, preempt_users
from agents.planning.problem import build_problem, sort_users
from agents.planning.state import (
    UNLIMITED_MOVES,
    commit_attempt,
    create_state,
    move_user,
    roll_back,
)
from edgegym.progress import show_progress
from eua_gym.core.instance import Instance
from eua_gym.core.outage import Outage
from eua_gym.core.rules import CLOUD
from eua_gym.core.score import score

# The budget for all outages, and its limits for each, in evaluated moves.
TOTAL_STEPS = 1_000_000_000
MIN_OUTAGE_STEPS = 100_000
MAX_OUTAGE_STEPS = 5_000_000
# For each further user, this many users of other servers may move; with a share of the steps.
MOVE_STAGES = ((0, 0.0), (1, 0.0), (4, 0.0), (UNLIMITED_MOVES, 1.0))


class _OutageSimulator:
    """Repairs allocation (n_users,) around a failed server, and then restores it."""

    def __init__(self, instance: Instance, allocation: np.ndarray) -> None:
        problem = build_problem(instance, allocation)
        # Odd classes are left for the failed server's users, just below the others of a priority.
        self.problem = problem._replace(classes=2 * problem.classes + 2)
        self.state = create_state(self.problem, allocation, np.random.default_rng(0))
        self.allocation = allocation
        self.was_active = self.state.user_counts > 0
        sorted_users = sort_users(self.problem)
        self.user_ranks = np.empty(instance.n_users, np.int64)
        self.user_ranks[sorted_users] = np.arange(len(sorted_users))

    def simulate_outage(self, server: int, steps: int) -> Outage:
        problem = self.problem
        state = self.state
        first_entry = problem.server_indptr[server]
        entries = slice(first_entry, first_entry + state.user_counts[server])
        users = state.user_lists[entries].astype(np.int64)
        state.is_open[server] = False
        problem.classes[users] -= 1
        for user in users:
            move_user(problem, state, user, CLOUD)
        commit_attempt(problem, state)

        self._serve_lost_users(steps)
        outage = self._describe_outage(server, users)

        roll_back(problem, state, state.commit_log)
        problem.classes[users] += 1
        state.is_open[server] = True
        return outage

    def _list_changed_users(self) -> np.ndarray:
        logged_users = self.state.commit_log.users
        users = logged_users.members[: logged_users.size[0]]
        return users[self.state.allocation[users] != self.allocation[users]]

    def _list_lost_users(self) -> np.ndarray:
        """Return the users that have lost service, in the order of sort_users."""
        users = self._list_changed_users()
        users = users[self.state.allocation[users] == CLOUD]
        return users[np.lexsort((self.user_ranks[users], -self.problem.classes[users]))]

    def _serve_lost_users(self, steps: int) -> None:
        """Repeat for the users that those of a higher priority evict."""
        while len(users := self._list_lost_users()):
            for move_allowance, share in MOVE_STAGES:
                insert_users(
                    self.problem,
                    self.state,
                    users,
                    move_allowance=move_allowance,
                    steps=int(share * steps),
                )
            users = self._list_lost_users()
            preempt_users(self.problem, self.state, users)
            if np.isin(self._list_lost_users(), users).all():
                return
            steps //= 2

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
