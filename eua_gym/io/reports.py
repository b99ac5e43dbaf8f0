"""Writes an allocation and its explanations as CSV, xlsx or GeoJSON, and reads one back."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgegym.files import write_atomically
from edgegym.tables import unescape_text, write_table
from eua_gym.core.explanation import compute_server_loads, explain_unserved
from eua_gym.core.instance import MAX_USERS
from eua_gym.core.rules import CLOUD
from eua_gym.io.columns import parse_title
from eua_gym.io.projection import compute_geodesic_distances
from eua_gym.io.sheets import read_sheet

REMOVED_SERVER = CLOUD - 1
ALLOCATION_HEADER = ("user", "server", "reason", "distance_m")
SERVER_HEADER = ("server", "users", "limiting_resource", "limiting_load_percent")


def check_output_path(tables: Any, path: Path, header: Sequence[str]) -> None:
    """Raise unless a report that starts with header can be written to path without data loss."""
    suffix = path.suffix.lower()
    if suffix == ".geojson" and not tables.degrees:
        raise ValueError(f"{path}: GeoJSON requires input files with latitude and longitude")
    if suffix != ".xlsx" or not path.exists() or not path.stat().st_size:
        return
    import openpyxl

    titles: tuple[Any, ...] = ()
    try:
        book = openpyxl.load_workbook(path, read_only=True)
    except zipfile.BadZipFile, KeyError, OSError:
        pass
    else:
        if len(book.sheetnames) == 1 and book.worksheets:
            titles = next(book.worksheets[0].values, ())
        book.close()
    # An allocation that release 0.1.0 wrote has only the first two columns.
    if titles not in (tuple(header), ALLOCATION_HEADER[:2]):
        raise FileExistsError(
            f"{path} is a workbook with other content, which would be lost: choose another name"
        )


def get_server_header(tables: Any) -> tuple[str, ...]:
    costs = () if tables.server_costs is None else ("cost",)
    amounts = (f"{name}_{kind}" for name in tables.resource_names for kind in ("load", "capacity"))
    return (*SERVER_HEADER, *costs, *amounts)


def _write_report(
    tables: Any, path: Path, role: str, header: Sequence[str], columns: Sequence[Sequence[Any]]
) -> None:
    check_output_path(tables, path, header)
    rows = zip(*columns, strict=True)
    if path.suffix.lower() != ".geojson":
        write_table(path, header, rows)
        return
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": point},
            "properties": {k: None if v == "" else v for k, v in zip(header, row, strict=True)},
        }
        for point, row in zip(tables.degrees[role].tolist(), rows, strict=True)
    ]
    write_atomically(path, json.dumps({"type": "FeatureCollection", "features": features}))


def write_allocation(tables: Any, path: Path, allocation: np.ndarray) -> None:
    """Write the report of Tables.write_allocation for allocation (n_users,)."""
    instance = tables.instance()
    reasons, indices = explain_unserved(instance, allocation), allocation.tolist()
    if tables.degrees:
        sites = tables.degrees["server"][allocation]
        meters = compute_geodesic_distances(tables.degrees["user"], sites)
    else:
        meters = instance.compute_distances(allocation)
    servers = ["" if index == CLOUD else tables.server_ids[index] for index in indices]
    pairs = zip(indices, meters.round(2).tolist(), strict=True)
    distances = ["" if index == CLOUD else distance for index, distance in pairs]
    columns = (tables.user_ids, servers, reasons, distances)
    _write_report(tables, path, "user", ALLOCATION_HEADER, columns)


def write_server_report(tables: Any, path: Path, allocation: np.ndarray) -> None:
    """Write the report of Tables.write_server_report for allocation (n_users,)."""
    instance = tables.instance()
    load, user_counts, shares = compute_server_loads(instance, allocation)
    pairs = zip(shares.argmax(axis=1), shares.any(axis=1), strict=True)
    limiting = [tables.resource_names[k] if is_loaded else "" for k, is_loaded in pairs]
    percentages = (100 * shares.max(axis=1)).round(2).tolist()
    columns = [tables.server_ids, user_counts.tolist(), limiting, percentages]
    if tables.server_costs is not None:
        columns.append(tables.server_costs.tolist())
    for used, capacity in zip(load.T, instance.capacities.T, strict=True):
        columns += [[float(f"{amount:.12g}") for amount in used], capacity.tolist()]
    _write_report(tables, path, "server", get_server_header(tables), columns)


def read_previous(tables: Any, path: Path) -> np.ndarray:
    """Return the (n_users,) result of Tables.read_previous."""

    def get_names(titles: list[str]) -> list[str]:
        return [" ".join(parse_title(0, title[:200]).words).removesuffix(" id") for title in titles]

    sheet = read_sheet(
        path,
        lambda row: bool({"user", "server"} & set(get_names(row))),
        "user and server",
        MAX_USERS,
    )
    names = get_names(sheet.header)
    for name in {"user", "server"} - set(names):
        raise sheet.make_error(f"the header has no column {name!r}", len(names) - 1)
    users, servers = sheet.parse_ids(names.index("user")), sheet.get_cells(names.index("server"))
    user_indices = {name: index for index, name in enumerate(tables.user_ids)}
    server_indices = {name: index for index, name in enumerate(tables.server_ids)} | {"": CLOUD}

    def find_index(indices: dict[str, int], name: str) -> int:
        return indices.get(name, indices.get(unescape_text(name), REMOVED_SERVER))

    previous = np.full(len(tables.user_ids), CLOUD)
    for user, server in zip(users, servers, strict=True):
        if (index := find_index(user_indices, user)) >= 0:
            previous[index] = find_index(server_indices, str(server).strip())
    return previous
