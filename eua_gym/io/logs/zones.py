"""Time zones: separates a zone from a time's text, and converts local times to UTC.

Times are int64 microseconds since 1970-01-01 00:00, on the wall clock or in UTC.
"""

import re
import sys
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from eua_gym.core.trace_metadata import MICROSECOND
from eua_gym.io.sheets import Cells

EPOCH = datetime(1970, 1, 1)
MAX_OFFSET = timedelta(hours=14)
INVALID_TIME = np.iinfo(np.int64).min  # NaT
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_UTC_NAMES = ("Z", "UTC", "GMT")
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+\-\N{MINUS SIGN}])(\d\d?)(?::?([0-5]\d))?", re.IGNORECASE)
# A zone follows the time of day, or ends the text. A name after an offset only repeats it.
_ZONE = re.compile(
    r"(?::\d\d(?:[.,]\d+)?(?:\s?[AaPp][Mm])?|T\d{4,6}|^\d{10,14}|(?=\s\S+$))"
    r"(?P<span>\s*(?:"
    r"(?P<offset>(?i:UTC|GMT)? ?[+\-\N{MINUS SIGN}]\d\d?(?::?[0-5]\d)?)"
    r"(?: [A-Z]{3,5}| ?\(.*\)|\[.*\])?|"
    r"(?P<name>(?i:Z|UTC|GMT)|(?!OCT|SAT|SEPT)[A-Z]{2,4}T|MSK|WIB)"
    r"))(?!\S)"
)
_TITLE_ZONE = re.compile(
    r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[UG]))"
    r"(?P<utc>(?i:UTC|GMT)(?: ?[+-]\d\d?(?::?\d\d)?)?)(?![a-z])|"
    r"[(\[](?P<abbreviation>[A-Z]{2,3}T)[)\]]"
)


class RowZones(NamedTuple):
    """The zone that each row's text states."""

    names: list[str]  # In order of their first row. "" is none.
    indices: np.ndarray  # (n_rows,) into names


class Readings(NamedTuple):
    """Each time's two values in UTC. They differ only in the hour that a clock change repeats."""

    first: np.ndarray  # (n_rows,)
    second: np.ndarray  # (n_rows,)


def parse_offset(text: str) -> timezone | None:
    """Return the zone of "Z", "UTC", "+02:00" or "UTC+2", which is ahead of UTC; else None."""
    if text.upper() in _UTC_NAMES:
        return UTC
    if not (match := _OFFSET.fullmatch(text)):
        return None
    offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
    if offset > MAX_OFFSET:
        return None
    return timezone(offset if match[1] == "+" else -offset)


def parse_time_zone(name: str) -> tzinfo:
    """Return the zone of the option time_zone."""
    try:
        return parse_offset(name) or ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise ValueError(
            f"--time-zone must be a name such as Europe/Vienna, or an offset such as UTC+2, got "
            f"{name!r}"
        ) from None


def find_title_zone(title: str) -> str | None:
    """Return the zone in a title such as "start_utc", "time (UTC+8)" or "start (CET)", or None."""
    match = _TITLE_ZONE.search(title)
    return match and (match["utc"] or match["abbreviation"]).upper()


def remove_zone(text: str) -> str:
    match = _ZONE.search(text)
    return text[: match.start("span")] + text[match.end("span") :] if match else text


def split_zones(cells: Cells) -> tuple[np.ndarray, RowZones]:
    """Return the (n_rows,) texts without their zones, as objects, and the zones."""
    import pandas as pd

    texts = cells.texts.astype(object)
    # A zone's span depends only on a text's shape, of which a column has few.
    shapes = np.array([text.encode().translate(_DIGITS_TO_ZEROS) for text in texts], object)
    shape_indices, distinct_shapes = pd.factorize(shapes)
    del shapes
    matches = [_ZONE.search(shape.decode()) for shape in distinct_shapes]
    if not any(matches):
        return texts, RowZones([""], np.zeros(len(texts), np.int32))
    names = np.full(len(texts), "", object)
    for rows in _group_rows(shape_indices):
        if match := matches[shape_indices[rows[0]]]:
            start, end = match.span("span")
            name_span = slice(*match.span("offset" if match["offset"] else "name"))
            names[rows] = [sys.intern(text[name_span]) for text in texts[rows]]
            texts[rows] = [text[:start] + text[end:] for text in texts[rows]]
    indices, distinct_names = pd.factorize(names)
    return texts, RowZones(distinct_names.tolist(), indices)


def _group_rows(labels: np.ndarray) -> list[np.ndarray]:
    """Return the indices of the rows with each distinct value of labels (n_rows,)."""
    order = labels.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def convert_to_datetime(time: int, zone: tzinfo | None) -> datetime:
    """Return a time in UTC as a datetime in zone, or a wall clock time if zone is None."""
    naive = EPOCH + int(time) * MICROSECOND
    return naive if zone is None else naive.replace(tzinfo=UTC).astimezone(zone)


def get_offset(zone: tzinfo | None, time: int) -> int:
    """Return the microseconds by which zone is ahead of UTC at a time in UTC."""
    return (convert_to_datetime(time, zone).utcoffset() or timedelta()) // MICROSECOND


def localize_times(cells: Cells, wall_times: np.ndarray, zone: tzinfo) -> Readings:
    """Return the readings of wall_times (n_rows,) in zone. Raise for one that zone skips."""
    import pandas as pd

    index = pd.DatetimeIndex(wall_times.view("datetime64[us]"))
    summer, winter = (
        index.tz_localize(zone, ambiguous=np.full(len(index), is_dst), nonexistent="NaT").asi8
        for is_dst in (True, False)
    )
    cells.check_rows(
        summer == INVALID_TIME,
        f"the time must exist in {zone}, whose clocks skip it",
        "if the log has no clock changes, give its fixed offset, as in --time-zone UTC+1",
    )
    return Readings(np.minimum(summer, winter), np.maximum(summer, winter))


def apply_zones(
    cells: Cells, wall_times: np.ndarray, row_zones: RowZones, time_zone: tzinfo | None
) -> np.ndarray:
    """Return wall_times (n_rows,) in UTC, by the zone in each row's text."""
    times = np.empty_like(wall_times)
    for rows in _group_rows(row_zones.indices):
        name = row_zones.names[row_zones.indices[rows[0]]]
        if zone := parse_offset(name):
            times[rows] = wall_times[rows] - get_offset(zone, 0)
        elif not name.isalpha():
            raise cells.make_error(f"the offset {name} is not one of at most 14 hours", rows[0])
        elif time_zone is None:
            raise cells.make_error(
                f"an abbreviation such as {name} can mean several zones; give the zone's full "
                "name, as in --time-zone Europe/Vienna",
                rows[0],
            )
        else:
            named_cells = cells.select_rows(rows)
            readings = localize_times(named_cells, wall_times[rows], time_zone)
            times[rows] = _select_readings(named_cells, wall_times[rows], readings, name, time_zone)
    return times


def _select_readings(
    cells: Cells, wall_times: np.ndarray, readings: Readings, name: str, zone: tzinfo
) -> np.ndarray:
    """Return the reading of each of wall_times (n_rows,) that zone abbreviates as name."""

    def match_name(times: np.ndarray) -> np.ndarray:
        _, first_rows, groups = np.unique(
            wall_times - times, return_index=True, return_inverse=True
        )
        names = [convert_to_datetime(times[row], zone).tzname() for row in first_rows]
        return (np.array(names) == name)[groups]

    is_first = match_name(readings.first)
    is_unmatched = ~is_first & ~match_name(readings.second)
    cells.check_rows(is_unmatched, f"--time-zone {zone} must be on {name} at that time")
    return np.where(is_first, readings.first, readings.second)
