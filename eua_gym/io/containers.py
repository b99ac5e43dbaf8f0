"""Reads the rows of a text file, an xlsx workbook, or SUMO's floating car data."""

import csv
import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree import ElementTree

from eua_gym.io.sheets import TableError

if TYPE_CHECKING:
    from openpyxl.cell.read_only import ReadOnlyCell

MAX_BYTES = 400_000_000
HEADER_SEARCH_ROWS = 100
HEADER_SEARCH_BYTES = 1_000_000
# A file without a header is split at the first of these that gives the right number of cells.
SEPARATORS = (";", "\t", "|", ",")
SPACE = " "
SUMO_HEADER = ("time (s)", "vehicle id", "x", "y")
SUMO_ID_PREFIXES = {"vehicle": "", "person": "person "}  # The two may share an id.

type Row = tuple[int, list[str]]  # Its number, from 1, and its cells.


class NumberText(str):
    """The float literal of a workbook's numeric cell."""


@dataclass(frozen=True)
class RowSource:
    """One way to read a file as rows."""

    label: str  # The separator, or the worksheet's title.
    iterate_rows: Callable[[], Iterator[Row]]
    estimated_row_count: int
    has_typed_cells: bool = False


def check_file(path: Path) -> None:
    """Raise unless path is a file of at most MAX_BYTES."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    check_size(path, path.stat().st_size)


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise TableError(f"{path} holds {size:,} bytes; the limit is {MAX_BYTES:,}")


def make_row_limit_error(path: Path, max_rows: int) -> TableError:
    return TableError(f"{path} has more than {max_rows:,} rows, which is the limit")


def list_row_sources(path: Path, max_rows: int) -> list[RowSource]:
    """Return a source for each worksheet, or for each separator near the start of the file."""
    check_file(path)
    suffixes = [suffix.lower() for suffix in path.suffixes]
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _list_worksheets(path)
    content = _read_bytes(path)
    line_count = content.count(b"\n") or content.count(b"\r")
    if ".xml" in suffixes[-2:] and ".csv" not in suffixes:
        return [RowSource(",", partial(_iterate_sumo_rows, path, content), line_count)]
    if line_count > 2 * max_rows + HEADER_SEARCH_ROWS:
        raise make_row_limit_error(path, max_rows)
    head = b"".join(content[:HEADER_SEARCH_BYTES].splitlines()[:HEADER_SEARCH_ROWS])
    separators = [separator for separator in SEPARATORS if separator.encode() in head]
    return [
        RowSource(separator, partial(_iterate_csv_rows, path, content, separator), line_count)
        for separator in [*(separators or [","]), SPACE]
    ]


def _read_bytes(path: Path) -> bytes:
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            content = file.read(MAX_BYTES + 1)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise TableError(f"{path} is not a readable gzip file ({error})") from None
    check_size(path, len(content))
    return content


def _iterate_csv_rows(path: Path, content: bytes, separator: str) -> Iterator[Row]:
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig")
    # The added blank line comes back as an empty row, unless a quote is unclosed.
    reader = csv.reader(chain(lines, ["\n"]), delimiter=separator, skipinitialspace=True)
    next_number = 1
    try:
        for row in reader:
            number = next_number
            next_number = reader.line_num + 1  # A quoted cell may span several lines.
            yield number, row
    except UnicodeDecodeError as error:
        raise TableError(
            f"{path} is not UTF-8 text ({error.reason}); save it as CSV UTF-8 or xlsx"
        ) from None
    if row:
        raise csv.Error(f"a quote in row {number} is never closed")


def _iterate_sumo_rows(path: Path, content: bytes) -> Iterator[Row]:
    """Yield SUMO_HEADER, then each vehicle or person of each timestep, numbered from 1."""
    number = 0
    yield number, list(SUMO_HEADER)
    try:
        for _, timestep in ElementTree.iterparse(io.BytesIO(content)):
            if timestep.tag != "timestep":
                continue
            for element in timestep:
                if element.tag in SUMO_ID_PREFIXES:
                    number += 1
                    name = SUMO_ID_PREFIXES[element.tag] + element.get("id", "")
                    yield (
                        number,
                        [
                            timestep.get("time", ""),
                            name,
                            element.get("x", ""),
                            element.get("y", ""),
                        ],
                    )
            timestep.clear()
    except ElementTree.ParseError as error:
        raise TableError(f"{path} is not well-formed XML ({error})") from None
    if number == 0:
        raise TableError(f"{path} has no <timestep> with a <vehicle>, as SUMO's --fcd-output has")


def _list_worksheets(path: Path) -> list[RowSource]:
    import openpyxl

    content = io.BytesIO(path.read_bytes())
    try:
        check_size(path, sum(part.file_size for part in zipfile.ZipFile(content).infolist()))
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
    except (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError) as error:
        raise TableError(f"{path} is not a readable xlsx workbook ({error})") from None

    def iterate_rows(title: str) -> Iterator[Row]:
        book[title].reset_dimensions()  # Some writers record wrong dimensions.
        try:
            for number, row in enumerate(book[title].rows, start=1):
                yield number, [_read_cell(cell) for cell in row]
        except (zipfile.BadZipFile, zlib.error, SyntaxError) as error:
            raise TableError(f"{path} is not a readable xlsx workbook ({error})") from None

    return [
        RowSource(sheet.title, partial(iterate_rows, sheet.title), sheet.max_row or 1, True)
        for sheet in book.worksheets
    ]


def _read_cell(cell: ReadOnlyCell) -> str:
    """Return a cell's text. An integer with a format such as 00000 keeps its leading zeros."""
    value = "" if cell.value is None else cell.value
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):
        return str(value).zfill(len(cell.number_format))
    return NumberText(value) if type(value) in (int, float) else str(value)
