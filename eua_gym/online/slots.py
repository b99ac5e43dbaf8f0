"""The slots of a trace as instances, and the call of a user's function of one slot."""

import math
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgegym.jit import jit
from edgegym.user_code import UserCodeError, get_callable_name
from eua_gym.core.instance import Instance
from eua_gym.core.rules import CLOUD
from eua_gym.core.trace import Trace
from eua_gym.online.movement import interpolate_position

ARRIVING = CLOUD - 1
type SlotFunction = Callable[[SlotInstance, np.ndarray, np.ndarray], ArrayLike]


class SlotInstance(Instance):
    """The users that are present in one slot, where they are then. There may be none.

    Attributes:
        slot: The slot's number.
        trace: The whole trace.
        user_rows: (n_users,) each user's row in the trace, in ascending order.
    """

    slot: int
    trace: Trace
    user_rows: np.ndarray


class SlotValue(NamedTuple):
    total: float
    server_values: np.ndarray | None  # (n_servers,) if the function returned them


@jit
def _move_users(
    users: np.ndarray,
    rows: np.ndarray,
    slot: int,
    cursors: np.ndarray,
    indptr: np.ndarray,
    waypoints: np.ndarray,
) -> None:
    """Write the positions of rows (n,) to users (n, 2 + R). cursors is (trace.n_users,)."""
    for index, row in enumerate(rows):
        if cursors[row] < indptr[row + 1]:
            cursors[row], users[index, 0], users[index, 1] = interpolate_position(
                waypoints[:, 0], waypoints[:, 1:], cursors[row], indptr[row + 1], slot
            )


@jit
def _list_present_rows(
    rows: np.ndarray, arrived_rows: np.ndarray, departures: np.ndarray, slot: int
) -> np.ndarray:
    """Return those of rows (n,), and then of arrived_rows (k,), that depart after slot."""
    present_rows = np.empty(len(rows) + len(arrived_rows), np.int64)
    count = 0
    for index in range(len(present_rows)):
        row = rows[index] if index < len(rows) else arrived_rows[index - len(rows)]
        present_rows[count] = row
        count += departures[row] > slot
    return present_rows[:count]


class SlotCursor:
    """Passes through the slots of one trace, in ascending order."""

    def __init__(self, trace: Trace, first_slot: int = 0) -> None:
        self.trace = trace
        self.slot = first_slot
        self._arrival_order = trace.arrivals.argsort(kind="stable")
        self._sorted_arrivals = trace.arrivals[self._arrival_order].tolist()
        self._is_in_arrival_order = bool((np.diff(trace.arrivals) >= 0).all())
        self._departures = trace.arrivals + trace.durations
        self._arrived_count = 0
        self._rows = np.empty(0, np.int64)
        self._rows.setflags(write=False)
        self._waypoint_cursors = np.array(trace.paths.indptr[:-1] if trace.paths else [])

    @cached_property
    def instance(self) -> SlotInstance:
        """The current slot's users and the servers."""
        trace = self.trace
        arrived_count = bisect_right(self._sorted_arrivals, self.slot, self._arrived_count)
        arrived_rows = self._arrival_order[self._arrived_count : arrived_count]
        rows = _list_present_rows(self._rows, arrived_rows, self._departures, self.slot)
        if not self._is_in_arrival_order:
            rows.sort(kind="stable")
        rows.setflags(write=False)
        self._rows = rows
        self._arrived_count = arrived_count
        users = trace.users.take(rows, axis=0)
        if trace.paths is not None:
            _move_users(users, rows, self.slot, self._waypoint_cursors, *trace.paths)
        instance = SlotInstance.from_validated_arrays(
            users, trace.servers, None, trace.server_costs
        )
        if trace.user_features is not None:
            instance.user_features = trace.user_features.take(rows, axis=0)
            instance.user_features.flags.writeable = False
        instance.server_features = trace.server_features
        instance.slot = self.slot
        instance.trace = trace
        instance.user_rows = rows
        return instance

    def advance_slot(self) -> None:
        self.slot += 1
        vars(self).pop("instance", None)


def call_slot_function(
    function: SlotFunction, instance: SlotInstance, allocation: np.ndarray, previous: np.ndarray
) -> SlotValue:
    """Call a user's function on copies of allocation and previous, both (n_present,)."""
    try:
        result = function(instance, allocation.copy(), previous.copy())
    except Exception as error:
        error.add_note(f"in {_describe_call(function, instance)}")
        raise
    if isinstance(result, float) and math.isfinite(result):
        return SlotValue(float(result), None)
    try:
        values = np.asarray(result)
    except ValueError:  # It is ragged.
        values = np.array(None)
    is_numeric = values.dtype.kind in "biuf"
    if is_numeric and values.shape in ((), (instance.n_servers,)):
        total = float(np.add.reduce(values, None, float))
        if math.isfinite(total):
            return SlotValue(total, values if values.ndim else None)
    actual = f"{result!r:.200}"
    if is_numeric and values.shape not in ((), (instance.n_servers,)):
        actual = f"shape {values.shape}"
    raise UserCodeError(
        f"{_describe_call(function, instance)}, must return a finite number or an array of shape "
        f"(n_servers,) = ({instance.n_servers},); got {actual}"
    )


def _describe_call(function: SlotFunction, instance: SlotInstance) -> str:
    return f"{get_callable_name(function)}, in slot {instance.slot} with {instance.n_users} users"
