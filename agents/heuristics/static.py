"""Runs a heuristic on a static instance."""

import numpy as np

from agents.heuristics.choice import Choice
from agents.heuristics.selection import Rule, create_rule, select_server
from agents.heuristics.table import HEURISTICS, STATIC_HEURISTICS
from agents.seeds import make_rng_from_data
from edgegym.jit import inline, jit
from eua_gym.core import rules
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET, Instance

_RULES = {name: tuple(create_rule(name)) for name in STATIC_HEURISTICS}
_NO_UNIFORMS = np.empty(0)


@inline
def _allocate_in_order(
    rule: Rule,
    shared: Choice,
    order: np.ndarray,
    uniforms: np.ndarray,
    users: np.ndarray,
    indptr: np.ndarray,
    server_indices: np.ndarray,
    scores: np.ndarray,
    allocation: np.ndarray,
) -> None:
    """Write allocation (n_users,). All choices have the arrays of `shared`."""
    demands = users[:, DEMAND_OFFSET:]
    options = shared.options
    capacities = shared.capacities
    load = shared.load
    resource_count = shared.n_provided_resources
    mean = 0.0
    mean_square = 0.0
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
                shared.noise[option] = option == int(uniforms[user] * count)
        choice = Choice(
            option_count=count,
            options=options,
            noise=shared.noise,
            scratch=shared.scratch,
            x=users[user, 0],
            y=users[user, 1],
            demand=demands[user],
            servers=shared.servers,
            capacities=capacities,
            load=load,
            user_counts=shared.user_counts,
            n_provided_resources=resource_count,
            mean_utilization=mean,
            mean_square_utilization=mean_square,
            has_time=False,
            slot=0,
            departure=0,
            velocity=shared.velocity,
            last_departures=shared.last_departures,
        )
        server = select_server(rule, choice, scores)
        allocation[user] = server
        if rule.reads_moments:
            capacity = capacities[server]
            before = rules.compute_utilization(load[server], capacity, resource_count)
            after = before + rules.compute_utilization(demands[user], capacity, resource_count)
            mean += (after - before) / len(capacities)
            mean_square += (after * after - before * before) / len(capacities)
        rules.assign_user(demands, user, load, shared.user_counts, server)


@jit
def _allocate_users(
    rule_fields: tuple,
    order: np.ndarray,
    uniforms: np.ndarray,
    users: np.ndarray,
    servers: np.ndarray,
    indptr: np.ndarray,
    server_indices: np.ndarray,
) -> np.ndarray:
    """Return the (n_users,) allocation. order and uniforms are (n_users,); the rest an Instance.

    The rule is a plain tuple, which Numba types faster than a NamedTuple.
    """
    n_servers = len(servers)
    capacities = servers[:, CAPACITY_OFFSET:]
    provided_count = 0  # Instance.n_provided_resources, which takes NumPy longer than a heuristic.
    for k in range(capacities.shape[1]):
        is_provided = False
        for server in range(n_servers):
            is_provided |= capacities[server, k] > 0
        provided_count += is_provided
    shared = Choice(
        option_count=0,
        options=np.empty(n_servers, np.int64),
        noise=np.zeros(n_servers),
        scratch=np.zeros(n_servers),
        x=0.0,
        y=0.0,
        demand=np.zeros(0),
        servers=servers,
        capacities=capacities,
        load=np.zeros(capacities.shape),
        user_counts=np.zeros(n_servers, np.int64),
        n_provided_resources=max(provided_count, 1),
        mean_utilization=0.0,
        mean_square_utilization=0.0,
        has_time=False,
        slot=0,
        departure=0,
        velocity=np.zeros(2),
        last_departures=np.zeros(n_servers, np.int64),
    )
    scores = np.zeros(n_servers)
    allocation = np.empty(len(users), np.int64)
    _allocate_in_order(
        Rule(*rule_fields),
        shared,
        order,
        uniforms,
        users,
        indptr,
        server_indices,
        scores,
        allocation,
    )
    return allocation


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
    return _allocate_users(
        _RULES[name], order, uniforms, instance.users, instance.servers, indptr, server_indices
    )


def run_all_heuristics(instance: Instance) -> dict[str, np.ndarray]:
    """Return each heuristic's (n_users,) allocation; if it sorts users, also without sorting."""
    allocations = {}
    for name in STATIC_HEURISTICS:
        allocations[name] = allocate_with_heuristic(name, instance, HEURISTICS[name].sorts_users)
    for name in STATIC_HEURISTICS:
        if HEURISTICS[name].sorts_users:
            allocations[f"{name},order=arrival"] = allocate_with_heuristic(name, instance, False)
    return allocations
