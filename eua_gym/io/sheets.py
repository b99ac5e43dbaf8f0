"""Reads a CSV or xlsx table: finds the header and the separator, and parses numbers."""

import csv
import gzip
import io
import re
import zipfile
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell

MAX_BYTES = 400_000_000
HEADER_SEARCH_ROWS = 100
HEADER_SEARCH_CHARACTERS = 1_000_000
NUMERIC_SAMPLE_ROWS = 1000
SEPARATORS = (",", ";", "\t", "|")
# OpenCelliD's per-country exports have these columns and no header row.
OPENCELLID_HEADER = (
    "radio",
    "mcc",
    "net",
    "area",
    "cell",
    "unit",
    "lon",
    "lat",
    "range",
    "samples",
    "changeable",
    "created",
    "updated",
    "averageSignal",
)
RADIO_TYPES = ("GSM", "UMTS", "LTE", "NR", "CDMA")

type Cell = str | float  # Text, or a number from a workbook.
type Rows = Iterator[tuple[int, list[Cell]]]  # Each row with its number, from 1.

_OTHER_MARK = {".": ",", ",": "."}
# A decimal fraction, or an integer with a thousands separator.
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_LEADING_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,' \u00a0\u202f]*(e[+-]?\d+)?[A-Za-z/%]{0,6}")
# By decimal mark, a number with thousands separators.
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
    rows: list[list[Cell]]
    separator: str

    def make_error(self, problem: str, column: int, index: int | None = None) -> TableError:
        """Return an error about data row index, or about the header if index is None."""
        row = self.header_row if index is None else self.row_numbers[index]
        return TableError(f"{self.path}, row {row}, column {self.header[column]!r}: {problem}")

    def get_cells(self, column: int) -> list[Cell]:
        return [row[column] for row in self.rows]

    def get_texts(self, column: int) -> list[str]:
        """Return a column's cells as text, without surrounding whitespace."""
        return [str(row[column]).strip() for row in self.rows]

    def is_numeric(self, column: int) -> bool:
        """Return whether most non-empty cells of a column start with a number."""
        texts = [str(row[column]).strip() for row in self.rows[:NUMERIC_SAMPLE_ROWS]]
        filled_count = sum(bool(text) for text in texts)
        numeric_count = sum(bool(_LEADING_NUMBER.fullmatch(text)) for text in texts)
        return 2 * numeric_count > filled_count

    def check_rows(self, is_invalid: np.ndarray, column: int, problem: str) -> None:
        """Raise for the first row where is_invalid (n_rows,) is true."""
        if is_invalid.any():
            index = int(is_invalid.argmax())
            raise self.make_error(f"{problem}, got {self.rows[index][column]}", column, index)

    def parse_ids(self, column: int) -> list[str]:
        """Return a column's text, which must be non-empty and unique."""
        first_indices: dict[str, int] = {}
        for index, name in enumerate(self.get_texts(column)):
            if not name:
                raise self.make_error("the id is empty", column, index)
            if first_indices.setdefault(name, index) != index:
                row = self.row_numbers[first_indices[name]]
                raise self.make_error(f"duplicate id {name!r}, also in row {row}", column, index)
        return list(first_indices)

    def detect_decimal_mark(self, columns: Iterable[int], degree_columns: Container[int]) -> str:
        """Infer the decimal mark from columns. Those in degree_columns have no thousands."""
        first_ambiguous = None
        for column in columns:
            for index, row in enumerate(self.rows):
                cell = row[column]
                if not isinstance(cell, str) or not (marks := re.findall("[.,]", cell)):
                    continue
                if column in degree_columns or not _AMBIGUOUS.fullmatch(cell.strip()):
                    # A mark that occurs more than once in a number separates thousands.
                    last_mark = marks[-1]
                    return last_mark if marks.count(last_mark) == 1 else _OTHER_MARK[last_mark]
                is_csv_convention = marks == ["."] and self.separator == ","
                if first_ambiguous is None and not is_csv_convention:
                    first_ambiguous = (cell, column, index)
        if first_ambiguous is None:
            return "."
        cell, column, index = first_ambiguous
        problem = (
            f"the mark in {cell!r} could be a decimal or a thousands separator; say which with "
            "--decimal"
        )
        raise self.make_error(problem, column, index)

    def parse_numbers(self, column: int, mark: str, allow_empty: bool = False) -> np.ndarray:
        """Return the (n_rows,) finite values of a column whose decimal mark is mark.

        With allow_empty, an empty cell is NaN.
        """
        values = np.empty(len(self.rows))
        for index, cell in enumerate(self.get_cells(column)):
            try:
                values[index] = _parse_number(cell.strip(), mark) if isinstance(cell, str) else cell
            except TypeError, ValueError:
                values[index] = np.nan
        is_invalid = ~np.isfinite(values)
        if allow_empty:
            is_invalid &= np.array([bool(text) for text in self.get_texts(column)])
        if is_invalid.any():
            index = int(is_invalid.argmax())
            cell = self.rows[index][column]
            if not str(cell).strip():
                raise self.make_error("the cell is empty", column, index)
            problem = f"{cell!r} is not a number with {mark!r} as its decimal mark"
            raise self.make_error(problem, column, index)
        return values


def _parse_number(text: str, mark: str) -> float:
    if "_" not in text and _OTHER_MARK[mark] not in text:  # float() would accept underscores.
        try:
            return float(text.replace(",", "."))
        except ValueError:
            pass
    text = text.replace("\N{MINUS SIGN}", "-")
    if _GROUPED[mark].fullmatch(text):
        text = re.sub(rf"[^\d{mark}+-]", "", text)
    if not re.fullmatch(rf"[+-]?\d*[{mark}]?\d*", text):
        raise ValueError(text)
    return float(text.replace(",", "."))


class _Candidate(NamedTuple):
    """A way to read a file that yields a header."""

    label: str  # The separator, or the worksheet's title.
    header: list[str]
    header_row: int
    rows: Rows  # The rows after the header.


def _find_header(
    label: str, rows: Rows, is_header: Callable[[list[str]], bool]
) -> _Candidate | None:
    with suppress(csv.Error):  # A wrong separator can make a valid file malformed.
        for number, row in islice(rows, HEADER_SEARCH_ROWS):
            titles = [str(cell).strip() for cell in row]
            if is_header(titles):
                return _Candidate(label, titles, number, rows)
            if number == 1 and len(row) == len(OPENCELLID_HEADER) and row[0] in RADIO_TYPES:
                return _Candidate(label, list(OPENCELLID_HEADER), 0, chain([(1, row)], rows))
    return None


def read_sheet(
    path: Path, is_header: Callable[[list[str]], bool], expected_columns: str, max_rows: int
) -> Sheet:
    """Read a table from the first row that is_header accepts. expected_columns describes it."""
    check_file(path)
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    parses = _parse_workbook(path) if is_workbook else _parse_text(path, max_rows)
    candidates = [
        candidate for label, rows in parses if (candidate := _find_header(label, rows, is_header))
    ]
    if not candidates:
        raise TableError(
            f"{path}: none of the first {HEADER_SEARCH_ROWS} rows is a header with the columns "
            f"{expected_columns}"
        )
    if len(candidates) > 1:
        labels = " and ".join(repr(candidate.label) for candidate in candidates)
        raise TableError(f"{path}: {labels} both give a table; keep one in the file")
    label, header, header_row, rows = candidates[0]
    sheet = Sheet(path, header, header_row, row_numbers=[], rows=[], separator=label)
    try:
        _append_rows(sheet, rows, max_rows)
    except csv.Error as error:
        raise TableError(f"{path} is not a well-formed table: {error}") from None
    return sheet


def _append_rows(sheet: Sheet, rows: Rows, max_rows: int) -> None:
    """Append the non-empty rows to sheet, padded to the width of its header."""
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


def check_file(path: Path) -> None:
    """Raise unless path is a file of at most MAX_BYTES."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    _check_size(path, path.stat().st_size)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise TableError(f"{path} holds {size:,} bytes; the limit is {MAX_BYTES:,}")


def _parse_text(path: Path, max_rows: int) -> Iterator[tuple[str, Rows]]:
    """Return the rows for each separator that occurs near the start of the file."""
    open_file = gzip.open if path.suffix == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
    except (UnicodeDecodeError, EOFError) as error:
        raise TableError(
            f"{path} is not UTF-8 text ({error}); save it as CSV UTF-8 or xlsx"
        ) from None
    _check_size(path, len(text))
    if text.count("\n") > 2 * max_rows + HEADER_SEARCH_ROWS:
        raise TableError(f"{path} has more than {max_rows:,} rows, which is the limit")

    head = "\n".join(text[:HEADER_SEARCH_CHARACTERS].split("\n")[:HEADER_SEARCH_ROWS])
    separators = [separator for separator in SEPARATORS if separator in head]
    return ((separator, _iterate_csv_rows(text, separator)) for separator in separators)


def _iterate_csv_rows(text: str, separator: str) -> Rows:
    # The added blank line comes back as an empty row, unless a quote is unclosed.
    reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=separator, skipinitialspace=True)
    next_number = 1
    for row in reader:
        number = next_number
        next_number = reader.line_num + 1  # A quoted cell may span several lines.
        yield number, cast("list[Cell]", row)
    if row:
        raise csv.Error(f"a quote in row {number} is never closed")


def _parse_workbook(path: Path) -> Iterator[tuple[str, Rows]]:
    """Yield the title and the rows of each worksheet."""
    import openpyxl

    content = io.BytesIO(path.read_bytes())
    try:
        _check_size(path, sum(part.file_size for part in zipfile.ZipFile(content).infolist()))
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError) as error:
        raise TableError(f"{path} is not a readable xlsx workbook ({error})") from None
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some writers record wrong dimensions.
        rows = ([_read_cell(cell) for cell in row] for row in sheet.rows)
        yield sheet.title, enumerate(rows, start=1)


def _read_cell(cell: ReadOnlyCell) -> Cell:
    """Return a cell's value. An integer with a format such as 00000 keeps its leading zeros."""
    value = "" if cell.value is None else cell.value
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return value if type(value) in (int, float) else str(value)
