"""Reads the servers and users files into arrays."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from edgegym.validation import check_choice, check_number, validate_table
from eua_gym.core.instance import (
    MAX_RESOURCES,
    MAX_SERVERS,
    MAX_USERS,
    RADIUS_COLUMN,
    SERVER_COLUMNS,
    STANDARD_RESOURCES,
    USER_COLUMNS,
    Instance,
)
from eua_gym.io import projection, reports
from eua_gym.io.columns import ColumnFile
from eua_gym.io.units import get_conversion_factor

DEFAULT_RADIUS = 150.0
DEFAULT_AMOUNTS = {"server": (35.0, 35.0, 35.0, 35.0), "user": (2.0, 3.0, 3.0, 4.0)}
AMOUNT_OPTIONS = {"server": "capacity", "user": "demand"}
type Amounts = float | Sequence[float] | None


@dataclass
class Tables:
    """What read_tables returns.

    Args:
        servers: (n_servers, 3 + R) x, y and radius in meters, then capacities.
        users: (n_users, 2 + R) x and y in meters, then demands; or None.
        server_ids: The id of each server.
        user_ids: The id of each user.
        resource_names: The R names.
        server_costs: (n_servers,) the cost column, or None.
        degrees: (n_rows, 2) longitude and latitude by role, "server" or "user", if files had them.
        defaults_applied: Descriptions of the values that the files did not give.
        unread_columns: The columns that were not read.
    """

    servers: np.ndarray
    users: Any
    server_ids: list[str] = field(default_factory=list)
    user_ids: list[str] = field(default_factory=list)
    resource_names: tuple[str, ...] = STANDARD_RESOURCES
    server_costs: np.ndarray | None = None
    degrees: dict[str, np.ndarray] = field(default_factory=dict)
    defaults_applied: list[str] = field(default_factory=list)
    unread_columns: list[str] = field(default_factory=list)

    def instance(self) -> Instance:
        """Return the users and servers as an instance."""
        return Instance(self.users, self.servers, self.server_costs)

    def write_allocation(self, path: str | Path, allocation: np.ndarray) -> None:
        """Write a row per user with its server and distance, or the reason that it is unserved.

        Args:
            path: A .csv, .xlsx or .geojson file.
            allocation: (n_users,) a server index per user; -1 is the cloud.
        """
        reports.write_allocation(self, Path(path), np.asarray(allocation))

    def write_server_report(self, path: str | Path, allocation: np.ndarray) -> None:
        """Write a row per server with its load and its limiting resource.

        Args:
            path: A .csv, .xlsx or .geojson file.
            allocation: (n_users,) a server index per user; -1 is the cloud.
        """
        reports.write_server_report(self, Path(path), np.asarray(allocation))

    def read_previous(self, path: str | Path) -> np.ndarray:
        """Return the (n_users,) server index of each user in an earlier allocation file.

        It is -1 for a user that is new or was unserved, and -2 if its server no longer exists.

        Args:
            path: A .csv or .xlsx file with the columns user and server.
        """
        return reports.read_previous(self, Path(path))


def read_tables(
    servers: Any,
    users: Any = None,
    *,
    radius: float | None = None,
    capacity: Amounts = None,
    demand: Amounts = None,
    decimal: str | None = None,
    coordinates: str | None = None,
    columns: Mapping[str, str] | None = None,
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
        columns: Maps a column title to its meaning, such as "cpu" or "radius", or to "ignore".

    Raises:
        TableError: A file is invalid or ambiguous. The message names the file, row and column.
    """
    mapping = normalize_mapping(columns)
    check_choice("decimal", decimal, (None, ".", ","))
    sources: dict[str, Any] = {}
    for role, source, names, limit in (
        ("server", servers, SERVER_COLUMNS, MAX_SERVERS),
        ("user", users, USER_COLUMNS, MAX_USERS),
    ):
        if isinstance(source, str | os.PathLike):
            sources[role] = ColumnFile.read(Path(source), role, limit, mapping, decimal)
        elif source is not None or role == "server":
            sources[role] = validate_table(f"{role}s", source, names, limit)
    return build_tables(sources, radius, capacity, demand, coordinates, mapping)


def normalize_mapping(columns: Mapping[str, str] | None) -> dict[str, str]:
    return {title.strip().lower(): name for title, name in (columns or {}).items()}


def build_tables(
    sources: dict[str, Any],
    radius: float | None,
    capacity: Amounts,
    demand: Amounts,
    coordinates: str | None,
    mapping: Mapping[str, str],
    read_user_ids: bool = True,
) -> Tables:
    """Assemble Tables from a ColumnFile or a validated array per role."""
    check_choice("coordinates", coordinates, (None, "degrees", "meters"))
    files = {role: file for role, file in sources.items() if isinstance(file, ColumnFile)}
    titles = {column.title.lower() for file in files.values() for column in file.columns}
    for title in mapping.keys() - titles:
        raise ValueError(f"--column maps {title!r}, but no file has a column with that title")
    tables = Tables(sources["server"], sources.get("user"))
    is_radius_defaulted = radius is None and "server" in files
    if "server" in files:
        is_radius_defaulted &= not files["server"].has_columns("radius")
    radii = _read_radii(tables, files.get("server"), radius)
    amounts = _read_resources(tables, files, {"server": capacity, "user": demand})
    for role, values in amounts.items():
        prefix = [0, 0, radii] if role == "server" else [0, 0]
        setattr(tables, f"{role}s", np.column_stack(np.broadcast_arrays(*prefix, *values)))
    _read_positions(tables, files, coordinates, has_array=len(files) < len(sources))
    if "server" in files and (column := files["server"].find_column("cost")):
        tables.server_costs = files["server"].read_values(column)

    for role, source in sources.items():
        ids = [str(index) for index in range(len(getattr(tables, f"{role}s")))]
        if role in files:
            source.check_unread_columns(is_radius_defaulted and role == "server")
            if role == "server" or read_user_ids:
                ids, inferred_title = source.read_ids()
                if inferred_title:
                    tables.defaults_applied.append(f"{role} ids are in {inferred_title!r}")
            name = source.sheet.path.name
            tables.unread_columns += [f"{title} ({name})" for title in source.list_unread_titles()]
        setattr(tables, f"{role}_ids", ids)
    return tables


def _read_radii(tables: Tables, file: ColumnFile | None, radius: float | None) -> Any:
    column = file.find_column("radius") if file else None
    if radius is not None:
        check_number("radius", radius)
        if file is None:
            raise ValueError("radius has no effect, as the servers array has radii")
        if column:
            problem = "--radius has no effect beside this column"
            raise file.make_mapping_error(problem, column, "NAME")
    if file is None:
        return tables.servers[:, RADIUS_COLUMN]
    if column:
        return file.read_length(column)
    radius = DEFAULT_RADIUS if radius is None else radius
    tables.defaults_applied.append(f"server radius {radius:g} m")
    return float(radius)


def _broadcast_amounts(name: str, amounts: Any) -> dict[str, float]:
    if np.size(amounts) not in (1, len(STANDARD_RESOURCES)):
        raise ValueError(f"{name} must be one number or four ({', '.join(STANDARD_RESOURCES)})")
    for amount in np.ravel(amounts).tolist():
        check_number(name, amount)
    return dict(zip(STANDARD_RESOURCES, np.full(4, amounts, float).tolist(), strict=True))


def _select_resources(files: dict[str, ColumnFile], has_option: bool) -> dict[str, bool]:
    """Return the resource names, each with whether it is a limit."""
    given = [
        name for name in STANDARD_RESOURCES if any(f.has_columns(name) for f in files.values())
    ]
    custom = []
    if len(files) == 2:
        user_names = files["user"].list_custom_resource_names()
        custom = [
            name for name in files["server"].list_custom_resource_names() if name in user_names
        ]
    if len(files) < 2 or has_option or not (given or custom):
        return dict.fromkeys((*STANDARD_RESOURCES, *custom), True)
    if custom:
        return dict.fromkeys((*given, *custom), True)
    return {name: name in given for name in STANDARD_RESOURCES}


def _read_resources(
    tables: Tables, files: dict[str, ColumnFile], options: dict[str, Amounts]
) -> dict[str, list[np.ndarray]]:
    """Return the R columns of each file, and set tables.resource_names."""
    defaults = {}
    for role, option in options.items():
        name = AMOUNT_OPTIONS[role]
        defaults[role] = _broadcast_amounts(
            name, DEFAULT_AMOUNTS[role] if option is None else option
        )
        if option is not None and (
            role not in files or files[role].has_columns(*STANDARD_RESOURCES)
        ):
            raise ValueError(
                f"--{name} has no effect: it fills in columns that a {role}s file lacks"
            )
    resources = _select_resources(files, any(option is not None for option in options.values()))
    if len(resources) > MAX_RESOURCES:
        raise ValueError(
            f"the files have {len(resources)} resources ({', '.join(resources)}), and the limit is "
            f"{MAX_RESOURCES}; skip a column with --column 'TITLE=ignore'"
        )
    tables.resource_names = tuple(resources)
    amounts: dict[str, list[np.ndarray]] = {role: [] for role in files}
    for name, is_limit in resources.items():
        if not is_limit:
            tables.defaults_applied.append(f"{name} is no limit, as neither file has it")
        elif name not in STANDARD_RESOURCES:
            tables.defaults_applied.append(f"{name} is a resource, as both files have it")
        for role, file in files.items():
            if column := file.find_column(name):
                amounts[role].append(file.read_values(column))
                continue
            amounts[role].append(np.full(len(file.sheet.rows), defaults[role][name] * is_limit))
            if is_limit:
                tables.defaults_applied.append(f"{role} {name} {defaults[role][name]:g}")
        if len(files) == 2:
            amounts["user"][-1] *= _get_demand_factor(tables, files, name)
    return amounts


def _get_demand_factor(tables: Tables, files: dict[str, ColumnFile], name: str) -> float:
    """Return the factor from the users file's unit of a resource to the servers file's."""
    capacity, demand = files["server"].find_column(name), files["user"].find_column(name)
    if not (capacity and demand):
        return 1.0
    factor = get_conversion_factor(demand.unit, capacity.unit, is_memory=name != "bandwidth")
    if factor is None:
        raise files["user"].sheet.make_error(
            f"the unit is {demand.unit!r}, but {files['server'].sheet.path} has it in "
            f"{capacity.unit!r}, and the conversion is unknown or ambiguous; use one unit in both",
            demand.position,
        )
    if factor != 1:
        tables.defaults_applied.append(f"1 {demand.unit} of {name} is {factor:g} {capacity.unit}")
    elif bool(demand.unit) != bool(capacity.unit):
        tables.defaults_applied.append(f"{name} is in {demand.unit or capacity.unit} in both files")
    return factor


def _read_positions(
    tables: Tables, files: dict[str, ColumnFile], coordinates: str | None, has_array: bool
) -> None:
    if not files:
        return
    names, in_degrees = projection.select_axes(list(files.values()), coordinates, has_array)
    axes = dict(zip(files, names, strict=True))
    points = {role: file.read_points(axes[role], in_degrees) for role, file in files.items()}
    project: Any = np.asarray
    radii = tables.servers[:, RADIUS_COLUMN].copy()
    if in_degrees:
        plane = projection.Projection(points["server"])
        tables.degrees, project = points, plane.project
        tables.servers[:, RADIUS_COLUMN] = plane.scale_radii(radii)
    elif coordinates is None:
        for role, file in files.items():
            # The other file's points count only if they too may be degrees.
            others = [p for p in points.values() if abs(p).max() <= 180 or role == "server"]
            projection.check_not_degrees(file, np.concatenate([points[role], *others]), radii.max())
    for role in files:
        getattr(tables, f"{role}s")[:, :2] = project(points[role])

    # Outliers must not widen the region that each row is compared with.
    servers = np.column_stack([tables.servers[:, :2], radii])
    offsets = np.hypot(*(servers[:, :2] - np.median(servers[:, :2], axis=0)).T)
    central = servers[offsets <= 10 * np.median(offsets) + projection.MAX_LOCAL_DISTANCE]
    for role, file in files.items():
        if role == "user" or in_degrees:
            region = central if role == "server" else servers
            own, swapped = getattr(tables, f"{role}s")[:, :2], project(points[role][:, ::-1])
            projection.check_not_swapped(file, axes[role][in_degrees], own, swapped, region)
