"""Reads an earlier allocation, and matches its rows to the current users and servers by id."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from edgegym.tables import unescape_text
from eua_gym.core.instance import MAX_USERS
from eua_gym.core.rules import CLOUD
from eua_gym.io.containers import check_file
from eua_gym.io.headers import LayoutFinder, read_sheet
from eua_gym.io.sheets import TEXT, Cells, TableError
from eua_gym.io.titles import MAX_TITLE_LENGTH, parse_title

REMOVED_SERVER = CLOUD - 1
_UNKNOWN_ID = REMOVED_SERVER  # The index of a user's or a server's id that does not match.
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
    read_columns = _read_geojson if path.suffix.lower() == ".geojson" else _read_table
    user_cells, server_cells = read_columns(path)

    user_cells.parse_ids()  # Raises for an empty or a duplicate id.
    users = _match_column(user_cells, "user", tables.user_ids)
    servers = _match_column(server_cells, "server", tables.server_ids)

    is_known_user = users != _UNKNOWN_ID
    is_unknown_server = servers == _UNKNOWN_ID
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


def _has_any_role(titles: list[str]) -> bool:
    return any(name in _ROLES for name in _parse_titles(titles))


def _has_both_roles(titles: list[str]) -> bool:
    return set(_parse_titles(titles)).issuperset(_ROLES)


def _read_table(path: Path) -> list[Cells]:
    """Return the user column and the server column."""
    finder = LayoutFinder(path, MAX_USERS)
    layout = finder.find_header(_has_both_roles, _has_any_role)
    if layout is None:
        raise finder.make_missing_header_error("user and server")
    sheet = read_sheet(path, layout, MAX_USERS)
    names = _parse_titles(sheet.header)
    missing_names = [name for name in _ROLES if name not in names]
    if missing_names:
        problem = f"the header has no column {missing_names[0]!r}"
        raise sheet.make_header_error(problem, len(names) - 1)
    return [sheet.columns[names.index(name)] for name in _ROLES]


class _FeatureRow(list[str]):
    """The user and the server of a GeoJSON feature. The type distinguishes it from a JSON array."""


def _reduce_feature(members: dict[str, object]) -> object:
    """Replace a feature by its row while parsing, to bound the memory. Keep other objects."""
    if members.get("type") != "Feature":
        return members
    properties = members.get("properties")
    if not isinstance(properties, dict) or not all(name in properties for name in _ROLES):
        raise ValueError("each feature must have the properties 'user' and 'server'")
    return _FeatureRow(
        "" if properties[name] is None else str(properties[name]).strip() for name in _ROLES
    )


def _read_geojson(path: Path) -> list[Cells]:
    """Return the user and server properties of a FeatureCollection. Row n is its nth feature."""
    check_file(path)
    try:
        collection = json.loads(path.read_text("utf-8-sig"), object_hook=_reduce_feature)
    except (ValueError, RecursionError) as error:
        raise TableError(f"{path} is not an allocation in GeoJSON: {error}") from None
    rows = collection.get("features") if isinstance(collection, dict) else None
    if not isinstance(rows, list) or {type(row) for row in rows} != {_FeatureRow}:
        raise TableError(f"{path} is not a GeoJSON FeatureCollection with at least one feature")
    row_numbers = np.arange(1, len(rows) + 1)
    is_number = np.zeros(len(rows), bool)
    columns = zip(_ROLES, np.array(rows, TEXT).T, strict=True)
    return [Cells(path, role, row_numbers, texts, is_number) for role, texts in columns]


def _match_column(cells: Cells, role: str, ids: Sequence[str]) -> np.ndarray:
    """Return the (n_rows,) index of each cell in ids: CLOUD if it is empty, or else _UNKNOWN_ID.

    A cell is looked up as it is, and then without the escape that write_table may have added.
    """
    names = cells.texts.tolist()
    indices_by_id = {name: index for index, name in enumerate(ids)} | {"": CLOUD}
    indices = np.array(
        [
            indices_by_id.get(name, indices_by_id.get(unescape_text(name), _UNKNOWN_ID))
            for name in names
        ]
    )
    unknown_names = {row: names[row] for row in np.flatnonzero(indices == _UNKNOWN_ID).tolist()}
    if not unknown_names:
        return indices

    has_match = indices.max() >= 0
    problem = f"the {role}s file has no such id"
    if not has_match:
        problem = f"no row matches, as the {role}s file has none of this column's ids"
    # A spreadsheet turns 007 into 7 but keeps 120, so that some rows may still match.
    absent_ids = indices_by_id.keys() - set(names)
    absent_numbers = {name.lstrip("0"): name for name in absent_ids if name.isdecimal()}
    for row, name in unknown_names.items():
        if similar_id := absent_numbers.get(name.lstrip("0")):
            problem += (
                f". {name!r} differs from its id {similar_id!r} only in leading zeros, which a "
                "spreadsheet removes when it saves a CSV file; restore them, or use xlsx files"
            )
            raise cells.make_error(problem, row)
    if not has_match:
        row, name = next(iter(unknown_names.items()))
        problem += f", such as {name!r}"
        if role == "server":
            problem += "; if those servers were removed, list them with the status 'down' instead"
        raise cells.make_error(problem, row)
    return indices
