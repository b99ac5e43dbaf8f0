"""Finds the columns of a log that hold its times and its users' ids."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from eua_gym.io import numerals
from eua_gym.io.columns import ColumnFile
from eua_gym.io.logs import dates
from eua_gym.io.sheets import Cells
from eua_gym.io.titles import DESCRIPTIVE_PATTERN, ENTITY_NAMES, IGNORE, Column
from eua_gym.io.units import SECONDS_PER_UNIT

SAMPLE_ROWS = 100_000
# From this many rows, a GPS log in which no id repeats has row ids.
MIN_ROW_ID_COUNT = 10
_TIME_WORDS = "date|time|datetime|at|slot|timestamp|stamp|ts|utc|gmt|local|unix|epoch"
_SUFFIX = rf"(time|date)?( ({'|'.join([_TIME_WORDS, *SECONDS_PER_UNIT])})){{0,4}}"
_PREFIX = r"(session |(date|time|timestamp) (of )?)?"
_NAME_PATTERNS = {
    "start": rf"{_PREFIX}(start|started|begin|arrival|login){_SUFFIX}",
    "end": rf"{_PREFIX}(end|ended|stop|departure|logout){_SUFFIX}",
    "duration": r"(session )?(duration|length)( .*)?",
    "time": rf"((gps|utc|unix|local) ?)?(time|timestamp|date|epoch|t|ts|slot){_SUFFIX}",
}
_DATE_PARTS = ("year", "month", "day")
_CALENDAR_NAME = re.compile(r"\b(date|day|weekday|dow|week|month|year)\b")
_CLOCK_NAME = re.compile(r"\b(hour|minute|hh ?mm( ?ss)?|hms|clock|time|tod)\b")
_MOVING_ENTITIES = ("vehicle", "taxi", "cab", "car", "bus", "bike", "driver", "person", "agent")
_DEVICE_IDS = ("mmsi", "imei", "imsi", "icao24", "vin")
_ID_ENTITIES = (*ENTITY_NAMES["user"], *_MOVING_ENTITIES, *_DEVICE_IDS)
_USER_ID_NAME = re.compile(rf"({'|'.join(_ID_ENTITIES)})( ?(id|name|no|number))?")
_OTHER_ID_NAME = re.compile(r"(.* )?(id|uid|uuid)|name")
_MEASUREMENT_NAME = re.compile(
    r"speed|heading|bearing|angle|course|direction|sat|dop|\bele\b|slope"
)


class TimeColumns(NamedTuple):
    time: Column
    dates: list[Column]  # Where the date is if time has none: no column, one, or _DATE_PARTS.


def _list_matches(log: ColumnFile, name: str) -> list[Column]:
    return [column for column in log.own_columns if re.fullmatch(_NAME_PATTERNS[name], column.name)]


def _is_date_title(column: Column) -> bool:
    return bool(re.search(r"date|\bday\b", column.name)) and "time" not in column.name


def find_duration_column(log: ColumnFile) -> Column | None:
    return log.select_column(_list_matches(log, "duration"), "duration")


def find_time_columns(log: ColumnFile, name: str) -> TimeColumns | None:
    """Return the columns of "start", "end" or "time", or None."""
    matches = _list_matches(log, name)
    date_matches = list(filter(_is_date_title, matches))
    time_matches = [column for column in matches if column not in date_matches]
    time_column = log.select_column(time_matches or date_matches, name)
    if time_column is None:
        return None
    if date_column := log.select_column(date_matches if time_matches else [], f"the {name}'s date"):
        return TimeColumns(time_column, [date_column])
    return TimeColumns(
        time_column, _list_shared_date_columns(log, time_column) if time_matches else []
    )


def _list_shared_date_columns(log: ColumnFile, time_column: Column) -> list[Column]:
    parts = [column for name in _DATE_PARTS if (column := log.find_column(name))]
    if len(parts) == len(_DATE_PARTS):
        return parts
    # A column "date" may hold a day of the month, which check_no_date_column reports if it matters.
    matches = [
        column
        for column in log.own_columns
        if column != time_column and column.name.split()[:1] in (["date"], ["day"])
        if not re.search("start|end|time", column.name)
        if column.is_mapped or _has_dates(log.get_cells(column))
    ]
    date_column = log.select_column(matches, "date")
    return [date_column] if date_column else []


def _has_dates(cells: Cells) -> bool:
    texts = cells.texts[:SAMPLE_ROWS]
    first_text = texts[texts != ""][:1].astype(object)
    return bool(len(first_text) and dates.list_fitting_formats(first_text, dates.DATE_FORMATS))


def join_date_cells(log: ColumnFile, columns: list[Column]) -> Cells | None:
    """Return the cells of TimeColumns.dates as one column."""
    if not columns:
        return None
    cells, *other_cells = map(log.get_cells, columns)
    for other in other_cells:
        cells = replace(
            cells, title=f"{cells.title} + {other.title}", texts=cells.texts + "-" + other.texts
        )
    return cells


def check_no_dates(log: ColumnFile, name: str) -> None:
    """Raise if an unread column has dates, and the times lack the date that name means."""
    for column in log.list_unread_columns():
        if _has_dates(log.get_cells(column)):
            problem = f"the times have no {name}, and this may be it"
            raise log.make_mapping_error(problem, column, name)


def check_no_date_part(log: ColumnFile) -> None:
    """Raise if an unread column, such as "day", tells apart days that the times do not."""
    for column in log.list_unread_columns():
        texts = log.get_cells(column).texts
        if _CALENDAR_NAME.search(column.name) and (texts != texts[0]).any():
            raise log.make_header_error(
                "the times have no date, and this column is only part of one. Add a column 'date'. "
                f"If the times count on across the days, pass {log.format_option(column, IGNORE)}",
                column,
            )


def check_no_clock_column(log: ColumnFile, name: str) -> None:
    """Raise if an unread column may hold the time of day that the dates of name lack."""
    for column in log.list_unread_columns():
        texts = log.get_cells(column).texts[:SAMPLE_ROWS].tolist()
        if _CLOCK_NAME.search(column.name) or any(map(dates.CLOCK.fullmatch, texts)):
            problem = "the dates have no time of day, and this may be it"
            raise log.make_mapping_error(problem, column, name)


def make_missing_column_error(log: ColumnFile, description: str, name: str) -> ValueError:
    unread_titles = ", ".join(repr(column.title) for column in log.list_unread_columns())
    problem = (
        f"the header has no column for the {description}; name one of {unread_titles} with "
        f"--column '{log.options.label}:TITLE={name}'"
    )
    if name == "end":
        problem += f", or as in --column '{log.options.label}:TITLE=duration (s)'"
    return log.sheet.make_header_error(problem, 0)


def _has_repeats(log: ColumnFile, column: Column) -> bool:
    """Return whether a value repeats. A log that is sorted by time may do so only late."""
    texts = log.get_cells(column).texts
    seen = set()
    for text in texts:
        if text in seen:
            return True
        seen.add(text)
    return False


def _list_id_columns(log: ColumnFile) -> list[Column]:
    """Return the columns with the strongest kind of title for a user's id."""
    columns = [
        column
        for column in log.list_unread_columns()
        if not column.words or column.words[0] not in ENTITY_NAMES["server"]
        if (log.get_cells(column).texts != "").any()
    ]
    return (
        [column for column in columns if column.is_mapped and column.name in ("id", "user")]
        or [column for column in columns if _USER_ID_NAME.fullmatch(" ".join(column.words))]
        or [column for column in columns if column.name == "id"]
        or [column for column in columns if _OTHER_ID_NAME.fullmatch(column.name)]
    )


def find_session_id_column(log: ColumnFile) -> Column | None:
    """An id only labels a session, so the first of several columns will do."""
    return next(iter(_list_id_columns(log)), None)


def find_gps_id_column(log: ColumnFile) -> Column | None:
    """Return the column that groups the fixes by user, or None if all are one user's."""
    columns = _list_id_columns(log)
    if len(columns) > 1:
        options = " or ".join(log.format_option(column, "id") for column in columns)
        raise log.make_header_error(
            f"several columns may be the user's id; pass {options}", columns[1]
        )
    id_column = next(iter(columns), None)
    if id_column is not None and (id_column.is_mapped or _has_repeats(log, id_column)):
        return id_column
    if id_column is not None and _USER_ID_NAME.fullmatch(" ".join(id_column.words)):
        return id_column

    others = list_grouping_columns(log)
    if others:
        cause = f"no value repeats in {id_column.title!r}" if id_column else "no title means id"
        problem = f"{cause}, and this column may be the user's id"
        raise log.make_mapping_error(problem, others[0], "id")
    if id_column is None:
        _check_no_empty_id_column(log)
    if id_column is not None and log.sheet.row_count >= MIN_ROW_ID_COUNT:
        raise log.make_header_error(
            "no id repeats, so each fix would be a user of its own. If all fixes are one user's, "
            f"pass {log.format_option(id_column, IGNORE)}; otherwise name the users' column, as in "
            f"{log.format_option(id_column, 'id')}",
            id_column,
        )
    return id_column


def _check_no_empty_id_column(log: ColumnFile) -> None:
    """Raise if the log has lost its ids, as its users would become one."""
    for column in log.list_unread_columns():
        has_id_title = column.name == "id" or _USER_ID_NAME.fullmatch(" ".join(column.words))
        if has_id_title and not (log.get_cells(column).texts != "").any():
            option = log.format_option(column, IGNORE)
            problem = f"every id is empty; if all fixes are one user's, pass {option}"
            raise log.make_header_error(problem, column)


def list_grouping_columns(log: ColumnFile) -> list[Column]:
    """Return the unread columns whose values may be those of ids."""
    return [column for column in log.list_unread_columns() if _may_group_fixes(log, column)]


def _may_group_fixes(log: ColumnFile, column: Column) -> bool:
    """Return whether a column has several values, which repeat and are no measurements."""
    has_id_title = _OTHER_ID_NAME.fullmatch(column.name) or re.search(
        r"\b(no|nr|number|code)\b", column.name
    )
    is_known = (
        DESCRIPTIVE_PATTERN.search(column.name)
        or _MEASUREMENT_NAME.search(column.name)
        or column.suggests_limit()
        or column in log.list_axis_columns()
    )
    if is_known and not has_id_title:
        return False
    cells = log.get_cells(column)
    has_fraction = (np.strings.find(cells.texts, ".") >= 0) & ~np.strings.endswith(
        cells.texts, ".0"
    )
    if numerals.is_numeric(cells) and has_fraction.any():
        return False
    return bool((cells.texts != cells.texts[0]).any()) and _has_repeats(log, column)
