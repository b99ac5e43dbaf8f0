"""Reads the radii and the positions of the servers and users files, onto one plane."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from edgegym.validation import check_number
from eua_gym.core.instance import (
    RADIUS_COLUMN,
)
from eua_gym.io import projection
from eua_gym.io.columns import MAX_DEGREES, ColumnFile
from eua_gym.io.titles import IGNORE

DEFAULT_RADIUS = 150.0
# A server is an outlier beyond this many median distances from the median, plus a local region.
OUTLIER_DISTANCE_FACTOR = 10


def read_radii(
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
            advice = f"remove it, or pass {source.format_option(column, IGNORE)}"
            raise source.make_header_error(f"{problem}; {advice}", column)
        return source.read_length(column)
    radius = DEFAULT_RADIUS if radius is None else radius
    defaults_applied.append(f"server radius {radius:g} m")
    return np.full(source.sheet.row_count, float(radius))


def read_positions(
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

    def project_swapped_rows(file_points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return project(file_points[rows, ::-1])

    servers = np.column_stack([arrays["server"][:, :2], radii])
    for role, file in files.items():
        if role == "user" or in_degrees:
            # Outliers must not widen the region that each server is compared with.
            region = _drop_outliers(servers) if role == "server" else servers
            x_axis, y_axis = axes[role]
            reported_axis = y_axis if in_degrees else x_axis
            project_swapped = partial(project_swapped_rows, points[role])
            options = [
                files[other].format_swap_option(axes[other]) for other in reversed(list(files))
            ]
            advice = "exchange those of the file that is wrong, with " + " or with ".join(options)
            plane_points = arrays[role][:, :2]
            projection.check_not_swapped(
                file, reported_axis, plane_points, project_swapped, region, advice
            )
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
