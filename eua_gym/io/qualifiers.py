"""Finds an unread column that changes the meaning of another, such as a currency per row."""

import re
from collections.abc import Callable
from typing import NamedTuple

from eua_gym.io.columns import ColumnFile
from eua_gym.io.titles import IGNORE, STATUS

SAMPLE_ROWS = 100_000


class _Qualifier(NamedTuple):
    name_pattern: str
    applies: Callable[[set[str]], bool]  # To the column's distinct lowercase texts.
    problem: str


def _varies(texts: set[str]) -> bool:
    return len(texts) > 1


_HEMISPHERE = _Qualifier(
    r".*\b(lat|lon|latitude|longitude|hemisphere|ns|ew|n s|e w)\b.*",
    lambda texts: texts <= {"n", "s", "e", "w"} and not texts.isdisjoint("sw"),
    "a hemisphere is not read from a column of its own; write south and west as negative degrees",
)
_UNIT = _Qualifier(
    r".+ units?",
    _varies,
    "a unit is not read from a column of its own; write it in each cell, as in 4 GB",
)
_CURRENCY = _Qualifier(r"(.* )?currency( code)?", _varies, "write all rents in one currency")
_PERIOD = _Qualifier(
    r"(billing|payment)( period| cycle| interval| frequency)?|period|per",
    _varies,
    "write all rents for one period",
)
_MERIDIEM = _Qualifier(
    ".*",
    lambda texts: texts <= {"am", "pm"} and "pm" in texts,
    "AM and PM are not read from a column of their own; write them after each time",
)
_ZONE = _Qualifier(
    r"(.* )?(time ?zone|tz|(utc|gmt) offset)( offset| name)?|offset",
    _varies,
    "a zone is not read from a column of its own; write its offset after each time",
)
_FALSE_TEXTS = ("false", "no", "0")
_STATUS_NAME = re.compile("(is )?(active|enabled|operational|online|in service)")


def _check_qualifiers(file: ColumnFile, *qualifiers: _Qualifier) -> None:
    for column in file.list_unread_columns():
        texts = {text.lower() for text in file.get_cells(column).texts[:SAMPLE_ROWS].tolist()}
        for qualifier in qualifiers:
            if re.fullmatch(qualifier.name_pattern, column.name) and qualifier.applies(
                texts - {""}
            ):
                option = file.format_option(column, IGNORE)
                problem = f"{qualifier.problem}. If the column means something else, pass {option}"
                raise file.make_header_error(problem, column)


def check_value_qualifiers(file: ColumnFile, has_rents: bool) -> None:
    """Raise if an unread column qualifies the positions, the resources or the rents."""
    _check_qualifiers(file, _HEMISPHERE, _UNIT, *([_CURRENCY, _PERIOD] if has_rents else []))
    if file.role != "server":
        return
    for column in file.list_unread_columns():
        if (
            _STATUS_NAME.fullmatch(column.name)
            and file.get_cells(column).find_texts(_FALSE_TEXTS).any()
        ):
            raise file.make_mapping_error("this column may be the status", column, STATUS)


def check_time_qualifiers(log: ColumnFile) -> None:
    """Raise if an unread column qualifies times that have no offset."""
    _check_qualifiers(log, _MERIDIEM, _ZONE)
