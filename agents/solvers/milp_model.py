"""An instance as a mixed-integer linear program (MILP)."""

import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from agents.solvers import highs
from eua_gym.core import rules
from eua_gym.core.instance import Instance

MAX_DEMAND_TYPES = 4
MAX_PACKING_PATTERNS = 2_000_000
MIN_PATTERNS_PER_HULL = 1000  # The fixed cost of one server's hull, in enumerated patterns.
HULL_TIME_SHARE = 0.5  # Of a time limit, for the convex hulls.
# With a share of a capacity below this, HiGHS's presolve can remove feasible solutions.
MIN_PRESOLVED_SHARE = 1e-4
MAX_SHARE = 2  # Any share of a capacity above 1 does not fit, so larger ones are clipped.

# Rows of blocks, with a column per kind of variable. None is a block of zeros.
type Blocks = list[list[np.ndarray | sparse.sparray | None]]


class _CapacityRows(NamedTuple):
    """Constraints of the form blocks @ variables ≤ 0."""

    blocks: Blocks
    count_bounds: np.ndarray  # (n_counts,) the upper bounds of the variables that they add


def _build_block_diagonal(blocks: Iterable[np.ndarray]) -> sparse.coo_array:
    return sparse.block_diag([sparse.coo_array(block) for block in blocks])


def compute_shares(demands: np.ndarray, capacities: np.ndarray) -> np.ndarray:
    """Return demands (..., R) over capacities, so that solver tolerances hold in any units."""
    shares = demands / np.where(capacities > 0, capacities, 1)
    return np.where(demands > capacities * MAX_SHARE, MAX_SHARE, shares)


def _compute_max_counts(shares: np.ndarray) -> np.ndarray:
    """Return how many users with shares (..., R) fit on an empty server."""
    return np.floor((1 + rules.TOLERANCE) / shares.max(axis=-1, initial=1e-12))


def _compute_hull_facets(shares: np.ndarray, upper_bounds: np.ndarray) -> np.ndarray:
    """Return the facets, rows @ counts ≤ 1, of one server's feasible counts per demand type.

    shares is (n_types, R), upper_bounds is (n_types,), and the result is (n_facets, n_types).
    """
    from scipy.spatial import ConvexHull  # Most commands build no hull, and it loads slowly.

    type_count = len(upper_bounds)
    patterns = np.indices(upper_bounds + 1).reshape(type_count, -1).T
    is_feasible = (patterns @ shares <= 1 + rules.TOLERANCE).all(axis=1)
    # The unit vectors keep the hull full-dimensional if a type does not fit; its bound is then 0.
    hull = ConvexHull(np.vstack([patterns[is_feasible], np.eye(type_count)]))
    normals = hull.equations[:, :-1]
    limits = -hull.equations[:, -1]
    has_positive_limit = limits > 1e-9  # The other facets only state that counts are nonnegative.
    facets = normals[has_positive_limit] / limits[has_positive_limit, None]
    return np.unique(facets.round(12), axis=0)


def _group_equal_users(instance: Instance, pair_values: np.ndarray | None) -> list[list[int]]:
    """Return the groups of users with equal demands, servers and pair_values (n_pairs,)."""
    indptr, pair_keys = instance.coverage
    if pair_values is not None:
        pair_keys = np.column_stack([pair_keys, pair_values])
    groups: dict[bytes, list[int]] = {}
    for user, demand in enumerate(instance.demands):
        signature = demand.tobytes() + pair_keys[indptr[user] : indptr[user + 1]].tobytes()
        groups.setdefault(signature, []).append(user)
    return list(groups.values())


class MILPModel:
    """The constraints of an instance. Interchangeable users are grouped, to remove symmetry.

    The variables are, in this order:

    - n_pairs: for each group and covering server, how many of the group go there;
    - n_servers: whether each server is active;
    - n_counts: if demands have few types, how many users of each type each server has.

    Args:
        instance: The users and servers.
        pair_values: One value per pair of instance.coverage. Users that differ in them stay apart.
        hull_deadline: The perf_counter time after which the hull of the counts is abandoned.
    """

    def __init__(
        self,
        instance: Instance,
        pair_values: np.ndarray | None = None,
        hull_deadline: float = np.inf,
    ) -> None:
        self.instance = instance
        self.demands = instance.demands
        self.capacities = instance.capacities
        self.n_servers = instance.n_servers

        self.groups = _group_equal_users(instance, pair_values)
        group_sizes = np.array([len(group) for group in self.groups])
        representatives = np.array([group[0] for group in self.groups])
        coverage = instance.coverage
        group_degrees = np.diff(coverage.indptr)[representatives]
        # The model's pairs are those of the representatives. These arrays are (n_pairs,).
        self.coverage_pairs = np.flatnonzero(np.isin(coverage.get_user_indices(), representatives))
        self.pair_groups = np.repeat(np.arange(len(self.groups)), group_degrees)
        self.pair_servers = coverage.server_indices[self.coverage_pairs]
        self.n_pairs = len(self.pair_servers)
        self.pair_demands = self.demands[representatives[self.pair_groups]]  # (n_pairs, R)

        shares = compute_shares(self.pair_demands, self.capacities[self.pair_servers])
        self.can_presolve = bool(shares.min(where=shares > 0, initial=1) >= MIN_PRESOLVED_SHARE)
        pair_bounds = np.minimum(group_sizes[self.pair_groups], _compute_max_counts(shares))
        capacity_rows = self._build_hull_rows(pair_bounds, hull_deadline)
        if capacity_rows is None:
            capacity_rows = self._build_resource_rows(shares, pair_bounds)
        self.n_counts = len(capacity_rows.count_bounds)
        self.variable_bounds = np.concatenate(
            [pair_bounds, np.ones(self.n_servers), capacity_rows.count_bounds]
        )

        # The constraints are matrix @ variables ≤ limits.
        sum_by_group = self._build_incidence(self.pair_groups, len(self.groups))
        blocks = [[sum_by_group, None, None], *capacity_rows.blocks]
        self.matrix = sparse.block_array(blocks, format="csr")
        self.limits = np.append(group_sizes, np.zeros(self.matrix.shape[0] - len(self.groups)))

    def _build_incidence(self, row_indices: np.ndarray, row_count: int) -> sparse.csr_array:
        """Return the (row_count, n_pairs) matrix that sums the pairs by row_indices (n_pairs,)."""
        coordinates = (row_indices, np.arange(self.n_pairs))
        return sparse.csr_array(
            (np.ones(self.n_pairs), coordinates), shape=(row_count, self.n_pairs)
        )

    def _build_resource_rows(self, shares: np.ndarray, pair_bounds: np.ndarray) -> _CapacityRows:
        """Limit each server's load per resource (Eq. 2), and let only active servers have users.

        shares is (n_pairs, R) and pair_bounds is (n_pairs,).
        """
        sum_by_server = self._build_incidence(self.pair_servers, self.n_servers)
        is_active = sparse.eye_array(self.n_servers)
        blocks: Blocks = [
            [sum_by_server * resource_shares, -is_active, None] for resource_shares in shares.T
        ]
        activity_links = -sum_by_server.T * pair_bounds[:, None]
        blocks.append([sparse.eye_array(self.n_pairs), activity_links, None])
        return _CapacityRows(blocks, count_bounds=np.zeros(0))

    def _build_hull_rows(self, pair_bounds: np.ndarray, deadline: float) -> _CapacityRows | None:
        """Limit each server's counts per demand type to the convex hull of those that fit.

        The hull is much tighter than a row per resource. Return None if it is too large to
        enumerate, or if the deadline passes. pair_bounds is (n_pairs,).
        """
        if time.perf_counter() > deadline:
            return None
        demand_types, pair_types = np.unique(self.pair_demands, axis=0, return_inverse=True)
        type_count = len(demand_types)
        if not 2 <= type_count <= MAX_DEMAND_TYPES:
            return None
        pair_count_indices = self.pair_servers * type_count + pair_types
        sum_by_count = self._build_incidence(pair_count_indices, self.n_servers * type_count)
        shares = compute_shares(demand_types, self.capacities[:, None])  # (n_servers, n_types, R)
        covered_counts = (sum_by_count @ pair_bounds).reshape(self.n_servers, type_count)
        count_bounds = np.minimum(_compute_max_counts(shares), covered_counts)
        pattern_counts = (count_bounds + 1).prod(axis=1)
        if pattern_counts.clip(min=MIN_PATTERNS_PER_HULL).sum() > MAX_PACKING_PATTERNS:
            return None

        facets = []
        for server_shares, server_bounds in zip(shares, count_bounds.astype(int), strict=True):
            if time.perf_counter() > deadline:
                return None
            facets.append(_compute_hull_facets(server_shares, server_bounds))
        is_active = _build_block_diagonal(np.ones((len(rows), 1)) for rows in facets)
        blocks: Blocks = [
            [sum_by_count, None, -sparse.eye_array(count_bounds.size)],
            [None, -is_active, _build_block_diagonal(facets)],
        ]
        return _CapacityRows(blocks, count_bounds.ravel())

    def build_utilization_rows(self) -> highs.Constraint:
        """Return the constraints that bound each resource's utilization (Eq. 9).

        They add the variables utilization[k], and then product[k, s], which stands for
        utilization[k] · active[s].
        """
        n_servers = self.n_servers
        n_resources = self.instance.n_resources
        product_count = n_resources * n_servers
        max_capacities = self.capacities.max(axis=0)
        units = np.where(max_capacities > 0, max_capacities, 1)
        capacities = (self.capacities / units).T  # (R, n_servers)
        demands = (self.pair_demands / units).T.clip(max=MAX_SHARE)  # (R, n_pairs)

        # Σ capacity[k, s] · product[k, s] ≤ the served demand of resource k.
        no_counts = sparse.csr_array((n_resources, self.n_counts))
        active_capacity = _build_block_diagonal(capacities[:, None])
        demand_rows = [sparse.csr_array(-demands), None, no_counts, None, active_capacity]
        # active[s] + utilization[k] - product[k, s] ≤ 1.
        select_server = sparse.vstack([sparse.eye_array(n_servers)] * n_resources)
        select_resource = sparse.kron(sparse.eye_array(n_resources), np.ones((n_servers, 1)))
        select_product = sparse.eye_array(product_count)
        product_rows = [None, select_server, None, select_resource, -select_product]
        # utilization[k] ≤ the number of active servers that have resource k, so 0 if none has it.
        has_resource = sparse.csr_array(capacities > 0, dtype=float)
        provider_rows = [None, -has_resource, None, sparse.eye_array(n_resources), None]

        matrix = sparse.block_array([demand_rows, product_rows, provider_rows])
        limits = np.concatenate(
            [np.zeros(n_resources), np.ones(product_count), np.zeros(n_resources)]
        )
        return matrix, -np.inf, limits

    def build_sum_rows(self, pair_labels: np.ndarray, label_count: int) -> sparse.csr_array:
        """Return a row per label that sums its users. pair_labels has instance.coverage's pairs."""
        rows = self._build_incidence(pair_labels[self.coverage_pairs], label_count)
        rows.resize(label_count, len(self.variable_bounds))
        return rows

    def get_coefficients(self, pair_values: ArrayLike, server_costs: ArrayLike) -> np.ndarray:
        """Return the objective's coefficient of each variable.

        Args:
            pair_values: A scalar, or one value per pair of instance.coverage.
            server_costs: A scalar, or (n_servers,).
        """
        values = np.broadcast_to(pair_values, self.instance.coverage.server_indices.shape)
        costs = np.broadcast_to(server_costs, self.n_servers)
        return np.concatenate([values[self.coverage_pairs], -costs, np.zeros(self.n_counts)])

    def maximize(
        self,
        coefficients: np.ndarray,
        seconds: float,
        *constraints: highs.Constraint,
        relax: bool = False,
        **options: float,
    ) -> highs.MILPResult:
        """Solve with further constraints.

        Args:
            coefficients: One per variable. Any further ones get continuous variables in [0, 1].
            seconds: The time limit.
            constraints: Each is (matrix, low, high).
            relax: Solve the linear relaxation.
            options: Those of scipy.optimize.milp.
        """
        variable_count = len(self.variable_bounds)
        extra_count = len(coefficients) - variable_count
        matrix = sparse.hstack([self.matrix, sparse.csr_array((len(self.limits), extra_count))])
        integrality = np.zeros(len(coefficients), bool)
        integrality[:variable_count] = not relax
        upper_bounds = np.append(self.variable_bounds, np.ones(extra_count))
        all_constraints = [(matrix, -np.inf, self.limits), *constraints]
        options["presolve"] = self.can_presolve
        return highs.maximize(
            coefficients, integrality, upper_bounds, all_constraints, seconds, **options
        )

    def decode_allocation(self, result: highs.MILPResult) -> np.ndarray:
        """Return the (n_users,) allocation, checked by the rules, whose tolerance is tighter."""
        actions = np.full(self.instance.n_users, rules.CLOUD)
        if result.values is not None:
            unassigned_users = [list(group) for group in self.groups]
            user_counts = result.values[: self.n_pairs].round().astype(int)
            for pair in np.repeat(np.arange(self.n_pairs), user_counts):
                user = unassigned_users[self.pair_groups[pair]].pop()
                actions[user] = self.pair_servers[pair]
        allocation, _, _ = rules.apply_actions(self.demands, self.capacities, actions)
        return allocation
