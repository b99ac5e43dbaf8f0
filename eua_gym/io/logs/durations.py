"""Parses durations: numbers with a unit, and texts such as 00:30:00, 1h 30min or PT30M."""

import re

import numpy as np

from eua_gym.io import numerals
from eua_gym.io.columns import ColumnFile
from eua_gym.io.logs.dates import MAX_TIME
from eua_gym.io.logs.numeric_times import SLOTS
from eua_gym.io.sheets import Cells
from eua_gym.io.titles import Column
from eua_gym.io.units import MICROSECONDS_PER_SECOND, SECONDS_PER_DAY, SECONDS_PER_UNIT

_CLOCK = re.compile(
    r"(?:(?P<days>\d+)(?: days?,? |d ?|\.(?=\d\d:\d\d:)))?"
    r"(?P<first>\d+):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>[.,]\d+)?"
)
_PLAIN_NAME = re.compile("(session )?(duration|length)")
_DECIMAL = r"\d+(?:\.\d+)?"
_ISO_DURATION = re.compile(
    rf"P(?=.*\d)(?:({_DECIMAL})D)?(?:T(?:({_DECIMAL})H)?(?:({_DECIMAL})M)?(?:({_DECIMAL})S)?)?"
)
_ISO_UNITS = ("d", "h", "min", "s")
_TERM = re.compile(rf"({_DECIMAL}) ?([a-zµ]+),? ?")
_TERM_UNITS = SECONDS_PER_UNIT | {"m": SECONDS_PER_UNIT["min"]}
# By a title's unit, the seconds of the last field of a duration such as 30:00.
_LAST_FIELD_SECONDS = {"h:mm": 60, "hh:mm": 60, "m:ss": 1, "mm:ss": 1}


def read_durations(
    file: ColumnFile, column: Column, cells: Cells, start_unit: str | None
) -> np.ndarray:
    """Return the (n_rows,) microseconds of cells, which are rows of column.

    start_unit is the unit of starts that count from 0, which a number without a unit shares.
    """
    unit = column.find_time_unit()
    is_numeric = numerals.is_numeric(cells) and not cells.texts[0][-1].isalpha()
    if start_unit == SLOTS and (unit not in (None, SLOTS) or not is_numeric):
        raise file.make_header_error(
            "the starts are slot numbers, so a duration must be a number of slots; if they are "
            "seconds, pass --time-format seconds",
            column,
        )
    if unit == SLOTS and start_unit != SLOTS:
        raise file.make_header_error("the durations are in slots, but the starts are not", column)
    if is_numeric:
        if unit is None and not column.unit and _PLAIN_NAME.fullmatch(column.name):
            unit = start_unit
        if unit is None:
            options = [
                file.format_option(column, f"duration ({name})")
                for name in ([SLOTS] if start_unit == SLOTS else ["s", "min", "ms"])
            ]
            raise file.make_header_error(
                f"the title has no unit that is known; pass {' or '.join(options)}", column
            )
        values = numerals.parse_numbers(cells, file.get_decimal_mark(column))
        cells.check_rows(values < 0, "a duration must not be negative")
        seconds = values * SECONDS_PER_UNIT.get(unit, 1)
    else:
        seconds = _parse_texts(file, column, cells)
    microseconds = np.round(seconds * MICROSECONDS_PER_SECOND)
    cells.check_rows(microseconds >= MAX_TIME, "a duration must be under 200 years")
    return microseconds.astype(np.int64)


def _parse_texts(file: ColumnFile, column: Column, cells: Cells) -> np.ndarray:
    """Return (n_rows,) seconds."""
    last_field_seconds = _LAST_FIELD_SECONDS.get(column.unit.lower())
    seconds = np.empty(len(cells))
    seconds_by_text: dict[str, float] = {}
    for index, text in enumerate(cells.texts):
        if text not in seconds_by_text:
            clock = _CLOCK.fullmatch(text)
            if clock and clock["third"] is None and last_field_seconds is None:
                options = [
                    file.format_option(column, f"duration ({name})") for name in ("h:mm", "m:ss")
                ]
                problem = f"{text!r} could be hours and minutes, or minutes and seconds"
                raise cells.make_error(f"{problem}; pass {' or '.join(options)}", index)
            value = _sum_fields(clock, last_field_seconds or 1) if clock else _sum_terms(text)
            if value is None:
                problem = f"{cells.quote_text(index)} is not a duration such as 00:30:00 or 30 min"
                raise cells.make_error(problem, index)
            seconds_by_text[text] = value
        seconds[index] = seconds_by_text[text]
    return seconds


def _sum_fields(clock: re.Match[str], last_field_seconds: int) -> float:
    fields = [float(field) for field in clock.group("first", "second", "third") if field]
    fields[-1] += float((clock["fraction"] or "0").replace(",", "."))
    total = sum(field * 60**power for power, field in enumerate(reversed(fields)))
    scale = 1 if clock["third"] else last_field_seconds
    return float(clock["days"] or 0) * SECONDS_PER_DAY + total * scale


def _sum_terms(text: str) -> float | None:
    if match := _ISO_DURATION.fullmatch(text):
        terms = [
            (value or "0", unit) for value, unit in zip(match.groups(), _ISO_UNITS, strict=True)
        ]
    elif not _TERM.sub("", text.lower()):
        terms = _TERM.findall(text.lower())
    else:
        return None
    if any(unit not in _TERM_UNITS for _, unit in terms):
        return None
    return sum(float(value) * _TERM_UNITS[unit] for value, unit in terms)
