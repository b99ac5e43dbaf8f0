"""Which servers cover which users, found through a hashed grid and stored sparsely."""

import math
from typing import NamedTuple

import numpy as np

from edgegym.jit import inline, jit
from eua_gym.core import rules

MAX_PAIRS = 50_000_000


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
    servers: np.ndarray  # (n_entries,) by bucket; -1 replaces a duplicate


@inline
def _hash_cell(column: int, row: int, n_buckets: int) -> int:
    return (column * 73856093 + row * 19349663) & (n_buckets - 1)


@inline
def _get_cell(coordinate: float, cell_size: float) -> int:
    return int(math.floor(max(-1e15, min(1e15, coordinate / cell_size))))  # noqa: RUF046


@inline
def find_bucket(x: float, y: float, cell_size: float, n_buckets: int) -> int:
    """Return the grid bucket that lists every server that may cover the point."""
    return _hash_cell(_get_cell(x, cell_size), _get_cell(y, cell_size), n_buckets)


@jit
def _build_grid(servers: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    # A cell size of half the RMS radius bounds the entries at a few dozen per server.
    squared_radii, max_coordinate = 0.0, 1e-100
    for server in range(len(servers)):
        squared_radii += servers[server, 2] ** 2
        max_coordinate = max(max_coordinate, abs(servers[server, 0]), abs(servers[server, 1]))
    cell_size = max(0.5 * np.sqrt(squared_radii / len(servers)), max_coordinate * 1e-12)

    cells = np.empty((40 * len(servers), 3), np.int64)
    n_entries = 0
    for server in range(len(servers)):
        x, y, extent = servers[server, 0], servers[server, 1], servers[server, 2] + cell_size * 1e-2
        for column in range(_get_cell(x - extent, cell_size), _get_cell(x + extent, cell_size) + 1):
            for row in range(
                _get_cell(y - extent, cell_size), _get_cell(y + extent, cell_size) + 1
            ):
                cells[n_entries, 0], cells[n_entries, 1], cells[n_entries, 2] = column, row, server
                n_entries += 1

    n_buckets = 1
    while n_buckets < n_entries:
        n_buckets *= 2
    indptr = np.zeros(n_buckets + 1, np.int64)
    for entry in range(n_entries):
        indptr[_hash_cell(cells[entry, 0], cells[entry, 1], n_buckets)] += 1
    for bucket in range(n_buckets):
        indptr[bucket + 1] += indptr[bucket]
    bucket_servers = np.empty(n_entries, np.int32)
    last_server = np.full(n_buckets, -1, np.int32)
    for entry in range(n_entries - 1, -1, -1):
        bucket, server = _hash_cell(cells[entry, 0], cells[entry, 1], n_buckets), cells[entry, 2]
        indptr[bucket] -= 1
        bucket_servers[indptr[bucket]] = -1 if last_server[bucket] == server else server
        last_server[bucket] = server
    return cell_size, cells[:n_entries], indptr, bucket_servers


@jit
def _find_pairs(
    points: np.ndarray,
    servers: np.ndarray,
    cell_size: float,
    bucket_indptr: np.ndarray,
    bucket_servers: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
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
        for entry in range(
            bucket_indptr[bucket_indices[user]], bucket_indptr[bucket_indices[user] + 1]
        ):
            server = bucket_servers[entry]
            server_indices[n_pairs] = server
            n_pairs += (server >= 0) & rules.is_covered(
                servers, server, points[user, 0], points[user, 1]
            )
        indptr[user + 1] = n_pairs
        if n_pairs > MAX_PAIRS:
            break
    return indptr, server_indices[:n_pairs]


def build_grid(servers: np.ndarray) -> Grid:
    """Build the spatial hash of servers (n_servers, 3 + R)."""
    return Grid(*_build_grid(servers))


def find_coverage(users: np.ndarray, servers: np.ndarray, grid: Grid) -> Coverage:
    """Find the servers (n_servers, 3 + R), hashed in grid, that cover users (n_users, 2 + R)."""
    indptr, server_indices = _find_pairs(users, servers, grid.cell_size, grid.indptr, grid.servers)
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


def transpose_coverage(coverage: Coverage, n_servers: int) -> tuple[np.ndarray, ...]:
    """Return indptr (n_servers + 1,), user indices and pair indices (n_pairs,), by server."""
    pairs = argsort_by_server(coverage.server_indices, n_servers)
    counts = np.bincount(coverage.server_indices, minlength=n_servers)
    return np.append(0, counts.cumsum()), coverage.get_user_indices()[pairs].astype(np.int32), pairs
