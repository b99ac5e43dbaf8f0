"""Sums a user's slot functions over the episodes of one trace, as their decisions are made."""

import inspect
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from edgegym.user_code import UserCodeError, get_callable_name
from eua_gym.core.rules import CLOUD
from eua_gym.core.trace import Trace
from eua_gym.online.slots import ARRIVING, SlotCursor, SlotFunction, call_slot_function


def check_slot_function(name: str, function: object) -> None:
    """Raise ValueError unless function can be called with three arguments."""
    expected = f"{name} must be a function of (instance, allocation, previous) in an online env"
    if not callable(function):
        raise ValueError(f"{expected}, got {function!r:.80}")
    try:
        inspect.signature(function).bind(None, None, None)
    except TypeError as error:
        raise ValueError(f"{expected}, but {get_callable_name(function)} has {error}") from None
    except ValueError:  # It has no signature.
        pass


class SlotSums:
    """The sum of each function over the finished slots, in each episode of a trace.

    Attributes:
        totals: (episode_count, n_functions) the sums.
        decision_counts: The decisions of each episode that are included.
        server_values: (episode_count, n_slots, n_servers) the first function's arrays, if kept.
    """

    def __init__(
        self,
        trace: Trace,
        functions: Sequence[SlotFunction],
        episode_count: int = 1,
        keep_server_values: bool = False,
    ) -> None:
        self.cursor = SlotCursor(trace)
        self._servers = [np.full(trace.n_users, ARRIVING) for _ in range(episode_count)]
        self.functions = functions
        self.totals = np.zeros((episode_count, len(functions)))
        self.decision_counts = [0] * episode_count
        self.server_values = None
        if keep_server_values:
            shape = (episode_count, trace.n_slots, trace.n_servers)
            self.server_values = np.zeros(shape, np.float32)

    def add_slots(self, end_slot: int, decisions: Sequence[np.ndarray]) -> None:
        """Add the slots before end_slot.

        decisions has each episode's (k, 3) user, server and slot, from its decision_counts on.
        """
        slots = [rows[:, 2].tolist() for rows in decisions]
        used_counts = [0] * len(decisions)
        for slot in range(self.cursor.slot, end_slot):
            rows = self.cursor.instance.user_rows
            for episode, servers in enumerate(self._servers):
                previous = servers.take(rows)
                first = used_counts[episode]
                end = bisect_right(slots[episode], slot, first)
                allocation = previous
                if end > first:
                    slot_decisions = decisions[episode][first:end]
                    # A value below CLOUD is a reason for the cloud.
                    servers[slot_decisions[:, 0]] = np.maximum(slot_decisions[:, 1], CLOUD)
                    allocation = servers.take(rows)
                    used_counts[episode] = end
                    self.decision_counts[episode] += end - first
                self._add_values(episode, allocation, previous)
            self.cursor.advance_slot()

    def get_previous_servers(self, episode: int) -> np.ndarray:
        """Return the (n_present,) servers in the last added slot, of the users of the next one."""
        return self._servers[episode].take(self.cursor.instance.user_rows)

    def _add_values(self, episode: int, allocation: np.ndarray, previous: np.ndarray) -> None:
        instance = self.cursor.instance
        for column, function in enumerate(self.functions):
            value = call_slot_function(function, instance, allocation, previous)
            self.totals[episode, column] += value.total
            if self.server_values is None or column > 0:
                continue
            if value.server_values is not None:
                self.server_values[episode, instance.slot] = value.server_values
            elif value.total != 0:
                raise UserCodeError(
                    f"{get_callable_name(function)} returned a number in slot {instance.slot}, but "
                    "local credit requires an array per server in every slot; return one, or train "
                    'with baseline="shared"'
                )
