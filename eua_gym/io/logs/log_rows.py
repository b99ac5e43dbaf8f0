"""What session logs and GPS logs share: skipping incomplete rows, and the repeated hour.

Times are int64 microseconds, as in eua_gym.io.logs.times.
"""

from collections.abc import Sequence

import numpy as np

from edgegym.text import format_count
from eua_gym.io import qualifiers
from eua_gym.io.columns import ColumnFile
from eua_gym.io.logs import log_columns
from eua_gym.io.logs.log_columns import TimeColumns
from eua_gym.io.logs.numeric_times import TimeKind
from eua_gym.io.logs.options import TimeOptions
from eua_gym.io.logs.time_columns import TimeSource, is_time_of_day
from eua_gym.io.logs.times import MICROSECONDS_PER_DAY, LogTimes
from eua_gym.io.sheets import MISSING_TEXTS
from eua_gym.io.titles import Column

# The values that databases store in place of a time.
_PLACEHOLDER_DATES = ("0000-00-00", "0001-01-01", "9999-12-31")
# "NA" or "None" may be a name.
MISSING_IDS = ("", "null", "\\n")


def find_missing_times(log: ColumnFile, columns: TimeColumns, options: TimeOptions) -> np.ndarray:
    """Return the (n_rows,) mask of the rows without a time, or without the date that it needs."""
    cells = log.get_cells(columns.time)
    is_missing = cells.find_texts(MISSING_TEXTS)
    rows = np.flatnonzero((cells.texts < "0002") | (cells.texts >= _PLACEHOLDER_DATES[-1]))
    is_missing[rows] |= np.array(
        [text.startswith(_PLACEHOLDER_DATES) for text in cells.texts[rows]], bool
    )
    first_cell = cells.select_rows(np.flatnonzero(~is_missing)[:1])
    if len(first_cell) and is_time_of_day(first_cell, options, bool(columns.dates)):
        for column in columns.dates:
            is_missing |= log.get_cells(column).find_texts(MISSING_TEXTS)
    return is_missing


def drop_incomplete_rows(
    log: ColumnFile, is_missing: np.ndarray, column: Column, defaults_applied: list[str]
) -> None:
    """Remove the rows without a position, and those where is_missing (n_rows,) is true."""
    for axis in log.list_axis_columns():
        is_missing = is_missing | log.get_cells(axis).find_texts(MISSING_TEXTS)
    if is_missing.all():
        raise log.make_header_error("every row has an empty time or position", column)
    if is_missing.any():
        log.keep_rows(~is_missing)
        defaults_applied.append(
            f"{format_count(is_missing.sum(), 'row')} with an empty cell skipped"
        )
    is_zero = log.find_zero_positions()
    if is_zero.all():
        raise log.make_header_error("every position is 0, 0", log.list_axis_columns()[0])
    if is_zero.any():
        log.keep_rows(~is_zero)
        defaults_applied.append(f"{format_count(is_zero.sum(), 'row')} at 0, 0 skipped")


def create_time_source(
    log: ColumnFile, columns: TimeColumns, rows: np.ndarray | slice = slice(None)
) -> TimeSource:
    """Return the cells of columns at rows."""
    cells = log.get_cells(columns.time).select_rows(rows)
    date_cells = log_columns.join_date_cells(log, columns.dates)
    if date_cells is not None:
        date_cells = date_cells.select_rows(rows)
    return TimeSource(columns.time, cells, columns.dates, date_cells)


def check_times_complete(
    log: ColumnFile, times: LogTimes, names: Sequence[str], options: TimeOptions
) -> None:
    """Raise if an unread column holds a part of the times. names has the meaning of each time."""
    first = times.columns[0]
    last = times.columns[-1]
    if times.kind is TimeKind.TIME_OF_DAY:
        log_columns.check_no_dates(log, "date")
    elif last is not first and last.has_start_date:
        log_columns.check_no_dates(log, "end date")
    is_within_day = max(column.times.max() for column in times.columns) <= MICROSECONDS_PER_DAY
    if times.kind is TimeKind.TIME_OF_DAY or (first.unit is not None and is_within_day):
        log_columns.check_no_date_part(log)
    if times.kind in (TimeKind.LOCAL, TimeKind.TIME_OF_DAY):
        qualifiers.check_time_qualifiers(log)
    for name, column in zip(names, times.columns, strict=False):
        is_dated = column.kind is TimeKind.LOCAL or column.row_zones is not None
        if is_dated and not (column.times % MICROSECONDS_PER_DAY).any():
            log_columns.check_no_clock_column(log, name)
    if options.time_zone and times.kind not in (TimeKind.LOCAL, TimeKind.ABSOLUTE):
        raise first.cells.make_error(f"--time-zone has no effect, as this is {times.kind.value}", 0)


def resolve_repeated_hour(
    times: LogTimes,
    column_index: int,
    is_second: np.ndarray | None,
    is_gps: bool,
    defaults_applied: list[str],
) -> np.ndarray:
    """Return the (n_rows,) times of a column, in the second reading where is_second (n_rows,).

    If is_second is None, raise for a time with two readings.
    """
    first, second = times.readings[column_index]
    is_repeated = first != second
    if not is_repeated.any():
        return first
    cells = times.columns[column_index].cells
    if is_second is None:
        choices = ("in-order", "first", "second") if is_gps else ("first", "second")
        options = " or ".join(f"--repeated-hour {choice}" for choice in choices)
        problem = f"the time occurs twice in {times.zone}, as the clocks go back"
        cells.check_rows(is_repeated, problem, f"pass {options}")
    assert is_second is not None
    count = format_count(is_repeated.sum(), "time")
    defaults_applied.append(f"{count} of {cells.title!r} in the hour that a clock change repeats")
    return np.where(is_second, second, first)
