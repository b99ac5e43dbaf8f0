"""A table of text cells, stored by column, whose errors name the file, row and column."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

TEXT = np.dtypes.StringDType()
# How databases, R, pandas and spreadsheets write an absent value.
MISSING_TEXTS = ("", "null", "\\n", "na", "n/a", "#n/a", "<na>", "-", "nan", "nat", "none", "nil")
MAX_QUOTED_LENGTH = 80


class TableError(ValueError):
    """A file is wrong or ambiguous. The message names the file, row and column."""


@dataclass(frozen=True, eq=False)
class Cells:
    """Some rows of one column."""

    path: Path
    title: str
    row_numbers: np.ndarray  # (n_rows,) as a spreadsheet or an editor shows them
    texts: np.ndarray  # (n_rows,) of dtype TEXT, without surrounding whitespace
    is_number: np.ndarray  # (n_rows,) whether the text is a float literal, in any locale
    row_paths: np.ndarray | None = None  # (n_rows,) each row's file, if path is a directory

    def __len__(self) -> int:
        return len(self.texts)

    def select_rows(self, rows: np.ndarray | slice) -> Self:
        """Return the cells at rows: indices, an (n_rows,) mask or a slice."""
        return replace(
            self,
            row_numbers=self.row_numbers[rows],
            texts=self.texts[rows],
            is_number=self.is_number[rows],
            row_paths=None if self.row_paths is None else self.row_paths[rows],
        )

    def find_texts(self, texts: tuple[str, ...]) -> np.ndarray:
        """Return the (n_rows,) mask of the cells that equal one of texts, in any letter case."""
        max_length = max(map(len, texts))
        is_found = np.strings.str_len(self.texts) <= max_length
        expected = set(texts)
        is_found[is_found] = [text.lower() in expected for text in self.texts[is_found].tolist()]
        return is_found

    def quote_text(self, index: int) -> str:
        return repr(self.texts[index][:MAX_QUOTED_LENGTH])

    def make_error(self, problem: str, index: int) -> TableError:
        path = self.path if self.row_paths is None else self.row_paths[index]
        row = self.row_numbers[index]
        return TableError(f"{path}, row {row}, column {self.title!r}: {problem}")

    def check_rows(self, is_invalid: np.ndarray, problem: str, advice: str = "") -> None:
        """Raise for the first row where is_invalid (n_rows,) is true."""
        if is_invalid.any():
            index = int(is_invalid.argmax())
            message = f"{problem}, got {self.texts[index][:MAX_QUOTED_LENGTH]}"
            raise self.make_error(f"{message}; {advice}" if advice else message, index)

    def parse_ids(self) -> list[str]:
        """Return the texts, which must be non-empty and unique."""
        first_indices: dict[str, int] = {}
        for index, name in enumerate(self.texts.tolist()):
            if not name:
                raise self.make_error("the id is empty", index)
            if first_indices.setdefault(name, index) != index:
                row = self.row_numbers[first_indices[name]]
                raise self.make_error(f"duplicate id {name!r}, also in row {row}", index)
        return list(first_indices)


@dataclass(frozen=True, eq=False)
class Sheet:
    """The non-empty rows below a header."""

    path: Path
    header_row: int  # 0 if the file has none.
    separator: str
    columns: list[Cells]

    @property
    def header(self) -> list[str]:
        return [cells.title for cells in self.columns]

    @property
    def row_count(self) -> int:
        return len(self.columns[0])

    def select_rows(self, rows: np.ndarray) -> Self:
        """Return the sheet of rows: indices or an (n_rows,) mask."""
        return replace(self, columns=[cells.select_rows(rows) for cells in self.columns])

    def make_header_error(self, problem: str, position: int) -> TableError:
        title = self.columns[position].title
        return TableError(f"{self.path}, row {self.header_row or 1}, column {title!r}: {problem}")
