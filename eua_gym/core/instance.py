"""One allocation problem."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from edgegym.validation import MAX_VALUE, copy_as_floats, validate_table, validate_vector
from eua_gym.core import rules
from eua_gym.core.coverage import Coverage, build_grid, exclude_servers, find_coverage
from eua_gym.core.planning_limits import PlanningLimits, validate_limits

STANDARD_RESOURCES = ("cpu", "memory", "storage", "bandwidth")
USER_PREFIX = ("x", "y")
SERVER_PREFIX = ("x", "y", "radius")
USER_COLUMNS = (*USER_PREFIX, *STANDARD_RESOURCES)
SERVER_COLUMNS = (*SERVER_PREFIX, *STANDARD_RESOURCES)
RADIUS_COLUMN = rules.RADIUS_COLUMN
DEMAND_OFFSET = len(USER_PREFIX)
CAPACITY_OFFSET = len(SERVER_PREFIX)
MAX_USERS = 2_000_000
MAX_SERVERS = 200_000
MAX_RESOURCES = 16
MAX_FEATURES = 1024


def get_resource_names(count: int) -> tuple[str, ...]:
    """Return the names that error messages and reports use for the resource columns of an array."""
    return STANDARD_RESOURCES if count == 4 else tuple(f"resource_{k}" for k in range(count))


def validate_servers(servers: ArrayLike) -> np.ndarray:
    """Return a read-only (n_servers, 3 + R) copy of servers, or raise ValueError."""
    try:
        count = np.shape(servers)[1] - CAPACITY_OFFSET
    except IndexError, ValueError:  # validate_table reports a ragged or one-dimensional array.
        count = len(STANDARD_RESOURCES)
    if not 1 <= count <= MAX_RESOURCES:
        raise ValueError(
            f"servers must have shape (rows, 3 + R), for x, y, radius and 1 to {MAX_RESOURCES} "
            f"resources; got shape {np.shape(servers)}"
        )
    columns = (*SERVER_PREFIX, *get_resource_names(count))
    return validate_table("servers", servers, columns, MAX_SERVERS)


def _validate_features(name: str, values: ArrayLike, row_count: int) -> np.ndarray:
    """Return a read-only (row_count, n_features) copy of values, or raise ValueError."""
    table = copy_as_floats(name, values)
    if table.ndim != 2 or len(table) != row_count or not 1 <= table.shape[1] <= MAX_FEATURES:
        raise ValueError(
            f"{name} must have shape ({row_count}, n_features), with 1 to {MAX_FEATURES:,} "
            f"features; got shape {table.shape}"
        )
    invalid_cells = np.argwhere(~(abs(table) <= MAX_VALUE))
    if len(invalid_cells):
        row, column = invalid_cells[0]
        raise ValueError(
            f"{name}[{row}, {column}] must be a number from {-MAX_VALUE:g} to {MAX_VALUE:g}, got "
            f"{table[row, column]}"
        )
    table.flags.writeable = False
    return table


def set_read_only(*arrays: np.ndarray | None) -> None:
    """Unpickled arrays are writable, which would also make Numba compile each kernel again."""
    for array in arrays:
        if array is not None:
            array.flags.writeable = False


class Instance:
    """Users and servers with R resources, where 1 ≤ R ≤ 16. Arrays are copied and read-only.

    A subclass keeps its type and its attributes on the way to agents, objectives and metrics.

    Args:
        users: (n_users, 2 + R) x and y in meters, then the demands, in arrival order.
        servers: (n_servers, 3 + R) x, y and radius in meters, then the capacities.
        server_costs: (n_servers,) the rent of each server while it is active, in any currency.
        priorities: (n_users,) finite numbers. A higher number is a higher priority.
        max_distances: (n_users,) the most meters from each user to its server; inf for no limit.
        is_down: (n_servers,) booleans. A server that is down covers no user.
        max_load: The usable fraction of every capacity, above 0 and at most 1.
        user_features: (n_users, A) your own numbers, for observations, objectives and metrics.
            They are observed as float32, so subtract any large offset.
        server_features: (n_servers, B), likewise.
    """

    # Only an instance with a value has the attribute itself, as fingerprints hash those.
    _planning_limits = PlanningLimits()
    user_features: np.ndarray | None = None
    server_features: np.ndarray | None = None

    def __init__(
        self,
        users: ArrayLike,
        servers: ArrayLike,
        server_costs: ArrayLike | None = None,
        *,
        priorities: ArrayLike | None = None,
        max_distances: ArrayLike | None = None,
        is_down: ArrayLike | None = None,
        max_load: float = 1.0,
        user_features: ArrayLike | None = None,
        server_features: ArrayLike | None = None,
    ) -> None:
        self._servers = validate_servers(servers)
        columns = (*USER_PREFIX, *get_resource_names(self.n_resources))
        self._users = validate_table("users", users, columns, MAX_USERS)
        self._server_costs = None
        if server_costs is not None:
            self._server_costs = validate_vector("server_costs", server_costs, self.n_servers)
        if user_features is not None:
            self.user_features = _validate_features("user_features", user_features, self.n_users)
        if server_features is not None:
            self.server_features = _validate_features(
                "server_features", server_features, self.n_servers
            )
        limit_arrays = (priorities, max_distances, is_down)
        if max_load != 1 or any(array is not None for array in limit_arrays):
            self._planning_limits = validate_limits(
                self.n_users,
                self.n_servers,
                priorities=priorities,
                max_distances=max_distances,
                is_down=is_down,
                max_load=max_load,
            )
            self._servers = self._servers.copy()
            self._servers[:, CAPACITY_OFFSET:] *= max_load
            self._servers.flags.writeable = False

    @classmethod
    def from_validated_arrays(
        cls,
        users: np.ndarray,
        servers: np.ndarray,
        coverage: Coverage | None,
        server_costs: np.ndarray | None = None,
        is_down: np.ndarray | None = None,
    ) -> Self:
        """Create an instance without checks or copies, for generators.

        Args:
            users: (n_users, 2 + R) valid float64 rows. The array becomes read-only.
            servers: (n_servers, 3 + R), as validate_servers returns them.
            coverage: The coverage of these users by these servers, or None to find it on first use.
            server_costs: (n_servers,) read-only costs, or None.
            is_down: (n_servers,) as validate_down_mask returns it, or None.
        """
        instance = cls.__new__(cls)
        users.flags.writeable = False
        instance._users = users
        instance._servers = servers
        instance._server_costs = server_costs
        if is_down is not None:
            instance._planning_limits = PlanningLimits(is_down=is_down)
        if coverage is not None:
            instance.coverage = coverage
        return instance

    @property
    def users(self) -> np.ndarray:
        """(n_users, 2 + R) x, y and demands."""
        return self._users

    @property
    def servers(self) -> np.ndarray:
        """(n_servers, 3 + R) x, y, radius and usable capacities: the given ones × max_load."""
        return self._servers

    @property
    def server_costs(self) -> np.ndarray | None:
        """(n_servers,) the rent of each active server, or None."""
        return self._server_costs

    @property
    def planning_limits(self) -> PlanningLimits:
        """The arguments priorities, max_distances, is_down and max_load, by those names."""
        return self._planning_limits

    @property
    def n_users(self) -> int:
        return len(self._users)

    @property
    def n_servers(self) -> int:
        return len(self._servers)

    @property
    def n_resources(self) -> int:
        return self._servers.shape[1] - CAPACITY_OFFSET

    @property
    def n_provided_resources(self) -> int:
        """The number of resources that some server has, and at least 1."""
        return max(int(np.count_nonzero(self._servers[:, CAPACITY_OFFSET:].any(axis=0))), 1)

    @property
    def demands(self) -> np.ndarray:
        """(n_users, R), a copy."""
        return self._users[:, DEMAND_OFFSET:].copy()

    @property
    def capacities(self) -> np.ndarray:
        """(n_servers, R) the usable capacities, a copy."""
        return self._servers[:, CAPACITY_OFFSET:].copy()

    @cached_property
    def coverage(self) -> Coverage:
        """The covering servers of each user, without those down or beyond its max_distance."""
        grid = build_grid(self._servers)
        limits = self._planning_limits
        if limits.is_down is not None:
            grid = exclude_servers(grid, limits.is_down)
        return find_coverage(self._users, self._servers, grid, limits.max_distances)

    def compute_ascending_order(self) -> np.ndarray:
        """Return the (n_users,) users sorted by the sum of their demands, ties by arrival."""
        first, *others = self._users.T[DEMAND_OFFSET:]
        return np.argsort(sum(others, first), kind="stable")

    def compute_distances(self, allocation: ArrayLike) -> np.ndarray:
        """Return the (n_users,) distance in meters to each user's server; 0 for the cloud.

        Args:
            allocation: (n_users,) a server index per user; -1 is the cloud.
        """
        servers = np.asarray(allocation)
        offsets = self._users[:, :DEMAND_OFFSET] - self._servers[servers, :RADIUS_COLUMN]
        return np.hypot(*offsets.T) * (servers >= 0)

    def _list_arrays(self) -> list[np.ndarray | None]:
        return [
            self._users,
            self._servers,
            self._server_costs,
            self.user_features,
            self.server_features,
            self._planning_limits.priorities,
            self._planning_limits.max_distances,
            self._planning_limits.is_down,
        ]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Instance):
            return False
        if self._planning_limits.max_load != other._planning_limits.max_load:
            return False
        array_pairs = zip(self._list_arrays(), other._list_arrays(), strict=True)
        return all(np.array_equal(*pair) for pair in array_pairs)  # type: ignore[arg-type]

    def __getstate__(self) -> dict[str, Any]:
        """A copy finds its coverage anew."""
        return {name: value for name, value in vars(self).items() if name != "coverage"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        set_read_only(*self._list_arrays())

    def __repr__(self) -> str:
        return f"Instance({self.n_users} users, {self.n_servers} servers)"


def check_instance(value: object) -> None:
    """Raise ValueError unless value is an Instance."""
    if not isinstance(value, Instance):
        raise ValueError(
            f"instance must be an eua_gym.Instance, got {value!r:.80}; agents.run_episode plays "
            "a trace"
        )
