"""Resolves an env's options into a source of instances."""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgegym.user_code import UserCodeError, get_callable_name
from edgegym.validation import check_choice, check_number, check_positive, reject_options
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET, Instance
from eua_gym.generators import cities
from eua_gym.generators.uniform import UniformUserGenerator

type InstanceGenerator = Callable[[np.random.Generator], Instance]
CITIES = {"EUA-v0": "builtin", "EUA-Melbourne-v0": "melbourne"}


def call_generator[T](generator: Any, rng: np.random.Generator, expected_type: type[T]) -> T:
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


class Scenario:
    """A source of instances: a generator, one fixed instance, or fixed servers with new users.

    Args:
        city: "builtin" or "melbourne": the sites of generated servers.
        n_users: The number of generated users. The default is 500.
        server_fraction: The fraction of the city's width whose sites are kept. The default is 0.5.
        capacity_mean: The mean of generated capacities. The default is 35.
        servers: A file, or an (n_servers, 3 + R) array.
        users: A file, or an (n_users, 2 + R) array.
        instance: A fixed instance.
        generator: A function from a NumPy Generator to an instance.
        radius: Meters, for a servers file without a radius column.
        capacity: One number or one per resource, for the columns that a servers file lacks.
        demand: The same for a users file.
    """

    def __init__(
        self,
        city: str = "builtin",
        *,
        n_users: int | None = None,
        server_fraction: float | None = None,
        capacity_mean: float | None = None,
        servers: Any = None,
        users: Any = None,
        instance: Instance | None = None,
        generator: InstanceGenerator | None = None,
        radius: float | None = None,
        capacity: float | Sequence[float] | None = None,
        demand: float | Sequence[float] | None = None,
    ) -> None:
        check_choice("city", city, CITIES.values())
        city_options = {"server_fraction": server_fraction, "capacity_mean": capacity_mean}
        file_options: dict[str, Any] = {"radius": radius, "capacity": capacity, "demand": demand}
        tables = {"servers": servers, "users": users}
        has_file = any(isinstance(table, str | os.PathLike) for table in tables.values())
        if not has_file:
            reject_options("without a file, as they fill in its missing columns", **file_options)
        if servers is not None or instance is not None:
            reject_options("with your own servers, only with generated servers", **city_options)
        self.generator: Any = generator
        self.fixed_problem = instance
        self.has_fixed_servers = generator is None

        if generator is not None:
            others = {"n_users": n_users, "instance": instance, **tables, **city_options}
            reject_options("together with generator", **others)
        elif instance is not None:
            if not isinstance(instance, Instance):
                raise ValueError(f"instance must be an eua_gym.Instance, got {instance!r}")
            reject_options("together with instance", **tables)
        else:
            costs = None
            if servers is None:
                servers = _generate_city_servers(city, server_fraction, capacity_mean)
            if has_file:
                servers, users, costs = _read_files(servers, users, file_options)
            if users is None:
                count = 500 if n_users is None else n_users
                self.generator = UniformUserGenerator(servers, count, costs)
            else:
                self.fixed_problem = Instance(users, servers, costs)
        if self.fixed_problem and n_users not in (None, count := self.fixed_problem.n_users):
            raise ValueError(f"n_users is {n_users}, but {count} users were given")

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

    def sample(self, seed: Any = None) -> Instance:
        """Return the instance of env.reset(seed=seed).

        Args:
            seed: An integer, a NumPy Generator, or None for fresh entropy.
        """
        if self.fixed_problem:
            return self.fixed_problem
        return call_generator(self.generator, np.random.default_rng(seed), Instance)

    def compute_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (3 + R,) bounds on x, y, radius and resources. It requires fixed servers."""
        servers = (self.fixed_problem or self.generator).servers
        centers, radii = servers[:, :2], servers[:, 2:3]
        points = np.concatenate([centers - radii, centers + radii])
        if self.fixed_problem:
            points = np.concatenate([points, self.fixed_problem.users[:, :DEMAND_OFFSET]])
        demands = self.fixed_problem.demands if self.fixed_problem else self.generator.demand_levels
        amounts = np.maximum(demands.max(axis=0), servers[:, CAPACITY_OFFSET:].max(axis=0))
        low = np.concatenate([points.min(axis=0) - 1, np.zeros(1 + len(amounts))])
        high = np.concatenate([points.max(axis=0), [radii.max()], amounts]) + 1
        return np.floor(low), np.ceil(high)


def _generate_city_servers(city: str, fraction: float | None, mean: float | None) -> np.ndarray:
    fraction, mean = 0.5 if fraction is None else fraction, 35 if mean is None else mean
    check_positive("server_fraction", fraction, 1)
    check_number("capacity_mean", mean)
    sites = cities.generate_builtin_sites() if city == "builtin" else cities.load_melbourne_sites()
    return cities.generate_servers(sites, fraction, mean)


def _read_files(servers: Any, users: Any, options: dict[str, Any]) -> tuple[Any, Any, Any]:
    from eua_gym.io import read_tables

    tables = read_tables(servers, users, **options)
    if tables.defaults_applied:
        warnings.warn("Assumed: " + "; ".join(tables.defaults_applied), stacklevel=3)
    return tables.servers, tables.users, tables.server_costs
