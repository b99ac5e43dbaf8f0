"""Reads the servers and users files into arrays."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from edgegym.text import format_count
from edgegym.validation import check_positive, validate_table
from eua_gym.core.instance import (
    MAX_SERVERS,
    MAX_USERS,
    SERVER_COLUMNS,
    STANDARD_RESOURCES,
    USER_COLUMNS,
    Instance,
)
from eua_gym.core.outage import Outage
from eua_gym.core.planning_limits import PlanningLimits
from eua_gym.io import reports
from eua_gym.io.columns import ZERO_POSITION_MARGIN, ColumnFile
from eua_gym.io.features import FeatureTitles, read_features, select_features
from eua_gym.io.geometry import read_positions, read_radii
from eua_gym.io.ids import read_ids
from eua_gym.io.limits import read_limits
from eua_gym.io.opening import Header, InputFile, open_files
from eua_gym.io.previous import PreviousAllocation, match_previous
from eua_gym.io.qualifiers import check_value_qualifiers
from eua_gym.io.rents import read_rents
from eua_gym.io.resources import Amounts, check_unread_limits, read_resources


@dataclass
class Tables:
    """What read_tables and read_log return.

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
        cost_title: The title of the cost column, or None.
        time_format: For a log, the format in which its times were read.
        first_time: For a log, its earliest time as it was read, with the cell's text and row.
        last_time: The same for its latest time.
        user_features: (n_users, A) the columns that the option user_features names, or None.
        server_features: (n_servers, B), likewise.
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
    cost_title: str | None = None
    time_format: str | None = None
    first_time: str | None = None
    last_time: str | None = None
    user_features: np.ndarray | None = None
    server_features: np.ndarray | None = None

    def instance(self) -> Instance:
        """Return the users and servers as an instance, with their limits and features."""
        return Instance(
            self.users,  # type: ignore[arg-type]  # Instance raises ValueError for None.
            self.servers,
            self.server_costs,
            priorities=self.priorities,
            max_distances=self.max_distances,
            is_down=self.is_down,
            max_load=self.max_load,
            user_features=self.user_features,
            server_features=self.server_features,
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
    header: Header = None,
    max_load: float = 1.0,
    user_features: FeatureTitles = None,
    server_features: FeatureTitles = None,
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
            A key such as "servers:id" applies to one file.
        header: The titles of the one file that has no header, as a list or separated by commas;
            or a dict of those by file, "servers" or "users".
        max_load: The usable fraction of every capacity, above 0 and at most 1.
        user_features: The titles of the users file's columns that become features, in order.
        server_features: The same for the servers file.

    Raises:
        TableError: A file is invalid or ambiguous. The message names the file, row and column.
    """
    check_positive("max_load", max_load, 1)
    inputs = []
    arrays = {}

    def add_source(role: str, source: object, array_columns: tuple[str, ...], limit: int) -> None:
        if isinstance(source, str | os.PathLike):
            inputs.append(InputFile(Path(source), role, (f"{role}s",), limit))
        else:
            arrays[role] = validate_table(f"{role}s", source, array_columns, limit)

    add_source("server", servers, SERVER_COLUMNS, MAX_SERVERS)
    if users is not None:
        add_source("user", users, USER_COLUMNS, MAX_USERS)
    files = open_files(
        inputs, columns=columns, header=header, decimal=decimal, coordinates=coordinates
    )
    select_features(files, "user", user_features)
    select_features(files, "server", server_features)
    defaults_applied: list[str] = []
    if "server" in files:
        drop_unlocated_servers(files["server"], defaults_applied)
    limits = read_limits(files, defaults_applied)
    tables = build_tables(
        files,
        arrays,
        radius=radius,
        capacity=capacity,
        demand=demand,
        coordinates=coordinates,
        limits=limits,
        defaults_applied=defaults_applied,
    )
    if "user" in tables.degrees and (zero_count := _count_unlocated_users(tables.degrees)):
        defaults_applied.append(f"{format_count(zero_count, 'user')} at 0, 0, outside all coverage")
    return replace(tables, max_load=float(max_load))


def drop_unlocated_servers(file: ColumnFile, defaults_applied: list[str]) -> None:
    """Remove the servers whose position is 0, 0 degrees, unless there are no others."""
    is_zero = file.find_zero_positions()
    if is_zero.any() and not is_zero.all():
        file.keep_rows(~is_zero)
        defaults_applied.append(f"{format_count(is_zero.sum(), 'server')} at 0, 0 skipped")


def _count_unlocated_users(degrees: Mapping[str, np.ndarray]) -> int:
    if abs(degrees["server"]).max(axis=1).min() <= ZERO_POSITION_MARGIN:
        return 0
    return int(np.count_nonzero(~degrees["user"].any(axis=1)))


def build_tables(
    files: Mapping[str, ColumnFile],
    given_arrays: Mapping[str, np.ndarray],
    *,
    radius: float | None,
    capacity: Amounts,
    demand: Amounts,
    coordinates: str | None,
    limits: PlanningLimits,
    defaults_applied: list[str],
    known_ids: Mapping[str, list[str]] | None = None,
) -> Tables:
    """Assemble Tables from a file or a validated array per role: "server", then "user" if any.

    The ids of a role in known_ids are not read. The result keeps defaults_applied, and extends it.
    """
    sources: dict[str, ColumnFile | np.ndarray] = {**files, **given_arrays}
    arrays = dict(given_arrays)
    server_file = files.get("server")
    is_radius_defaulted = (
        radius is None and server_file is not None and not server_file.has_columns("radius")
    )
    radii = read_radii(sources["server"], radius, defaults_applied)
    options = {"server": capacity, "user": demand}
    resource_names, amounts = read_resources(files, sources, options, defaults_applied)
    for role, file in files.items():
        positions = np.zeros((file.sheet.row_count, 2))  # read_positions fills them in.
        geometry = [positions, radii] if role == "server" else [positions]
        arrays[role] = np.column_stack([*geometry, *amounts.pop(role)])
    degrees = {}
    if files:
        has_array = bool(given_arrays)
        degrees = read_positions(arrays, limits.max_distances, files, coordinates, has_array)
    server_costs = None
    cost_title = None
    if server_file is not None and (cost_column := server_file.find_column("cost")):
        server_costs = read_rents(server_file, cost_column)
        cost_title = cost_column.title
    # After the radii and the resources, which are found among the unread columns.
    user_features = read_features(files.get("user"))
    server_features = read_features(server_file)

    ids = dict(known_ids or {})
    unread_columns = []
    for role, file in files.items():
        if is_radius_defaulted and role == "server":
            _check_no_radius_column(file)
        check_value_qualifiers(file, has_rents=role == "server" and server_costs is not None)
        check_unread_limits(role, files, resource_names)
        if role not in ids:
            file_ids, inferred_title = read_ids(file)
            if file_ids is not None:
                ids[role] = file_ids
            if inferred_title:
                defaults_applied.append(f"{role} ids are in {inferred_title!r}")
        if file.split_axes is not None:
            title = file.list_axis_columns()[0].title
            defaults_applied.append(f"{title!r} has {', then '.join(file.split_axes)}")
        filename = file.sheet.path.name
        unread_columns += [f"{title} ({filename})" for title in file.list_unread_titles()]
    sources_without_ids = {
        role: str(files[role].sheet.path) if role in files else f"the {role}s array"
        for role in sources
        if role not in ids
    }
    for role in sources_without_ids:
        indices = files[role].row_indices.tolist() if role in files else range(len(arrays[role]))
        ids[role] = list(map(str, indices))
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
        cost_title=cost_title,
        user_features=user_features,
        server_features=server_features,
    )


def _check_no_radius_column(file: ColumnFile) -> None:
    for column in file.list_unread_numeric_columns():
        if column.has_radius_word():
            problem = "this column may be the radius, and the file has no radius column"
            raise file.make_mapping_error(problem, column, "radius")
