"""Allocates a static instance by marginal gain. Undecided users count as in the cloud.

In a tie, a server precedes the cloud, and a lower server index precedes a higher one.
"""

import copy
import math
import time

import numpy as np

from edgegym.jit import jit
from edgegym.progress import show_progress
from eua_gym.core import rules
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET, Instance
from eua_gym.core.objectives import (
    CompiledObjective,
    Objective,
    ObjectiveTerms,
    call_scalar_function,
)


@jit
def _allocate_by_terms(
    terms: ObjectiveTerms,
    order: np.ndarray,
    users: np.ndarray,
    servers: np.ndarray,
    indptr: np.ndarray,
    server_indices: np.ndarray,
    resource_count: int,
    cloud_is_last_resort: bool,
) -> np.ndarray:
    """Return the (n_users,) allocation, in constant time per covering pair.

    users and servers are an Instance's arrays, and indptr and server_indices are its Coverage.
    """
    demands = users[:, DEMAND_OFFSET:]
    capacities = servers[:, CAPACITY_OFFSET:]
    allocation = np.empty(len(users), np.int64)
    load = np.zeros(capacities.shape)
    user_counts = np.zeros(len(servers), np.int64)
    served_demand = np.zeros(demands.shape[1])
    active_capacity = np.zeros(demands.shape[1])
    next_demand = np.zeros(demands.shape[1])
    next_capacity = np.zeros(demands.shape[1])
    for user in order:
        utilization = rules.compute_utilization(served_demand, active_capacity, resource_count)
        best_server = rules.CLOUD
        best_gain = -np.inf
        for pair in range(indptr[user], indptr[user + 1]):
            server = server_indices[pair]
            if not rules.has_capacity(demands, user, capacities, load, server):
                continue
            is_idle = user_counts[server] == 0
            for k in range(demands.shape[1]):
                next_demand[k] = served_demand[k] + demands[user, k]
                next_capacity[k] = active_capacity[k] + is_idle * capacities[server, k]
            next_utilization = rules.compute_utilization(next_demand, next_capacity, resource_count)
            squared_distance = rules.compute_squared_distance(
                servers, server, users[user, 0], users[user, 1]
            )
            gain = terms.user_values[user] - is_idle * terms.server_costs[server]
            gain -= terms.distance_cost * math.sqrt(squared_distance)
            gain += terms.utilization_weight * (next_utilization - utilization)
            if gain > best_gain:
                best_server = server
                best_gain = gain
        if best_gain < 0 and not cloud_is_last_resort:
            best_server = rules.CLOUD
        allocation[user] = best_server
        if best_server != rules.CLOUD:
            was_idle = user_counts[best_server] == 0
            rules.add_scaled(active_capacity, capacities[best_server], 1.0 * was_idle)
            rules.add_scaled(served_demand, demands[user], 1.0)
            rules.assign_user(demands, user, load, user_counts, best_server)
    return allocation


def _allocate_by_function(
    function: Objective,
    instance: Instance,
    order: np.ndarray,
    cloud_is_last_resort: bool,
    deadline: float | None,
) -> np.ndarray:
    """Return the (n_users,) allocation, with one call of function per feasible pair."""
    # A copy has its own coverage, which function cannot overwrite.
    indptr, server_indices = copy.copy(instance).coverage
    demands = instance.demands
    capacities = instance.capacities
    load = np.zeros(capacities.shape)
    allocation = np.full(instance.n_users, rules.CLOUD)
    value = call_scalar_function(function, instance, allocation)
    with show_progress("marginal-gain") as report_progress:
        for step, user in enumerate(order):
            if deadline is not None and time.perf_counter() >= deadline:
                break
            covering = server_indices[indptr[user] : indptr[user + 1]]
            fits = rules.is_within_capacity(load[covering] + demands[user], capacities[covering])
            best_server = rules.CLOUD
            best_value = -math.inf
            for server in covering[np.all(fits, axis=1)].tolist():
                allocation[user] = server
                server_value = call_scalar_function(function, instance, allocation)
                if server_value > best_value:
                    best_server = server
                    best_value = server_value
            if best_value < value and not cloud_is_last_resort:
                best_server = rules.CLOUD
            allocation[user] = best_server
            if best_server != rules.CLOUD:
                load[best_server] += demands[user]
                value = best_value
            report_progress(step / len(order))
    return allocation


def allocate_by_marginal_gain(
    objective: Objective,
    instance: Instance,
    *,
    is_ascending: bool,
    cloud_is_last_resort: bool = False,
    deadline: float | None = None,
) -> np.ndarray:
    """Return the (n_users,) allocation in which each user in turn takes its best action.

    Args:
        objective: Values the allocation after each action.
        instance: The users and servers.
        is_ascending: Whether users go in ascending order of demand, or in that of their rows.
        cloud_is_last_resort: Whether the cloud is an action only if no server is feasible.
        deadline: On the perf_counter clock. After it, a plain function is not called again, and
            the remaining users stay in the cloud.
    """
    order = instance.compute_ascending_order() if is_ascending else np.arange(instance.n_users)
    if not isinstance(objective, CompiledObjective):
        return _allocate_by_function(objective, instance, order, cloud_is_last_resort, deadline)
    indptr, server_indices = instance.coverage
    return _allocate_by_terms(
        objective.get_terms(instance),
        order,
        instance.users,
        instance.servers,
        indptr,
        server_indices,
        instance.n_provided_resources,
        cloud_is_last_resort,
    )
