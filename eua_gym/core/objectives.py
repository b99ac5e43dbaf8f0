"""Objectives: what an allocation is worth. Higher is better."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgegym.jit import inline, jit, jit_without_allocation, simd
from edgegym.user_code import (
    UserCodeError,
    check_signature,
    convert_finite_number,
    get_callable_name,
)
from edgegym.validation import MAX_VALUE, check_number, reject_options, validate_vector
from eua_gym.core import rules
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET, Instance
from eua_gym.core.score import score

type Objective = Callable[[Instance, np.ndarray], float]
type Coefficients = float | Callable[[Instance], ArrayLike]

DEFAULT_SERVER_COST = 2.0
DEFAULT_UTILIZATION_WEIGHT = 0.5


class ObjectiveTerms(NamedTuple):
    """An objective on one instance, in the form that kernels evaluate.

    Its value is Σ user_values of served users − Σ server_costs of active servers
    − distance_cost · Σ meters to the server + utilization_weight · utilization.
    """

    user_values: np.ndarray  # (n_users,)
    server_costs: np.ndarray  # (n_servers,)
    distance_cost: float
    utilization_weight: float


class CompiledObjective(ABC):
    """An objective that the compiled envs, trainers and solvers can optimize."""

    @abstractmethod
    def get_terms(self, instance: Instance) -> ObjectiveTerms:
        """Return the objective's coefficients.

        Args:
            instance: The users and servers.
        """

    def __call__(self, instance: Instance, allocation: ArrayLike) -> float:
        score(instance, allocation)  # Raises if the allocation is infeasible.
        values = evaluate_allocations(self, instance, np.asarray(allocation)[None])
        return float(values[0])


@dataclass(frozen=True)
class UtilizationObjective(CompiledObjective):
    """The paper's reward R = (1 − weight) · allocated + weight · utilization (Eq. 6).

    Args:
        utilization_weight: The weight, from 0 to 1.
    """

    utilization_weight: float = DEFAULT_UTILIZATION_WEIGHT

    def __post_init__(self) -> None:
        check_number("utilization_weight", self.utilization_weight, 0, 1)

    def get_terms(self, instance: Instance) -> ObjectiveTerms:
        weight = float(self.utilization_weight)
        return ObjectiveTerms(
            user_values=np.full(instance.n_users, (1 - weight) / max(instance.n_users, 1)),
            server_costs=np.zeros(instance.n_servers),
            distance_cost=0.0,
            utilization_weight=weight,
        )


@dataclass(frozen=True)
class LinearObjective(CompiledObjective):
    """(Σ value of served users − Σ cost of active servers − distance_cost · Σ meters) / n_users.

    Args:
        user_value: A number, or a function from an instance to an (n_users,) array.
        server_cost: A number, or a function from an instance to an (n_servers,) array. The default
            is the instance's server_costs if it has them, else 2.
        distance_cost: The cost per meter between a served user and its server.
    """

    user_value: Coefficients = 1.0
    server_cost: Coefficients | None = None
    distance_cost: float = 0.0

    def __post_init__(self) -> None:
        check_number("distance_cost", self.distance_cost)
        if not callable(self.user_value):
            check_number("user_value", self.user_value, -MAX_VALUE)
        if not (callable(self.server_cost) or self.server_cost is None):
            check_number("server_cost", self.server_cost)

    def get_terms(self, instance: Instance) -> ObjectiveTerms:
        n_users = instance.n_users
        values = _get_coefficients("user_value", self.user_value, instance, n_users, -MAX_VALUE)
        costs = instance.server_costs
        if costs is None or self.server_cost is not None:
            cost = DEFAULT_SERVER_COST if self.server_cost is None else self.server_cost
            costs = _get_coefficients("server_cost", cost, instance, instance.n_servers, 0)
        divisor = max(n_users, 1)  # A slot may have no users.
        return ObjectiveTerms(
            user_values=values / divisor,
            server_costs=costs / divisor,
            distance_cost=self.distance_cost / divisor,
            utilization_weight=0.0,
        )


def _get_coefficients(
    name: str, source: Coefficients, instance: Instance, length: int, low: float
) -> np.ndarray:
    """Return the (length,) values of the option `name`. A function's must be at least low."""
    if not callable(source):
        return np.full(length, float(source))
    values = source(instance)
    try:
        return validate_vector(name, values, length, low)
    except ValueError as error:
        raise UserCodeError(f"{get_callable_name(source)} returned bad values: {error}") from error


def resolve_objective(objective: Objective | None, utilization_weight: float | None) -> Objective:
    """Return objective or, if it is None, the paper's R at utilization_weight (default 0.5)."""
    if objective is None:
        if utilization_weight is None:
            return UtilizationObjective()
        return UtilizationObjective(utilization_weight)
    reject_options("together with objective", utilization_weight=utilization_weight)
    if not callable(objective) or isinstance(objective, type):
        raise ValueError(
            f"objective must be a function (instance, allocation) -> float, got {objective!r}"
        )
    if not isinstance(objective, CompiledObjective):
        hint = "; a function of (instance, allocation, previous) requires an online env"
        check_signature("objective", objective, ("instance", "allocation"), hint)
    return objective


def resolve_compiled_objective(
    agent_name: str, objective: Objective | None, utilization_weight: float | None
) -> CompiledObjective:
    """Return resolve_objective's result, or raise if it is a function that kernels cannot call."""
    resolved = resolve_objective(objective, utilization_weight)
    if not isinstance(resolved, CompiledObjective):
        raise ValueError(
            f"{agent_name} cannot optimize the function {get_callable_name(resolved)}, only a "
            f"LinearObjective or the paper's R. To score it on that function, pass "
            f"agents.load({agent_name!r}) to evaluate"
        )
    return resolved


def compute_pair_values(
    instance: Instance, user_values: np.ndarray, distance_cost: float
) -> np.ndarray:
    """Return the (n_pairs,) value of each covering pair, from user_values (n_users,)."""
    users = instance.coverage.get_user_indices()
    servers = instance.coverage.server_indices
    if not distance_cost:
        return user_values[users]
    offsets = instance.users[users, :2] - instance.servers[servers, :2]
    return user_values[users] - distance_cost * np.hypot(*offsets.T)


def call_scalar_function[Problem](
    function: Callable[[Problem, np.ndarray], object], instance: Problem, allocation: np.ndarray
) -> float:
    """Call a user's objective or metric on a copy of allocation (n_users,); check the result."""
    value = function(instance, np.array(allocation, np.int64))
    number = convert_finite_number(value)
    if number is None:
        raise UserCodeError(
            f"{get_callable_name(function)} must return a finite number, got {value!r} "
            f"on {instance!r}"
        )
    return number


@simd
def _sum_served_values(user_values: np.ndarray, allocation: np.ndarray) -> float:
    total = 0.0
    for user in range(len(allocation)):
        total += user_values[user] * (allocation[user] != rules.CLOUD)
    return total


@inline
def evaluate_terms(
    terms: ObjectiveTerms,
    users: np.ndarray,
    servers: np.ndarray,
    allocation: np.ndarray,
    utilization: float,
    user_counts: np.ndarray,
) -> float:
    """Return the value of allocation (n_users,), given its utilization and user_counts.

    users is (n_users, 2 + R), servers (n_servers, 3 + R) and user_counts (n_servers,).
    """
    total = terms.utilization_weight * utilization
    total += _sum_served_values(terms.user_values, allocation)
    if terms.distance_cost:
        for user in range(len(allocation)):
            server = allocation[user]
            if server != rules.CLOUD:
                x = users[user, 0]
                y = users[user, 1]
                distance = math.sqrt(rules.compute_squared_distance(servers, server, x, y))
                total -= terms.distance_cost * distance
    for index in range(len(user_counts)):
        total -= terms.server_costs[index] * (user_counts[index] > 0)
    return total


@jit
def evaluate_terms_per_allocation(
    terms: ObjectiveTerms, users: np.ndarray, servers: np.ndarray, allocations: np.ndarray
) -> np.ndarray:
    """Return the (count,) values of the int64 allocations (count, n_users)."""
    demands = users[:, DEMAND_OFFSET:]
    capacities = servers[:, CAPACITY_OFFSET:]
    values = np.empty(len(allocations))
    for index in range(len(allocations)):
        allocation = allocations[index]
        load = np.zeros(capacities.shape)
        user_counts = np.zeros(len(servers), np.int64)
        totals = np.zeros((rules.N_TOTAL_ROWS, demands.shape[1]))
        for user in range(len(users)):
            if allocation[user] != rules.CLOUD:
                rules.assign_user(demands, user, load, user_counts, allocation[user])
        utilization = rules.compute_total_utilization(capacities, load, user_counts, totals)
        values[index] = evaluate_terms(terms, users, servers, allocation, utilization, user_counts)
    return values


def evaluate_allocations(
    objective: Objective, instance: Instance, allocations: np.ndarray
) -> np.ndarray:
    """Return the (count,) values of allocations (count, n_users), which must be feasible."""
    if not isinstance(objective, CompiledObjective):
        return np.array([call_scalar_function(objective, instance, row) for row in allocations])
    allocations = np.array(allocations, np.int64, order="C")
    terms = objective.get_terms(instance)
    return evaluate_terms_per_allocation(terms, instance.users, instance.servers, allocations)


def compute_active_mask(allocations: np.ndarray, n_servers: int) -> np.ndarray:
    """Return the (count, n_servers) active servers of allocations (count, n_users)."""
    active = np.zeros((len(allocations), n_servers + 1), bool)  # The last column is the cloud's.
    for index in range(len(allocations)):
        active[index][allocations[index]] = True
    return active[:, :n_servers]


@jit_without_allocation
def _write_resource_prices(
    weight: float,
    demands: np.ndarray,
    capacities: np.ndarray,
    allocations: np.ndarray,
    active: np.ndarray,
    prices: np.ndarray,
) -> None:
    """Write prices (2, R): the slopes of weight × utilization in demand, and in minus capacity.

    allocations is (count, n_users), active is their (count, n_servers) mask, and prices must be 0.
    """
    served_demand = prices[0]
    active_capacity = prices[1]
    count = len(allocations)
    for user in range(len(demands)):
        served_count = 0
        for index in range(count):
            served_count += allocations[index, user] != rules.CLOUD
        rules.add_scaled(served_demand, demands[user], served_count / count)
    for server in range(len(capacities)):
        active_count = 0
        for index in range(count):
            active_count += active[index, server]
        rules.add_scaled(active_capacity, capacities[server], active_count / count)

    resource_weight = weight / rules.count_provided_resources(capacities)
    for k in range(demands.shape[1]):
        # A resource that no active server has is priced at the total capacity, or at 0 without any.
        capacity = active_capacity[k]
        if capacity == 0:
            for server in range(len(capacities)):
                capacity += capacities[server, k]
        if capacity == 0:
            capacity = np.inf
        demand_price = resource_weight / capacity
        prices[1, k] = demand_price * served_demand[k] / capacity
        prices[0, k] = demand_price


def linearize_terms(
    terms: ObjectiveTerms, demands: np.ndarray, capacities: np.ndarray, allocations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return user values (n_users,) and server costs (n_servers,) that absorb the utilization.

    They are its first-order expansion around the mean of allocations (count, n_users). demands is
    (n_users, R), and capacities is (n_servers, R).
    """
    if not terms.utilization_weight:
        return terms.user_values, terms.server_costs
    active = compute_active_mask(allocations, len(capacities))
    prices = np.zeros((2, demands.shape[1]))
    weight = terms.utilization_weight
    _write_resource_prices(weight, demands, capacities, allocations, active, prices)
    demand_prices = prices[0]
    capacity_prices = prices[1]
    user_values = terms.user_values + np.einsum("uk,k->u", demands, demand_prices)
    server_costs = terms.server_costs + np.einsum("sk,k->s", capacities, capacity_prices)
    return user_values, server_costs
