"""Reads the time columns of a log onto one axis.

Times are int64 microseconds: in UTC if the zone is known, and otherwise as the log has them.
"""

from collections.abc import Sequence
from datetime import UTC, tzinfo
from typing import NamedTuple

import numpy as np

from edgegym.text import format_count
from eua_gym.io.columns import ColumnFile
from eua_gym.io.logs import zones
from eua_gym.io.logs.numeric_times import TimeKind
from eua_gym.io.logs.options import TimeOptions
from eua_gym.io.logs.time_columns import TimeColumn, TimeSource, read_time_columns
from eua_gym.io.logs.zones import Readings, RowZones
from eua_gym.io.units import MICROSECONDS_PER_SECOND, SECONDS_PER_DAY

MICROSECONDS_PER_DAY = SECONDS_PER_DAY * MICROSECONDS_PER_SECOND
MAX_CLOCK_CHANGE = 3600 * MICROSECONDS_PER_SECOND


class LogTimes(NamedTuple):
    """The start and the end of a session log, or the time of a GPS log."""

    kind: TimeKind
    zone: tzinfo | None  # In which to show the times.
    columns: list[TimeColumn]
    readings: list[Readings]


def read_times(
    file: ColumnFile,
    sources: Sequence[TimeSource],
    start_rows: np.ndarray | None,
    options: TimeOptions,
    defaults_applied: list[str],
) -> LogTimes:
    """Read a time, or a start and an end whose rows are start_rows (n_ends,) of the start."""
    columns = read_time_columns(file, sources, options)
    if start_rows is not None:
        _complete_end_dates(columns[0], columns[1], start_rows, options.zone, defaults_applied)
    for source, column in zip(sources, columns, strict=True):
        file.read_positions.update(
            other.position for other in [source.column, *column.date_columns]
        )
    _apply_title_zones(sources, columns)
    first = columns[0]
    if first.kind is not columns[-1].kind:
        problem = (
            f"this is {columns[-1].kind.value}, but {first.cells.title!r} has {first.kind.value}"
        )
        raise columns[-1].cells.make_error(f"{problem}; write both in one --time-format", 0)

    zone = options.zone
    readings = [_apply_zone(column, zone) for column in columns]
    if zone is None and first.row_zones is not None:
        earliest_row = readings[0].first.argmin()
        zone = zones.parse_offset(first.row_zones.names[first.row_zones.indices[earliest_row]])
    elif zone is None and first.kind is TimeKind.ABSOLUTE:
        zone = UTC
    elif zone is None and first.kind is TimeKind.LOCAL:
        defaults_applied.append(
            "no clock change, as the times have no zone (--time-zone gives one)"
        )
    elif first.kind is TimeKind.TIME_OF_DAY:
        defaults_applied.append("the log starts and ends within a day, as it has no dates")
    return LogTimes(first.kind, zone, columns, readings)


def _apply_title_zones(sources: Sequence[TimeSource], columns: Sequence[TimeColumn]) -> None:
    """Give local times the zone in their title, or in the other's unless theirs says "local"."""
    names = []
    for source, column in zip(sources, columns, strict=True):
        titles = [other.title for other in [source.column, *column.date_columns]]
        names.append(zones.find_title_zone(" ".join(titles)))
    shared_name = next(filter(None, names), None)
    for name, source, column in zip(names, sources, columns, strict=True):
        if name is None and "local" not in source.column.title.lower():
            name = shared_name
        if name is not None and column.kind is TimeKind.LOCAL:
            column.kind = TimeKind.ABSOLUTE
            column.row_zones = RowZones([name], np.zeros(len(column.times), np.int32))


def _apply_zone(column: TimeColumn, zone: tzinfo | None) -> Readings:
    """Return the readings of a column. zone is the option's."""
    times = column.times
    if column.row_zones is not None:
        times = zones.apply_zones(column.cells, times, column.row_zones, zone)
    elif column.kind is TimeKind.LOCAL and zone is not None:
        return zones.localize_times(column.cells, times, zone)
    return Readings(times, times)


def _complete_end_dates(
    start: TimeColumn,
    end: TimeColumn,
    start_rows: np.ndarray,
    zone: tzinfo | None,
    defaults_applied: list[str],
) -> None:
    """Give an end without a date of its own the start's date, or the next one."""
    has_shared_date = bool(end.date_columns) and end.date_columns == start.date_columns
    if end.kind is not TimeKind.TIME_OF_DAY and not has_shared_date:
        return
    end.has_start_date = True
    starts = start.times[start_rows]
    if end.kind is TimeKind.TIME_OF_DAY and start.kind is TimeKind.LOCAL:
        end.times = starts - starts % MICROSECONDS_PER_DAY + end.times
        end.kind = start.kind
    if end.kind is not start.kind:
        return
    is_next_day = end.times < starts
    # If the clocks go back during a session, its end may read earlier on the same day.
    rows = np.flatnonzero(is_next_day & (starts - end.times <= MAX_CLOCK_CHANGE))
    if len(rows) and start.kind is not TimeKind.TIME_OF_DAY:
        earliest_starts = _apply_zone(start.select_rows(start_rows[rows]), zone).first
        is_next_day[rows] = _apply_zone(end.select_rows(rows), zone).second < earliest_starts
    if is_next_day.any():
        end.times = end.times + is_next_day * MICROSECONDS_PER_DAY
        defaults_applied.append(f"{format_count(is_next_day.sum(), 'end')} on the next day")
