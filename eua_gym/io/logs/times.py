"""Reads the time columns of a log onto one axis.

Times are int64 microseconds: in UTC if the zone is known, and otherwise as the log has them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo
from typing import NamedTuple

import numpy as np

from edgegym.text import format_count
from edgegym.validation import check_choice, check_number
from eua_gym.io import numerals
from eua_gym.io.columns import ColumnFile
from eua_gym.io.logs import dates, numeric_times, zones
from eua_gym.io.logs.dates import DateColumn
from eua_gym.io.logs.numeric_times import NUMERIC_FORMATS, SLOTS, SPREADSHEET, TimeKind
from eua_gym.io.logs.zones import Readings, RowZones
from eua_gym.io.sheets import Cells
from eua_gym.io.titles import IGNORE, Column
from eua_gym.io.units import MICROSECONDS_PER_SECOND, SECONDS_PER_DAY

MIN_SLOT_SECONDS = 1e-3
MAX_SLOT_SECONDS = 1e9
MICROSECONDS_PER_DAY = SECONDS_PER_DAY * MICROSECONDS_PER_SECOND
REPEATED_HOUR_CHOICES = ("first", "second", "in-order")
MAX_CLOCK_LENGTH = len("08:00:00.000000 AM")
MAX_CLOCK_CHANGE = 3600 * MICROSECONDS_PER_SECOND
_EPOCH_DATE = "1970-01-01"
_UNIX_FORMAT = "Unix time in {}"


@dataclass(frozen=True)
class TimeOptions:
    """The options of read_log with these names."""

    slot_seconds: float | None = None
    time_format: str | None = None
    date_order: str | None = None
    time_zone: str | None = None
    repeated_hour: str | None = None

    def __post_init__(self) -> None:
        check_choice("date_order", self.date_order, (None, *dates.DATE_ORDERS))
        check_choice("repeated_hour", self.repeated_hour, (None, *REPEATED_HOUR_CHOICES))
        if self.slot_seconds is not None:
            check_number("slot_seconds", self.slot_seconds, MIN_SLOT_SECONDS, MAX_SLOT_SECONDS)
        if self.time_format is not None and "%" not in self.time_format:
            if self.time_format not in NUMERIC_FORMATS:
                raise ValueError(
                    "--time-format must be a format of strptime, such as '%d/%m/%Y %H:%M', or one "
                    f"of {', '.join(NUMERIC_FORMATS)}; got {self.time_format!r}"
                )
        elif self.time_format is not None:
            dates.check_time_format(self.time_format)
        if self.date_order and self.pattern and dates.has_date_directive(self.pattern):
            raise ValueError("--date-order has no effect beside --time-format")
        if self.zone is None and self.repeated_hour:
            raise ValueError("--repeated-hour has no effect without --time-zone")

    @property
    def pattern(self) -> str | None:
        """time_format, if it is a format of strptime."""
        return None if self.time_format in NUMERIC_FORMATS else self.time_format

    @property
    def zone(self) -> tzinfo | None:
        return None if self.time_zone is None else zones.parse_time_zone(self.time_zone)


class TimeSource(NamedTuple):
    """The rows of a time column that have a value."""

    column: Column
    cells: Cells
    date_columns: Sequence[Column]  # Those that hold the date of a time of day, if any.
    date_cells: Cells | None


@dataclass
class TimeColumn:
    cells: Cells  # With the date, if that is in another column.
    kind: TimeKind
    times: np.ndarray  # (n_rows,) before any zone applies
    format_description: str
    unit: str | None = None  # Of numbers that count from 0.
    row_zones: RowZones | None = None
    date_columns: Sequence[Column] = ()

    def select_rows(self, rows: np.ndarray) -> TimeColumn:
        """Return the column of rows (k,), which are indices."""
        row_zones = self.row_zones and self.row_zones._replace(indices=self.row_zones.indices[rows])
        return replace(
            self, cells=self.cells.select_rows(rows), times=self.times[rows], row_zones=row_zones
        )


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
    numeric_columns = [_read_numeric_column(file, source, options) for source in sources]
    date_sources = [
        source for source, column in zip(sources, numeric_columns, strict=True) if column is None
    ]
    date_columns = iter(_read_date_columns(date_sources, options))
    columns = [column or next(date_columns) for column in numeric_columns]
    if start_rows is not None:
        _complete_end_dates(columns[0], columns[1], start_rows, options.zone, defaults_applied)
    for source, column in zip(sources, columns, strict=True):
        file.read_positions.update(
            other.position for other in [source.column, *column.date_columns]
        )
    first = columns[0]
    if first.kind is not columns[-1].kind:
        problem = (
            f"this is {columns[-1].kind.value}, but {first.cells.title!r} has {first.kind.value}"
        )
        raise columns[-1].cells.make_error(f"{problem}; write both in one --time-format", 0)

    zone = options.zone
    if first.kind not in (TimeKind.LOCAL, TimeKind.ABSOLUTE) and zone is not None:
        raise first.cells.make_error(f"--time-zone has no effect, as this is {first.kind.value}", 0)
    is_utc = any(source.column.has_utc_word() for source in sources)
    readings = [_apply_zone(column, UTC if is_utc else None, zone) for column in columns]
    if zone is None and first.row_zones is not None:
        earliest_row = readings[0].first.argmin()
        zone = zones.parse_offset(first.row_zones.names[first.row_zones.indices[earliest_row]])
    elif zone is None and (
        first.kind is TimeKind.ABSOLUTE or (first.kind is TimeKind.LOCAL and is_utc)
    ):
        zone = UTC
    elif zone is None and first.kind is TimeKind.LOCAL:
        defaults_applied.append(
            "no clock change, as the times have no zone (--time-zone gives one)"
        )
    elif first.kind is TimeKind.TIME_OF_DAY:
        defaults_applied.append("the log starts and ends within a day, as it has no dates")
    return LogTimes(first.kind, zone, columns, readings)


def _apply_zone(column: TimeColumn, title_zone: tzinfo | None, zone: tzinfo | None) -> Readings:
    """Return the readings of a column. zone is the option's, and title_zone overrides it."""
    times = column.times
    if column.row_zones is not None:
        times = zones.apply_zones(column.cells, times, column.row_zones, zone)
    elif column.kind is TimeKind.LOCAL and title_zone is None and zone is not None:
        return zones.localize_times(column.cells, times, zone)
    return Readings(times, times)


def _read_numeric_column(
    file: ColumnFile, source: TimeSource, options: TimeOptions
) -> TimeColumn | None:
    """Return None if the column has dates, which may consist of digits alone."""
    cells = source.cells
    is_named = options.time_format in NUMERIC_FORMATS
    if options.pattern or not (is_named or _has_numbers(cells)):
        return None
    values = numerals.parse_numbers(cells, file.get_decimal_mark(source.column))
    unit = options.time_format or source.column.find_time_unit()
    if unit is None and _has_compact_dates(cells, values):
        return None
    kind, times, unit = numeric_times.interpret_numbers(
        cells, values, unit, options.slot_seconds is not None
    )
    if kind is TimeKind.ABSOLUTE:
        return TimeColumn(cells, kind, times, _UNIX_FORMAT.format(unit))
    if unit == SPREADSHEET:
        return TimeColumn(cells, kind, times, "a spreadsheet's day numbers")
    if source.date_cells is not None:
        has_one_date = (source.date_cells.texts == source.date_cells.texts[0]).all()
        if not (has_one_date and (is_named or source.column.find_time_unit())):
            skip_options = [file.format_option(column, IGNORE) for column in source.date_columns]
            raise cells.make_error(
                f"the date is in {source.date_cells.title!r}, so this must be a time of day. For "
                "83000 as 08:30:00, pass --time-format '%H%M%S'. For numbers that count on across "
                f"the dates, pass {' '.join(skip_options)}",
                0,
            )
    return TimeColumn(
        cells, kind, times, "slot numbers" if unit == SLOTS else f"{unit} from 0", unit
    )


def _has_numbers(cells: Cells) -> bool:
    text = cells.texts[0]
    return (
        numerals.is_quantity(text)
        and text[-1].isdigit()
        and text.count(".") < 2
        and " " not in text
    )


def _has_compact_dates(cells: Cells, values: np.ndarray) -> bool:
    """Return whether the numbers (n_rows,) are dates, as 202603020855 is."""
    first_text = cells.texts[0]
    if not (first_text.isdecimal() and first_text.startswith(("19", "20"))):
        return False
    texts = cells.texts.astype(object)
    if numeric_times.find_unix_unit(values) is None:
        return bool(dates.list_fitting_formats(texts[:1], dates.DATE_FORMATS))
    if formats := dates.list_fitting_formats(texts, dates.DATE_FORMATS):
        raise cells.make_error(
            f"{cells.quote_text(0)} could be a date or a Unix time; pass --time-format "
            f"'{formats[0].pattern}' or --time-format seconds",
            0,
        )
    return False


def is_time_of_day(cells: Cells, options: TimeOptions, has_date_column: bool) -> bool:
    """Return whether the first cell lacks the date."""
    text = zones.remove_zone(cells.texts[0])
    if options.pattern is None:
        return bool(dates.CLOCK.fullmatch(text))
    pattern = dates.remove_zone_directive(options.pattern)
    if not dates.has_date_directive(pattern):
        return True
    return (
        has_date_column
        and len(text) <= MAX_CLOCK_LENGTH
        and not dates.matches_pattern(text, pattern)
    )


def _join_dates(source: TimeSource, options: TimeOptions) -> tuple[Cells, TimeKind]:
    """Return the cells with their dates, and LOCAL; or with _EPOCH_DATE, and TIME_OF_DAY."""
    cells = source.cells
    if not is_time_of_day(cells, options, source.date_cells is not None):
        return cells, TimeKind.LOCAL
    texts = cells.texts
    if options.pattern and (length := dates.get_fixed_length(options.pattern.split()[-1])):
        texts = np.strings.zfill(texts, length)  # A spreadsheet drops leading zeros.
    if source.date_cells is None:
        return replace(cells, texts=f"{_EPOCH_DATE} " + texts), TimeKind.TIME_OF_DAY
    date_texts = source.date_cells.texts
    for midnight in (" 00:00:00", "T00:00:00"):  # As a workbook's date cells have.
        date_texts = np.strings.replace(date_texts, midnight, "")
    title = f"{source.date_cells.title} + {cells.title}"
    return replace(cells, title=title, texts=date_texts + " " + texts), TimeKind.LOCAL


def _read_date_columns(sources: Sequence[TimeSource], options: TimeOptions) -> list[TimeColumn]:
    columns = []
    date_columns = []
    for source in sources:
        cells, kind = _join_dates(source, options)
        column = TimeColumn(cells, kind, np.empty(0), "")
        if cells is not source.cells:
            column.date_columns = source.date_columns
        local_texts, row_zones = zones.split_zones(cells)
        if any(row_zones.names):
            _check_zones(source.cells, kind, row_zones)
            column.kind = TimeKind.ABSOLUTE
            column.row_zones = row_zones
        columns.append(column)
        date_columns.append(DateColumn(cells, local_texts))

    formats = dates.select_formats(options.time_format, options.date_order)
    advice = "give the format, as in --time-format '%d/%m/%Y %H:%M'"
    if options.time_format:
        advice = f"--time-format is {options.time_format!r}"
    elif options.date_order:
        advice = f"--date-order is {options.date_order}. Change it, or give --time-format"
    parsed_columns = dates.parse_dates(date_columns, formats, advice)
    for column, (times, pattern) in zip(columns, parsed_columns, strict=True):
        column.times = times
        if column.kind is TimeKind.TIME_OF_DAY:
            pattern = pattern.partition(" ")[2]
        column.format_description = pattern + (" and a zone" if column.row_zones else "")
    return columns


def _check_zones(cells: Cells, kind: TimeKind, row_zones: RowZones) -> None:
    if "" in row_zones.names:
        row = int((row_zones.indices == max(row_zones.names.index(""), 1)).argmax())
        raise cells.make_error(
            f"the column mixes times with and without an offset, as in {cells.quote_text(0)} and "
            f"{cells.quote_text(row)}; write an offset in every row, or in none and pass "
            "--time-zone",
            row,
        )
    if kind is TimeKind.TIME_OF_DAY:
        raise cells.make_error("a time with a zone needs a date; add a column 'date'", 0)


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
        earliest_starts = _apply_zone(start.select_rows(start_rows[rows]), None, zone).first
        is_next_day[rows] = _apply_zone(end.select_rows(rows), None, zone).second < earliest_starts
    if is_next_day.any():
        end.times = end.times + is_next_day * MICROSECONDS_PER_DAY
        defaults_applied.append(f"{format_count(is_next_day.sum(), 'end')} on the next day")
