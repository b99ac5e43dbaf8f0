"""Divides a log's time axis into slots, and describes its first and last time.

Times are int64 microseconds, as in eua_gym.io.logs.times.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from eua_gym.core.trace import MAX_SLOTS
from eua_gym.core.trace_metadata import MICROSECOND
from eua_gym.io.logs import zones
from eua_gym.io.logs.numeric_times import TimeKind
from eua_gym.io.logs.times import LogTimes
from eua_gym.io.sheets import Cells
from eua_gym.io.units import MICROSECONDS_PER_SECOND

DEFAULT_SLOT_SECONDS = 60.0


class Timeline(NamedTuple):
    """The slots of a log. Slot 0 starts at origin."""

    origin: int
    slot_length: int
    slot_seconds: float | None  # None if the log has slot numbers, of an unknown length.
    start_time: datetime | timedelta | float | None  # As Trace takes it.

    def compute_slots(self, times: np.ndarray) -> np.ndarray:
        """Return the (n,) slots that contain times (n,)."""
        return (times - self.origin) // self.slot_length


class TimeLimit(NamedTuple):
    """The first or the last time of a log, and the cell that gives it."""

    time: int
    cells: Cells
    row_index: int


def convert_time(time: int, times: LogTimes) -> datetime | timedelta | float:
    """Return a time in the type that suits the log."""
    if times.kind in (TimeKind.LOCAL, TimeKind.ABSOLUTE):
        return zones.convert_to_datetime(time, times.zone)
    if times.kind is TimeKind.TIME_OF_DAY:
        return int(time) * MICROSECOND
    return int(time) / MICROSECONDS_PER_SECOND


def describe_limit(limit: TimeLimit, times: LogTimes) -> str:
    """Return a time as it was read, and the cell's text."""
    value = convert_time(limit.time, times)
    description = str(value)
    if isinstance(value, float):
        description = f"slot {value:.15g}" if times.kind is TimeKind.SLOT else f"{value:.15g} s"
    cells = limit.cells
    text = cells.quote_text(limit.row_index)
    return f"{description}, from {text} in row {cells.row_numbers[limit.row_index]}"


def create_timeline(
    times: LogTimes, first: TimeLimit, last: TimeLimit, slot_seconds: float | None
) -> Timeline:
    """Return slots from the one that contains first. Their bounds are multiples of their length."""
    if times.kind is TimeKind.SLOT:
        timeline = Timeline(0, MICROSECONDS_PER_SECOND, slot_seconds, None)
    else:
        slot_seconds = slot_seconds or DEFAULT_SLOT_SECONDS
        length = round(slot_seconds * MICROSECONDS_PER_SECOND)
        wall_time = first.time + zones.get_offset(times.zone, first.time)
        origin = first.time - wall_time % length
        timeline = Timeline(origin, length, float(slot_seconds), convert_time(origin, times))
    slot_count = -((timeline.origin - last.time) // timeline.slot_length)
    if slot_count > MAX_SLOTS:
        raise last.cells.make_error(
            f"the log has {slot_count:,} slots, and the limit is {MAX_SLOTS:,}. Its first time is "
            f"{describe_limit(first, times)}, and its last {describe_limit(last, times)}. Correct "
            "one of them, or raise --slot-seconds",
            last.row_index,
        )
    return timeline
