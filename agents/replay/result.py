"""The result of a replay."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from agents.replay import reports
from eua_gym import Trace
from eua_gym.online.schedule import Intervals, find_active_intervals


@dataclass(frozen=True, eq=False)
class Replay:
    """What replay_trace returns.

    Args:
        trace: The trace that was played.
        schedule: (n_rows, 4) user, server, first slot and end slot, as env.unwrapped.schedule.
        unserved: (n_rows, 4) likewise for the cloud, with a reason in place of the server: -1 for
            no capacity, -2 for no coverage and -3 for a rejection.
        metrics: The env's final info. "reward" is the score.
        overridden_decisions: How often the agent chose the cloud or a full server although a
            server had room, so that nearest-active decided instead. 0 with allow_rejection.
        notes: What the agent knows of the future, such as "reads durations".
    """

    trace: Trace
    schedule: np.ndarray
    unserved: np.ndarray
    metrics: dict[str, float]
    overridden_decisions: int
    notes: tuple[str, ...]

    @cached_property
    def active_intervals(self) -> Intervals:
        """The intervals in which a server has a user."""
        return find_active_intervals(self.trace, self.schedule)

    @property
    def served_share(self) -> float:
        """The served user-slots over all user-slots."""
        return self.metrics["allocated"]

    @property
    def fully_served_sessions(self) -> int:
        """The number of sessions that are never in the cloud."""
        return self.trace.n_users - len(np.unique(self.unserved[:, 0]))

    @property
    def active_server_slots(self) -> int:
        """The sum over the servers of their slots with a user."""
        _, first_slots, end_slots = self.active_intervals
        return int((end_slots - first_slots).sum())

    @property
    def rent(self) -> float | None:
        """The cost of the active server-slots, or None if the trace has no server_costs."""
        if self.trace.server_costs is None:
            return None
        servers, first_slots, end_slots = self.active_intervals
        return float((self.trace.server_costs[servers] * (end_slots - first_slots)).sum())

    @property
    def migrations(self) -> int:
        """The number of assignments after a user's arrival slot."""
        users, _, first_slots, _ = self.schedule.T
        return int((first_slots > self.trace.arrivals[users]).sum())

    def write_schedule(self, path: str | os.PathLike) -> None:
        """Write a row for each stay of a user on a server, with the trace's ids and clock times.

        Args:
            path: A .csv or .xlsx file.
        """
        reports.write_schedule(Path(path), self.trace, self.schedule)

    def write_server_loads(self, path: str | os.PathLike) -> None:
        """Write a row for each server and interval of constant load.

        Args:
            path: A .csv or .xlsx file.
        """
        reports.write_server_loads(Path(path), self.trace, self.schedule)

    def write_unserved(self, path: str | os.PathLike) -> None:
        """Write a row for each interval that a user spends in the cloud, with its reason.

        Args:
            path: A .csv or .xlsx file.
        """
        reports.write_unserved(Path(path), self.trace, self.unserved)
