"""Runs a heuristic on a static instance."""

import numpy as np

from agents.heuristics.choice import Choice
from agents.heuristics.selection import Rule, create_rule, select_server
from agents.heuristics.table import HEURISTICS, STATIC_HEURISTICS
from agents.seeds import make_rng_from_data
from edgegym.jit import inline, jit_without_allocation
from eua_gym.core import rules
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET, Instance

_RULES = {name: tuple(create_rule(name)) for name in STATIC_HEURISTICS}
_NO_UNIFORMS = np.empty(0)
_NO_VELOCITY = np.zeros(2)


@inline
def _count_provided_resources(capacities: np.ndarray) -> int:
    """Return Instance.n_provided_resources, which takes NumPy longer than a small allocation."""
    count = 0
    for k in range(capacities.shape[1]):
        for server in range(len(capacities)):
            if capacities[server, k] > 0:
                count += 1
                break
    return max(count, 1)


@jit_without_allocation
def _allocate_users(
    rule_fields: tuple,
    order: np.ndarray,
    uniforms: np.ndarray,
    users: np.ndarray,
    servers: np.ndarray,
    indptr: np.ndarray,
    server_indices: np.ndarray,
    load: np.ndarray,
    integer_scratch: np.ndarray,
    float_scratch: np.ndarray,
    allocation: np.ndarray,
) -> None:
    """Write allocation (n_users,). order and uniforms are (n_users,).

    users and servers are an Instance's arrays, and indptr and server_indices are its Coverage.
    load (n_servers, R) and both scratch arrays (3, n_servers) must be 0. A small instance takes
    microseconds, so the rule is a plain tuple and the scratch is packed, which shortens the call.
    """
    rule = Rule(*rule_fields)
    demands = users[:, DEMAND_OFFSET:]
    capacities = servers[:, CAPACITY_OFFSET:]
    options = integer_scratch[0]
    user_counts = integer_scratch[1]
    no_departures = integer_scratch[2]
    noise = float_scratch[0]
    scratch = float_scratch[1]
    scores = float_scratch[2]
    resource_count = _count_provided_resources(capacities)
    mean_utilization = 0.0
    mean_square_utilization = 0.0
    for user in order:
        allocation[user] = rules.CLOUD
        count = 0
        for pair in range(indptr[user], indptr[user + 1]):
            options[count] = server_indices[pair]
            count += rules.has_capacity(demands, user, capacities, load, server_indices[pair])
        if count == 0:
            continue
        if rule.reads_noise:
            for option in range(count):
                noise[option] = option == int(uniforms[user] * count)
        choice = Choice(
            option_count=count,
            options=options,
            noise=noise,
            scratch=scratch,
            x=users[user, 0],
            y=users[user, 1],
            demand=demands[user],
            servers=servers,
            capacities=capacities,
            load=load,
            user_counts=user_counts,
            n_provided_resources=resource_count,
            mean_utilization=mean_utilization,
            mean_square_utilization=mean_square_utilization,
            has_time=False,
            slot=0,
            departure=0,
            velocity=_NO_VELOCITY,
            last_departures=no_departures,
        )
        server = select_server(rule, choice, scores)
        allocation[user] = server
        if rule.reads_moments:
            capacity = capacities[server]
            before = rules.compute_utilization(load[server], capacity, resource_count)
            after = before + rules.compute_utilization(demands[user], capacity, resource_count)
            mean_utilization += (after - before) / len(servers)
            mean_square_utilization += (after * after - before * before) / len(servers)
        rules.assign_user(demands, user, load, user_counts, server)


def allocate_with_heuristic(
    name: str, instance: Instance, is_ascending: bool, seed: int = 0
) -> np.ndarray:
    """Return the (n_users,) allocation of one of STATIC_HEURISTICS.

    Users go in ascending order of demand if is_ascending, else in the order of their rows.
    """
    order = instance.compute_ascending_order() if is_ascending else np.arange(instance.n_users)
    uniforms = _NO_UNIFORMS
    if HEURISTICS[name].reads_noise:
        uniforms = make_rng_from_data(seed, instance.users).random(instance.n_users)
    indptr, server_indices = instance.coverage
    n_servers = instance.n_servers
    allocation = np.empty(instance.n_users, np.int64)
    _allocate_users(
        _RULES[name],
        order,
        uniforms,
        instance.users,
        instance.servers,
        indptr,
        server_indices,
        np.zeros((n_servers, instance.n_resources)),
        np.zeros((3, n_servers), np.int64),
        np.zeros((3, n_servers)),
        allocation,
    )
    return allocation


def run_all_heuristics(instance: Instance) -> dict[str, np.ndarray]:
    """Return each heuristic's (n_users,) allocation; if it sorts users, also without sorting."""
    allocations = {}
    for name in STATIC_HEURISTICS:
        allocations[name] = allocate_with_heuristic(name, instance, HEURISTICS[name].sorts_users)
    for name in STATIC_HEURISTICS:
        if HEURISTICS[name].sorts_users:
            allocations[f"{name},order=arrival"] = allocate_with_heuristic(name, instance, False)
    return allocations
