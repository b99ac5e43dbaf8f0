"""Distances between users and servers, in meters on the plane or on the WGS 84 ellipsoid."""

import numpy as np

from eua_gym.io.projection import compute_geodesic_distances

MAX_EXHAUSTIVE_PAIRS = 200_000  # Comparing these takes less time than importing scipy.spatial.


def compute_distances(first: np.ndarray, second: np.ndarray, in_degrees: bool) -> np.ndarray:
    """Return the (n,) meters between the points first and second, both (n, 2)."""
    if in_degrees:
        return compute_geodesic_distances(first, second)
    return np.hypot(*(first - second).T)


def _convert_to_geocentric(points: np.ndarray) -> np.ndarray:
    """Return the (n, 3) Cartesian coordinates of points (n, 2), longitude and latitude."""
    import pyproj

    transformer = pyproj.Transformer.from_pipeline("+proj=cart +ellps=WGS84")
    heights = np.zeros(len(points))
    return np.column_stack(transformer.transform(points[:, 0], points[:, 1], heights))


def find_nearest_sites(points: np.ndarray, sites: np.ndarray, in_degrees: bool) -> np.ndarray:
    """Return the (n,) index of the nearest of sites (n_sites, 2) for points (n, 2).

    Degrees are compared by chord length, whose order differs from that of the geodesics only
    between distances within 3 cm of each other at 100 km.
    """
    # A k-d tree cannot split equal positions, and would scan them all for each query.
    unique_sites, site_indices = np.unique(sites, axis=0, return_index=True)
    if in_degrees:
        unique_sites = _convert_to_geocentric(unique_sites)
        points = _convert_to_geocentric(points)
    if len(points) * len(unique_sites) <= MAX_EXHAUSTIVE_PAIRS:
        distances = np.linalg.norm(points[:, None] - unique_sites, axis=2)
        return site_indices[distances.argmin(axis=1)]

    from scipy.spatial import KDTree

    _, unique_indices = KDTree(unique_sites).query(points)
    return site_indices[unique_indices]
