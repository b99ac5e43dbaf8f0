"""Maps degrees to a plane, and detects coordinates that are mislabeled or swapped."""

from collections.abc import Callable, Sequence

import numpy as np

from eua_gym.core.instance import RADIUS_COLUMN
from eua_gym.io.columns import MAX_DEGREES, ColumnFile
from eua_gym.io.positions import DEGREE_AXES, PLANE_AXES

EARTH_RADIUS = 6_371_000
# Within this distance of the center, the equidistant projection errs by under 0.005%.
MAX_LOCAL_DISTANCE = 100_000
# A point near the center's antipode projects to infinity. These bounds keep it finite.
MAX_COORDINATE = 1e14
MAX_SCALE = 1e6
# The point along a radius whose scale stands for the mean. Above 0.5, discs err on the small side.
INWARD_FRACTION = 0.55

# Coordinates that are all multiples of this step are taken to be meters.
PLANE_COORDINATE_STEP = 0.25
MIN_RADIUS_IN_METERS = 50  # A radius this large beside many decimals suggests degrees.
MIN_SWAPPED_DISTANCE_IN_RADII = 100


class Projection:
    """A plane around servers (n_servers, 2), in degrees, on which coverage equals the ellipsoid's.

    A region is projected equidistantly, which shortens no distance. A larger area is projected
    conformally, and each radius or distance limit is multiplied by the scale factor at its point.
    """

    def __init__(self, servers: np.ndarray) -> None:
        import pyproj

        # Unwrap the longitudes around the first, in case the region spans the antimeridian.
        longitudes = servers[0, 0] + (servers[:, 0] - servers[0, 0] + 180) % 360 - 180
        center = {"lon_0": np.median(longitudes), "lat_0": np.median(servers[:, 1])}
        self._plane = pyproj.Proj(proj="aeqd", ellps="WGS84", **center)
        self.is_local = np.hypot(*self.project(servers).T).max() <= MAX_LOCAL_DISTANCE
        if not self.is_local:
            self._plane = pyproj.Proj(proj="stere", ellps="WGS84", **center)

    def project(self, points: np.ndarray) -> np.ndarray:
        """Return (n, 2) x and y of points (n, 2), longitude and latitude."""
        plane = np.column_stack(self._plane(points[:, 0], points[:, 1]))
        return np.nan_to_num(plane, nan=MAX_COORDINATE).clip(-MAX_COORDINATE, MAX_COORDINATE)

    def scale_radii(self, centers: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """Return finite radii (n,) in meters as lengths on the plane. centers (n, 2) is degrees."""
        if self.is_local or not len(radii):
            return radii
        factors = self._plane.get_factors(*centers.T)
        scale = np.ravel(factors.meridional_scale).clip(max=MAX_SCALE)
        # The scale falls toward the center, so use its mean along the inward radius.
        gradient = np.sqrt(np.maximum(scale - 1, 0)) / EARTH_RADIUS
        return radii * scale / (1 + INWARD_FRACTION * gradient * radii)


def compute_geodesic_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (n,) meters between first and second, both (n, 2) longitude and latitude."""
    import pyproj

    _, _, distances = pyproj.Geod(ellps="WGS84").inv(*first.T, *second.T)
    return np.ravel(distances)


def select_axes(
    files: Sequence[ColumnFile], coordinates: str | None, has_array: bool
) -> tuple[list[tuple[str, str]], bool]:
    """Return the coordinate columns of each file, and whether they are in degrees."""
    has_degrees = [file.has_columns(*DEGREE_AXES) for file in files]
    if not has_array and (coordinates == "degrees" or (coordinates is None and all(has_degrees))):
        return [DEGREE_AXES if flag else PLANE_AXES for flag in has_degrees], True
    if coordinates == "degrees":
        raise ValueError("coordinates='degrees' requires files, as arrays are in meters")
    for file in files:
        if not file.has_columns(*PLANE_AXES):
            column = file.find_column("latitude")
            assert column is not None
            others = [str(other.sheet.path) for other in files if other is not file] or ["an array"]
            problem = f"this file is in degrees, but {others[0]} is in meters (x and y)"
            if coordinates == "meters":
                problem = "this file is in degrees, but --coordinates is meters"
            raise file.make_header_error(problem, column)
    return [PLANE_AXES] * len(files), False


def check_not_degrees(file: ColumnFile, points: np.ndarray, max_radius: float) -> None:
    """Raise if points (n, 2), from the x and y columns of all files, may be degrees."""
    column = file.find_column("x")
    assert column is not None
    smaller_bound, larger_bound = np.sort(abs(points).max(axis=0))
    is_in_range = (
        smaller_bound <= MAX_DEGREES["latitude"] and larger_bound <= MAX_DEGREES["longitude"]
    )
    if column.unit or not is_in_range or not (points % PLANE_COORDINATE_STEP).any():
        return
    spread = np.ptp(points, axis=0).max()
    hundredths = points * 100
    has_many_decimals = (abs(hundredths - hundredths.round()) > 1e-6).any()
    if max_radius > spread or (has_many_decimals and max_radius >= MIN_RADIUS_IN_METERS):
        raise file.get_cells(column).make_error(
            "x and y look like degrees, and would be read as meters; pass --coordinates degrees "
            "(x is the longitude) or --coordinates meters (in Python: coordinates=)",
            0,
        )


def check_not_swapped(
    file: ColumnFile,
    axis: str,
    points: np.ndarray,
    project_swapped: Callable[[np.ndarray], np.ndarray],
    servers: np.ndarray,
    advice: str,
) -> None:
    """Raise for a row that is far from servers (n, 3 + R) but near them with its axes swapped.

    points is (n_rows, 2), on the plane. project_swapped returns those of an (n_rows,) mask with
    their axes exchanged. advice applies if all rows are swapped.
    """
    column = file.find_column(axis)
    assert column is not None
    low = servers[:, :2].min(axis=0)
    high = servers[:, :2].max(axis=0)
    radius = servers[:, RADIUS_COLUMN].max()

    def compute_box_distances(rows: np.ndarray) -> np.ndarray:
        """Return the largest distance along an axis from each row to the servers' bounding box."""
        return np.maximum(low - rows, rows - high).max(axis=1)

    far_distance = MIN_SWAPPED_DISTANCE_IN_RADII * radius + (high - low).max()
    is_far = compute_box_distances(points) > far_distance
    is_swapped = is_far.copy()
    is_swapped[is_far] = compute_box_distances(project_swapped(is_far)) <= radius
    problem = "the coordinates seem swapped: only with its axes exchanged is this row near a server"
    is_whole_file = is_far.all()
    file.get_cells(column).check_rows(is_swapped, problem, advice if is_whole_file else "")
