"""The paper's users: uniform over the covered area, with three demand levels."""

from typing import Any

import numpy as np

from edgegym.jit import inline, jit
from edgegym.validation import check_count
from eua_gym.core import rules
from eua_gym.core.coverage import MAX_PAIRS, Coverage, build_grid, find_bucket, find_coverage
from eua_gym.core.instance import CAPACITY_OFFSET, MAX_USERS, Instance, validate_servers
from eua_gym.generators.cities import generate_default_servers

DEMAND_LEVELS = np.array([[1.0, 2, 1, 2], [2, 3, 3, 4], [5, 7, 6, 6]])
PROBE_COUNT = 2_000


def get_demand_levels(servers: np.ndarray) -> np.ndarray:
    """Return the paper's (3, R) demands, with columns repeated cyclically to match servers."""
    return DEMAND_LEVELS.take(range(servers.shape[1] - CAPACITY_OFFSET), axis=1, mode="wrap")


@inline
def _get_point(uniforms: np.ndarray, cells: np.ndarray, cell_size: float) -> tuple[float, float]:
    cell = int(uniforms[2] * len(cells))
    return (cells[cell, 0] + uniforms[0]) * cell_size, (cells[cell, 1] + uniforms[1]) * cell_size


@jit
def _sample_covered_users(
    uniforms: np.ndarray,
    cells: np.ndarray,
    cell_size: float,
    bucket_indptr: np.ndarray,
    bucket_servers: np.ndarray,
    servers: np.ndarray,
    demand_levels: np.ndarray,
    levels: np.ndarray,
    users: np.ndarray,
    indptr: np.ndarray,
    server_indices: np.ndarray,
) -> int:
    """Rejection-sample users and their coverage from uniforms (n_proposals, 3).

    Return the number of users written. The coverage is incomplete if indptr[-1] is at least
    len(server_indices) - 1.
    """
    user = n_pairs = indptr[0] = 0
    last_pair = len(server_indices) - 1
    for proposal in range(len(uniforms)):
        if user == len(users):
            break
        x, y = _get_point(uniforms[proposal], cells, cell_size)
        bucket = find_bucket(x, y, cell_size, len(bucket_indptr) - 1)
        for entry in range(bucket_indptr[bucket], bucket_indptr[bucket + 1]):
            server = server_indices[min(n_pairs, last_pair)] = bucket_servers[entry]
            n_pairs += (server >= 0) & rules.is_covered(servers, server, x, y)
        users[user, 0], users[user, 1], indptr[user + 1] = x, y, n_pairs
        for k in range(demand_levels.shape[1]):
            users[user, 2 + k] = demand_levels[levels[user], k]
        user += n_pairs > indptr[user]
    return user


class UniformUserGenerator:
    """Samples users uniformly over the area that fixed servers cover, as in the DSAM paper.

    A third of the users have each of the demands (1, 2, 1, 2), (2, 3, 3, 4) and (5, 7, 6, 6).

    Args:
        servers: (n_servers, 3 + R) x, y, radius and capacities. The default is EUA-v0's servers.
        n_users: The number of users per instance.
        server_costs: (n_servers,) the rent of each active server, or None.
    """

    def __init__(self, servers: Any = None, n_users: int = 500, server_costs: Any = None) -> None:
        check_count("n_users", n_users, 1, MAX_USERS)
        self.servers = validate_servers(generate_default_servers() if servers is None else servers)
        self.demand_levels = get_demand_levels(self.servers)
        template = Instance(np.zeros((1, self.servers.shape[1] - 1)), self.servers, server_costs)
        self.server_costs = template.server_costs
        # The released ids sample from these cells, so the grid's geometry must not change.
        self.grid = build_grid(self.servers)
        self.cells = np.unique(self.grid.cells[:, :2], axis=0)
        self.levels = np.repeat([0, 1, 2], [n_users // 3, n_users // 3, n_users - n_users // 3 * 2])
        self.pairs_per_user = 0.0
        probe_levels = np.zeros(PROBE_COUNT, np.int64)
        probe = self._sample_users(np.random.default_rng(0), PROBE_COUNT, probe_levels)
        covered_count, indptr = len(probe[0]), probe[1]
        if covered_count == 0:
            raise ValueError("the servers cover no area to sample users from; check their radii")
        self.pairs_per_user = indptr[covered_count] / covered_count
        self.acceptance_rate = covered_count / PROBE_COUNT
        self.n_proposals = int((n_users + 2 * n_users**0.5) / self.acceptance_rate) + 1

    def _sample_users(
        self, rng: np.random.Generator, n_proposals: int, levels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        users = np.empty((len(levels), self.servers.shape[1] - 1))
        indptr = np.empty(len(levels) + 1, np.int64)
        pair_capacity = min(int(1.2 * self.pairs_per_user * len(levels)) + 64, MAX_PAIRS)
        server_indices = np.empty(pair_capacity, np.int32)
        grid = self.grid
        count = _sample_covered_users(
            *(rng.random((n_proposals, 3)), self.cells, grid.cell_size, grid.indptr, grid.servers),
            *(self.servers, self.demand_levels, levels, users, indptr, server_indices),
        )
        return users[:count], indptr, server_indices

    def __call__(self, rng: np.random.Generator) -> Instance:
        levels, n_proposals = rng.permutation(self.levels), self.n_proposals
        while True:
            users, indptr, server_indices = self._sample_users(rng, n_proposals, levels)
            if len(users) == len(levels):
                break
            n_proposals += n_proposals // 4 + 1
        coverage = Coverage(indptr, server_indices[: indptr[-1]])
        if indptr[-1] >= len(server_indices) - 1:
            coverage = find_coverage(users, self.servers, self.grid)
        return Instance.from_validated_arrays(users, self.servers, coverage, self.server_costs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Unpickled arrays are writable, which would make Numba compile each kernel again.
        vars(self).update(state, servers=validate_servers(state["servers"]))
