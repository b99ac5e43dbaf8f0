"""A trace as a mixed-integer linear program (MILP) over the env's own decisions.

Each user takes a path of arcs through its session. The variables are whether each arc is taken,
and whether each server is active in each slot.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from agents.online.offline import get_value_scale
from agents.solvers import highs
from agents.solvers.milp_model import compute_shares
from eua_gym import CLOUD, Trace
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET, RADIUS_COLUMN
from eua_gym.online.objective import OnlineObjective, compute_decision_value, compute_slot_value
from eua_gym.protocols import Decision


class Arc(NamedTuple):
    """A decision, which holds until the user's next one."""

    user: int
    slot: int
    end_slot: int  # Of the next decision, or of the departure.
    server: int
    value: float


def _iterate_arcs(
    trace: Trace, user: int, objective: OnlineObjective, user_value: float
) -> Iterator[Arc]:
    """Yield each decision that some sequence of earlier ones leads to."""
    arrival = int(trace.arrivals[user])
    duration = int(trace.durations[user])
    points = trace.compute_positions(user, arrival + np.arange(duration))
    distances = np.linalg.norm(points[:, None] - trace.servers[:, :RADIUS_COLUMN], axis=2)
    is_covered = distances <= trace.servers[:, RADIUS_COLUMN]
    is_newly_covered = np.append(False, (is_covered[1:] & ~is_covered[:-1]).any(axis=1))
    costs = objective.get_costs(trace)
    decision_offsets = {0}
    for start in range(duration):
        if start not in decision_offsets:
            continue
        for server in (CLOUD, *np.flatnonzero(is_covered[start]).tolist()):
            is_served = server != CLOUD
            needs_decision = ~is_covered[:, server] if is_served else is_newly_covered
            end = start + 1 + int(np.append(needs_decision[start + 1 :], True).argmax())
            value = compute_decision_value(costs, start == 0, is_served)
            if is_served:
                distance = distances[start:end, server].sum()
                value += compute_slot_value(costs, user_value * (end - start), 0.0, distance)
            decision_offsets.add(end)
            yield Arc(user, arrival + start, arrival + end, server, value)


class HindsightModel:
    """Rows and activity columns are numbered on first use."""

    def __init__(self, trace: Trace, objective: OnlineObjective) -> None:
        self.trace = trace
        self.objective = objective
        self.arcs = [
            arc
            for user, value in enumerate(objective.get_user_values(trace).tolist())
            for arc in _iterate_arcs(trace, user, objective, value)
        ]
        self._rows: dict[tuple[str | int, ...], int] = {}
        self._lower_limits: list[float] = []
        self._upper_limits: list[float] = []
        self._activity_columns: dict[tuple[int, int], int] = {}  # By server and slot.
        self._entries: list[tuple[int, int, float]] = []
        for column, arc in enumerate(self.arcs):
            self._add_flow_entries(column, arc)
            if arc.server != CLOUD:
                self._add_capacity_entries(column, arc)

    def _add_row(self, key: tuple[str | int, ...], low: float, high: float) -> int:
        self._rows[key] = len(self._rows)
        self._lower_limits.append(low)
        self._upper_limits.append(high)
        return self._rows[key]

    def _get_flow_row(self, user: int, slot: int) -> int:
        """Return the row: the arcs that start at the slot, less those that end, is 1 on arrival."""
        key = ("flow", user, slot)
        if key in self._rows:
            return self._rows[key]
        supply = float(slot == self.trace.arrivals[user])
        return self._add_row(key, supply, supply)

    def _get_activity_row(self, kind: str, index: int, server: int, slot: int) -> int:
        """Return a row whose other entries sum to at most the server's activity in the slot."""
        key = (kind, index, server, slot)
        if key not in self._rows:
            new_column = len(self.arcs) + len(self._activity_columns)
            column = self._activity_columns.setdefault((server, slot), new_column)
            self._entries.append((self._add_row(key, -np.inf, 0), column, -1))
        return self._rows[key]

    def _add_flow_entries(self, column: int, arc: Arc) -> None:
        self._entries.append((self._get_flow_row(arc.user, arc.slot), column, 1))
        if arc.end_slot < self.trace.arrivals[arc.user] + self.trace.durations[arc.user]:
            self._entries.append((self._get_flow_row(arc.user, arc.end_slot), column, -1))

    def _add_capacity_entries(self, column: int, arc: Arc) -> None:
        demand = self.trace.users[arc.user, DEMAND_OFFSET:]
        shares = compute_shares(demand, self.trace.servers[arc.server, CAPACITY_OFFSET:])
        for slot in range(arc.slot, arc.end_slot):
            row = self._get_activity_row("user", arc.user, arc.server, slot)
            self._entries.append((row, column, 1))
            for resource, share in enumerate(shares):
                row = self._get_activity_row("resource", resource, arc.server, slot)
                self._entries.append((row, column, share))

    def solve(self, budget: highs.TimeBudget) -> tuple[dict[Decision, int], float]:
        """Return the server of each decision, if a solution is found, and a bound on the score."""
        costs = self.objective.get_costs(self.trace)
        server_costs = self.objective.get_server_costs(self.trace)
        activity_values = [
            compute_slot_value(costs, 0.0, server_costs[server], 0.0)
            for server, _ in self._activity_columns
        ]
        coefficients = np.array([arc.value for arc in self.arcs] + activity_values)
        rows, columns, values = zip(*self._entries, strict=True)
        shape = (len(self._rows), len(coefficients))
        matrix = sparse.csr_array((values, (rows, columns)), shape, float)
        constraint = (matrix, np.array(self._lower_limits), np.array(self._upper_limits))
        ones = np.ones(len(coefficients))
        seconds = budget.get_remaining_seconds()
        scale = get_value_scale(self.trace, self.objective)
        result = highs.maximize(coefficients / scale, ones, ones, [constraint], seconds)
        servers = {}
        if result.values is not None:
            for arc, value in zip(self.arcs, result.values, strict=False):
                if value > 0.5:
                    servers[Decision(arc.user, arc.slot)] = arc.server
        return servers, float(scale * result.bound / self.trace.durations.sum())
