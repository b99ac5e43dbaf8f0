"""The paper's users: uniform over the covered area, with three demand levels."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgegym.jit import inline, jit_without_allocation
from edgegym.validation import check_count, validate_vector
from eua_gym.core import rules
from eua_gym.core.coverage import (
    DUPLICATE_ENTRY,
    MAX_PAIRS,
    Coverage,
    build_grid,
    exclude_servers,
    find_bucket,
    find_coverage,
)
from eua_gym.core.instance import (
    CAPACITY_OFFSET,
    DEMAND_OFFSET,
    MAX_USERS,
    Instance,
    set_read_only,
    validate_servers,
)
from eua_gym.core.planning_limits import validate_down_mask
from eua_gym.generators.cities import generate_default_servers

DEMAND_LEVELS = np.array([[1.0, 2, 1, 2], [2, 3, 3, 4], [5, 7, 6, 6]])
PROBE_COUNT = 2_000  # The proposals that estimate the acceptance rate and the pairs per user.
UNIFORMS_PER_PROPOSAL = 3  # x and y within a cell, then the cell.
# The pair buffer holds the expected count times PAIR_FACTOR, plus EXTRA_PAIRS.
PAIR_FACTOR = 1.2
EXTRA_PAIRS = 64


def get_demand_levels(servers: np.ndarray) -> np.ndarray:
    """Return the paper's (3, R) demands, with columns repeated cyclically to match servers."""
    return DEMAND_LEVELS.take(range(servers.shape[1] - CAPACITY_OFFSET), axis=1, mode="wrap")


@inline
def _get_point(uniforms: np.ndarray, cells: np.ndarray, cell_size: float) -> tuple[float, float]:
    """Map uniforms (3,) to a point in one of cells (n_cells, 2)."""
    cell = int(uniforms[2] * len(cells))
    x = (cells[cell, 0] + uniforms[0]) * cell_size
    y = (cells[cell, 1] + uniforms[1]) * cell_size
    return x, y


@jit_without_allocation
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

    cells (n_cells, 2) holds columns and rows; the bucket arrays are a Grid's. levels (n_users,)
    indexes demand_levels (3, R). The outputs are users (n_users, 2 + R) and the Coverage fields.

    Return the number of users written. The coverage is incomplete if indptr[-1] is at least
    len(server_indices) - 1.
    """
    user = 0
    n_pairs = 0
    indptr[0] = 0
    last_pair = len(server_indices) - 1
    # To avoid branches, every server and proposal is written, and counted only if it is accepted.
    for proposal in range(len(uniforms)):
        if user == len(users):
            break
        x, y = _get_point(uniforms[proposal], cells, cell_size)
        bucket = find_bucket(x, y, cell_size, len(bucket_indptr) - 1)
        for entry in range(bucket_indptr[bucket], bucket_indptr[bucket + 1]):
            server = bucket_servers[entry]
            server_indices[min(n_pairs, last_pair)] = server
            n_pairs += (server != DUPLICATE_ENTRY) & rules.is_covered(servers, server, x, y)
        users[user, 0] = x
        users[user, 1] = y
        for k in range(demand_levels.shape[1]):
            users[user, DEMAND_OFFSET + k] = demand_levels[levels[user], k]
        indptr[user + 1] = n_pairs
        user += n_pairs > indptr[user]
    return user


class UniformUserGenerator:
    """Samples users uniformly over the area that fixed servers cover, as in the DSAM paper.

    A third of the users have each of the demands (1, 2, 1, 2), (2, 3, 3, 4) and (5, 7, 6, 6).

    Args:
        servers: (n_servers, 3 + R) x, y, radius and capacities. The default is EUA-v0's servers.
        n_users: The number of users per instance.
        server_costs: (n_servers,) the rent of each active server, or None.
        is_down: (n_servers,) booleans, or None. A server that is down covers no area and no user.
    """

    is_down: np.ndarray | None = None  # An instance attribute only if given, as in Instance.

    def __init__(
        self,
        servers: ArrayLike | None = None,
        n_users: int = 500,
        server_costs: ArrayLike | None = None,
        *,
        is_down: ArrayLike | None = None,
    ) -> None:
        check_count("n_users", n_users, 1, MAX_USERS)
        self.servers = validate_servers(generate_default_servers() if servers is None else servers)
        self.demand_levels = get_demand_levels(self.servers)
        self.server_costs = None
        if server_costs is not None:
            self.server_costs = validate_vector("server_costs", server_costs, len(self.servers))
        # The released ids sample from these cells, so the grid's geometry must not change.
        self.grid = build_grid(self.servers)
        if is_down is not None:
            self.is_down = validate_down_mask(is_down, len(self.servers))
            if self.is_down.all():
                raise ValueError("every server is down, so there is no area to sample users from")
            self.grid = exclude_servers(self.grid, self.is_down)
        self.cells = np.unique(self.grid.cells[:, :2], axis=0)
        third = n_users // 3
        self.levels = np.repeat([0, 1, 2], [third, third, n_users - 2 * third])

        self.pairs_per_user = 0.0  # The probe reads only indptr, so its pair buffer may overflow.
        probe_levels = np.zeros(PROBE_COUNT, np.int64)
        probe_rng = np.random.default_rng(0)
        probe_users, indptr, _ = self._sample_users(probe_rng, PROBE_COUNT, probe_levels)
        covered_count = len(probe_users)
        if covered_count == 0:
            raise ValueError("the servers cover no area to sample users from; check their radii")
        self.pairs_per_user = indptr[covered_count] / covered_count
        self.acceptance_rate = covered_count / PROBE_COUNT
        margin = 2 * n_users**0.5  # At least two standard deviations of the accepted count.
        self.n_proposals = int((n_users + margin) / self.acceptance_rate) + 1

    def _sample_users(
        self, rng: np.random.Generator, n_proposals: int, levels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return at most len(levels) users, and the buffers of their Coverage fields."""
        n_users = len(levels)
        users = np.empty((n_users, DEMAND_OFFSET + self.demand_levels.shape[1]))
        indptr = np.empty(n_users + 1, np.int64)
        pair_capacity = int(PAIR_FACTOR * self.pairs_per_user * n_users) + EXTRA_PAIRS
        server_indices = np.empty(min(pair_capacity, MAX_PAIRS), np.int32)
        count = _sample_covered_users(
            rng.random((n_proposals, UNIFORMS_PER_PROPOSAL)),
            self.cells,
            self.grid.cell_size,
            self.grid.indptr,
            self.grid.servers,
            self.servers,
            self.demand_levels,
            levels,
            users,
            indptr,
            server_indices,
        )
        return users[:count], indptr, server_indices

    def __call__(self, rng: np.random.Generator) -> Instance:
        levels = rng.permutation(self.levels)
        n_proposals = self.n_proposals
        while True:
            users, indptr, server_indices = self._sample_users(rng, n_proposals, levels)
            if len(users) == len(levels):
                break
            n_proposals += n_proposals // 4 + 1
        n_pairs = indptr[-1]
        has_overflow = n_pairs >= len(server_indices) - 1
        if has_overflow:
            coverage = find_coverage(users, self.servers, self.grid)
        else:
            coverage = Coverage(indptr, server_indices[:n_pairs])
        return Instance.from_validated_arrays(
            users, self.servers, coverage, self.server_costs, self.is_down
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Unpickled arrays are writable, which would make Numba compile each kernel again.
        vars(self).update(state, servers=validate_servers(state["servers"]))
        set_read_only(self.is_down)
