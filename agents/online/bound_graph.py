"""A trace as a graph over time, in which a user's decisions are a path.

A period is a range of slots in which no user arrives, moves or departs. A node is a user in a
period, a pair is a node and a server that can hold it, and a cell is a server in a period.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from eua_gym import Trace
from eua_gym.core import rules
from eua_gym.core.coverage import Coverage, find_coverage
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET
from eua_gym.online.objective import OnlineObjective, compute_decision_value, compute_slot_value
from eua_gym.online.slots import SlotCursor

# The nodes and pairs that are in memory at once, unless one period has more.
MAX_WINDOW_SIZE = 2_000_000
PERIOD_OVERHEAD = 50  # The memory of an empty period, in pairs.
NO_SUCCESSOR = -1


class Period(NamedTuple):
    first_slot: int
    slot_count: int
    users: np.ndarray  # (n_present,) ascending rows of the trace
    positions: np.ndarray  # (n_present, 2)
    coverage: Coverage


class BoundGraph(NamedTuple):
    """Consecutive periods. Nodes and pairs are in the order of time, and values are per slot."""

    node_indptr: np.ndarray  # (n_nodes + 1,) each node's range of pairs
    node_demands: np.ndarray  # (n_nodes, R)
    node_slot_counts: np.ndarray  # (n_nodes,)
    next_nodes: np.ndarray  # (n_nodes,) the same user in the next period, or NO_SUCCESSOR
    is_first: np.ndarray  # (n_nodes,) whether the user's path starts here
    is_newly_covered: np.ndarray  # (n_nodes,) whether a user in the cloud gets a decision
    serve_values: np.ndarray  # (n_nodes,) the value of a decision for a server
    cloud_values: np.ndarray  # (n_nodes,) the value of a decision for the cloud
    pair_values: np.ndarray  # (n_pairs,)
    pair_cells: np.ndarray  # (n_pairs,)
    next_pairs: np.ndarray  # (n_pairs,) the same user and server, or NO_SUCCESSOR
    cell_indptr: np.ndarray  # (n_cells + 1,) each cell's range of cell_pairs
    cell_pairs: np.ndarray  # (n_pairs,)
    cell_costs: np.ndarray  # (n_cells,) of being active
    cell_capacities: np.ndarray  # (n_cells, R) with the rules' tolerance
    cell_slot_counts: np.ndarray  # (n_cells,)


def _iterate_periods(trace: Trace) -> Iterator[Period]:
    """Yield each period that has a user."""
    departures = trace.arrivals + trace.durations
    boundaries = np.union1d(trace.arrivals, departures)
    if trace.paths is not None:
        boundaries = np.arange(boundaries[0], boundaries[-1] + 1)
    cursor = SlotCursor(trace, int(boundaries[0]))
    for first_slot, end_slot in pairwise(boundaries.tolist()):
        instance = cursor.instance
        if instance.n_users:
            positions = instance.users[:, :DEMAND_OFFSET].copy()
            coverage = find_coverage(positions, trace.servers, trace.grid)
            yield Period(first_slot, end_slot - first_slot, instance.user_rows, positions, coverage)
        while cursor.slot < end_slot:
            cursor.advance_slot()


def iterate_windows(trace: Trace) -> Iterator[list[Period]]:
    """Yield all periods, in lists of about MAX_WINDOW_SIZE nodes and pairs."""
    window: list[Period] = []
    window_size = 0
    for period in _iterate_periods(trace):
        period_size = PERIOD_OVERHEAD + len(period.users) + len(period.coverage.server_indices)
        if window and window_size + period_size > MAX_WINDOW_SIZE:
            yield window
            window = []
            window_size = 0
        window.append(period)
        window_size += period_size
    yield window


def _find_successors(keys: np.ndarray, period_stride: int) -> np.ndarray:
    """Return the (n,) index of key + period_stride in the ascending keys (n,), or NO_SUCCESSOR."""
    next_keys = keys + period_stride
    indices = np.searchsorted(keys, next_keys).clip(max=len(keys) - 1)
    return np.where(keys[indices] == next_keys, indices, NO_SUCCESSOR)


def _compute_indptr(rows: np.ndarray, row_count: int) -> np.ndarray:
    """Return the (row_count + 1,) CSR offsets of the entries in rows (n_entries,)."""
    return np.append(0, np.bincount(rows, minlength=row_count).cumsum())


def compute_activity_costs(trace: Trace, objective: OnlineObjective) -> np.ndarray:
    """Return the (n_servers,) value that a slot loses if a server is active."""
    server_costs = objective.get_server_costs(trace).tolist()
    costs = objective.get_costs(trace)
    return -np.array([compute_slot_value(costs, 0.0, cost, 0.0) for cost in server_costs])


def build_graph(trace: Trace, window: Sequence[Period], objective: OnlineObjective) -> BoundGraph:
    """Return the window's graph. A user that arrived before the window starts anywhere for free."""
    costs = objective.get_costs(trace)
    slot_counts = np.array([period.slot_count for period in window], float)
    first_slots = np.array([period.first_slot for period in window])
    node_periods = np.repeat(np.arange(len(window)), [len(period.users) for period in window])
    node_users = np.concatenate([period.users for period in window])
    node_count = len(node_users)
    node_keys = node_periods * trace.n_users + node_users
    node_demands = trace.users[node_users, DEMAND_OFFSET:]
    is_arrival = trace.arrivals[node_users] == first_slots[node_periods]
    serve_values = np.where(node_periods > 0, compute_decision_value(costs, False, True), 0.0)
    cloud_values = np.where(node_periods > 0, compute_decision_value(costs, False, False), 0.0)
    serve_values[is_arrival] = compute_decision_value(costs, True, True)
    cloud_values[is_arrival] = compute_decision_value(costs, True, False)

    degrees = np.concatenate([np.diff(period.coverage.indptr) for period in window])
    pair_nodes = np.repeat(np.arange(node_count), degrees)
    pair_servers = np.concatenate([period.coverage.server_indices for period in window])
    pair_keys = node_keys[pair_nodes] * trace.n_servers + pair_servers
    pair_stride = trace.n_users * trace.n_servers
    was_covered = _find_successors(pair_keys, -pair_stride) != NO_SUCCESSOR
    is_newly_covered = np.bincount(pair_nodes[~was_covered], minlength=node_count) > 0

    # A server that is too small for a user causes a decision, but cannot be chosen.
    capacities = trace.servers[:, CAPACITY_OFFSET:] * (1 + rules.TOLERANCE)
    fits = np.ones(len(pair_nodes), bool)
    for resource in range(trace.n_resources):
        fits &= node_demands[pair_nodes, resource] <= capacities[pair_servers, resource]
    pair_nodes = pair_nodes[fits]
    pair_servers = pair_servers[fits]
    positions = np.concatenate([period.positions for period in window])
    distances = np.hypot(*(positions[pair_nodes] - trace.servers[pair_servers, :2]).T)
    user_values = objective.get_user_values(trace)[node_users[pair_nodes]]

    cell_keys, pair_cells = np.unique(
        node_periods[pair_nodes] * trace.n_servers + pair_servers, return_inverse=True
    )
    cell_periods, cell_servers = np.divmod(cell_keys, trace.n_servers)
    return BoundGraph(
        node_indptr=_compute_indptr(pair_nodes, node_count),
        node_demands=np.ascontiguousarray(node_demands),
        node_slot_counts=slot_counts[node_periods],
        next_nodes=_find_successors(node_keys, trace.n_users),
        is_first=is_arrival | (node_periods == 0),
        is_newly_covered=is_newly_covered,
        serve_values=serve_values,
        cloud_values=cloud_values,
        pair_values=compute_slot_value(costs, user_values, 0.0, distances),
        pair_cells=pair_cells,
        next_pairs=_find_successors(pair_keys[fits], pair_stride),
        cell_indptr=_compute_indptr(pair_cells, len(cell_keys)),
        cell_pairs=pair_cells.argsort(kind="stable"),
        cell_costs=compute_activity_costs(trace, objective)[cell_servers],
        cell_capacities=np.ascontiguousarray(capacities[cell_servers]),
        cell_slot_counts=slot_counts[cell_periods],
    )
