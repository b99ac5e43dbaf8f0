"""Parses dates and times of day, in one format from a fixed list or in a given one.

Times are int64 microseconds since 1970-01-01 00:00 on the wall clock. Texts have no zone.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np

from edgegym.progress import show_progress
from eua_gym.io.logs.zones import INVALID_TIME
from eua_gym.io.sheets import Cells

DATE_ORDERS = ("day-first", "month-first", "year-first")
SAMPLE_ROWS = 200
BATCH_ROWS = 100_000
# Every version of pandas has these years.
MIN_TIME = np.datetime64("1900", "us").astype(np.int64)
MAX_TIME = np.datetime64("2200", "us").astype(np.int64)
CLOCK = re.compile(
    r"(?<!\d)\d\d?:\d\d(?P<seconds>:\d\d(?:(?P<mark>[.,])\d+)?)?"
    r"(?P<meridiem>\s?[AaPp][Mm])?"
)
_CLOCK_POSITION = "{}"
_DATE_SEPARATOR = r"T|[,\s]+|\s-\s|[_:]"
_EXAMPLE_TIME = datetime(2026, 11, 23, 14, 25, 36)
_COMPACT_FORMAT = re.compile(r"(?=.*%.%)(%[YymdHMS]|[^%:])+")
_DATE_DIRECTIVE = re.compile("%[YyGmbBdj]")
_ZONE_DIRECTIVE = re.compile(r"\s*(UTC|GMT)?%:?[zZ]|(?<!%)\s*(Z|UTC|GMT)$")


class DateFormat(NamedTuple):
    """A format of strptime for the date, beside which a row may have a time of day."""

    pattern: str
    order: str | None = None  # The value of date_order that selects it. None fits every value.
    clock: str | None = None  # The format of the time of day, if it is fixed; "" if in pattern.
    is_rare: bool = False  # Whether only date_order selects it.

    def is_selected(self, date_order: str | None) -> bool:
        return not self.is_rare if date_order is None else self.order in (None, date_order)


def _list_date_formats() -> list[DateFormat]:
    formats = []
    for separator in "-/.":
        for pattern, order in (
            ("%Y-%m-%d", None),
            ("%d-%m-%Y", "day-first"),
            ("%d-%m-%y", "day-first"),
            ("%m-%d-%Y", "month-first"),
            ("%m-%d-%y", "month-first"),
            ("%y-%m-%d", "year-first"),
        ):
            is_rare = separator == "." and order == "month-first"
            formats.append(DateFormat(pattern.replace("-", separator), order, is_rare=is_rare))
    for month in ("%b", "%B"):
        for pattern in ("%d M %Y", "%d-M-%Y", "M %d, %Y", "M %d %Y", "%a, %d M %Y"):
            formats.append(DateFormat(pattern.replace("M", month)))
    formats.append(DateFormat("%d-%b-%y", "day-first"))
    formats.append(DateFormat("%y-%b-%d", "year-first", is_rare=True))
    formats.append(DateFormat("%d/%b/%Y"))
    formats.append(DateFormat(f"%a %b %d {_CLOCK_POSITION} %Y"))
    formats.append(DateFormat("%Y%m%d"))
    for pattern in ("%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%S"):
        formats.append(DateFormat(pattern, clock=""))
    return formats


DATE_FORMATS = _list_date_formats()


class DateColumn(NamedTuple):
    cells: Cells
    texts: np.ndarray  # (n_rows,) objects


class ParsedDates(NamedTuple):
    times: np.ndarray  # (n_rows,)
    pattern: str  # The format of the first row.


def has_date_directive(time_format: str) -> bool:
    return bool(_DATE_DIRECTIVE.search(time_format))


def remove_zone_directive(time_format: str) -> str:
    return _ZONE_DIRECTIVE.sub("", time_format)


def check_time_format(time_format: str) -> None:
    """Raise unless strptime takes time_format, and it determines a date or a time of day."""
    pattern = remove_zone_directive(time_format)
    problem = None
    if has_date_directive(pattern) and not re.search("%[YyG]", pattern):
        problem = "has a date without a year, %Y or %y"
    elif not has_date_directive(pattern) and not re.search("%[HI]", pattern):
        problem = "has neither a date nor an hour (for Unix times, pass --time-format seconds)"
    elif ("%I" in pattern) != ("%p" in pattern):
        problem = "must have %I, the hour from 1 to 12, and %p, AM or PM, together"
    elif has_date_directive(pattern) and not re.search("%j|%[mbB].*%d|%d.*%[mbB]", pattern):
        problem = "must have a month, %m or %b, and a day, %d"
    elif not matches_pattern(_EXAMPLE_TIME.strftime(pattern), pattern):
        problem = "has a directive that is unknown or repeated"
    if problem:
        raise ValueError(f"--time-format {time_format!r} {problem}")


def get_fixed_length(pattern: str) -> int | None:
    """Return the length of a format with adjacent numbers, in which no field may be shortened."""
    return len(_EXAMPLE_TIME.strftime(pattern)) if _COMPACT_FORMAT.fullmatch(pattern) else None


def matches_pattern(text: str, pattern: str) -> bool:
    if get_fixed_length(pattern) not in (None, len(text)):
        return False
    try:
        datetime.strptime(re.sub(r"([.,]\d{6})\d{1,3}\b", r"\1", text), pattern)
    except ValueError, re.PatternError:
        return False
    return True


def select_formats(time_format: str | None, date_order: str | None) -> list[DateFormat]:
    """Return the formats that the options allow."""
    pattern = time_format and remove_zone_directive(time_format)
    if pattern and has_date_directive(pattern):
        return [DateFormat(pattern, clock="")]
    return [
        date_format._replace(clock=pattern) if pattern else date_format
        for date_format in DATE_FORMATS
        if date_format.is_selected(date_order)
        if not pattern or date_format.clock is None
    ]


def _build_pattern(text: str, date_format: DateFormat) -> str:
    """Return date_format's pattern, with a time of day where text has one, and as precise."""
    date = date_format.pattern
    if date_format.clock is not None:
        return f"{date} {date_format.clock}".rstrip()
    if not (match := CLOCK.search(text)):
        return date
    clock = "%I:%M" if match["meridiem"] else "%H:%M"
    if match["seconds"]:
        clock += f":%S{match['mark']}%f" if match["mark"] else ":%S"
    if match["meridiem"]:
        clock += " %p" if match["meridiem"][0].isspace() else "%p"
    if _CLOCK_POSITION in date:
        return date.replace(_CLOCK_POSITION, clock)
    if match.start() == 0:
        separator = re.match(_DATE_SEPARATOR, text[match.end() :])
        return clock + (separator[0] if separator else " ") + date
    separator = re.search(f"({_DATE_SEPARATOR})$", text[: match.start()])
    return date + (separator[0] if separator else " ") + clock


def _parse_pattern(texts: np.ndarray, pattern: str) -> np.ndarray:
    """Return the (n,) times of texts (n,), with INVALID_TIME where pattern does not fit."""
    import pandas as pd

    parsed = pd.to_datetime(texts, format=pattern, exact=True, errors="coerce")
    times = parsed.to_numpy("datetime64[us]").view(np.int64)
    is_valid = (times >= MIN_TIME) & (times < MAX_TIME)
    is_valid &= (texts != "now") & (texts != "today")  # pandas accepts them in every format.
    if length := get_fixed_length(pattern):
        is_valid &= np.fromiter(map(len, texts), int) == length
    return np.where(is_valid, times, INVALID_TIME)


def _parse_batch(texts: np.ndarray, date_format: DateFormat) -> np.ndarray:
    """Return the (n,) times of texts (n,). After an INVALID_TIME, they are incomplete."""
    times = np.full(len(texts), INVALID_TIME)
    rows = np.arange(len(texts))
    # Writers omit seconds and fractions that are 0, so each precision takes one pass.
    while len(rows) and times[rows[0]] == INVALID_TIME:
        first_row = rows[0]
        pattern = _build_pattern(texts[first_row], date_format)
        if not matches_pattern(texts[first_row], pattern):
            break
        times[rows] = _parse_pattern(texts[rows], pattern)
        if times[first_row] == INVALID_TIME:
            break
        rows = rows[times[rows] == INVALID_TIME]
    return times


def _parse_column(column: DateColumn, date_format: DateFormat) -> np.ndarray:
    """Return _parse_batch of all rows, with progress."""
    row_count = len(column.texts)
    times = np.full(row_count, INVALID_TIME)
    with show_progress(f"Reading {column.cells.title}") as report_progress:
        for start in range(0, row_count, BATCH_ROWS):
            batch = slice(start, start + BATCH_ROWS)
            times[batch] = _parse_batch(column.texts[batch], date_format)
            if (times[batch] == INVALID_TIME).any():
                break
            report_progress(start / row_count)
    return times


def list_fitting_formats(texts: np.ndarray, formats: Sequence[DateFormat]) -> list[DateFormat]:
    """Return the formats that fit a sample of texts (n_rows,), from the first to the last."""
    rows = np.unique(np.linspace(0, len(texts) - 1, SAMPLE_ROWS).astype(int))
    return [
        date_format
        for date_format in formats
        if (_parse_batch(texts[rows], date_format) != INVALID_TIME).all()
    ]


def parse_dates(
    columns: Sequence[DateColumn], formats: Sequence[DateFormat], advice: str
) -> list[ParsedDates]:
    """Parse each column in the one of formats that fits. advice is for a column that has none."""
    fits = [_fit_column(column, formats, advice) for column in columns]
    if not fits:
        return []
    shared_formats = [other for other in formats if all(other in fit for fit in fits)]
    if not shared_formats and all(other.order for fit in fits for other in fit):
        first, *_, last = columns
        if {other.order for other in fits[0]}.isdisjoint(other.order for other in fits[-1]):
            problem = f"the dates have another order of day and month than {first.cells.title!r}"
            raise last.cells.make_error(f"{problem}; write both in one --time-format", 0)
    results = []
    for column, fit in zip(columns, fits, strict=True):
        candidates = shared_formats or list(fit)
        _check_agreement(column, {other: fit[other] for other in candidates})
        pattern = _build_pattern(column.texts[0], candidates[0])
        results.append(ParsedDates(fit[candidates[0]], pattern))
    return results


def _fit_column(
    column: DateColumn, formats: Sequence[DateFormat], advice: str
) -> dict[DateFormat, np.ndarray]:
    """Return the (n_rows,) times in each format that fits every row. Raise if none does."""
    candidates = list_fitting_formats(column.texts, formats)
    candidates = candidates or list_fitting_formats(column.texts[:1], formats)
    fits = {}
    first_invalid_row = 0
    best_format = None
    for date_format in candidates:
        times = _parse_column(column, date_format)
        invalid_rows = np.flatnonzero(times == INVALID_TIME)
        if not len(invalid_rows):
            fits[date_format] = times
        elif invalid_rows[0] > first_invalid_row:
            first_invalid_row = invalid_rows[0]
            best_format = date_format
    if fits:
        return fits
    expected = "a date and time from 1900 to 2199 in a known format"
    if best_format is not None:
        pattern = _build_pattern(column.texts[0], best_format)
        expected = f"a date and time in the format of the rows above, {pattern!r}"
    problem = f"the value must be {expected}, got {column.cells.quote_text(first_invalid_row)}"
    raise column.cells.make_error(f"{problem}; {advice}", first_invalid_row)


def _check_agreement(column: DateColumn, fits: dict[DateFormat, np.ndarray]) -> None:
    """Raise if the formats in fits give different times for a row."""
    first_times, *other_times = fits.values()
    rows = [row for times in other_times for row in np.flatnonzero(times != first_times)[:1]]
    if not rows:
        return
    row = min(rows)
    orders = " or ".join(str(date_format.order) for date_format in fits)
    choices = [
        f"--date-order {date_format.order} for {np.datetime64(int(times[row]), 'us').item().date()}"
        for date_format, times in fits.items()
    ]
    raise column.cells.make_error(
        f"the date could be {orders} in {column.cells.quote_text(row)}; pass "
        f"{', or '.join(choices)}, or give --time-format",
        row,
    )
