"""Reads a CSV or xlsx table: finds the header and the separator, and parses numbers."""

import csv
import gzip
import io
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

MAX_BYTES = 400_000_000
HEADER_SEARCH_ROWS = 100
# OpenCelliD's per-country exports have these columns and no header row.
OPENCELLID_HEADER = (
    *("radio", "mcc", "net", "area", "cell", "unit", "lon", "lat", "range", "samples"),
    *("changeable", "created", "updated", "averageSignal"),
)
RADIO_TYPES = ("GSM", "UMTS", "LTE", "NR", "CDMA")
Rows = Iterator[tuple[int, list[Any]]]

# A decimal fraction, or an integer with a thousands separator.
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_LEADING_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,' \u00a0\u202f]*(e[+-]?\d+)?[A-Za-z/%]{0,6}")
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([,' \u00a0\u202f]\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([.' \u00a0\u202f]\d{3})+(,\d*)?"),
}


class TableError(ValueError):
    """A file is wrong or ambiguous. The message names the file, row and column."""


@dataclass
class Sheet:
    path: Path
    header: list[str]
    header_row: int
    row_numbers: list[int]  # as a spreadsheet or an editor shows them
    rows: list[list[Any]]  # text, or numbers from a workbook
    separator: str

    def make_error(self, problem: str, column: int, index: int | None = None) -> TableError:
        """Return an error about data row index, or about the header if index is None."""
        row = self.header_row if index is None else self.row_numbers[index]
        return TableError(f"{self.path}, row {row}, column {self.header[column]!r}: {problem}")

    def get_cells(self, column: int) -> list[Any]:
        return [row[column] for row in self.rows]

    def is_numeric(self, column: int) -> bool:
        """Return whether most non-empty cells of a column start with a number."""
        cells = [text for row in self.rows[:1000] if (text := str(row[column]).strip())]
        return 2 * sum(bool(_LEADING_NUMBER.fullmatch(cell)) for cell in cells) > len(cells)

    def check_rows(self, is_invalid: np.ndarray, column: int, problem: str) -> None:
        """Raise for the first row where is_invalid (n_rows,) is true."""
        if is_invalid.any():
            index = int(is_invalid.argmax())
            raise self.make_error(f"{problem}, got {self.rows[index][column]}", column, index)

    def parse_ids(self, column: int) -> list[str]:
        """Return a column's text, which must be non-empty and unique."""
        first_indices: dict[str, int] = {}
        for index, cell in enumerate(self.get_cells(column)):
            name = str(cell).strip()
            if not name:
                raise self.make_error("the id is empty", column, index)
            if first_indices.setdefault(name, index) != index:
                row = self.row_numbers[first_indices[name]]
                raise self.make_error(f"duplicate id {name!r}, also in row {row}", column, index)
        return list(first_indices)

    def detect_decimal_mark(self, columns: Iterable[int], degrees: Iterable[int]) -> str:
        """Infer the decimal mark from the columns. Those in degrees have no thousands."""
        ambiguous_cell = None
        for column in columns:
            for index, row in enumerate(self.rows):
                cell = row[column]
                marks = re.findall("[.,]", cell) if isinstance(cell, str) else []
                if marks and _AMBIGUOUS.fullmatch(cell.strip()) and column not in degrees:
                    if marks != ["."] or self.separator != ",":
                        ambiguous_cell = ambiguous_cell or (cell, column, index)
                elif marks and marks.count(marks[-1]) == 1:
                    return marks[-1]
                elif marks:
                    return "." if marks[-1] == "," else ","
        if ambiguous_cell:
            problem = "could be a decimal or a thousands separator; say which with --decimal"
            raise self.make_error(
                f"the mark in {ambiguous_cell[0]!r} {problem}", *ambiguous_cell[1:]
            )
        return "."

    def parse_numbers(self, column: int, mark: str) -> np.ndarray:
        """Return the (n_rows,) finite values of a column whose decimal mark is mark."""
        values = np.empty(len(self.rows))
        for index, cell in enumerate(self.get_cells(column)):
            try:
                values[index] = _parse_number(cell.strip(), mark) if isinstance(cell, str) else cell
            except TypeError, ValueError:
                values[index] = np.nan
        for index in np.flatnonzero(~np.isfinite(values))[:1]:
            cell = self.rows[index][column]
            problem = f"{cell!r} is not a number with {mark!r} as its decimal mark"
            raise self.make_error(
                problem if str(cell).strip() else "the cell is empty", column, index
            )
        return values


def _parse_number(text: str, mark: str) -> float:
    if "_" not in text and ("." if mark == "," else ",") not in text:
        try:
            return float(text.replace(",", "."))
        except ValueError:
            pass
    text = text.replace("\u2212", "-")
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^\d{mark}+-]", "", text)
    if not re.fullmatch(rf"[+-]?\d*[{mark}]?\d*", text):
        raise ValueError(text)
    return float(text.replace(",", "."))


def read_sheet(
    path: Path, is_header: Callable[[list[str]], bool], expected_columns: str, max_rows: int
) -> Sheet:
    """Read a table from the first row that is_header accepts. expected_columns describes it."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    _check_size(path, path.stat().st_size)
    parses = (
        _parse_workbook(path)
        if path.suffix.lower() in (".xlsx", ".xlsm")
        else _parse_text(path, max_rows)
    )
    found: list[tuple[str, list[str], int, Rows]] = []
    for label, rows in parses:
        with suppress(csv.Error):  # A wrong separator can make a valid file malformed.
            for number, row in islice(rows, HEADER_SEARCH_ROWS):
                if is_header(header := [str(cell).strip() for cell in row]):
                    found.append((label, header, number, rows))
                    break
                if number == 1 and len(row) == len(OPENCELLID_HEADER) and row[0] in RADIO_TYPES:
                    found.append((label, list(OPENCELLID_HEADER), 0, chain([(1, row)], rows)))
                    break
    if not found:
        raise TableError(
            f"{path}: none of the first {HEADER_SEARCH_ROWS} rows is a header with the columns "
            f"{expected_columns}"
        )
    if len(found) > 1:
        labels = " and ".join(repr(parse[0]) for parse in found)
        raise TableError(f"{path}: {labels} both give a table; keep one in the file")
    separator, header, header_row, rows = found[0]
    try:
        return _read_rows(Sheet(path, header, header_row, [], [], separator), rows, max_rows)
    except csv.Error as error:
        raise TableError(f"{path} is not a well-formed table: {error}") from None


def _read_rows(sheet: Sheet, rows: Rows, max_rows: int) -> Sheet:
    width = len(sheet.header)
    for number, row in rows:
        if not any(str(cell).strip() for cell in row):
            continue
        if len(row) > width and any(str(cell).strip() for cell in row[width:]):
            raise TableError(
                f"{sheet.path}, row {number}, column {width + 1}: the row has more cells than the "
                f"header's {width}; a value that contains the separator needs quotes"
            )
        sheet.row_numbers.append(number)
        sheet.rows.append(row + [""] * (width - len(row)))
        if len(sheet.rows) > max_rows:
            raise TableError(f"{sheet.path} has more than {max_rows:,} rows, which is the limit")
    if not sheet.rows:
        raise TableError(f"{sheet.path} has no rows below its header in row {sheet.header_row}")
    return sheet


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise TableError(f"{path} holds {size:,} bytes; the limit is {MAX_BYTES:,}")


def _parse_text(path: Path, max_rows: int) -> Iterator[tuple[str, Rows]]:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file:
            text = file.read(MAX_BYTES + 1)
    except (UnicodeDecodeError, EOFError) as error:
        raise TableError(
            f"{path} is not UTF-8 text ({error}); save it as CSV UTF-8 or xlsx"
        ) from None
    _check_size(path, len(text))
    if text.count("\n") > 2 * max_rows + HEADER_SEARCH_ROWS:
        raise TableError(f"{path} has more than {max_rows:,} rows, which is the limit")

    def rows(separator: str) -> Rows:
        # The added blank line comes back as an empty row, unless a quote is unclosed.
        reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=separator, skipinitialspace=True)
        number = next_number = 1
        for row in reader:
            number, next_number = next_number, reader.line_num + 1
            yield number, row
        if row:
            raise csv.Error(f"a quote in row {number} is never closed")

    head = "\n".join(text[:1_000_000].split("\n")[:HEADER_SEARCH_ROWS])
    return ((separator, rows(separator)) for separator in ",;\t|" if separator in head)


def _parse_workbook(path: Path) -> Iterator[tuple[str, Rows]]:
    import openpyxl

    content = io.BytesIO(path.read_bytes())
    try:
        _check_size(path, sum(part.file_size for part in zipfile.ZipFile(content).infolist()))
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError) as error:
        raise TableError(f"{path} is not a readable xlsx workbook ({error})") from None
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some writers record wrong dimensions.
        yield sheet.title, enumerate(([_read_cell(cell) for cell in row] for row in sheet.rows), 1)


def _read_cell(cell: Any) -> Any:
    """Return a cell's value. An integer with a format such as 00000 keeps its leading zeros."""
    value = "" if cell.value is None else cell.value
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return value if type(value) in (int, float) else str(value)
