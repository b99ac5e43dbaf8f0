"""The coordinates of a map: its positions, its bounds and its axes."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

METERS_PER_DEGREE = 111_195  # Along a great circle of the mean Earth radius.
MAX_SCALE_LATITUDE = 89  # Nearer to a pole, the scale of longitudes stays that of this latitude.
MIN_EXTENT_IN_METERS = 10
MIN_RELATIVE_EXTENT = 1e-9  # Relative to the largest coordinate, so that the bounds differ.
# An uncovered user widens the bounds only within this many extents of the sites and covered users.
MAX_OUTLIER_DISTANCE = 1
MARGIN = 0.03  # On each side, as a share of the extent.
MIN_HEIGHT_RATIO = 0.5  # The range of a map's height over its width.
MAX_HEIGHT_RATIO = 1.1
MAX_TICK_INTERVALS = 8


class Bounds(NamedTuple):
    """The visible rectangle. low and high are its (2,) corners."""

    low: np.ndarray
    high: np.ndarray

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        """Return (n,) whether each of points (n, 2) is inside."""
        return ((points >= self.low) & (points <= self.high)).all(axis=1)


def _find_central_longitude(longitudes: np.ndarray) -> float:
    """Return the middle of the shortest arc that contains longitudes (n,)."""
    ordered = np.sort(longitudes % 360)
    gaps = np.diff(ordered, append=ordered[0] + 360)
    widest = gaps.argmax()
    return float(ordered[widest] + gaps[widest] / 2 + 180)


def _wrap_longitudes(points: np.ndarray, center: float) -> np.ndarray:
    """Return points (n, 2) with their longitudes within 180 degrees of center."""
    longitudes = center + (points[:, 0] - center + 180) % 360 - 180
    return np.column_stack([longitudes, points[:, 1]])


def _format_degrees(value: float, _position: float) -> str:
    """Format a latitude, or a longitude that may lie beyond the antimeridian."""
    wrapped = 180 - (180 - value) % 360
    return f"{round(wrapped, 8):z.11g}°"


def _format_meters(value: float, _position: float) -> str:
    return f"{round(value, 6):z,.15g}"


class MapGeometry:
    """Positions in the axes' coordinates. Longitudes are continuous across the antimeridian.

    Args:
        users: (n_users, 2) x and y in meters, or longitude and latitude.
        sites: (n_servers, 2) likewise.
        radii: (n_servers,) in meters.
        in_degrees: Whether the positions are longitude and latitude.
    """

    def __init__(
        self, users: np.ndarray, sites: np.ndarray, radii: np.ndarray, in_degrees: bool
    ) -> None:
        self.in_degrees = in_degrees
        if in_degrees:
            center = _find_central_longitude(sites[:, 0])
            users = _wrap_longitudes(users, center)
            sites = _wrap_longitudes(sites, center)
        self.users = users
        self.sites = sites
        # (n_servers, 2) the radius of each coverage disc along each axis.
        self.semiaxes = radii[:, None] / self._compute_meters_per_unit(sites[:, 1])
        middle_y = (sites[:, 1].min() + sites[:, 1].max()) / 2
        # (2,) the scale of each axis at the map's center.
        self.meters_per_unit = self._compute_meters_per_unit(np.array([middle_y]))[0]

    def _compute_meters_per_unit(self, y: np.ndarray) -> np.ndarray:
        """Return the (n, 2) scale of each axis at the ordinates y (n,)."""
        scales = np.ones((len(y), 2))
        if self.in_degrees:
            latitudes = y.clip(-MAX_SCALE_LATITUDE, MAX_SCALE_LATITUDE)
            scales[:, 0] = np.cos(np.radians(latitudes))
            scales *= METERS_PER_DEGREE
        return scales

    def compute_bounds(self, is_covered: np.ndarray, include_discs: bool) -> Bounds:
        """Return bounds around the sites, the covered users, and the other users near them.

        is_covered is (n_users,). include_discs adds the coverage discs, unless they would shrink
        the rest to a point.
        """
        points = np.concatenate([self.sites, self.users[is_covered]])
        extent = self._measure_extent(points)
        if include_discs:
            max_semiaxes = extent / self.meters_per_unit if extent else np.inf
            semiaxes = np.minimum(self.semiaxes, max_semiaxes)
            points = np.concatenate([points, self.sites - semiaxes, self.sites + semiaxes])
            extent = self._measure_extent(points)

        padding = MAX_OUTLIER_DISTANCE * extent / self.meters_per_unit
        vicinity = Bounds(points.min(axis=0) - padding, points.max(axis=0) + padding)
        uncovered_users = self.users[~is_covered]
        near_users = uncovered_users[vicinity.contains_points(uncovered_users)]
        return self._enclose_points(np.concatenate([points, near_users]))

    def _measure_extent(self, points: np.ndarray) -> float:
        """Return the longer side, in meters, of the bounding box of points (n, 2)."""
        return float((np.ptp(points, axis=0) * self.meters_per_unit).max())

    def _enclose_points(self, points: np.ndarray) -> Bounds:
        """Return bounds around points (n, 2), with a margin and a height ratio in range."""
        low = points.min(axis=0)
        high = points.max(axis=0)
        center = (low + high) / 2
        min_extent = max(MIN_EXTENT_IN_METERS, MIN_RELATIVE_EXTENT * abs(center).max())
        width, height = np.maximum((high - low) * self.meters_per_unit, min_extent)
        width = max(width, height / MAX_HEIGHT_RATIO)
        height = max(height, width * MIN_HEIGHT_RATIO)
        half_size = np.array([width, height]) * (0.5 + MARGIN) / self.meters_per_unit
        return Bounds(center - half_size, center + half_size)

    def compute_height_ratio(self, bounds: Bounds) -> float:
        """Return the height of bounds over their width, both in meters."""
        width, height = (bounds.high - bounds.low) * self.meters_per_unit
        return float(height / width)

    def configure_axes(self, axes: Axes, bounds: Bounds) -> None:
        """Set the limits, labels and ticks, and the aspect at which a disc is round."""
        x_scale, y_scale = self.meters_per_unit
        axes.set_aspect(y_scale / x_scale)
        axes.set_xlim(bounds.low[0], bounds.high[0])
        axes.set_ylim(bounds.low[1], bounds.high[1])
        axes.set_xlabel("longitude" if self.in_degrees else "x (m)")
        axes.set_ylabel("latitude" if self.in_degrees else "y (m)")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(MAX_TICK_INTERVALS, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(_format_degrees if self.in_degrees else _format_meters)
