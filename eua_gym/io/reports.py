"""Writes an allocation and its explanations as CSV, xlsx or GeoJSON, or draws them as a map."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from edgegym.files import save_figure, write_atomically
from edgegym.tables import write_table
from eua_gym.core.exclusions import EXCLUSIONS, find_exclusions
from eua_gym.core.explanation import (
    NO_COVERAGE,
    NOT_APPLICABLE,
    compute_server_loads,
    compute_turned_away_demand,
    explain_allocation,
    select_names,
)
from eua_gym.core.instance import CAPACITY_OFFSET, RADIUS_COLUMN, Instance
from eua_gym.core.outage import Outage
from eua_gym.io.distances import compute_distances, find_nearest_sites
from eua_gym.io.projection import Projection
from eua_gym.io.report_headers import (
    ALLOCATION_HEADER,
    OUTAGE_HEADER,
    OUTAGE_HEADER_WITH_RENT,
    build_server_header,
    check_workbook,
)

LIST_SEPARATOR = "; "

type Column = Sequence[object]


class ReportSource(Protocol):
    """The part of Tables that a report reads. Tables imports this module."""

    servers: np.ndarray
    users: np.ndarray | None
    server_ids: list[str]
    user_ids: list[str]
    resource_names: tuple[str, ...]
    server_costs: np.ndarray | None
    is_down: np.ndarray | None
    degrees: dict[str, np.ndarray]

    def instance(self) -> Instance: ...


def check_output_path(tables: ReportSource, path: Path, header: Sequence[str]) -> None:
    """Raise unless a report with header can be written to path without data loss."""
    if path.suffix.lower() == ".geojson" and not tables.degrees:
        raise ValueError(f"{path}: GeoJSON requires input files with latitude and longitude")
    check_workbook(path, header)


def get_server_header(tables: ReportSource) -> tuple[str, ...]:
    has_costs = tables.server_costs is not None
    has_status = tables.is_down is not None
    return build_server_header(tables.resource_names, has_costs, has_status)


def _get_points(tables: ReportSource, role: str) -> np.ndarray:
    """Return the (n_rows, 2) positions of role: in degrees if the files are, or else in meters."""
    if tables.degrees:
        return tables.degrees[role]
    table = tables.servers if role == "server" else tables.users
    assert table is not None
    return table[:, :2]


def _write_report(
    tables: ReportSource,
    path: Path,
    points: np.ndarray,
    header: Sequence[str],
    columns: Sequence[Column],
) -> None:
    """Write a row for each of points (n_rows, 2), which only GeoJSON includes."""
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
        for point, row in zip(points.tolist(), rows, strict=True)
    ]
    write_atomically(path, json.dumps({"type": "FeatureCollection", "features": features}))


def _round_sum(total: float) -> float:
    """Remove the rounding error of a floating-point sum."""
    return float(f"{total:.12g}")


def _list_distances(tables: ReportSource, servers: np.ndarray) -> Column:
    """Return each user's meters to its entry in servers (n_users,), or "" if that is negative."""
    has_server = servers >= 0
    users = _get_points(tables, "user")[has_server]
    sites = _get_points(tables, "server")[servers[has_server]]
    cells = np.full(len(servers), "", object)
    cells[has_server] = compute_distances(users, sites, bool(tables.degrees)).round(2)
    return cells.tolist()


def _explain_uncovered_users(
    tables: ReportSource, instance: Instance, is_uncovered: np.ndarray
) -> list[Column]:
    """Return the columns nearest_server, nearest_distance_m and excluded_by.

    is_uncovered is (n_users,).
    """
    is_down = np.zeros(instance.n_servers, bool) if tables.is_down is None else tables.is_down
    nearest_servers = np.full(instance.n_users, NOT_APPLICABLE)
    up_servers = np.flatnonzero(~is_down)
    if is_uncovered.any() and len(up_servers):
        users = _get_points(tables, "user")[is_uncovered]
        sites = _get_points(tables, "server")[up_servers]
        nearest_sites = find_nearest_sites(users, sites, bool(tables.degrees))
        nearest_servers[is_uncovered] = up_servers[nearest_sites]
    return [
        select_names(tables.server_ids, nearest_servers),
        _list_distances(tables, nearest_servers),
        select_names(EXCLUSIONS, find_exclusions(instance)),
    ]


def write_allocation(tables: ReportSource, path: Path, allocation: np.ndarray) -> None:
    """Write the report of Tables.write_allocation for allocation (n_users,)."""
    instance = tables.instance()
    explanation = explain_allocation(instance, allocation)
    columns = [
        tables.user_ids,
        select_names(tables.server_ids, allocation),
        explanation.list_reasons(),
        _list_distances(tables, allocation),
        select_names(tables.resource_names, explanation.blocking_resources),
        *_explain_uncovered_users(tables, instance, explanation.reasons == NO_COVERAGE),
    ]
    _write_report(tables, path, _get_points(tables, "user"), ALLOCATION_HEADER, columns)


def write_server_report(tables: ReportSource, path: Path, allocation: np.ndarray) -> None:
    """Write the report of Tables.write_server_report for allocation (n_users,)."""
    instance = tables.instance()
    turned_away_demand, turned_away_counts = compute_turned_away_demand(instance, allocation)
    load, user_counts, usable_shares = compute_server_loads(instance, allocation)
    load_shares = instance.planning_limits.max_load * usable_shares
    fullest_resources = np.where(load.any(axis=1), load_shares.argmax(axis=1), NOT_APPLICABLE)
    columns: list[Column] = [
        tables.server_ids,
        user_counts.tolist(),
        select_names(tables.resource_names, fullest_resources),
        (100 * load_shares.max(axis=1)).round(2).tolist(),
    ]
    if tables.server_costs is not None:
        columns.append(tables.server_costs.tolist())
    for amounts, capacities in zip(load.T, tables.servers.T[CAPACITY_OFFSET:], strict=True):
        columns.append([_round_sum(amount) for amount in amounts])
        columns.append(capacities.tolist())
    columns.append(turned_away_counts.tolist())
    for amounts in turned_away_demand.T:
        columns.append([_round_sum(amount) for amount in amounts])
    if tables.is_down is not None:
        columns.append(np.where(tables.is_down, "down", "up").tolist())
    _write_report(tables, path, _get_points(tables, "server"), get_server_header(tables), columns)


def _format_takeovers(server_ids: Sequence[str], takeovers: dict[int, int]) -> str:
    """Return text such as "s2: 5; s7: 3", by descending user count and then by server index."""
    servers = sorted(takeovers, key=lambda server: (-takeovers[server], server))
    return LIST_SEPARATOR.join(f"{server_ids[server]}: {takeovers[server]}" for server in servers)


def write_outage_report(tables: ReportSource, path: Path, outages: Sequence[Outage]) -> None:
    """Write the report of Tables.write_outage_report."""
    ids = tables.server_ids
    failed_servers = [outage.server for outage in outages]
    activations = [list(outage.activated_servers) for outage in outages]
    columns: list[Column] = [
        [ids[server] for server in failed_servers],
        [int(outage.user_count) for outage in outages],  # JSON rejects NumPy's integers.
        [int(outage.lost_count) for outage in outages],
        [_format_takeovers(ids, outage.takeovers) for outage in outages],
        [int(outage.other_move_count) for outage in outages],
        [LIST_SEPARATOR.join(ids[server] for server in servers) for servers in activations],
    ]
    header: Sequence[str] = OUTAGE_HEADER
    if tables.server_costs is not None:
        header = OUTAGE_HEADER_WITH_RENT
        columns.append([_round_sum(tables.server_costs[servers].sum()) for servers in activations])
    _write_report(tables, path, _get_points(tables, "server")[failed_servers], header, columns)


def save_map(tables: ReportSource, path: Path, allocation: np.ndarray) -> None:
    """Draw the map of Tables.save_map for allocation (n_users,)."""
    from eua_gym.maps.drawing import draw_map
    from eua_gym.maps.geometry import MapGeometry

    instance = tables.instance()
    sites = _get_points(tables, "server")
    radii = tables.servers[:, RADIUS_COLUMN]
    if tables.degrees:
        scales = Projection(sites).scale_radii(sites, np.ones(len(sites)))
        radii = radii / scales  # From the plane back to meters on the ellipsoid.
    geometry = MapGeometry(_get_points(tables, "user"), sites, radii, bool(tables.degrees))
    save_figure(draw_map(instance, allocation, geometry, tables.server_ids), path)
