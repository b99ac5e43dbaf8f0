"""Explains why a set of open servers failed, as a covering constraint that others must satisfy."""

from typing import NamedTuple

import numpy as np

from agents.planning.bounds import ValueInequality
from agents.planning.problem import Problem
from agents.planning.state import State, get_user
from edgegym.jit import jit_without_allocation

# A server is congested if the logarithm of its weight's growth is at least a share of the largest.
# A share is drawn from each of these ranges, so that repeated failures give different cuts.
GROWTH_SHARE_RANGES = ((0.6, 0.9), (0.3, 0.6), (0.0, 0.3))
# Capacity explains a failure only if the bottleneck's demand is at least this share of it.
MIN_BOTTLENECK_LOAD = 0.95
MIN_CAPACITY_INCREASE = 1e-3  # Relative to the largest coefficient.
SHORTFALL_SHARE = 0.999  # Keeps an exact fit feasible despite rounding.
ANY_SERVER_LIMIT = 0.5  # With coefficients of 1, it requires one open server.


class Cut(NamedTuple):
    """coefficients @ is_open ≥ limit, over the servers of a neighborhood."""

    coefficients: np.ndarray  # (n_neighbors,) nonnegative, and not all 0
    limit: float
    is_certain: bool  # Whether it follows from the demands, and not only from a failed repair.


class _Bottleneck(NamedTuple):
    """Users that only congested servers can take, in their scarcest resource."""

    load: float  # Their demand over the supply of the open servers.
    shortfall: float  # Their demand minus that supply.
    supplies: np.ndarray  # (n_servers,) how much of that demand each server could take


@jit_without_allocation
def _sum_constrained_demand(
    problem: Problem,
    state: State,
    is_congested: np.ndarray,
    is_visited: np.ndarray,
    queue: np.ndarray,
    total_demand: np.ndarray,
    covered_demands: np.ndarray,
) -> None:
    """Search the congested servers from queue[0], for users that have no other open server.

    Add their demands to total_demand (R,), and to covered_demands (n_servers, R) at each of their
    servers. The other arrays are (n_servers,).
    """
    is_visited[queue[0]] = True
    head = 0
    tail = 1
    while head < tail:
        server = queue[head]
        head += 1
        for position in range(state.user_counts[server]):
            user = get_user(problem, state, server, position)
            pairs = range(problem.indptr[user], problem.indptr[user + 1])
            state.steps[0] += len(pairs)
            is_constrained = True
            for pair in pairs:
                other = problem.server_indices[pair]
                is_constrained &= is_congested[other] or not state.is_open[other]
                if is_congested[other] and not is_visited[other]:
                    is_visited[other] = True
                    queue[tail] = other
                    tail += 1
            if is_constrained:
                for k in range(len(total_demand)):
                    total_demand[k] += problem.demands[user, k]
                    for pair in pairs:
                        covered_demands[problem.server_indices[pair], k] += problem.demands[user, k]


def _find_bottleneck(problem: Problem, state: State, growth_share: float) -> _Bottleneck:
    """Return the bottleneck around the server whose weight a failed repair raised most."""
    n_servers, n_resources = problem.capacities.shape
    demand = np.zeros(n_resources)
    covered_demands = np.zeros((n_servers, n_resources))
    servers = state.reweighted.members[: state.reweighted.size[0]]
    if len(servers):
        growths = np.log(state.weights[servers] / problem.inverse_units[servers]).max(axis=1)
        is_congested = np.zeros(n_servers, bool)
        is_congested[servers] = growths >= growth_share * growths.max()
        queue = np.full(len(servers), servers[growths.argmax()])
        is_visited = np.zeros(n_servers, bool)
        _sum_constrained_demand(
            problem, state, is_congested, is_visited, queue, demand, covered_demands
        )
    state.steps[0] += n_servers

    supplies = np.minimum(covered_demands, problem.capacities)
    supply = state.is_open @ supplies
    loads = demand / np.where(supply > 0, supply, 1)
    resource = loads.argmax()
    return _Bottleneck(loads[resource], demand[resource] - supply[resource], supplies[:, resource])


def derive_value_cut(inequality: ValueInequality, state: State, neighborhood: np.ndarray) -> Cut:
    """Return the dual's inequality, with the servers outside neighborhood (n_neighbors,) fixed."""
    coefficients = inequality.server_values[neighborhood]
    slack = inequality.server_values @ state.is_open - inequality.required_value
    return Cut(coefficients, coefficients @ state.is_open[neighborhood] - slack, is_certain=True)


def derive_coverage_cut(problem: Problem, neighborhood: np.ndarray, user: int) -> Cut:
    """Require an open server for a user that only servers of neighborhood (n_neighbors,) cover."""
    servers = problem.server_indices[problem.indptr[user] : problem.indptr[user + 1]]
    covers_user = (neighborhood[:, None] == servers).any(axis=1)
    return Cut(covers_user.astype(float), ANY_SERVER_LIMIT, is_certain=True)


def derive_capacity_cut(
    problem: Problem,
    state: State,
    neighborhood: np.ndarray,
    was_open: np.ndarray,
    rng: np.random.Generator,
) -> Cut:
    """Return a cut that the open servers of a failed repair violate, and was_open satisfies.

    neighborhood and was_open are (n_neighbors,). A repair may fail although a packing exists, so
    the cut may exclude feasible sets. It guides the search, and no bound depends on it.
    """
    is_open = state.is_open[neighborhood]
    bottlenecks = []
    for share_range in GROWTH_SHARE_RANGES:
        bottlenecks.append(_find_bottleneck(problem, state, rng.uniform(*share_range)))
        if bottlenecks[-1].shortfall > 0:
            break
    bottleneck = max(bottlenecks, key=lambda option: option.load)
    coefficients = bottleneck.supplies[neighborhood]
    if bottleneck.load >= MIN_BOTTLENECK_LOAD and coefficients.any():
        min_increase = MIN_CAPACITY_INCREASE * coefficients.max()
        limit = coefficients @ is_open + max(SHORTFALL_SHARE * bottleneck.shortfall, min_increase)
        if coefficients @ was_open >= limit:
            return Cut(coefficients, limit, is_certain=bottleneck.shortfall > 0)

    # Otherwise one more server must open, if possible one that covers the bottleneck.
    could_help = ~is_open & (coefficients > 0)
    if not (could_help & was_open).any():
        could_help = ~is_open
    return Cut(could_help.astype(float), ANY_SERVER_LIMIT, is_certain=False)
