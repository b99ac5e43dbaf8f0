"""Parses cells as numbers, with a decimal mark, thousands separators and an optional unit."""

import re
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from eua_gym.io.sheets import Cells, Sheet
from eua_gym.io.units import CURRENCY_PATTERN

NUMERIC_SAMPLE_ROWS = 1000
_OTHER_MARK = {".": ",", ",": "."}
# A decimal fraction, or an integer with a thousands separator.
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_QUANTITY = re.compile(
    rf"(?P<currency>{CURRENCY_PATTERN})?\s?"
    r"(?P<number>[+\-\N{MINUS SIGN}]?[.,]?\d(?:[\d.,'’\s]*\d)?\.?(?:[eE][+-]?\d+)?)"
    r"\s?(?P<unit>[^\d\s.,:+-]{1,12})?"
)
# By decimal mark, a number with thousands separators.
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([,'’\s]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([.'’\s]\d{3})+(,\d*)?"),
}


class Quantities(NamedTuple):
    values: np.ndarray  # (n_rows,)
    rows_by_unit: dict[str, np.ndarray]  # The indices of the cells with each unit; "" is none.


def is_quantity(text: str) -> bool:
    return bool(_QUANTITY.fullmatch(text))


def is_numeric(cells: Cells) -> bool:
    """Return whether most non-empty cells are a number, with or without a unit."""
    texts = list(filter(None, cells.texts[:NUMERIC_SAMPLE_ROWS].tolist()))
    return 2 * sum(map(is_quantity, texts)) > len(texts)


def _contains(texts: np.ndarray, character: str) -> np.ndarray:
    return np.strings.find(texts, character) >= 0


def detect_decimal_mark(
    sheet: Sheet, positions: Iterable[int], degree_positions: Container[int]
) -> str:
    """Infer the decimal mark from some columns. Those in degree_positions have no thousands."""
    first_ambiguous = None
    for position in dict.fromkeys(positions):
        cells = sheet.columns[position]
        has_mark = (_contains(cells.texts, ".") | _contains(cells.texts, ",")) & ~cells.is_number
        for index in np.flatnonzero(has_mark).tolist():
            match = _QUANTITY.fullmatch(cells.texts[index])
            if match is None:
                continue
            marks = re.findall("[.,]", match["number"])
            if position in degree_positions or not _AMBIGUOUS.fullmatch(match["number"]):
                # A mark that occurs more than once in a number separates thousands.
                last_mark = marks[-1]
                return last_mark if marks.count(last_mark) == 1 else _OTHER_MARK[last_mark]
            is_csv_convention = marks == ["."] and sheet.separator == ","
            if first_ambiguous is None and not is_csv_convention:
                first_ambiguous = (cells, index)
    if first_ambiguous is None:
        return "."
    cells, index = first_ambiguous
    problem = (
        f"the mark in {cells.quote_text(index)} could be a decimal or a thousands separator; give "
        "the decimal mark with --decimal"
    )
    raise cells.make_error(problem, index)


def parse_quantities(cells: Cells, mark: str, allow_empty: bool = False) -> Quantities:
    """Return finite values and their units. With allow_empty, an empty cell is NaN."""
    values = _parse_plain_numbers(cells, mark)
    if values is not None:
        return Quantities(values, {"": np.arange(len(values))})
    values = np.full(len(cells), np.nan)
    rows_by_unit: dict[str, list[int]] = {}
    cell_marks = np.where(cells.is_number, ".", mark).tolist()
    for index, (text, cell_mark) in enumerate(zip(cells.texts.tolist(), cell_marks, strict=True)):
        if not text:
            if allow_empty:
                continue
            raise cells.make_error("the cell is empty", index)
        try:
            values[index], unit = _parse_quantity(text, cell_mark)
        except ValueError:
            raise _make_number_error(cells, index, mark) from None
        rows_by_unit.setdefault(unit, []).append(index)
    return Quantities(values, {unit: np.array(rows) for unit, rows in rows_by_unit.items()})


def parse_numbers(cells: Cells, mark: str, allow_empty: bool = False) -> np.ndarray:
    """Return the (n_rows,) values of parse_quantities, of cells that must have no unit."""
    values, rows_by_unit = parse_quantities(cells, mark, allow_empty)
    for unit, rows in rows_by_unit.items():
        if unit:
            raise _make_number_error(cells, rows[0], mark)
    return values


def _make_number_error(cells: Cells, index: int, mark: str) -> ValueError:
    problem = f"{cells.quote_text(index)} is not a number with {mark!r} as its decimal mark"
    return cells.make_error(problem, index)


def _parse_plain_numbers(cells: Cells, mark: str) -> np.ndarray | None:
    """Return (n_rows,) values, or None unless each cell is a finite number and nothing else."""
    texts = cells.texts
    if _contains(texts, "_").any():  # float accepts underscores.
        return None
    if mark == ",":
        if (_contains(texts, ".") & ~cells.is_number).any():
            return None
        texts = np.strings.replace(texts, ",", ".")
    with suppress(ValueError), np.errstate(over="ignore"):
        values = texts.astype(float)
        if np.isfinite(values).all():
            return values
    return None


def _parse_quantity(text: str, mark: str) -> tuple[float, str]:
    """Return the value and the unit, or raise ValueError."""
    match = _QUANTITY.fullmatch(text)
    if match is None:
        raise ValueError(text)
    number = match["number"].replace("\N{MINUS SIGN}", "-")
    if _GROUPED[mark].fullmatch(number):
        number = re.sub(rf"[^\d{mark}+-]", "", number)
    value = float(number.replace(",", "."))
    if _OTHER_MARK[mark] in number or abs(value) == np.inf:
        raise ValueError(text)
    return value, (match["currency"] or "") + (match["unit"] or "")
