"""Finds and reads the column that identifies the rows of a file."""

import re
from dataclasses import replace
from enum import IntEnum, auto

from eua_gym.io.columns import ColumnFile
from eua_gym.io.headers import OPENCELLID_HEADER
from eua_gym.io.numerals import is_numeric
from eua_gym.io.titles import DESCRIPTIVE_PATTERN, ENTITY_NAMES, KNOWN_NAMES, PLANNING_NAMES, Column

_ID_WORDS = {"id", "uid", "uuid", "identifier", "name", "label", "key", "code", "no", "nr", "index"}
_CELL_POSITION = OPENCELLID_HEADER.index("cell")
_CELL_KEY_LENGTH = _CELL_POSITION + 1  # radio, mcc, net, area and cell


class _IdRank(IntEnum):
    """The reason to read a column as ids. A lower rank is stronger."""

    ENTITY_TITLE = auto()
    ID_TITLE = auto()
    TEXT_VALUES = auto()
    FIRST_COLUMN = auto()
    NONE = auto()


def read_ids(file: ColumnFile) -> tuple[list[str] | None, str | None]:
    """Return the ids or None, and the title of their column if that was inferred from values."""
    id_column = _find_id_column(file)
    if id_column is None and _has_repeated_cell_numbers(file):
        return _read_cell_keys(file), None

    other_names = (*KNOWN_NAMES, *PLANNING_NAMES)
    candidates = [column for column in file.list_unread_columns() if column.name not in other_names]
    if id_column is None:
        id_column = next((column for column in candidates if column.name == file.role), None)
    if id_column is not None:
        file.read_positions.add(id_column.position)
        return file.get_cells(id_column).parse_ids(), None

    ranks = {column: _rank_column(file, column) for column in candidates}
    for column in sorted(candidates, key=lambda candidate: ranks[candidate]):
        if ranks[column] is _IdRank.NONE:
            break
        ids = file.get_cells(column).texts.tolist()
        if all(ids) and len(set(ids)) == len(ids):
            file.read_positions.add(column.position)
            is_inferred = ranks[column] is not _IdRank.ENTITY_TITLE
            return ids, column.title if is_inferred else None
    return None, None


def _find_id_column(file: ColumnFile) -> Column | None:
    """Return the column named id. A title such as "site id" takes precedence over a row id."""
    matches = [column for column in file.own_columns if column.name == "id"]
    specific = [column for column in matches if column.is_mapped or column.words != ("id",)]
    return file.select_column(specific or matches, "id")


def _has_repeated_cell_numbers(file: ColumnFile) -> bool:
    """OpenCelliD's cell numbers are unique only within a network's area."""
    titles = tuple(title.lower() for title in file.sheet.header[:_CELL_KEY_LENGTH])
    if titles != OPENCELLID_HEADER[:_CELL_KEY_LENGTH]:
        return False
    cell_numbers = file.sheet.columns[_CELL_POSITION].texts.tolist()
    return len(set(cell_numbers)) < len(cell_numbers)


def _read_cell_keys(file: ColumnFile) -> list[str]:
    """Return an id of the form radio-mcc-net-area-cell for each row of an OpenCelliD export."""
    file.read_positions.update(range(_CELL_KEY_LENGTH))
    first, *others = file.sheet.columns[:_CELL_KEY_LENGTH]
    keys = first.texts
    for cells in others:
        keys = keys + "-" + cells.texts
    return replace(first, texts=keys).parse_ids()


def _rank_column(file: ColumnFile, column: Column) -> _IdRank:
    if column.name.replace(" ", "").removesuffix("id") in ENTITY_NAMES[file.role]:
        return _IdRank.ENTITY_TITLE
    has_id_title = (
        not _ID_WORDS.isdisjoint(column.words) or column.name.endswith("id") or column.title == "#"
    )
    is_postal_code = re.search("post|zip", column.name)
    if has_id_title and not is_postal_code:
        return _IdRank.ID_TITLE
    if not is_numeric(file.get_cells(column)):
        return _IdRank.TEXT_VALUES
    if column.position == 0 and not DESCRIPTIVE_PATTERN.search(column.name):
        return _IdRank.FIRST_COLUMN
    return _IdRank.NONE
