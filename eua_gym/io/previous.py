"""Reads an earlier allocation, and matches its rows to the current users and servers by id."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from edgegym.tables import unescape_text
from eua_gym.core.instance import MAX_USERS
from eua_gym.core.rules import CLOUD
from eua_gym.io.sheets import Cell, Sheet, TableError, check_file, read_sheet
from eua_gym.io.titles import MAX_TITLE_LENGTH, parse_title

REMOVED_SERVER = CLOUD - 1
_UNKNOWN_ID = REMOVED_SERVER  # What _find_indices returns for a user's or a server's id.
_ROLES = ("user", "server")  # Also the names of the columns that are read.


class IdSource(Protocol):
    """The part of Tables that matching reads. Tables imports this module."""

    server_ids: list[str]
    user_ids: list[str]
    sources_without_ids: dict[str, str]


@dataclass(frozen=True, eq=False)
class PreviousAllocation:
    """An earlier allocation, in terms of the current users and servers.

    Args:
        servers: (n_users,) each user's server index. It is -1 for a user that is new or was
            unserved, and -2 if its server no longer exists.
        unmatched_user_count: The rows whose user is not in the users file.
        unmatched_server_count: The rows whose user is known, and whose server is neither empty
            nor in the servers file.
    """

    servers: np.ndarray
    unmatched_user_count: int
    unmatched_server_count: int


def match_previous(tables: IdSource, path: Path) -> PreviousAllocation:
    """Return the result of Tables.match_previous."""
    _check_has_ids(tables, path)
    if path.suffix.lower() == ".geojson":
        sheet = _read_geojson(path)
    else:
        sheet = read_sheet(path, _is_header, "user and server", MAX_USERS)
    user_column, server_column = _find_columns(sheet)

    users = _find_indices(sheet.parse_ids(user_column), tables.user_ids)
    is_known_user = users != _UNKNOWN_ID
    if not is_known_user.any():
        raise _make_mismatch_error(sheet, "user", user_column, tables.user_ids)
    servers = _find_indices(sheet.get_texts(server_column), tables.server_ids)
    is_unknown_server = servers == _UNKNOWN_ID
    if is_unknown_server.any() and not (servers >= 0).any():
        raise _make_mismatch_error(sheet, "server", server_column, tables.server_ids)

    previous_servers = np.full(len(tables.user_ids), CLOUD)
    previous_servers[users[is_known_user]] = servers[is_known_user]
    return PreviousAllocation(
        servers=previous_servers,
        unmatched_user_count=int(np.count_nonzero(~is_known_user)),
        unmatched_server_count=int(np.count_nonzero(is_known_user & is_unknown_server)),
    )


def _check_has_ids(tables: IdSource, path: Path) -> None:
    for role in _ROLES:
        if source := tables.sources_without_ids.get(role):
            raise TableError(
                f"{path}: its rows cannot be matched, as {source} has no {role} ids, and row "
                "numbers change when a row is added or removed. Add a column 'id' to a file of "
                f"the {role}s, or name one with --column 'TITLE=id'"
            )


def _parse_titles(titles: Iterable[str]) -> list[str]:
    """Return each title's lowercase words without a final "id": "User ID" becomes "user"."""
    columns = (parse_title(0, title[:MAX_TITLE_LENGTH]) for title in titles)
    return [" ".join(column.words).removesuffix(" id") for column in columns]


def _is_header(titles: list[str]) -> bool:
    return any(name in _ROLES for name in _parse_titles(titles))


def _find_columns(sheet: Sheet) -> list[int]:
    """Return the positions of the user column and the server column."""
    names = _parse_titles(sheet.header)
    missing_names = [name for name in _ROLES if name not in names]
    if missing_names:
        raise sheet.make_error(f"the header has no column {missing_names[0]!r}", len(names) - 1)
    return [names.index(name) for name in _ROLES]


def _read_geojson(path: Path) -> Sheet:
    """Return the user and server properties of a FeatureCollection. Row n is its nth feature."""
    check_file(path)

    def drop_geometry(members: dict[str, object]) -> object:
        """Reduce each feature to a row while parsing, which bounds the memory."""
        return _read_row(members["properties"]) if members.get("type") == "Feature" else members

    try:
        collection = json.loads(path.read_text("utf-8-sig"), object_hook=drop_geometry)
    except KeyError as error:
        raise TableError(f"{path}: a feature has no {error}") from None
    except (ValueError, RecursionError) as error:
        raise TableError(f"{path} is not a GeoJSON allocation: {error}") from None
    rows = collection.get("features") if isinstance(collection, dict) else None
    if not rows or not isinstance(rows, list) or not all(isinstance(row, _Row) for row in rows):
        raise TableError(f"{path} is not a GeoJSON FeatureCollection with at least one feature")
    row_numbers = list(range(1, len(rows) + 1))
    return Sheet(path, list(_ROLES), 0, row_numbers, rows, separator="")


class _Row(list[Cell]):
    """The user and server of a feature. The type tells it from a JSON array."""


def _read_row(properties: object) -> _Row:
    if not isinstance(properties, Mapping):
        raise KeyError("properties")
    return _Row("" if properties[name] is None else properties[name] for name in _ROLES)


def _find_indices(names: Sequence[str], ids: Sequence[str]) -> np.ndarray:
    """Return the (n_names,) index of each name in ids, CLOUD for "", or else _UNKNOWN_ID.

    A name is looked up as it is, and then without the escape that write_table may have added.
    """
    indices = {name: index for index, name in enumerate(ids)} | {"": CLOUD}
    return np.array(
        [indices.get(name, indices.get(unescape_text(name), _UNKNOWN_ID)) for name in names]
    )


def _make_mismatch_error(sheet: Sheet, role: str, column: int, ids: Sequence[str]) -> TableError:
    """Return the error for a column of sheet that has non-empty cells, none of them in ids."""
    ids_without_zeros = {name.lstrip("0"): name for name in ids}
    names = {index: name for index, name in enumerate(sheet.get_texts(column)) if name}
    problem = f"no row matches, as the {role}s file has none of these {role} ids"
    for index, name in names.items():
        if similar_id := ids_without_zeros.get(name.lstrip("0")):
            return sheet.make_error(
                f"{problem}. {name!r} and its {similar_id!r} differ in leading zeros, which a "
                "spreadsheet removes from a CSV file; restore them, or use xlsx files",
                column,
                index,
            )
    index, name = next(iter(names.items()))
    examples = f": this one is {name!r}, and that file's first is {ids[0]!r}" if ids else ""
    return sheet.make_error(problem + examples, column, index)
