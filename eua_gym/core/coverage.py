"""Which servers cover which users, found through a hashed grid and stored sparsely."""

import math
from typing import NamedTuple

import numpy as np

from edgegym.jit import inline, jit
from eua_gym.core import rules

MAX_PAIRS = 50_000_000

# The released ids sample users from the grid's cells, so its geometry must not change.
CELL_SIZE_IN_RADII = 0.5  # Relative to the root mean square of the servers' radii.
MAX_CELLS_PER_SERVER = 40  # A bound on the mean, which follows from CELL_SIZE_IN_RADII.
MIN_RELATIVE_CELL_SIZE = 1e-12  # Relative to the largest coordinate.
MIN_COORDINATE_SCALE = 1e-100  # Keeps the cell size positive if all values are 0.
BOX_MARGIN_IN_CELLS = 1e-2  # Widens a server's bounding box against rounding.
MAX_CELL_INDEX = 1e15
COLUMN_HASH_FACTOR = 73856093
ROW_HASH_FACTOR = 19349663
DUPLICATE_ENTRY = -1


class Coverage(NamedTuple):
    """A CSR matrix: user u's servers are server_indices[indptr[u]:indptr[u + 1]], ascending."""

    indptr: np.ndarray  # (n_users + 1,)
    server_indices: np.ndarray  # (n_pairs,)

    def get_user_indices(self) -> np.ndarray:
        """Return the (n_pairs,) user of each pair."""
        return np.repeat(np.arange(len(self.indptr) - 1), np.diff(self.indptr))


class Grid(NamedTuple):
    """A spatial hash: each bucket lists the servers whose bounding boxes touch its cells."""

    cell_size: float
    cells: np.ndarray  # (n_entries, 3) column, row, server
    indptr: np.ndarray  # (n_buckets + 1,)
    servers: np.ndarray  # (n_entries,) by bucket; DUPLICATE_ENTRY replaces a repeated server


@inline
def _hash_cell(column: int, row: int, n_buckets: int) -> int:
    """Return the cell's bucket. n_buckets must be a power of 2."""
    return (column * COLUMN_HASH_FACTOR + row * ROW_HASH_FACTOR) & (n_buckets - 1)


@inline
def _get_cell(coordinate: float, cell_size: float) -> int:
    position = max(-MAX_CELL_INDEX, min(MAX_CELL_INDEX, coordinate / cell_size))
    return int(math.floor(position))  # noqa: RUF046


@inline
def find_bucket(x: float, y: float, cell_size: float, n_buckets: int) -> int:
    """Return the grid bucket that lists every server that may cover the point."""
    return _hash_cell(_get_cell(x, cell_size), _get_cell(y, cell_size), n_buckets)


@inline
def is_within_distance(
    servers: np.ndarray, server: int, x: float, y: float, max_distance: float
) -> bool:
    """Return whether the point is at most max_distance, which may be inf, from the server."""
    return rules.compute_squared_distance(servers, server, x, y) <= max_distance * max_distance


@inline
def _compute_cell_size(servers: np.ndarray) -> float:
    squared_radii = 0.0
    max_coordinate = MIN_COORDINATE_SCALE
    for server in range(len(servers)):
        squared_radii += servers[server, rules.RADIUS_COLUMN] ** 2
        max_coordinate = max(max_coordinate, abs(servers[server, 0]), abs(servers[server, 1]))
    rms_radius = np.sqrt(squared_radii / len(servers))
    return max(CELL_SIZE_IN_RADII * rms_radius, max_coordinate * MIN_RELATIVE_CELL_SIZE)


@jit
def _list_cells(servers: np.ndarray) -> tuple[float, np.ndarray]:
    """Return a Grid's cell_size and cells, which are those of each server's bounding box."""
    cell_size = _compute_cell_size(servers)
    cells = np.empty((MAX_CELLS_PER_SERVER * len(servers), 3), np.int64)
    n_entries = 0
    for server in range(len(servers)):
        x = servers[server, 0]
        y = servers[server, 1]
        extent = servers[server, rules.RADIUS_COLUMN] + cell_size * BOX_MARGIN_IN_CELLS
        first_column = _get_cell(x - extent, cell_size)
        last_column = _get_cell(x + extent, cell_size)
        first_row = _get_cell(y - extent, cell_size)
        last_row = _get_cell(y + extent, cell_size)
        for column in range(first_column, last_column + 1):
            for row in range(first_row, last_row + 1):
                cells[n_entries, 0] = column
                cells[n_entries, 1] = row
                cells[n_entries, 2] = server
                n_entries += 1
    return cell_size, cells[:n_entries]


@jit
def _sort_into_buckets(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a Grid's indptr and servers, by a counting sort of cells (n_entries, 3)."""
    n_entries = len(cells)
    n_buckets = 1
    while n_buckets < n_entries:
        n_buckets *= 2
    indptr = np.zeros(n_buckets + 1, np.int64)
    for entry in range(n_entries):
        indptr[_hash_cell(cells[entry, 0], cells[entry, 1], n_buckets)] += 1
    for bucket in range(n_buckets):
        indptr[bucket + 1] += indptr[bucket]

    # Filling each bucket backward moves indptr from the bucket's end to its start.
    bucket_servers = np.empty(n_entries, np.int32)
    last_server = np.full(n_buckets, -1, np.int32)
    for entry in range(n_entries - 1, -1, -1):
        bucket = _hash_cell(cells[entry, 0], cells[entry, 1], n_buckets)
        server = cells[entry, 2]
        is_duplicate = last_server[bucket] == server
        indptr[bucket] -= 1
        bucket_servers[indptr[bucket]] = DUPLICATE_ENTRY if is_duplicate else server
        last_server[bucket] = server
    return indptr, bucket_servers


@jit
def _find_pairs(
    points: np.ndarray,
    servers: np.ndarray,
    cell_size: float,
    bucket_indptr: np.ndarray,
    bucket_servers: np.ndarray,
    max_distances: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Coverage fields of points (n_users, 2 or more). Stop after MAX_PAIRS pairs.

    max_distances is (n_users,). For None, Numba compiles the kernel without that check.
    """
    n_buckets = len(bucket_indptr) - 1
    bucket_indices = np.empty(len(points), np.int64)
    n_candidates = 0
    for user in range(len(points)):
        bucket = find_bucket(points[user, 0], points[user, 1], cell_size, n_buckets)
        bucket_indices[user] = bucket
        n_candidates += bucket_indptr[bucket + 1] - bucket_indptr[bucket]

    indptr = np.zeros(len(points) + 1, np.int64)
    server_indices = np.empty(min(n_candidates, MAX_PAIRS) + len(servers) + 1, np.int32)
    n_pairs = 0
    for user in range(len(points)):
        bucket = bucket_indices[user]
        x = points[user, 0]
        y = points[user, 1]
        for entry in range(bucket_indptr[bucket], bucket_indptr[bucket + 1]):
            server = bucket_servers[entry]
            # The next entry overwrites a server that is not counted, which avoids a branch.
            server_indices[n_pairs] = server
            is_pair = (server != DUPLICATE_ENTRY) & rules.is_covered(servers, server, x, y)
            if max_distances is not None:
                is_pair &= is_within_distance(servers, server, x, y, max_distances[user])
            n_pairs += is_pair
        indptr[user + 1] = n_pairs
        if n_pairs > MAX_PAIRS:
            break
    return indptr, server_indices[:n_pairs]


def build_grid(servers: np.ndarray) -> Grid:
    """Build the spatial hash of servers (n_servers, 3 + R)."""
    cell_size, cells = _list_cells(servers)
    return Grid(cell_size, cells, *_sort_into_buckets(cells))


def exclude_servers(grid: Grid, is_excluded: np.ndarray) -> Grid:
    """Return a grid without the servers for which is_excluded (n_servers,) is true."""
    # A search skips DUPLICATE_ENTRY, and np.where keeps it whatever is_excluded[-1] holds.
    return grid._replace(
        cells=grid.cells[~is_excluded[grid.cells[:, 2]]],
        servers=np.where(is_excluded[grid.servers], DUPLICATE_ENTRY, grid.servers),
    )


def find_coverage(
    users: np.ndarray, servers: np.ndarray, grid: Grid, max_distances: np.ndarray | None = None
) -> Coverage:
    """Find the servers (n_servers, 3 + R), hashed in grid, that cover users (n_users, 2 + R).

    A server beyond a user's entry of max_distances (n_users,) does not cover that user.
    """
    indptr, server_indices = _find_pairs(
        users, servers, grid.cell_size, grid.indptr, grid.servers, max_distances
    )
    if len(server_indices) > MAX_PAIRS:
        raise ValueError(
            f"more than {MAX_PAIRS:,} user-server pairs are in range, which is the limit; "
            "check the units of the radii, or split the region"
        )
    return Coverage(indptr, server_indices)


@jit
def reorder_users(
    indptr: np.ndarray, servers: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Coverage fields of the users in order (n_selected,), without repeats."""
    new_indptr = np.zeros(len(order) + 1, np.int64)
    new_servers = np.empty(len(servers), np.int32)
    n_pairs = 0
    for position, user in enumerate(order):
        for pair in range(indptr[user], indptr[user + 1]):
            new_servers[n_pairs] = servers[pair]
            n_pairs += 1
        new_indptr[position + 1] = n_pairs
    return new_indptr, new_servers[:n_pairs]


def argsort_by_server(servers: np.ndarray, n_servers: int) -> np.ndarray:
    """Return the stable order of servers (n_pairs,). NumPy radix-sorts short keys."""
    return servers.astype(np.min_scalar_type(n_servers)).argsort(kind="stable")


def transpose_coverage(
    coverage: Coverage, n_servers: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return indptr (n_servers + 1,), user indices and pair indices (n_pairs,), by server."""
    pair_indices = argsort_by_server(coverage.server_indices, n_servers)
    pair_counts = np.bincount(coverage.server_indices, minlength=n_servers)
    indptr = np.append(0, pair_counts.cumsum())
    user_indices = coverage.get_user_indices()[pair_indices].astype(np.int32)
    return indptr, user_indices, pair_indices
