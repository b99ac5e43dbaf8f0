"""Writes an allocation and its explanations as CSV, xlsx or GeoJSON, and reads one back."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from edgegym.files import write_atomically
from edgegym.tables import write_table
from eua_gym.core.explanation import compute_server_loads, explain_unserved
from eua_gym.core.instance import Instance
from eua_gym.core.rules import CLOUD
from eua_gym.io.projection import compute_geodesic_distances

ALLOCATION_HEADER = ("user", "server", "reason", "distance_m")
SERVER_HEADER = ("server", "users", "limiting_resource", "limiting_load_percent")
_PREVIOUS_COLUMNS = ("user", "server")


class ReportSource(Protocol):
    """The part of Tables that a report reads. Tables imports this module."""

    server_ids: list[str]
    user_ids: list[str]
    resource_names: tuple[str, ...]
    server_costs: np.ndarray | None
    degrees: dict[str, np.ndarray]

    def instance(self) -> Instance: ...


def _read_workbook_titles(path: Path) -> tuple[object, ...]:
    """Return the first row of a workbook that has one worksheet, or else ()."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(path, read_only=True)
    except zipfile.BadZipFile, KeyError, OSError:
        return ()
    has_one_worksheet = len(book.sheetnames) == 1 and book.worksheets
    titles = next(book.worksheets[0].values, ()) if has_one_worksheet else ()
    book.close()
    return titles


def check_output_path(tables: ReportSource, path: Path, header: Sequence[str]) -> None:
    """Raise unless a report that starts with header can be written to path without data loss."""
    suffix = path.suffix.lower()
    if suffix == ".geojson" and not tables.degrees:
        raise ValueError(f"{path}: GeoJSON requires input files with latitude and longitude")
    if suffix != ".xlsx" or not path.exists() or not path.stat().st_size:
        return
    # An allocation that release 0.1.0 wrote has only the user and the server.
    if _read_workbook_titles(path) not in (tuple(header), _PREVIOUS_COLUMNS):
        raise FileExistsError(
            f"{path} is a workbook with other content, which would be lost: choose another name"
        )


def get_server_header(tables: ReportSource) -> tuple[str, ...]:
    costs = () if tables.server_costs is None else ("cost",)
    amounts = (f"{name}_{kind}" for name in tables.resource_names for kind in ("load", "capacity"))
    return (*SERVER_HEADER, *costs, *amounts)


def _write_report(
    tables: ReportSource,
    path: Path,
    role: str,
    header: Sequence[str],
    columns: Sequence[Sequence[object]],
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
            "properties": {
                title: None if cell == "" else cell for title, cell in zip(header, row, strict=True)
            },
        }
        for point, row in zip(tables.degrees[role].tolist(), rows, strict=True)
    ]
    write_atomically(path, json.dumps({"type": "FeatureCollection", "features": features}))


def write_allocation(tables: ReportSource, path: Path, allocation: np.ndarray) -> None:
    """Write the report of Tables.write_allocation for allocation (n_users,)."""
    instance = tables.instance()
    reasons = explain_unserved(instance, allocation)
    if tables.degrees:
        sites = tables.degrees["server"][allocation]
        meters = compute_geodesic_distances(tables.degrees["user"], sites)
    else:
        meters = instance.compute_distances(allocation)
    server_indices = allocation.tolist()
    servers = ["" if server == CLOUD else tables.server_ids[server] for server in server_indices]
    distances = [
        "" if server == CLOUD else distance
        for server, distance in zip(server_indices, meters.round(2).tolist(), strict=True)
    ]
    columns = (tables.user_ids, servers, reasons, distances)
    _write_report(tables, path, "user", ALLOCATION_HEADER, columns)


def write_server_report(tables: ReportSource, path: Path, allocation: np.ndarray) -> None:
    """Write the report of Tables.write_server_report for allocation (n_users,)."""
    instance = tables.instance()
    load, user_counts, load_shares = compute_server_loads(instance, allocation)
    fullest_resources = load_shares.argmax(axis=1)
    limiting_names = [
        tables.resource_names[resource] if is_loaded else ""
        for resource, is_loaded in zip(fullest_resources, load_shares.any(axis=1), strict=True)
    ]
    percentages = (100 * load_shares.max(axis=1)).round(2).tolist()
    columns = [tables.server_ids, user_counts.tolist(), limiting_names, percentages]
    if tables.server_costs is not None:
        columns.append(tables.server_costs.tolist())
    for amounts, capacities in zip(load.T, instance.capacities.T, strict=True):
        columns.append([float(f"{amount:.12g}") for amount in amounts])  # Hides rounding errors.
        columns.append(capacities.tolist())
    _write_report(tables, path, "server", get_server_header(tables), columns)
