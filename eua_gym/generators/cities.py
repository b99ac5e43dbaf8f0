"""The two cities' sites, and the paper's recipe for turning sites into servers."""

import hashlib
import os
from pathlib import Path

import numpy as np

SITE_FILENAME = "site-optus-melbCBD.csv"
SITE_SHA256 = "c1031a8ff0f110e179beeabfaea53d42c15f30b0daf6c6522e8f17789c3979fb"
SITE_URL = (
    "https://raw.githubusercontent.com/swinedge/eua-dataset/"
    f"61238e00a6f01019c8a6ba1619675337a879a3d4/edge-servers/{SITE_FILENAME}"
)


def generate_builtin_sites() -> np.ndarray:
    """Return (125, 2) synthetic sites as dense as central Melbourne's: 85 uniform, 40 clustered."""
    rng = np.random.RandomState(4455)  # This stream is stable across NumPy versions.
    scattered = rng.uniform((0, 0), (2263, 768), (85, 2))
    neighbors = scattered[rng.randint(85, size=40)] + rng.normal(0, 35, (40, 2))
    sites = np.concatenate([scattered, neighbors])
    return sites - sites.min(axis=0)


def fetch_melbourne_site_file() -> Path:
    """Return the site file in EUA_DATA_DIR if that is set, else in the cache, downloaded once."""
    if directory := os.environ.get("EUA_DATA_DIR"):
        path = Path(directory) / SITE_FILENAME
        if not path.is_file():
            raise FileNotFoundError(
                f"EUA_DATA_DIR is {directory}, which has no {SITE_FILENAME}. Save {SITE_URL} there."
            )
        # Accept both line endings, because Git on Windows converts them.
        content = path.read_bytes().replace(b"\r\n", b"\n")
        encodings = (content, content.replace(b"\n", b"\r\n"))
        if all(hashlib.sha256(encoding).hexdigest() != SITE_SHA256 for encoding in encodings):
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
    earth_radius = 6_381_372
    x = earth_radius * longitude
    y = -(np.pi * earth_radius / 4.6) * 1.25 * np.log(np.tan(np.pi / 4 + 0.4 * latitude))
    rotated = (x + 1j * y) * np.exp(1j * np.radians(13))
    sites = np.column_stack([rotated.real - rotated.imag * np.tan(np.radians(15)), rotated.imag])
    return sites - sites.min(axis=0)


def generate_servers(sites: np.ndarray, fraction: float, capacity_mean: float) -> np.ndarray:
    """Return (n_servers, 7) servers on the sites (n_sites, 2) in the left fraction of the city."""
    selected = sites[sites[:, 0] <= fraction * sites[:, 0].max()]
    rng = np.random.RandomState(42)
    radii = rng.uniform(100, 150, len(selected))
    capacities = rng.normal(capacity_mean, 10, (len(selected), 4)).clip(min=0)
    return np.column_stack([selected - selected.min(axis=0) + 150, radii, capacities])


def generate_default_servers() -> np.ndarray:
    """Return the (65, 7) servers of EUA-v0."""
    return generate_servers(generate_builtin_sites(), 0.5, 35)
