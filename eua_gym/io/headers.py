"""Finds a file's header, or takes a given one, and reads the rows below it into a Sheet."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import batched, chain, islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgegym.gc_utils import disable_gc
from edgegym.progress import show_progress
from eua_gym.io.containers import (
    HEADER_SEARCH_ROWS,
    SPACE,
    NumberText,
    Row,
    RowSource,
    list_row_sources,
    make_row_limit_error,
)
from eua_gym.io.sheets import TEXT, Cells, Sheet, TableError

BATCH_CELL_COUNT = 20_000
MAX_QUOTED_ROW_LENGTH = 400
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
# Geolife's .plt files have six lines of metadata and no header row.
GEOLIFE_TITLE = "geolife trajectory"
GEOLIFE_METADATA_ROWS = 6
GEOLIFE_HEADER = ("latitude", "longitude", "", "altitude", "", "date", "time (UTC)")
_DATA_CELL = re.compile(r"[(\[+-]?\d|(?P<point>point\b.*\d|srid=)", re.IGNORECASE)

type HeaderTest = Callable[[list[str]], bool]


class Layout(NamedTuple):
    """A way to read a file that yields a header."""

    source: RowSource
    header: Sequence[str]
    header_row: int  # 0 if the file has none.
    rows: Iterator[Row]  # The rows after the header.


class LayoutFinder:
    """The ways to read one file."""

    def __init__(self, path: Path, max_rows: int) -> None:
        self.path = path
        self._sources = list_row_sources(path, max_rows)

    def find_header(self, *tests: HeaderTest) -> Layout | None:
        """Return the layout whose header is the first row that the earliest of tests accepts."""
        spaced = [source for source in self._sources if source.label == SPACE]
        others = [source for source in self._sources if source.label != SPACE]
        for sources, is_header in product([others, spaced], tests):
            layouts = [layout for source in sources if (layout := _search_rows(source, is_header))]
            if len(layouts) > 1:
                labels = " and ".join(repr(layout.source.label) for layout in layouts)
                raise TableError(f"{self.path}: {labels} both give a table; keep one in the file")
            if layouts:
                return layouts[0]
        return None

    def apply_header(self, header: Sequence[str]) -> Layout | None:
        """Return the layout from the first row of data, if such a row has header's width."""
        for source in self._sources:
            rows = source.iterate_rows()
            head = list(_iterate_head(rows, strip=False))
            if _starts_like_geolife(head):
                head = head[GEOLIFE_METADATA_ROWS:]
            for index, (_, texts) in enumerate(head):
                has_width = len(texts) >= len(header) and not any(texts[len(header) :])
                if has_width and _count_data_cells(texts):
                    # An earlier row of data is padded or refused, as a later one is.
                    earlier = (row for row in range(index) if _count_data_cells(head[row][1]) > 1)
                    return Layout(source, header, 0, chain(head[next(earlier, index) :], rows))
        return None

    def find_known_export(self) -> Layout | None:
        """Return the layout of an export from OpenCelliD or Geolife, which have no header."""
        for source in self._sources:
            head = list(islice(_iterate_head(source.iterate_rows()), 1))
            if _starts_like_geolife(head):
                return self.apply_header(GEOLIFE_HEADER)
            for _, texts in head:
                if len(texts) == len(OPENCELLID_HEADER) and texts[0] in RADIO_TYPES:
                    return self.apply_header(OPENCELLID_HEADER)
        return None

    def make_missing_header_error(self, expected_columns: str, advice: str = "") -> TableError:
        rows = (
            texts
            for source in self._sources[:1]
            for _, texts in _iterate_head(source.iterate_rows())
        )
        first_row = ", ".join(next(filter(any, rows), []))[:MAX_QUOTED_ROW_LENGTH]
        return TableError(
            f"{self.path}: none of the first {HEADER_SEARCH_ROWS} rows is a header with the "
            f"columns {expected_columns}; the first has {first_row!r}{advice}"
        )


def _search_rows(source: RowSource, is_header: HeaderTest) -> Layout | None:
    rows = source.iterate_rows()
    for number, titles in _iterate_head(rows):
        if is_header(titles):
            return Layout(source, titles, number, rows)
    return None


def _starts_like_geolife(head: Sequence[Row]) -> bool:
    return any(texts and texts[0].strip().lower() == GEOLIFE_TITLE for _, texts in head[:1])


def _count_data_cells(texts: Sequence[str]) -> int:
    """Return the number of numbers, counting a WKT point as two."""
    matches = filter(None, (_DATA_CELL.match(text.strip()) for text in texts))
    return sum(2 if match["point"] else 1 for match in matches)


def _iterate_head(rows: Iterator[Row], strip: bool = True) -> Iterator[Row]:
    with suppress(csv.Error):  # A wrong separator can make a valid file malformed.
        for number, texts in islice(rows, HEADER_SEARCH_ROWS):
            yield number, [text.strip() for text in texts] if strip else texts


@disable_gc
def read_sheet(path: Path, layout: Layout, max_rows: int) -> Sheet:
    """Return the rows of layout that are neither empty nor a repetition of the header."""
    source = layout.source
    width = len(layout.header)
    number_batches = []
    text_batches = []
    flag_batches = []
    row_count = 0
    try:
        with show_progress(f"Reading {path.name}") as report_progress:
            for batch in batched(layout.rows, BATCH_CELL_COUNT // width + 1, strict=False):
                rows = [
                    row if len(row) == width else _pad_row(path, n, row, width) for n, row in batch
                ]
                flat_texts = list(map(str.strip, chain.from_iterable(rows)))
                texts = np.array(flat_texts, TEXT).reshape(-1, width)
                is_kept = _find_data_rows(texts, layout.header)
                row_count += int(is_kept.sum())
                if row_count > max_rows:
                    raise make_row_limit_error(path, max_rows)
                number_batches.append(np.array([number for number, _ in batch])[is_kept])
                text_batches.append(texts if is_kept.all() else texts[is_kept])
                if source.has_typed_cells:
                    flag_batches.append(_find_numeric_cells(rows)[is_kept])
                report_progress(row_count / (source.estimated_row_count + 1))
    except csv.Error as error:
        raise TableError(f"{path} is not a well-formed table: {error}") from None
    if row_count == 0:
        raise TableError(f"{path} has no rows below its header in row {layout.header_row}")

    row_numbers = np.concatenate(number_batches)
    is_number = np.concatenate(flag_batches) if flag_batches else np.zeros((row_count, width), bool)
    columns = []
    for position, title in enumerate(layout.header):
        texts = np.concatenate([batch[:, position] for batch in text_batches])
        columns.append(Cells(path, title, row_numbers, texts, is_number[:, position]))
    return Sheet(path, layout.header_row, source.label, columns)


def _find_data_rows(texts: np.ndarray, header: Sequence[str]) -> np.ndarray:
    """Return the (n_rows,) mask of the rows of texts (n_rows, width) other than empty or header."""
    is_data = (texts[:, 0] != "") & (texts[:, 0] != header[0])
    other_rows = texts[~is_data]
    is_data[~is_data] = (other_rows != "").any(axis=1) & (other_rows != header).any(axis=1)
    return is_data


def _find_numeric_cells(rows: Iterable[list[str]]) -> np.ndarray:
    return np.array([[type(text) is NumberText for text in row] for row in rows])


def _pad_row(path: Path, number: int, row: list[str], width: int) -> list[str]:
    """Return row with width cells. Any further ones must be empty."""
    if any(text.strip() for text in row[width:]):
        raise TableError(
            f"{path}, row {number}, column {width + 1}: the row has more cells than the "
            f"header's {width}; a value that contains the separator needs quotes"
        )
    return row[:width] + [""] * (width - len(row))
