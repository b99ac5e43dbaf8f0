"""Sums a user's slot functions over the episodes of one trace, as their decisions are made."""

from collections.abc import Sequence

import numpy as np

from edgegym.jit import jit
from edgegym.user_code import UserCodeError, check_signature, get_callable_name
from eua_gym.core.objectives import CompiledObjective
from eua_gym.core.rules import CLOUD
from eua_gym.core.trace import Trace
from eua_gym.online.slots import ARRIVING, SlotCursor, SlotFunction, call_slot_function


def check_slot_function(name: str, function: object) -> None:
    """Raise ValueError unless function can be called with three arguments."""
    if isinstance(function, CompiledObjective):
        raise ValueError(f"{name}: a {type(function).__name__} is for the static envs only")
    check_signature(name, function, ("instance", "allocation", "previous"))


@jit
def _apply_decisions(
    servers: np.ndarray, rows: np.ndarray, decisions: np.ndarray, first: int, slot: int
) -> tuple[int, np.ndarray, np.ndarray]:
    """Write those of decisions (k, 3) from first on that belong to slot to servers (n_users,).

    Return the index of the next decision, and the servers of rows (n,) after and before.
    """
    previous = np.empty(len(rows), np.int64)
    for index, row in enumerate(rows):
        previous[index] = servers[row]
    end = first
    while end < len(decisions) and decisions[end, 2] <= slot:
        # A value below CLOUD is a reason for the cloud.
        servers[decisions[end, 0]] = max(decisions[end, 1], CLOUD)
        end += 1
    allocation = np.empty(len(rows), np.int64)
    for index, row in enumerate(rows):
        allocation[index] = servers[row]
    return end, allocation, previous


class SlotSums:
    """The sum of each function over the finished slots, in each episode of a trace.

    Attributes:
        totals: Each episode's sum of each function.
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
        self.totals = [[0.0] * len(functions) for _ in range(episode_count)]
        self.decision_counts = [0] * episode_count
        self.server_values = None
        if keep_server_values:
            shape = (episode_count, trace.n_slots, trace.n_servers)
            self.server_values = np.zeros(shape, np.float32)

    def add_slots(self, end_slot: int, decisions: Sequence[np.ndarray]) -> None:
        """Add the slots before end_slot.

        decisions has each episode's (k, 3) user, server and slot, from its decision_counts on.
        """
        used_counts = [0] * len(decisions)
        for slot in range(self.cursor.slot, end_slot):
            rows = self.cursor.instance.user_rows
            for episode, servers in enumerate(self._servers):
                first = used_counts[episode]
                end, allocation, previous = _apply_decisions(
                    servers, rows, decisions[episode], first, slot
                )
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
            self.totals[episode][column] += value.total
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
