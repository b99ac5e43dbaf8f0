"""Interprets a column of numbers as slots, elapsed times, Unix times or a spreadsheet's dates."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from eua_gym.io.logs.dates import MAX_TIME
from eua_gym.io.sheets import Cells
from eua_gym.io.units import MICROSECONDS_PER_SECOND, SECONDS_PER_DAY, SECONDS_PER_UNIT

SLOTS = "slots"
SPREADSHEET = "spreadsheet"
UNIX_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")
NUMERIC_FORMATS = (SLOTS, SPREADSHEET, "minutes", "hours", *UNIX_UNITS)
MIN_UNIX_SECONDS = 1e8  # A smaller number counts from the start of the log.
# Without a stated unit, a Unix time is from 1980 to 2099, which tells its unit.
UNIX_SECONDS_RANGE = (315_532_800, 4_102_444_800)
SPREADSHEET_EPOCH_DAYS = 25_569  # The number of 1970-01-01.
SPREADSHEET_DAYS_RANGE = (32_874, 54_789)  # 1990 to 2050
SPREADSHEET_DIGITS = 6  # A spreadsheet saves 1777881600000 as 1.77788E+12.


class TimeKind(Enum):
    SLOT = "a slot number"
    ELAPSED = "a time since the start"
    TIME_OF_DAY = "a time of day without a date"
    LOCAL = "a date and time without an offset"
    ABSOLUTE = "a Unix time or a date and time with an offset"


class NumericTimes(NamedTuple):
    kind: TimeKind
    times: np.ndarray  # (n_rows,) int64 microseconds. A slot counts as a second.
    unit: str  # A key of SECONDS_PER_UNIT, SLOTS or SPREADSHEET.


def find_unix_unit(values: np.ndarray) -> str | None:
    """Return the unit in which all values (n_rows,) are plausible Unix times, or None."""
    low, high = UNIX_SECONDS_RANGE
    for unit in UNIX_UNITS:
        seconds = values * SECONDS_PER_UNIT[unit]
        if low <= seconds.min() and seconds.max() < high:
            return unit
    return None


def check_title_unit(cells: Cells, values: np.ndarray, unit: str, option: str) -> None:
    """Raise if values (n_rows,) are Unix times in another unit than the title's.

    option is the --column option that states a unit, with {} for it.
    """
    unix_unit = find_unix_unit(values)
    if unix_unit and unit != SLOTS and SECONDS_PER_UNIT[unit] != SECONDS_PER_UNIT[unix_unit]:
        raise cells.make_error(
            f"the title says {unit}, but {cells.quote_text(0)} may be a Unix time in {unix_unit}; "
            f"pass {option.replace('{}', unix_unit)}, or --time-format with the title's unit",
            0,
        )


def describe_clock_digits(cells: Cells) -> str:
    """Return the advice for a column of numbers that are times of day."""
    if not np.strings.isdecimal(cells.texts).all():
        return "Write the times as in 08:30:00, or format their cells as times"
    if np.strings.str_len(cells.texts).max() <= len("0830"):
        return "For 0830 as 08:30, pass --time-format '%H%M'"
    return "For 83000 as 08:30:00, pass --time-format '%H%M%S'"


def interpret_numbers(
    cells: Cells, values: np.ndarray, unit: str | None, has_slot_seconds: bool
) -> NumericTimes:
    """Return the times of values (n_rows,). unit is that of the options or the title, if any."""
    cells.check_rows(values < 0, "a time must not be negative")
    unit = unit or _infer_unit(cells, values, has_slot_seconds)
    if unit == SLOTS:
        cells.check_rows(
            values % 1 != 0,
            "a slot must be an integer",
            "for seconds from 0, pass --time-format seconds",
        )
        kind = TimeKind.SLOT
        seconds = values
    elif unit == SPREADSHEET:
        advice = "format a time of day as a time"
        cells.check_rows(values < 1, "a spreadsheet's day number must have a date", advice)
        kind = TimeKind.LOCAL
        seconds = np.round((values - SPREADSHEET_EPOCH_DAYS) * SECONDS_PER_DAY)
    else:
        seconds = values * SECONDS_PER_UNIT[unit]
        kind = TimeKind.ABSOLUTE if seconds.min() >= MIN_UNIX_SECONDS else TimeKind.ELAPSED
        if kind is TimeKind.ABSOLUTE:
            _check_precision(cells)
        elif seconds.max() >= UNIX_SECONDS_RANGE[0]:
            problem = f"a time must be a Unix time in {unit}, as others in the column are"
            cells.check_rows(seconds < MIN_UNIX_SECONDS, problem, "write all rows in one unit")
    microseconds = seconds * MICROSECONDS_PER_SECOND
    cells.check_rows(microseconds >= MAX_TIME, f"a time in {unit} must be before the year 2200")
    if unit in UNIX_UNITS:
        microseconds = values * round(SECONDS_PER_UNIT[unit] * 1e9) / 1000  # Exact for integers.
    return NumericTimes(kind, np.round(microseconds).astype(np.int64), unit)


def _infer_unit(cells: Cells, values: np.ndarray, has_slot_seconds: bool) -> str:
    if values.max() >= MIN_UNIX_SECONDS:
        if unit := find_unix_unit(values):
            return unit
        first_unit = find_unix_unit(values[:1])
        if first_unit is None:
            row = int((values >= MIN_UNIX_SECONDS).argmax())
            problem = "is too large for a slot, and the column is not in Unix times of one unit"
        else:
            low, high = np.divide(UNIX_SECONDS_RANGE, SECONDS_PER_UNIT[first_unit])
            row = int(((values < low) | (values >= high)).argmax())
            problem = f"is not a Unix time in {first_unit}, as the rows above are"
        raise cells.make_error(
            f"{cells.quote_text(row)} {problem}; write all rows in one unit. For times that count "
            "from 0, name it with --time-format seconds or --time-format milliseconds, and for "
            "dates give their format, as in --time-format '%y%m%d%H%M%S'",
            row,
        )
    lengths = np.strings.str_len(cells.texts)
    if lengths.min() == lengths.max() and lengths[0] in (len("0830"), len("083000")):
        is_padded = np.strings.startswith(cells.texts, "0") & np.strings.isdecimal(cells.texts)
        if is_padded.any():
            raise cells.make_error(
                f"a number with a leading zero may be a time of day. {describe_clock_digits(cells)}"
                ". Otherwise pass --time-format slots or --time-format seconds",
                int(is_padded.argmax()),
            )
    low, high = SPREADSHEET_DAYS_RANGE
    if low <= values.min() and values.max() < high:
        cells.check_rows(
            values % 1 != 0,
            "the number could be a spreadsheet's date or a number of seconds",
            "pass --time-format spreadsheet or --time-format seconds",
        )
    return "seconds" if has_slot_seconds else SLOTS


def _check_precision(cells: Cells) -> None:
    """Raise if a spreadsheet has rounded Unix times to a few digits."""
    exponent_positions = np.strings.find(cells.texts, "E+")
    is_rounded = (exponent_positions > 0) & (exponent_positions <= SPREADSHEET_DIGITS + len("."))
    if is_rounded.all():
        problem = "a Unix time must have all its digits, which a spreadsheet rounds when it saves"
        cells.check_rows(is_rounded, problem, "format the column as a number, and save it again")
