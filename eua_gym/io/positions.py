"""Splits a position in one column, as WKT (well-known text) or a pair, into two columns."""

import re
from dataclasses import replace

import numpy as np

from eua_gym.io.sheets import MISSING_TEXTS, TEXT, Cells
from eua_gym.io.titles import Column
from eua_gym.io.units import METERS_PER_UNIT

DEGREE_AXES = ("longitude", "latitude")
PLANE_AXES = ("x", "y")
SAMPLE_ROWS = 1000
_LONGITUDE = r"(lon[a-z]*|lng)"
_POSITION_NAME = re.compile(
    r"((the|wkb|wkt|geo|gps) ?)?"
    r"(geom|geometry|wkt|shape|point|position|pos|location|coords?|coordinates?|gps)( wkt| 2d)?|"
    rf"(.* )?(lat[a-z]* ?{_LONGITUDE}|{_LONGITUDE} ?lat[a-z]*)|x ?y"
)
_LATITUDE_FIRST = re.compile(rf"lat.*{_LONGITUDE}")
_LONGITUDE_FIRST = re.compile(rf"{_LONGITUDE}.*lat")
_NUMBER = r"[+-]?\d+(?:[.,]\d+)?(?:e[+-]?\d+)?"
_WKT = re.compile(
    rf"(?:SRID=\d+;)?POINT ?(?:ZM|Z|M)? ?\( *({_NUMBER}) +({_NUMBER})(?: +{_NUMBER}){{0,2}} *\)",
    re.IGNORECASE,
)
# A comma alone separates the two only after a decimal point, as 48,2 may be one number.
_PAIR = re.compile(
    rf"[(\[]? *({_NUMBER})(?: *[/;|] *| *, +| +|(?<=\d),(?=[+-]?\d+\.))({_NUMBER}) *[)\]]?",
    re.IGNORECASE,
)
_EMPTY_TEXTS = frozenset((*MISSING_TEXTS, "point empty", "/"))
_WGS84_PREFIX = "SRID=4326;"
_ZERO_PAIR = "0,0"


def has_position_title(column: Column) -> bool:
    """A cell such as POINT(16.37 48.21) is data, although it reads as a title with a unit."""
    return bool(_POSITION_NAME.fullmatch(column.name)) and not _WKT.fullmatch(column.title)


def has_position_values(cells: Cells) -> bool:
    return any(_WKT.fullmatch(text) or _PAIR.fullmatch(text) for text in _sample_texts(cells))


def _sample_texts(cells: Cells) -> list[str]:
    return cells.texts[cells.texts != ""][:SAMPLE_ROWS].tolist()


def select_axes(
    column: Column, cells: Cells, is_user_named: bool, coordinates: str | None
) -> tuple[str, str] | None:
    """Return the meanings of the first and the second number, or None if they are ambiguous."""
    texts = _sample_texts(cells)
    is_wkt = any(map(_WKT.fullmatch, texts))
    title = " ".join([*column.words, column.unit.lower()])
    if is_user_named or not is_wkt:
        if _LATITUDE_FIRST.search(title):
            return DEGREE_AXES[::-1]
        if _LONGITUDE_FIRST.search(title):
            return DEGREE_AXES
    has_length_unit = bool(column.unit) and column.unit.lower() in METERS_PER_UNIT
    if coordinates == "meters" or has_length_unit or column.name.replace(" ", "") == "xy":
        return PLANE_AXES
    if is_wkt:
        is_projected = np.strings.startswith(cells.texts, "SRID=") & ~np.strings.startswith(
            cells.texts, _WGS84_PREFIX
        )
        advice = "if its unit is the meter, pass --coordinates meters"
        cells.check_rows(is_projected, "the reference system must be WGS 84", advice)
        return DEGREE_AXES
    # GeoJSON has [longitude, latitude], and Leaflet [latitude, longitude].
    return None if any(text.startswith("[") for text in texts) else DEGREE_AXES[::-1]


def split_positions(cells: Cells) -> tuple[Cells, Cells]:
    """Return the first and the second numbers, which are empty for a missing position."""
    pattern = _WKT if any(map(_WKT.fullmatch, _sample_texts(cells))) else _PAIR
    pairs = np.empty((len(cells), 2), TEXT)
    for index, text in enumerate(cells.texts):
        if match := pattern.fullmatch(text):
            pairs[index, 0] = match[1]
            pairs[index, 1] = match[2]
        elif text == _ZERO_PAIR:
            pairs[index] = "0"
        elif text.lower() not in _EMPTY_TEXTS:
            expected = "POINT(16.37 48.21)" if pattern is _WKT else "48.21/16.37"
            problem = f"{cells.quote_text(index)} is not a position of the form {expected}"
            raise cells.make_error(problem, index)
    first, second = np.strings.replace(pairs, ",", ".").T
    is_number = np.ones(len(cells), bool)
    return (
        replace(cells, texts=first, is_number=is_number),
        replace(cells, texts=second, is_number=is_number),
    )
