"""Resolves an env's options into a source of instances."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import ArrayLike

from edgegym.user_code import UserCodeError, get_callable_name
from edgegym.validation import check_choice, check_number, check_positive, reject_options
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET, RADIUS_COLUMN, Instance
from eua_gym.generators import cities
from eua_gym.generators.cities import DEFAULT_CAPACITY_MEAN, DEFAULT_SERVER_FRACTION
from eua_gym.generators.uniform import UniformUserGenerator
from eua_gym.observation import Bounds
from eua_gym.protocols import Seed

if TYPE_CHECKING:
    from eua_gym.io import Tables

type InstanceGenerator = Callable[[np.random.Generator], Instance]
type TableSource = str | os.PathLike | ArrayLike  # A file or an array.
CITIES = {"EUA-v0": "builtin", "EUA-Melbourne-v0": "melbourne"}
DEFAULT_USER_COUNT = 500


def call_generator[T](generator: object, rng: np.random.Generator, expected_type: type[T]) -> T:
    """Return generator(rng), or raise an error that names the generator and its value."""
    if not callable(generator) or isinstance(generator, type):
        raise ValueError(
            f"generator must be a function from a NumPy Generator to an "
            f"eua_gym.{expected_type.__name__}, got {generator!r}"
        )
    value = generator(rng)
    if not isinstance(value, expected_type):
        raise UserCodeError(
            f"generator {get_callable_name(generator)} must return an "
            f"eua_gym.{expected_type.__name__}, got {type(value).__name__}: {value!r:.200}"
        )
    return value


@dataclass(frozen=True, eq=False, kw_only=True)
class InstanceConfig:
    """The options that select a static env's instances. EUAEnv documents them."""

    city: str = "builtin"
    n_users: int | None = None
    server_fraction: float | None = None
    capacity_mean: float | None = None
    servers: TableSource | None = None
    users: TableSource | None = None
    instance: Instance | None = None
    generator: InstanceGenerator | None = None
    radius: float | None = None
    capacity: float | Sequence[float] | None = None
    demand: float | Sequence[float] | None = None

    def __post_init__(self) -> None:
        check_choice("city", self.city, CITIES.values())
        city_options = {
            "server_fraction": self.server_fraction,
            "capacity_mean": self.capacity_mean,
        }
        tables = {"servers": self.servers, "users": self.users}
        if not self.has_file:
            reject_options(
                "without a file, as they fill in its missing columns",
                radius=self.radius,
                capacity=self.capacity,
                demand=self.demand,
            )
        if self.servers is not None or self.instance is not None:
            reject_options("with your own servers, only with generated servers", **city_options)
        if self.generator is not None:
            reject_options(
                "together with generator",
                n_users=self.n_users,
                instance=self.instance,
                **tables,
                **city_options,
            )
        elif self.instance is not None:
            if not isinstance(self.instance, Instance):
                raise ValueError(f"instance must be an eua_gym.Instance, got {self.instance!r}")
            reject_options("together with instance", **tables)

    @property
    def has_file(self) -> bool:
        return any(isinstance(table, str | os.PathLike) for table in (self.servers, self.users))


class Scenario:
    """A source of instances: a generator, one fixed instance, or fixed servers with new users.

    Args:
        city: "builtin" or "melbourne": the sites of generated servers.
        options: Those of the env that select instances: n_users, server_fraction, capacity_mean,
            servers, users, instance, generator, radius, capacity and demand.
    """

    def __init__(self, city: str = "builtin", **options: Any) -> None:
        self.config = config = InstanceConfig(city=city, **options)
        self.generator = config.generator
        self.fixed_problem = config.instance
        self.cost_title: str | None = None  # Of a servers file.
        if config.generator is None and config.instance is None:
            servers = _generate_city_servers(config) if config.servers is None else config.servers
            n_users = DEFAULT_USER_COUNT if config.n_users is None else config.n_users
            if config.has_file:
                tables = _read_files(config, servers)
                self.cost_title = tables.cost_title
                if tables.users is None:
                    self.generator = UniformUserGenerator(
                        tables.servers, n_users, tables.server_costs, is_down=tables.is_down
                    )
                else:
                    self.fixed_problem = tables.instance()
            elif config.users is None:
                self.generator = UniformUserGenerator(cast("ArrayLike", servers), n_users)
            else:
                users = cast("ArrayLike", config.users)
                self.fixed_problem = Instance(users, cast("ArrayLike", servers))
        if self.fixed_problem is not None:
            given_count = self.fixed_problem.n_users
            if config.n_users not in (None, given_count):
                raise ValueError(f"n_users is {config.n_users}, but {given_count} users were given")

    @classmethod
    def of(cls, env_id: str, **options: Any) -> Scenario:
        """Return the scenario of the env that gymnasium.make creates from the same arguments.

        Args:
            env_id: "EUA-v0" or "EUA-Melbourne-v0".
            options: The keyword arguments of Scenario.
        """
        env_id = env_id.removeprefix("eua_gym:")
        check_choice("env", env_id, CITIES)
        return cls(CITIES[env_id], **options)

    @property
    def servers(self) -> np.ndarray:
        """(n_servers, 3 + R) the servers. With a generator, those of seed 0."""
        return self.sample(0).servers

    def sample(self, seed: Seed = None) -> Instance:
        """Return the instance of env.reset(seed=seed).

        Args:
            seed: An integer, a NumPy Generator, or None for fresh entropy.
        """
        if self.fixed_problem is not None:
            return self.fixed_problem
        return call_generator(self.generator, np.random.default_rng(seed), Instance)

    def compute_bounds(self) -> Bounds | None:
        """Return bounds that hold for all instances, or None with a generator of the user's."""
        if self.fixed_problem is not None:
            instance = self.fixed_problem
            positions = instance.users[:, :DEMAND_OFFSET]
            return _compute_bounds(instance.servers, positions, instance.demands)
        if self.config.generator is not None:
            return None
        assert isinstance(self.generator, UniformUserGenerator)
        no_positions = np.empty((0, DEMAND_OFFSET))
        return _compute_bounds(self.generator.servers, no_positions, self.generator.demand_levels)


def _compute_bounds(servers: np.ndarray, positions: np.ndarray, demands: np.ndarray) -> Bounds:
    """Bound servers (m, 3 + R) and the area that they cover, positions (n, 2), demands (k, R)."""
    centers = servers[:, :RADIUS_COLUMN]
    radii = servers[:, RADIUS_COLUMN:CAPACITY_OFFSET]
    points = np.concatenate([centers - radii, centers + radii, positions])
    amounts = np.maximum(demands.max(axis=0), servers[:, CAPACITY_OFFSET:].max(axis=0))
    low = np.concatenate([points.min(axis=0) - 1, np.zeros(1 + len(amounts))])
    high = np.concatenate([points.max(axis=0), [radii.max()], amounts]) + 1
    return Bounds(np.floor(low), np.ceil(high))


def _generate_city_servers(config: InstanceConfig) -> np.ndarray:
    fraction = DEFAULT_SERVER_FRACTION if config.server_fraction is None else config.server_fraction
    mean = DEFAULT_CAPACITY_MEAN if config.capacity_mean is None else config.capacity_mean
    check_positive("server_fraction", fraction, 1)
    check_number("capacity_mean", mean)
    if config.city == "builtin":
        return cities.generate_servers(cities.generate_builtin_sites(), fraction, mean)
    return cities.generate_servers(cities.load_melbourne_sites(), fraction, mean)


def _read_files(config: InstanceConfig, servers: TableSource) -> Tables:
    """Read servers and config.users, of which at least one is a file. Warn of assumed values."""
    from eua_gym.io import read_tables

    tables = read_tables(
        servers, config.users, radius=config.radius, capacity=config.capacity, demand=config.demand
    )
    if tables.defaults_applied:
        warnings.warn("Assumed: " + "; ".join(tables.defaults_applied), stacklevel=3)
    return tables
