"""The two cities' sites, and the paper's recipe for turning sites into servers."""

import hashlib
import os
from pathlib import Path

import numpy as np

from eua_gym.core.rules import STANDARD_RESOURCE_COUNT

SITE_FILENAME = "site-optus-melbCBD.csv"
SITE_SHA256 = "c1031a8ff0f110e179beeabfaea53d42c15f30b0daf6c6522e8f17789c3979fb"
SITE_URL = (
    "https://raw.githubusercontent.com/swinedge/eua-dataset/"
    f"61238e00a6f01019c8a6ba1619675337a879a3d4/edge-servers/{SITE_FILENAME}"
)

# The built-in city. Lengths are in meters.
SITE_SEED = 4455
CITY_SIZE = (2263, 768)
N_SCATTERED_SITES = 85
N_CLUSTERED_SITES = 40
CLUSTER_DEVIATION = 35

# The paper's map of Melbourne: a Miller projection, then a rotation and a shear.
EARTH_RADIUS = 6_381_372
MILLER_HEIGHT_DIVISOR = 4.6
ROTATION_DEGREES = 13
SHEAR_DEGREES = 15

# The paper's servers.
SERVER_SEED = 42
MIN_RADIUS = 100
MAX_RADIUS = 150
CAPACITY_DEVIATION = 10
DEFAULT_CAPACITY_MEAN = 35
DEFAULT_SERVER_FRACTION = 0.5


def generate_builtin_sites() -> np.ndarray:
    """Return (125, 2) synthetic sites as dense as central Melbourne's: 85 uniform, 40 clustered."""
    rng = np.random.RandomState(SITE_SEED)  # This stream is stable across NumPy versions.
    scattered = rng.uniform((0, 0), CITY_SIZE, (N_SCATTERED_SITES, 2))
    centers = scattered[rng.randint(N_SCATTERED_SITES, size=N_CLUSTERED_SITES)]
    clustered = centers + rng.normal(0, CLUSTER_DEVIATION, (N_CLUSTERED_SITES, 2))
    sites = np.concatenate([scattered, clustered])
    return sites - sites.min(axis=0)


def _has_site_checksum(path: Path) -> bool:
    """Accept both line endings, because Git on Windows converts them."""
    lf_content = path.read_bytes().replace(b"\r\n", b"\n")
    crlf_content = lf_content.replace(b"\n", b"\r\n")
    digests = [hashlib.sha256(content).hexdigest() for content in (lf_content, crlf_content)]
    return SITE_SHA256 in digests


def fetch_melbourne_site_file() -> Path:
    """Return the site file in EUA_DATA_DIR if that is set, else in the cache, downloaded once."""
    if directory := os.environ.get("EUA_DATA_DIR"):
        path = Path(directory) / SITE_FILENAME
        if not path.is_file():
            raise FileNotFoundError(
                f"EUA_DATA_DIR is {directory}, which has no {SITE_FILENAME}. Save {SITE_URL} there."
            )
        if not _has_site_checksum(path):
            raise ValueError(f"{path} is damaged or edited: its checksum is not that of {SITE_URL}")
        return path

    import pooch

    cache = pooch.os_cache("edgegym")
    try:
        return Path(pooch.retrieve(SITE_URL, SITE_SHA256, SITE_FILENAME, cache))
    except (OSError, ValueError) as error:
        raise FileNotFoundError(
            f"EUA-Melbourne-v0 needs {SITE_FILENAME}, and the download failed ({error}). Save "
            f"{SITE_URL} in {cache}, or in the directory EUA_DATA_DIR. EUA-v0 needs no file."
        ) from None


def load_melbourne_sites() -> np.ndarray:
    """Return (125, 2) sites in the paper's projection, which stretches distances."""
    degrees = np.loadtxt(fetch_melbourne_site_file(), delimiter=",", skiprows=1, usecols=(1, 2))
    latitude, longitude = np.radians(degrees).T
    x = EARTH_RADIUS * longitude
    y_scale = np.pi * EARTH_RADIUS / MILLER_HEIGHT_DIVISOR
    y = -y_scale * 1.25 * np.log(np.tan(np.pi / 4 + 0.4 * latitude))  # Miller's formula.
    rotated = (x + 1j * y) * np.exp(1j * np.radians(ROTATION_DEGREES))
    sheared_x = rotated.real - rotated.imag * np.tan(np.radians(SHEAR_DEGREES))
    sites = np.column_stack([sheared_x, rotated.imag])
    return sites - sites.min(axis=0)


def generate_servers(sites: np.ndarray, fraction: float, capacity_mean: float) -> np.ndarray:
    """Return (n_servers, 7) servers on the sites (n_sites, 2) in the left fraction of the city."""
    selected = sites[sites[:, 0] <= fraction * sites[:, 0].max()]
    positions = selected - selected.min(axis=0) + MAX_RADIUS  # No disc has negative coordinates.
    rng = np.random.RandomState(SERVER_SEED)
    radii = rng.uniform(MIN_RADIUS, MAX_RADIUS, len(selected))
    shape = (len(selected), STANDARD_RESOURCE_COUNT)
    capacities = rng.normal(capacity_mean, CAPACITY_DEVIATION, shape).clip(min=0)
    return np.column_stack([positions, radii, capacities])


def generate_default_servers() -> np.ndarray:
    """Return the (65, 7) servers of EUA-v0."""
    sites = generate_builtin_sites()
    return generate_servers(sites, DEFAULT_SERVER_FRACTION, DEFAULT_CAPACITY_MEAN)
