"""Reads the times and ids of a session log, which has a row per session.

Times are int64 microseconds, as in eua_gym.io.logs.times.
"""

from typing import NamedTuple

import numpy as np

from edgegym.text import format_count
from eua_gym.io.columns import ColumnFile
from eua_gym.io.logs import log_columns, log_rows
from eua_gym.io.logs.durations import read_durations
from eua_gym.io.logs.log_columns import TimeColumns
from eua_gym.io.logs.numeric_times import TimeKind
from eua_gym.io.logs.options import TimeOptions
from eua_gym.io.logs.slots import TimeLimit, Timeline
from eua_gym.io.logs.times import LogTimes, read_times
from eua_gym.io.logs.zones import Readings
from eua_gym.io.sheets import MISSING_TEXTS, Cells
from eua_gym.io.titles import Column
from eua_gym.io.units import MICROSECONDS_PER_SECOND

UNIX_DIGITS = 10


class Sessions(NamedTuple):
    """The rows of a session log."""

    times: LogTimes
    first: TimeLimit
    last: TimeLimit
    user_ids: list[str] | None
    starts: np.ndarray  # (n_rows,)
    ends: np.ndarray  # (n_rows,)

    def compute_slots(self, timeline: Timeline) -> tuple[np.ndarray, np.ndarray]:
        """Return (n_rows,) arrivals and durations. A session has every slot that it overlaps."""
        arrivals = timeline.compute_slots(self.starts)
        last_slots = timeline.compute_slots(self.ends - 1)
        return arrivals, np.maximum(last_slots - arrivals + 1, 1)

    def count_duplicates(self, users: np.ndarray) -> int:
        """Return how many rows repeat another's id, times, and row of users (n_rows, 2 + R)."""
        import pandas as pd

        frame = pd.DataFrame({"start": self.starts, "end": self.ends})
        candidates = np.flatnonzero(frame.duplicated(keep=False))
        frame = frame.iloc[candidates].join(pd.DataFrame(users[candidates], candidates))
        if self.user_ids is not None:
            frame["id"] = [self.user_ids[index] for index in candidates]
        return int(frame.duplicated().sum())


class _GivenEnds(NamedTuple):
    rows: np.ndarray  # (k,)
    cells: Cells  # Their ends or durations.
    ends: np.ndarray  # (k,)


def read_sessions(log: ColumnFile, options: TimeOptions, defaults_applied: list[str]) -> Sessions:
    """Read a log's sessions. Its incomplete rows are removed."""
    if options.repeated_hour == "in-order":
        raise ValueError(f"--repeated-hour {options.repeated_hour} applies only to a GPS log")
    end_columns = log_columns.find_time_columns(log, "end")
    duration_column = log_columns.find_duration_column(log)
    start_columns = log_columns.find_time_columns(log, "start")
    start_columns = start_columns or log_columns.find_time_columns(log, "time")
    if start_columns is None:
        raise log_columns.make_missing_column_error(log, "start", "start")
    if end_columns is None and duration_column is None:
        raise log_columns.make_missing_column_error(log, "end or duration", "end")
    if (
        duration_column
        and duration_column.is_mapped
        and not (end_columns and end_columns.time.is_mapped)
    ):
        end_columns = None
    if end_columns is not None and not end_columns.dates:
        end_columns = end_columns._replace(dates=start_columns.dates)
    is_missing = log_rows.find_missing_times(log, start_columns, options)
    log_rows.drop_incomplete_rows(log, is_missing, start_columns.time, defaults_applied)

    sources = [log_rows.create_time_source(log, start_columns)]
    end_rows = np.empty(0, int)
    if end_columns is not None:
        end_rows = np.flatnonzero(~_find_missing_ends(log, end_columns, options))
        log.read_positions.add(end_columns.time.position)
        if len(end_rows):
            sources.append(log_rows.create_time_source(log, end_columns, end_rows))
    times = read_times(log, sources, end_rows if len(end_rows) else None, options, defaults_applied)
    log_rows.check_times_complete(log, times, ("start", "end"), options)
    starts, given_ends = _resolve_times(times, end_rows, options, defaults_applied)

    start_cells = times.columns[0].cells
    given = [_GivenEnds(end_rows, times.columns[-1].cells, given_ends)]
    is_open = np.ones(len(starts), bool)
    is_open[end_rows] = False
    if duration_column is not None and is_open.any():
        given.append(_add_durations(log, duration_column, starts, is_open, times))
    first = TimeLimit(int(starts.min()), start_cells, int(starts.argmin()))
    last = TimeLimit(int(starts.max()), start_cells, int(starts.argmax()))
    ends = np.empty_like(starts)
    for rows, cells, row_ends in given:
        if len(rows):
            _check_ends(cells, starts[rows], row_ends, times)
            ends[rows] = row_ends
            is_open[rows] = False
            if row_ends.max() > last.time:
                last = TimeLimit(int(row_ends.max()), cells, int(row_ends.argmax()))
    ends[is_open] = last.time
    if is_open.any():
        count = format_count(is_open.sum(), "session")
        defaults_applied.append(f"{count} without an end, lasting to the end of the log")
    return Sessions(times, first, last, _read_ids(log, defaults_applied), starts, ends)


def _find_missing_ends(log: ColumnFile, columns: TimeColumns, options: TimeOptions) -> np.ndarray:
    """Return the (n_rows,) mask of the open sessions. Among Unix times, 0 and -1 mark them too."""
    is_missing = log_rows.find_missing_times(log, columns, options)
    cells = log.get_cells(columns.time)
    is_unix = np.strings.isdecimal(cells.texts) & (np.strings.str_len(cells.texts) >= UNIX_DIGITS)
    return is_missing | cells.find_texts(("-1", "0") if is_unix.any() else ("-1",))


def _resolve_times(
    times: LogTimes, end_rows: np.ndarray, options: TimeOptions, defaults_applied: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n_rows,) starts, and the (n_ends,) ends of end_rows (n_ends,)."""
    if len(end_rows):
        # Only the first reading of a start is before the second reading of an earlier end.
        start, end = times.readings
        is_reversed = end.first < start.first[end_rows]
        start_seconds = start.second.copy()
        start_seconds[end_rows[is_reversed]] = start.first[end_rows[is_reversed]]
        end_firsts = np.where(is_reversed, end.second, end.first)
        readings = [Readings(start.first, start_seconds), Readings(end_firsts, end.second)]
        times = times._replace(readings=readings)
    is_second = (
        None if options.repeated_hour is None else np.array(options.repeated_hour == "second")
    )
    starts, *ends = (
        log_rows.resolve_repeated_hour(
            times, index, is_second, is_gps=False, defaults_applied=defaults_applied
        )
        for index in range(len(times.columns))
    )
    return starts, ends[0] if ends else np.empty(0, np.int64)


def _add_durations(
    log: ColumnFile, column: Column, starts: np.ndarray, is_open: np.ndarray, times: LogTimes
) -> _GivenEnds:
    """Return the ends of the rows where is_open (n_rows,) that have a duration in column."""
    log.read_positions.add(column.position)
    rows = np.flatnonzero(is_open & ~log.get_cells(column).find_texts(MISSING_TEXTS))
    cells = log.get_cells(column).select_rows(rows)
    durations = read_durations(log, column, cells, times.columns[0].unit) if len(rows) else 0
    return _GivenEnds(rows, cells, starts[rows] + durations)


def _check_ends(cells: Cells, starts: np.ndarray, ends: np.ndarray, times: LogTimes) -> None:
    """Raise unless ends (k,) follow starts (k,)."""
    advice = ""
    if times.kind is TimeKind.LOCAL and times.zone is None:
        advice = "if the clocks went back during the session, pass --time-zone"
    cells.check_rows(ends < starts, "the end must not be before the start", advice)
    if times.kind is TimeKind.SLOT:
        cells.check_rows(
            ends - starts < MICROSECONDS_PER_SECOND, "a session must last at least 1 slot"
        )


def _read_ids(log: ColumnFile, defaults_applied: list[str]) -> list[str] | None:
    column = log_columns.find_session_id_column(log)
    if column is None:
        return None
    log.read_positions.add(column.position)
    cells = log.get_cells(column)
    ids = cells.texts.tolist()
    anonymous_rows = np.flatnonzero(cells.find_texts(log_rows.MISSING_IDS))
    for index in anonymous_rows:
        ids[index] = f"row {cells.row_numbers[index]}"
    if len(anonymous_rows):
        count = format_count(len(anonymous_rows), "session")
        defaults_applied.append(f"{count} without an id, named by row number")
    return ids
