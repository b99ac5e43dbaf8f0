"""Writes CSV and xlsx tables in which text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path

from edgegym.files import write_atomically

TABLE_SUFFIXES = (".csv", ".xlsx")
MAX_XLSX_ROWS = 1_048_576
_FORMULA_PREFIXES = "=+-@\t\r"
# Text that a spreadsheet would evaluate. A signed number, or a sign alone, is not a formula.
_FORMULA = re.compile(rf"(?![+-](\d+\.?\d*|\.\d+)?\Z)[{re.escape(_FORMULA_PREFIXES)}]")


def write_table(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write xlsx if path ends in .xlsx, else CSV with a ' before text that is a formula."""
    all_rows = chain([header], rows)
    if Path(path).suffix.lower() == ".xlsx":
        sheet_rows = list(islice(all_rows, MAX_XLSX_ROWS))
        if excess_count := sum(1 for _ in all_rows):
            raise ValueError(
                f"{path}: an xlsx sheet holds {MAX_XLSX_ROWS:,} rows, not "
                f"{MAX_XLSX_ROWS + excess_count:,}; write a .csv"
            )
        write_atomically(path, _serialize_workbook(sheet_rows))
        return
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_escape_formulas, all_rows))
    write_atomically(path, text.getvalue())


def _escape_formulas(row: Sequence[object]) -> list[object]:
    return [
        f"'{cell}"
        if isinstance(cell, str) and cell[:1] in _FORMULA_PREFIXES and _FORMULA.match(cell)
        else cell
        for cell in row
    ]


def unescape_text(cell: str) -> str:
    """Remove the ' that write_table adds to a CSV cell."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def _serialize_workbook(rows: list[Sequence[object]]) -> bytes:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    for text in (cell for row in rows for cell in row if isinstance(cell, str)):
        if ILLEGAL_CHARACTERS_RE.search(text):
            raise ValueError(f"xlsx cannot hold the control character in {text!r}; write a .csv")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def create_cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        if not value:
            return None
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # A string, even if it starts with =.
        cell.number_format = "@"  # Excel's Text format, which keeps it a string when edited.
        return cell

    for row in rows:
        sheet.append([create_cell(value) for value in row])
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()
