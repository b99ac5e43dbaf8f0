"""An instance as a mixed-integer linear program (MILP)."""

import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from agents.solvers import highs
from eua_gym.core import rules
from eua_gym.core.instance import Instance

MAX_DEMAND_TYPES, MAX_PACKING_PATTERNS = 4, 2_000_000
Blocks = list[list[Any]]  # rows of sparse matrices, with a column per block of variables


def _build_block_diagonal(blocks: Iterable[np.ndarray]) -> sparse.coo_array:
    return sparse.block_diag([sparse.coo_array(block) for block in blocks])


def compute_shares(demands: np.ndarray, capacities: np.ndarray) -> np.ndarray:
    """Return demands (..., R) over capacities, so that solver tolerances hold in any units."""
    return np.where(demands > capacities * 2, 2, demands / np.where(capacities > 0, capacities, 1))


def _compute_max_counts(shares: np.ndarray) -> np.ndarray:
    """Return how many users with shares (..., R) fit on an empty server."""
    return np.floor((1 + rules.TOLERANCE) / shares.max(axis=-1, initial=1e-12))


def _compute_hull_facets(shares: np.ndarray, upper_bounds: np.ndarray) -> np.ndarray:
    """Return the facets, rows @ counts ≤ 1, of one server's feasible counts per demand type.

    shares is (n_types, R) and upper_bounds (n_types,).
    """
    from scipy.spatial import ConvexHull

    counts = np.indices(upper_bounds + 1).reshape(len(upper_bounds), -1).T
    patterns = counts[(counts @ shares <= 1 + rules.TOLERANCE).all(axis=1)]
    # The unit vectors keep the hull full-dimensional if a type does not fit; its bound is then 0.
    planes = ConvexHull(np.vstack([patterns, np.eye(len(upper_bounds))])).equations
    planes = planes[planes[:, -1] < -1e-9]
    return np.unique((planes[:, :-1] / -planes[:, -1:]).round(12), axis=0)


class MILPModel:
    """Users with equal demands, servers and pair_values (n_pairs,) are grouped, for symmetry.

    The variables are, for each pair of a group and a server, how many of the group go there; then,
    for each server, whether it is active; then, if demands have few types, how many users of
    each type each server has. The hull of those counts is built only until hull_deadline.
    """

    def __init__(
        self,
        instance: Instance,
        pair_values: np.ndarray | None = None,
        hull_deadline: float = np.inf,
    ) -> None:
        self.instance, (indptr, server_indices) = instance, instance.coverage
        self.demands, self.capacities = demands, capacities = instance.demands, instance.capacities
        self.hull_deadline = hull_deadline
        keys = (
            server_indices
            if pair_values is None
            else np.column_stack([server_indices, pair_values])
        )
        groups: dict[bytes, list[int]] = {}
        for user in range(instance.n_users):
            signature = demands[user].tobytes() + keys[indptr[user] : indptr[user + 1]].tobytes()
            groups.setdefault(signature, []).append(user)
        self.groups = list(groups.values())
        sizes = np.array([len(group) for group in self.groups])
        representatives = np.array([group[0] for group in self.groups])
        self.pair_groups = np.repeat(
            np.arange(len(representatives)), np.diff(indptr)[representatives]
        )
        self.coverage_pairs = np.flatnonzero(
            np.isin(instance.coverage.get_user_indices(), representatives)
        )
        self.pair_servers = server_indices[self.coverage_pairs]
        self.pair_representatives = representatives[self.pair_groups]
        self.n_pairs, self.n_servers = len(self.pair_servers), instance.n_servers

        shares = compute_shares(demands[self.pair_representatives], capacities[self.pair_servers])
        max_counts = np.minimum(sizes[self.pair_groups], _compute_max_counts(shares))
        blocks, counts = self._build_hull_rows(max_counts) or self._build_resource_rows(
            shares, max_counts
        )
        self.n_counts = len(counts)
        self.variable_bounds = np.concatenate([max_counts, np.ones(self.n_servers), counts])
        blocks = [[self._build_incidence(self.pair_groups, len(sizes)), None, None], *blocks]
        self.matrix = sparse.block_array(blocks, format="csr")
        self.limits = np.append(sizes, np.zeros(self.matrix.shape[0] - len(sizes)))

    def _build_resource_rows(
        self, shares: np.ndarray, max_counts: np.ndarray
    ) -> tuple[Blocks, np.ndarray]:
        """Return the capacity rows (Eq. 2) from shares (n_pairs, R) and bounds (n_pairs,)."""
        by_server, active = (
            self._build_incidence(self.pair_servers, self.n_servers),
            sparse.eye_array(self.n_servers),
        )
        blocks = [
            [by_server * shares[:, k], -active, None] for k in range(self.instance.n_resources)
        ]
        blocks += [[sparse.eye_array(self.n_pairs), -by_server.T * max_counts[:, None], None]]
        return blocks, np.zeros(0)

    def _build_hull_rows(self, max_counts: np.ndarray) -> tuple[Blocks, np.ndarray] | None:
        """Return the capacity rows as the convex hull of feasible counts, and the counts' bounds.

        The hull is much tighter than Eq. 2. Return None if it is too large to enumerate.
        """
        if time.perf_counter() > self.hull_deadline:
            return None
        demand_types, type_indices = np.unique(
            self.demands[self.pair_representatives], axis=0, return_inverse=True
        )
        if not 2 <= len(demand_types) <= MAX_DEMAND_TYPES:
            return None
        by_count = self._build_incidence(
            self.pair_servers * len(demand_types) + type_indices, self.n_servers * len(demand_types)
        )
        shares = compute_shares(demand_types, self.capacities[:, None])
        upper_bounds = np.minimum(
            _compute_max_counts(shares), (by_count @ max_counts).reshape(self.n_servers, -1)
        )
        if (upper_bounds + 1).prod(axis=1).clip(min=1000).sum() > MAX_PACKING_PATTERNS:
            return None
        facets = []
        for server_shares, bounds in zip(shares, upper_bounds.astype(int), strict=True):
            if time.perf_counter() > self.hull_deadline:
                return None
            facets.append(_compute_hull_facets(server_shares, bounds))
        active = _build_block_diagonal([np.ones((len(rows), 1)) for rows in facets])
        blocks = [[by_count, None, -sparse.eye_array(upper_bounds.size)]]
        return [*blocks, [None, -active, _build_block_diagonal(facets)]], upper_bounds.ravel()

    def _build_incidence(self, row_indices: np.ndarray, count: int) -> sparse.csr_array:
        entries = (np.ones(self.n_pairs), (row_indices, np.arange(self.n_pairs)))
        return sparse.csr_array(entries, shape=(count, self.n_pairs))

    def maximize(
        self,
        coefficients: np.ndarray,
        seconds: float,
        *constraints: tuple[Any, Any, Any],
        relax: bool = False,
        **options: Any,
    ) -> highs.MILPResult:
        """Solve, as a linear program if relax. Surplus coefficients get variables in [0, 1]."""
        surplus = len(coefficients) - len(self.variable_bounds)
        matrix = sparse.hstack([self.matrix, sparse.csr_array((len(self.limits), surplus))])
        integrality = (np.arange(len(coefficients)) < len(self.variable_bounds)) & (not relax)
        bounds = np.append(self.variable_bounds, np.ones(surplus))
        rows = [(matrix, -np.inf, self.limits), *constraints]
        return highs.maximize(coefficients, integrality, bounds, rows, seconds, **options)

    def decode_allocation(self, result: highs.MILPResult) -> np.ndarray:
        """Return the (n_users,) allocation, checked by the rules, whose tolerance is tighter."""
        actions = np.full(self.instance.n_users, rules.CLOUD)
        if result.values is not None:
            unassigned = [list(group) for group in self.groups]
            counts = result.values[: self.n_pairs].round().astype(int)
            for pair in np.repeat(np.arange(self.n_pairs), counts):
                actions[unassigned[self.pair_groups[pair]].pop()] = self.pair_servers[pair]
        return rules.apply_actions(self.demands, self.capacities, actions)[0]

    def get_coefficients(self, pair_values: Any, server_costs: Any) -> np.ndarray:
        """Return objective coefficients from scalars or arrays (n_pairs,) and (n_servers,)."""
        values = np.broadcast_to(pair_values, self.instance.coverage.server_indices.shape)
        costs = np.broadcast_to(server_costs, self.n_servers)
        return np.concatenate([values[self.coverage_pairs], -costs, np.zeros(self.n_counts)])

    def build_utilization_rows(self) -> tuple[Any, Any, Any]:
        """Return the utilization (Eq. 9): t[k] · Σ capacity[s, k] · active[s] ≤ served[k].

        The new variables are the t[k], then the products z[k, s] ≥ t[k] + active[s] - 1.
        """
        m, resources = self.n_servers, sparse.eye_array(self.instance.n_resources)
        max_capacities = self.capacities.max(axis=0)
        unit = np.where(max_capacities > 0, max_capacities, 1)
        capacities, demands = (
            (self.capacities / unit).T,
            (self.demands[self.pair_representatives] / unit).T,
        )
        demands = demands.clip(max=2)  # Such users fit nowhere.
        each_server = sparse.vstack([sparse.eye_array(m)] * self.instance.n_resources)
        blocks = [
            [
                -demands,
                None,
                np.zeros((self.instance.n_resources, self.n_counts)),
                None,
                _build_block_diagonal(capacities[:, None]),
            ],
            [
                None,
                each_server,
                None,
                sparse.kron(resources, np.ones((m, 1))),
                -sparse.eye_array(self.instance.n_resources * m),
            ],
            # A resource that no active server has counts as 0.
            [None, -1.0 * (capacities > 0), None, resources, None],
        ]
        limits = np.concatenate(
            [
                np.zeros(self.instance.n_resources),
                np.ones(self.instance.n_resources * m),
                np.zeros(self.instance.n_resources),
            ]
        )
        matrix = [[b if b is None else sparse.csr_array(b) for b in row] for row in blocks]
        return sparse.block_array(matrix), -np.inf, limits
