"""Reads the servers and users files into arrays."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from edgegym.validation import check_choice, check_number, check_positive, validate_table
from eua_gym.core.instance import (
    MAX_SERVERS,
    MAX_USERS,
    RADIUS_COLUMN,
    SERVER_COLUMNS,
    STANDARD_RESOURCES,
    USER_COLUMNS,
    Instance,
)
from eua_gym.core.outage import Outage
from eua_gym.io import projection, reports
from eua_gym.io.columns import MAX_DEGREES, ColumnFile
from eua_gym.io.ids import read_ids
from eua_gym.io.limits import Limits, read_limits
from eua_gym.io.previous import PreviousAllocation, match_previous
from eua_gym.io.resources import Amounts, read_resources

DEFAULT_RADIUS = 150.0
# A server is an outlier beyond this many median distances from the median, plus a local region.
OUTLIER_DISTANCE_FACTOR = 10


@dataclass
class Tables:
    """What read_tables returns.

    Args:
        servers: (n_servers, 3 + R) x, y and radius in meters, then the full capacities.
        users: (n_users, 2 + R) x and y in meters, then demands; or None.
        server_ids: The id of each server.
        user_ids: The id of each user.
        resource_names: The R names.
        server_costs: (n_servers,) the cost column, or None.
        degrees: (n_rows, 2) longitude and latitude by role, "server" or "user", if files had them.
        defaults_applied: Descriptions of the values that the files did not give.
        unread_columns: The columns that were not read.
        priorities: (n_users,) the priority column, or None.
        max_distances: (n_users,) the max_distance column in meters on the plane, as the radii are;
            inf for no limit. It is None without that column.
        is_down: (n_servers,) whether the status column says that a server is down, or None.
        max_load: The fraction of the capacities that instance() makes usable.
        sources_without_ids: By role, the file or array whose ids are only row numbers.
    """

    servers: np.ndarray
    users: np.ndarray | None
    server_ids: list[str] = field(default_factory=list)
    user_ids: list[str] = field(default_factory=list)
    resource_names: tuple[str, ...] = STANDARD_RESOURCES
    server_costs: np.ndarray | None = None
    degrees: dict[str, np.ndarray] = field(default_factory=dict)
    defaults_applied: list[str] = field(default_factory=list)
    unread_columns: list[str] = field(default_factory=list)
    priorities: np.ndarray | None = None
    max_distances: np.ndarray | None = None
    is_down: np.ndarray | None = None
    max_load: float = 1.0
    sources_without_ids: dict[str, str] = field(default_factory=dict)

    def instance(self) -> Instance:
        """Return the users and servers as an instance, with their limits."""
        return Instance(
            self.users,  # type: ignore[arg-type]  # Instance raises ValueError for None.
            self.servers,
            self.server_costs,
            priorities=self.priorities,
            max_distances=self.max_distances,
            is_down=self.is_down,
            max_load=self.max_load,
        )

    def write_allocation(self, path: str | Path, allocation: np.ndarray) -> None:
        """Write a row per user with its server and distance, or the reason that it is unserved.

        Args:
            path: A .csv, .xlsx or .geojson file.
            allocation: (n_users,) a server index per user; -1 is the cloud.
        """
        reports.write_allocation(self, Path(path), np.asarray(allocation))

    def write_server_report(self, path: str | Path, allocation: np.ndarray) -> None:
        """Write a row per server with its load, its limiting resource and what it turned away.

        Args:
            path: A .csv, .xlsx or .geojson file.
            allocation: (n_users,) a server index per user; -1 is the cloud.
        """
        reports.write_server_report(self, Path(path), np.asarray(allocation))

    def write_outage_report(self, path: str | Path, outages: Sequence[Outage]) -> None:
        """Write a row per outage with the users lost and the servers that take the others.

        Args:
            path: A .csv, .xlsx or .geojson file.
            outages: The outages, in the order of the rows.
        """
        reports.write_outage_report(self, Path(path), outages)

    def save_map(self, path: str | Path, allocation: np.ndarray) -> None:
        """Draw the sites by load and the unserved users by reason, in the files' coordinates.

        Args:
            path: A .png, .svg or .pdf file.
            allocation: (n_users,) a server index per user; -1 is the cloud.
        """
        reports.save_map(self, Path(path), np.asarray(allocation))

    def read_previous(self, path: str | Path) -> np.ndarray:
        """Return the (n_users,) server index of each user in an earlier allocation file.

        It is -1 for a user that is new or was unserved, and -2 if its server no longer exists.

        Args:
            path: A .csv, .xlsx or .geojson file with the columns user and server.
        """
        return self.match_previous(path).servers

    def match_previous(self, path: str | Path) -> PreviousAllocation:
        """Return the result of read_previous, and the counts of rows with an unknown id.

        Args:
            path: A .csv, .xlsx or .geojson file with the columns user and server.

        Raises:
            TableError: No row matches, an id differs from a current one only in leading zeros, or
                the users or the servers have no ids.
        """
        return match_previous(self, Path(path))


def read_tables(
    servers: str | os.PathLike[str] | ArrayLike,
    users: str | os.PathLike[str] | ArrayLike | None = None,
    *,
    radius: float | None = None,
    capacity: Amounts = None,
    demand: Amounts = None,
    decimal: str | None = None,
    coordinates: str | None = None,
    columns: Mapping[str, str] | None = None,
    max_load: float = 1.0,
) -> Tables:
    """Read servers and users from CSV or xlsx files.

    Args:
        servers: A file, or an (n_servers, 7) array as Instance takes it.
        users: A file, an (n_users, 6) array, or None.
        radius: Meters, for a servers file without a radius column. The default is 150.
        capacity: One number or four, for the standard resources that the servers file lacks.
        demand: The same for the users file.
        decimal: "." or ",", if a file's numbers leave the decimal mark ambiguous.
        coordinates: "degrees" or "meters", to say what columns named x and y hold.
        columns: Maps a column title to its meaning, such as "cpu" or "priority", or to "ignore".
        max_load: The usable fraction of every capacity, above 0 and at most 1.

    Raises:
        TableError: A file is invalid or ambiguous. The message names the file, row and column.
    """
    mapping = normalize_mapping(columns)
    check_choice("decimal", decimal, (None, ".", ","))
    check_positive("max_load", max_load, 1)

    def open_source(
        role: str, source: object, array_columns: tuple[str, ...], max_rows: int
    ) -> ColumnFile | np.ndarray:
        if isinstance(source, str | os.PathLike):
            return ColumnFile.read(Path(source), role, max_rows, mapping, decimal)
        return validate_table(f"{role}s", source, array_columns, max_rows)

    sources = {"server": open_source("server", servers, SERVER_COLUMNS, MAX_SERVERS)}
    if users is not None:
        sources["user"] = open_source("user", users, USER_COLUMNS, MAX_USERS)
    tables = build_tables(
        sources,
        radius=radius,
        capacity=capacity,
        demand=demand,
        coordinates=coordinates,
        mapping=mapping,
    )
    return replace(tables, max_load=float(max_load))


def normalize_mapping(columns: Mapping[str, str] | None) -> dict[str, str]:
    """Return the option `columns` with lowercase titles, as ColumnFile takes it."""
    return {title.strip().lower(): name for title, name in (columns or {}).items()}


def build_tables(
    sources: Mapping[str, ColumnFile | np.ndarray],
    *,
    radius: float | None,
    capacity: Amounts,
    demand: Amounts,
    coordinates: str | None,
    mapping: Mapping[str, str],
    is_log: bool = False,
) -> Tables:
    """Assemble Tables from a file or a validated array per role: "server", then "user" if any.

    With is_log, the users' ids and the planning limits are not read.
    """
    check_choice("coordinates", coordinates, (None, "degrees", "meters"))
    files = {role: source for role, source in sources.items() if isinstance(source, ColumnFile)}
    arrays = {role: source for role, source in sources.items() if isinstance(source, np.ndarray)}
    has_array = bool(arrays)
    _check_mapping(files, mapping)
    server_file = files.get("server")
    is_radius_defaulted = (
        radius is None and server_file is not None and not server_file.has_columns("radius")
    )

    defaults_applied: list[str] = []
    radii = _read_radii(sources["server"], radius, defaults_applied)
    limits = Limits() if is_log else read_limits(files, defaults_applied)
    resource_names, amounts = read_resources(files, capacity, demand, defaults_applied)
    for role, file in files.items():
        positions = np.zeros((len(file.sheet.rows), 2))  # _read_positions fills them in.
        geometry = [positions, radii] if role == "server" else [positions]
        arrays[role] = np.column_stack([*geometry, *amounts[role]])
    degrees = {}
    if files:
        degrees = _read_positions(arrays, limits.max_distances, files, coordinates, has_array)
    server_costs = None
    if server_file is not None and (cost_column := server_file.find_column("cost")):
        server_costs = server_file.read_values(cost_column)

    ids = {}
    unread_columns = []
    for role, file in files.items():
        file.check_unread_columns(is_radius_defaulted and role == "server")
        if role == "server" or not is_log:
            file_ids, inferred_title = read_ids(file)
            if file_ids is not None:
                ids[role] = file_ids
            if inferred_title:
                defaults_applied.append(f"{role} ids are in {inferred_title!r}")
        filename = file.sheet.path.name
        unread_columns += [f"{title} ({filename})" for title in file.list_unread_titles()]
    sources_without_ids = {
        role: str(files[role].sheet.path) if role in files else f"the {role}s array"
        for role in sources
        if role not in ids
    }
    for role in sources_without_ids:
        ids[role] = [str(index) for index in range(len(arrays[role]))]
    return Tables(
        servers=arrays["server"],
        users=arrays.get("user"),
        server_ids=ids["server"],
        user_ids=ids.get("user", []),
        resource_names=resource_names,
        server_costs=server_costs,
        degrees=degrees,
        defaults_applied=defaults_applied,
        unread_columns=unread_columns,
        priorities=limits.priorities,
        max_distances=limits.max_distances,
        is_down=limits.is_down,
        sources_without_ids=sources_without_ids,
    )


def _check_mapping(files: Mapping[str, ColumnFile], mapping: Mapping[str, str]) -> None:
    titles = {column.title.lower() for file in files.values() for column in file.columns}
    unknown_titles = [title for title in mapping if title not in titles]
    if unknown_titles:
        raise ValueError(
            f"--column maps {unknown_titles[0]!r}, but no file has a column with that title"
        )


def _read_radii(
    source: ColumnFile | np.ndarray, radius: float | None, defaults_applied: list[str]
) -> np.ndarray:
    """Return the (n_servers,) radii in meters, from the source or else from radius."""
    column = source.find_column("radius") if isinstance(source, ColumnFile) else None
    if radius is not None:
        check_number("radius", radius)
    if isinstance(source, np.ndarray):
        if radius is not None:
            raise ValueError("radius has no effect, as the servers array has radii")
        return source[:, RADIUS_COLUMN]
    if column is not None:
        if radius is not None:
            problem = "--radius has no effect beside this column"
            raise source.make_mapping_error(problem, column, "NAME")
        return source.read_length(column)
    radius = DEFAULT_RADIUS if radius is None else radius
    defaults_applied.append(f"server radius {radius:g} m")
    return np.full(len(source.sheet.rows), float(radius))


def _read_positions(
    arrays: Mapping[str, np.ndarray],
    max_distances: np.ndarray | None,
    files: Mapping[str, ColumnFile],
    coordinates: str | None,
    has_array: bool,
) -> dict[str, np.ndarray]:
    """Write each file's x and y to its role's array, and return Tables.degrees.

    The radii and max_distances (n_users,) are scaled to that plane, in place.
    """
    axis_names, in_degrees = projection.select_axes(list(files.values()), coordinates, has_array)
    axes = dict(zip(files, axis_names, strict=True))
    points = {role: file.read_points(axes[role], in_degrees) for role, file in files.items()}
    radii = arrays["server"][:, RADIUS_COLUMN].copy()
    project: Callable[[np.ndarray], np.ndarray] = np.asarray
    if in_degrees:
        plane = projection.Projection(points["server"])
        project = plane.project
        arrays["server"][:, RADIUS_COLUMN] = plane.scale_radii(points["server"], radii)
        if max_distances is not None:
            has_limit = np.isfinite(max_distances)
            centers = points["user"][has_limit]
            max_distances[has_limit] = plane.scale_radii(centers, max_distances[has_limit])
    elif coordinates is None:
        _check_not_degrees(files, points, radii.max())
    for role in files:
        arrays[role][:, :2] = project(points[role])

    servers = np.column_stack([arrays["server"][:, :2], radii])
    for role, file in files.items():
        if role == "user" or in_degrees:
            # Outliers must not widen the region that each server is compared with.
            region = _drop_outliers(servers) if role == "server" else servers
            x_axis, y_axis = axes[role]
            reported_axis = y_axis if in_degrees else x_axis
            swapped = project(points[role][:, ::-1])
            projection.check_not_swapped(file, reported_axis, arrays[role][:, :2], swapped, region)
    return points if in_degrees else {}


def _check_not_degrees(
    files: Mapping[str, ColumnFile], points: Mapping[str, np.ndarray], max_radius: float
) -> None:
    """Raise if a file's x and y, its (n_rows, 2) points, may be degrees."""
    for role, file in files.items():
        # For the users file, the servers' points count only if they too may be degrees.
        compared_points = [
            other_points
            for other_points in points.values()
            if role == "server" or abs(other_points).max() <= MAX_DEGREES["longitude"]
        ]
        all_points = np.concatenate([points[role], *compared_points])
        projection.check_not_degrees(file, all_points, max_radius)


def _drop_outliers(servers: np.ndarray) -> np.ndarray:
    """Return the rows of servers (n_servers, 3) that are near their median position."""
    positions = servers[:, :2]
    distances = np.hypot(*(positions - np.median(positions, axis=0)).T)
    max_distance = OUTLIER_DISTANCE_FACTOR * np.median(distances) + projection.MAX_LOCAL_DISTANCE
    return servers[distances <= max_distance]
