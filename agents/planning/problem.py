"""An instance as the planning kernels read it."""

from typing import NamedTuple

import numpy as np

from edgegym.jit import jit
from eua_gym.core import rules
from eua_gym.core.instance import Instance
from eua_gym.core.rules import CLOUD

# Resources are padded with zeros to a multiple of this, so that their loops use SIMD instructions.
RESOURCE_BLOCK = 4
MIN_UNIT = 1e-100  # A smaller amount is not used as a unit, as products with it would overflow.

# Within one priority, these rank above each other in ascending order.
_NEW = 0
_DISPLACED = 1  # It was served by a server that no longer covers it.
_INCUMBENT = 2
_HISTORY_COUNT = 3


class Problem(NamedTuple):
    """A pair is a user and a covering server on which it fits alone. R includes the padding."""

    demands: np.ndarray  # (n_users, R)
    capacities: np.ndarray  # (n_servers, R)
    rents: np.ndarray  # (n_servers,)
    classes: np.ndarray  # (n_users,) see compute_user_classes
    previous: np.ndarray  # (n_users,) the earlier server if it is still a pair, else CLOUD
    # The pairs by user, ascending within a user.
    indptr: np.ndarray  # (n_users + 1,)
    server_indices: np.ndarray  # (n_pairs,)
    # The pairs by server.
    server_indptr: np.ndarray  # (n_servers + 1,)
    user_indices: np.ndarray  # (n_pairs,)
    # (n_servers, R) one over the mean demand of a server's pairs. It makes amounts unitless.
    inverse_units: np.ndarray


def get_rents(instance: Instance) -> np.ndarray:
    """Return the (n_servers,) server_costs, or 1 for each server."""
    costs = instance.server_costs
    return np.ones(instance.n_servers) if costs is None else costs.copy()


def compute_priority_levels(instance: Instance) -> np.ndarray:
    """Return the (n_users,) rank of each user's priority among the distinct ones, from 0."""
    priorities = instance.planning_limits.priorities
    if priorities is None:
        return np.zeros(instance.n_users, np.int64)
    return np.unique(priorities, return_inverse=True)[1]


def compute_user_classes(
    instance: Instance, was_served: np.ndarray, can_stay: np.ndarray
) -> np.ndarray:
    """Return (n_users,) classes from 0. No number of users displaces one of a higher class.

    Users are ranked by priority, and then by the (n_users,) masks can_stay and was_served.
    """
    history = np.select([can_stay, was_served], [_INCUMBENT, _DISPLACED], _NEW)
    keys = _HISTORY_COUNT * compute_priority_levels(instance) + history
    return np.unique(keys, return_inverse=True)[1]


def get_servable_mask(problem: Problem) -> np.ndarray:
    """Return the (n_users,) mask of the users that have a pair."""
    return np.diff(problem.indptr) > 0


def sort_users(problem: Problem) -> np.ndarray:
    """Return the users that have a pair: the highest class first, and in it the smallest user."""
    users = np.flatnonzero(get_servable_mask(problem))
    totals = problem.capacities.sum(axis=0)
    shares = problem.demands[users] / np.where(totals > 0, totals, 1)
    sizes = shares @ shares.sum(axis=0)  # A scarce resource counts more.
    return users[np.lexsort((sizes, -problem.classes[users]))]


@jit
def _filter_pairs(
    demands: np.ndarray,
    capacities: np.ndarray,
    previous: np.ndarray,
    coverage_indptr: np.ndarray,
    coverage_servers: np.ndarray,
    indptr: np.ndarray,
    server_indices: np.ndarray,
    can_stay: np.ndarray,
) -> None:
    """Write the covering pairs that fit to indptr and server_indices, and write can_stay."""
    pair_count = 0
    for user in range(len(demands)):
        for pair in range(coverage_indptr[user], coverage_indptr[user + 1]):
            server = coverage_servers[pair]
            fits = True
            for k in range(demands.shape[1]):
                fits &= rules.is_within_capacity(demands[user, k], capacities[server, k])
            server_indices[pair_count] = server
            pair_count += fits
            can_stay[user] |= fits and server == previous[user]
        indptr[user + 1] = pair_count


def _pad_resources(amounts: np.ndarray) -> np.ndarray:
    return np.pad(amounts, ((0, 0), (0, -amounts.shape[1] % RESOURCE_BLOCK)))


@jit
def _transpose_pairs(
    demands: np.ndarray,
    indptr: np.ndarray,
    server_indices: np.ndarray,
    next_entries: np.ndarray,
    user_indices: np.ndarray,
    total_demands: np.ndarray,
) -> None:
    """Write user_indices by a counting sort from next_entries (n_servers,), and sum the demands."""
    for user in range(len(demands)):
        for pair in range(indptr[user], indptr[user + 1]):
            server = server_indices[pair]
            user_indices[next_entries[server]] = user
            next_entries[server] += 1
            rules.add_scaled(total_demands[server], demands[user], 1.0)


def build_problem(instance: Instance, previous: np.ndarray | None = None) -> Problem:
    """Return the problem. previous is (n_users,): -1 for no server, and -2 for a removed one."""
    previous = np.full(instance.n_users, CLOUD) if previous is None else previous.astype(np.int64)
    demands = _pad_resources(instance.demands)
    capacities = _pad_resources(instance.capacities)
    coverage = instance.coverage
    indptr = np.zeros(instance.n_users + 1, np.int64)
    server_indices = np.empty(len(coverage.server_indices), np.int32)
    can_stay = np.zeros(instance.n_users, bool)
    _filter_pairs(demands, capacities, previous, *coverage, indptr, server_indices, can_stay)
    server_indices = server_indices[: indptr[-1]]

    pair_counts = np.bincount(server_indices, minlength=instance.n_servers)
    server_indptr = np.append(0, pair_counts.cumsum())
    user_indices = np.empty_like(server_indices)
    total_demands = np.zeros(capacities.shape)
    next_entries = server_indptr.copy()
    _transpose_pairs(demands, indptr, server_indices, next_entries, user_indices, total_demands)
    units = total_demands / pair_counts.clip(min=1)[:, None]
    return Problem(
        demands=demands,
        capacities=capacities,
        rents=get_rents(instance),
        classes=compute_user_classes(instance, previous != CLOUD, can_stay),
        previous=np.where(can_stay, previous, CLOUD),
        indptr=indptr,
        server_indices=server_indices,
        server_indptr=server_indptr,
        user_indices=user_indices,
        inverse_units=1 / np.where(units > MIN_UNIT, units, 1),
    )
