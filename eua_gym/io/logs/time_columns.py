"""Reads one time column of a log, with its date if that is in another column.

Times are int64 microseconds, as the log has them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from eua_gym.io import numerals
from eua_gym.io.columns import ColumnFile
from eua_gym.io.logs import dates, numeric_times, zones
from eua_gym.io.logs.dates import DateColumn
from eua_gym.io.logs.numeric_times import SLOTS, SPREADSHEET, TimeKind
from eua_gym.io.logs.options import TimeOptions
from eua_gym.io.logs.zones import RowZones
from eua_gym.io.sheets import Cells
from eua_gym.io.titles import IGNORE, Column
from eua_gym.io.units import SECONDS_PER_UNIT

MAX_CLOCK_LENGTH = len("08:00:00.000000 AM")
_EPOCH_DATE = "1970-01-01"
_UNIX_FORMAT = "Unix time in {}"
# As a workbook's date cells have.
_MIDNIGHTS = (" 00:00:00", "T00:00:00", " 0:00:00", " 00:00", " 0:00")
_SHORT_COMPACT_FORMAT = dates.DateFormat("%y%m%d%H%M", clock="")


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
    has_start_date: bool = False  # Whether it is an end without a date of its own.

    def select_rows(self, rows: np.ndarray) -> TimeColumn:
        """Return the column of rows (k,), which are indices."""
        row_zones = self.row_zones and self.row_zones._replace(indices=self.row_zones.indices[rows])
        return replace(
            self, cells=self.cells.select_rows(rows), times=self.times[rows], row_zones=row_zones
        )


def read_time_columns(
    file: ColumnFile, sources: Sequence[TimeSource], options: TimeOptions
) -> list[TimeColumn]:
    """Read a time, or a start and an end, which share a unit and a format where they can."""
    title_units = [source.column.find_time_unit() for source in sources]
    shared_unit = next(filter(None, title_units), None)
    numeric_columns = [
        _read_numeric_column(file, source, shared_unit, options) for source in sources
    ]
    date_sources = [
        source for source, column in zip(sources, numeric_columns, strict=True) if column is None
    ]
    date_columns = iter(_read_date_columns(date_sources, options))
    return [column or next(date_columns) for column in numeric_columns]


def _read_numeric_column(
    file: ColumnFile, source: TimeSource, shared_unit: str | None, options: TimeOptions
) -> TimeColumn | None:
    """Return None if the column has dates, which may consist of digits alone."""
    cells = source.cells
    if options.pattern or not (options.time_format or _has_numbers(cells)):
        return None
    values = numerals.parse_numbers(cells, file.get_decimal_mark(source.column))
    stated_unit = _select_unit(file, source, values, shared_unit, options)
    if stated_unit is None and _has_compact_dates(cells, values):
        return None
    is_absolute = stated_unit == SPREADSHEET or values.max() >= numeric_times.MIN_UNIX_SECONDS
    if not is_absolute:
        _check_date_is_redundant(file, source, stated_unit)
    kind, times, unit = numeric_times.interpret_numbers(
        cells, values, stated_unit, options.slot_seconds is not None
    )
    if kind is TimeKind.ABSOLUTE:
        return TimeColumn(cells, kind, times, _UNIX_FORMAT.format(unit))
    if unit == SPREADSHEET:
        return TimeColumn(cells, kind, times, "a spreadsheet's day numbers")
    description = "slot numbers" if unit == SLOTS else f"{unit} from 0"
    return TimeColumn(cells, kind, times, description, unit)


def _select_unit(
    file: ColumnFile,
    source: TimeSource,
    values: np.ndarray,
    shared_unit: str | None,
    options: TimeOptions,
) -> str | None:
    """Return the unit of values (n_rows,) that the option, the title or the other title states."""
    column = source.column
    title_unit = column.find_time_unit()
    if options.time_format is None and title_unit is None:
        return None if numeric_times.find_unix_unit(values) else shared_unit
    if options.time_format is None:
        assert title_unit is not None
        option = file.format_option(column, f"{column.name.split()[0]} ({{}})")
        numeric_times.check_title_unit(source.cells, values, title_unit, option)
        return title_unit
    if title_unit and SECONDS_PER_UNIT.get(title_unit) != SECONDS_PER_UNIT.get(options.time_format):
        problem = f"the title says {title_unit}, but --time-format is {options.time_format}"
        raise file.make_header_error(problem, column)
    return options.time_format


def _check_date_is_redundant(file: ColumnFile, source: TimeSource, unit: str | None) -> None:
    """Raise if small numbers have a date column, unless it is constant and they have a unit."""
    date_cells = source.date_cells
    if date_cells is None or (unit and (date_cells.texts == date_cells.texts[0]).all()):
        return
    skip_options = " ".join(file.format_option(column, IGNORE) for column in source.date_columns)
    raise source.cells.make_error(
        f"the date is in {date_cells.title!r}, so this must be a time of day. "
        f"{numeric_times.describe_clock_digits(source.cells)}. For numbers that count on across "
        f"the dates, pass {skip_options}",
        0,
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
    if not first_text.isdecimal() or len(first_text) < len("20260504"):
        return False
    texts = cells.texts.astype(object)
    if numeric_times.find_unix_unit(values) is None:
        return bool(dates.list_fitting_formats(texts[:1], dates.DATE_FORMATS))
    if formats := dates.list_fitting_formats(texts, [*dates.DATE_FORMATS, _SHORT_COMPACT_FORMAT]):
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
    for midnight in _MIDNIGHTS:
        date_texts = np.strings.replace(date_texts, midnight, "")
    title = f"{source.date_cells.title} + {cells.title}"
    return replace(cells, title=title, texts=date_texts + " " + texts), TimeKind.LOCAL


def _read_date_columns(sources: Sequence[TimeSource], options: TimeOptions) -> list[TimeColumn]:
    columns = []
    date_columns = []
    for source in sources:
        cells, kind = _join_dates(source, options)
        local_texts, row_zones = zones.split_zones(cells)
        date_sources = () if cells is source.cells else source.date_columns
        if kind is TimeKind.TIME_OF_DAY:
            cells = source.cells  # Errors and the summary quote the file's own text.
        column = TimeColumn(cells, kind, np.empty(0), "", date_columns=date_sources)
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
        has_zone = row_zones.indices != row_zones.names.index("")
        row = int((has_zone != has_zone[0]).argmax())
        raise cells.make_error(
            f"the column mixes times with and without an offset, as in {cells.quote_text(0)} and "
            f"{cells.quote_text(row)}; write an offset in every row, or in none and pass "
            "--time-zone",
            row,
        )
    if kind is TimeKind.TIME_OF_DAY:
        raise cells.make_error("a time with a zone needs a date; add a column 'date'", 0)
