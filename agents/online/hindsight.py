"""Offline references for the online envs: the optimum in hindsight, and an upper bound."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from tqdm import tqdm

from agents.envs import make_simulator_for
from agents.online.heuristics import OnlineHeuristicAgent
from agents.solvers import highs
from agents.solvers.milp_model import MILPModel, compute_shares
from edgegym.validation import check_choice, check_positive
from eua_gym import CLOUD, Instance, Trace
from eua_gym.core.objectives import compute_pair_values
from eua_gym.online.state import CURRENT_USER

MAX_USER_SLOTS = 20_000


def compute_positions(trace: Trace, user: int, slots: Any) -> np.ndarray:
    """Return the user's (len(slots), 2) positions."""
    if (path := trace.get_path(user)) is None:
        return np.tile(trace.users[user, :2], (len(slots), 1))
    return np.column_stack([np.interp(slots, path[:, 0], path[:, axis]) for axis in (1, 2)])


def _iterate_arcs(trace: Trace, user: int, objective: Any) -> Iterator[tuple[int, int, int, float]]:
    """Yield each possible decision as its slot, the slot of the next one, its server and value."""
    arrival, length = trace.arrivals[user], trace.durations[user]
    points = compute_positions(trace, user, arrival + np.arange(length))
    distances = np.linalg.norm(points[:, None] - trace.servers[:, :2], axis=2)
    covered = distances <= trace.servers[:, 2]
    is_newly_covered = np.append(False, (covered[1:] & ~covered[:-1]).any(axis=1))
    decision_offsets = {0}
    for start in range(length):
        for server in (CLOUD, *np.flatnonzero(covered[start])) if start in decision_offsets else ():
            triggers = is_newly_covered if server == CLOUD else ~covered[:, server]
            end = start + 1 + int(np.append(triggers[start + 1 :], True).argmax())
            value = -objective.rejection_cost * (start == 0)
            if server != CLOUD:
                value = objective.user_value * (end - start) - objective.migration_cost * (
                    start > 0
                )
                value -= objective.distance_cost * distances[start:end, server].sum()
            decision_offsets.add(end)
            yield arrival + start, arrival + end, server, value


class HindsightSolver:
    """Sees the whole trace, so it shows how much is left to gain.

    Args:
        name: "hindsight" solves a MILP over the env's own decisions, for small traces.
            "upper-bound" solves a linear relaxation of each slot, with free migrations.
        time_limit: Seconds per trace for "hindsight", and per slot for "upper-bound".
    """

    def __init__(self, name: str, *, time_limit: float = 60) -> None:
        check_choice("name", name, ("hindsight", "upper-bound"))
        check_positive("time_limit", time_limit)
        self.name, self.time_limit = name, time_limit
        self.notes = (
            "sees whole trace",
            *(["a bound, not a policy"] if name == "upper-bound" else []),
        )

    def solve_trace(
        self, trace: Trace, env_options: dict[str, Any]
    ) -> tuple[Any, dict[str, float]]:
        """Return the simulator after the best episode, or None for a bound, and result columns.

        Args:
            trace: The users, servers and sessions.
            env_options: The env's options, such as its costs.
        """
        options = {
            k: v
            for k, v in env_options.items()
            if k not in ("observation", "max_candidates", "cloud")
        }
        simulator = make_simulator_for(trace, options)
        if simulator.objective.experience_weight or simulator.objective.utilization_weight:
            raise ValueError(f"{self.name} cannot optimize experience_weight or utilization_weight")
        if self.name == "upper-bound":
            bound = self._compute_bound(trace, simulator.objective)
            return None, {"reward": bound, "bound": bound}
        decisions, bound = self._solve_milp(trace, simulator.objective)
        simulator.reset([trace])
        state = simulator.state
        while not state.terminated[0]:
            server = decisions.get((state.counters[0, CURRENT_USER], state.slot[0]), CLOUD)
            state.actions[0] = server % simulator.action_space.n
            simulator.step()
        fallback = OnlineHeuristicAgent("mcf").play_episodes([trace], options)
        best = max(simulator, fallback, key=lambda candidate: candidate.compute_returns()[0])
        score = best.compute_returns()[0]
        bound = max(min(bound, simulator.objective.user_value), score)
        return best, {"proved": float(bound - score < 1e-6), "bound": bound}

    def _compute_bound(self, trace: Trace, objective: Any) -> float:
        costs, departures, total, value = (
            objective.get_server_costs(trace),
            trace.arrivals + trace.durations,
            0.0,
            0.0,
        )
        changes = set(trace.arrivals) | set(departures)
        for slot in tqdm(range(trace.n_slots), "upper bound", delay=5, leave=False):
            if trace.paths is not None or slot in changes:
                present, value = np.flatnonzero((trace.arrivals <= slot) & (slot < departures)), 0.0
                users = trace.users[present]
                for row, user in enumerate(present if trace.paths else ()):
                    users[row, :2] = compute_positions(trace, int(user), [slot])
                if len(present):
                    instance, user_values = (
                        Instance(users, trace.servers),
                        np.full(len(users), objective.user_value),
                    )
                    values = compute_pair_values(instance, user_values, objective.distance_cost)
                    model = MILPModel(instance, values, hull_deadline=0)
                    result = model.maximize(
                        model.get_coefficients(values, costs), self.time_limit, relax=True
                    )
                    value = min(result.bound, user_values.sum())
            total += value
        return float(total / trace.durations.sum())

    def _solve_milp(self, trace: Trace, objective: Any) -> tuple[dict[tuple[int, int], int], float]:
        """Each user takes a path of arcs. Return the server by user and slot, and the bound."""
        deadline, user_slots = time.perf_counter() + self.time_limit, trace.durations.sum()
        if user_slots > MAX_USER_SLOTS:
            raise ValueError(
                f"hindsight's limit is {MAX_USER_SLOTS:,} user-slots, and this trace has "
                f"{user_slots:,}; upper-bound takes any size"
            )
        arcs = [
            (user, *arc)
            for user in range(trace.n_users)
            for arc in _iterate_arcs(trace, user, objective)
        ]
        # Rows and activity columns are numbered on first use.
        rows: dict[tuple[Any, ...], int] = {}
        activity_columns: dict[tuple[int, int], int] = {}
        entries: list[tuple[int, int, float]] = []

        def add_entry(row: tuple[Any, ...], column: int, value: float) -> None:
            entries.append((rows.setdefault(row, len(rows)), column, value))

        for column, (user, start, end, server, _) in enumerate(arcs):
            add_entry(("flow", user, start), column, 1)
            if end < trace.arrivals[user] + trace.durations[user]:
                add_entry(("flow", user, end), column, -1)
            shares = compute_shares(trace.users[user, 2:], trace.servers[server, 3:])
            for slot in range(start, end) if server != CLOUD else ():
                activity = activity_columns.setdefault(
                    (server, slot), len(arcs) + len(activity_columns)
                )
                if ("link", user, server, slot) not in rows:
                    add_entry(("link", user, server, slot), activity, -1)
                add_entry(("link", user, server, slot), column, 1)
                for k, share in enumerate(shares):
                    if ("capacity", server, slot, k) not in rows:
                        add_entry(("capacity", server, slot, k), activity, -1)
                    add_entry(("capacity", server, slot, k), column, share)
        costs = objective.get_server_costs(trace)
        coefficients = np.array(
            [arc[4] for arc in arcs] + [-costs[server] for server, _ in activity_columns], float
        )
        row_indices, column_indices, values = zip(*entries, strict=True)
        matrix = sparse.csr_array(
            (values, (row_indices, column_indices)), (len(rows), len(coefficients)), float
        )
        high = np.array(
            [row[0] == "flow" and row[2] == trace.arrivals[row[1]] for row in rows], float
        )
        low = np.where([row[0] == "flow" for row in rows], high, -np.inf)
        ones, seconds = np.ones(len(coefficients)), deadline - time.perf_counter()
        result = highs.maximize(coefficients, ones, ones, [(matrix, low, high)], seconds)
        chosen: Any = (
            [] if result.values is None else np.flatnonzero(result.values[: len(arcs)] > 0.5)
        )
        return {arcs[i][:2]: arcs[i][3] for i in chosen}, float(result.bound / user_slots)
