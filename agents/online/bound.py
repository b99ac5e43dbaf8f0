"""An upper bound on the online score: the lower of two relaxations, for each window of a trace.

The Lagrangian relaxation charges migrations and rejections. Each period's linear program (LP) has
free decisions, but is solved exactly, so it can be the lower one where those cost little.
"""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import gymnasium
import numpy as np

from agents.evaluation.marks import BOUND_NOTE
from agents.online.bound_graph import Period, build_graph, compute_activity_costs, iterate_windows
from agents.online.lagrangian import iterate_bounds
from agents.online.offline import get_value_scale, validate_simulator
from agents.players.base import ActionSelector, Outcome, Player, Stopwatch
from agents.solvers import highs
from agents.solvers.milp_model import MILPModel
from edgegym.progress import show_progress
from edgegym.validation import check_count, check_positive
from eua_gym import Instance, Trace
from eua_gym.online.objective import OnlineObjective, compute_slot_value
from eua_gym.online.simulator import OnlineSimulator
from eua_gym.simulator import Simulator

DEFAULT_STEP_COUNT = 300
# An LP's time grows faster than its size. So a window with a larger period gets LPs only if the
# Lagrangian relaxation has not converged.
MAX_LP_PAIRS = 5_000
# It has converged if the bounds of this last share of the steps agree within the tolerance.
FINAL_STEP_SHARE = 0.1
CONVERGENCE_TOLERANCE = 0.01  # Relative to the larger of the first and the lowest bound.
MAX_MEAN_COVERING_SERVERS = 100  # With more per user it does not converge, and is skipped.


class _BoundComputation:
    """Bounds the windows of one trace. report_progress takes the finished share of the trace."""

    def __init__(
        self,
        trace: Trace,
        objective: OnlineObjective,
        time_limit: float,
        step_count: int,
        report_progress: Callable[[float], None],
    ) -> None:
        self.trace = trace
        self.objective = objective
        self.time_limit = time_limit
        self.step_count = step_count
        self.report_progress = report_progress
        self.user_values = objective.get_user_values(trace)
        self.costs = objective.get_costs(trace)
        self.value_scale = get_value_scale(trace, objective)
        self.activity_costs = compute_activity_costs(trace, objective)

    def bound_window(self, window: Sequence[Period]) -> float:
        """Return an upper bound on the window's value."""
        pair_counts = [len(period.coverage.server_indices) for period in window]
        node_count = sum(len(period.users) for period in window)
        lagrangian_bound = math.inf
        if self.step_count and sum(pair_counts) <= MAX_MEAN_COVERING_SERVERS * node_count:
            lagrangian_bound, has_converged = self._run_steps(window)
            if has_converged and max(pair_counts) > MAX_LP_PAIRS:
                return lagrangian_bound
        lp_bound = 0.0
        for index, period in enumerate(window):
            lp_bound += period.slot_count * self._solve_lp(period)
            self._report_share(window, 0.5 + 0.5 * (index + 1) / len(window))
        return min(lagrangian_bound, lp_bound)

    def _run_steps(self, window: Sequence[Period]) -> tuple[float, bool]:
        """Return the lowest bound of the Lagrangian relaxation, and whether it has converged."""
        deadline = time.perf_counter() + self.time_limit * len(window)
        graph = build_graph(self.trace, window, self.objective)
        bounds = []
        for step, bound in enumerate(iterate_bounds(graph, self.step_count)):
            bounds.append(bound)
            self._report_share(window, 0.5 * step / self.step_count)
            if time.perf_counter() > deadline:
                return min(bounds), False
        lowest_bound = min(bounds)
        final_count = math.ceil(FINAL_STEP_SHARE * self.step_count) + 1
        tolerance = CONVERGENCE_TOLERANCE * max(abs(bounds[0]), abs(lowest_bound))
        return lowest_bound, max(bounds[-final_count:]) - lowest_bound <= tolerance

    def _solve_lp(self, period: Period) -> float:
        """Return an upper bound on the value of one of the period's slots."""
        servers = self.trace.servers
        users = self.trace.users[period.users]
        users[:, :2] = period.positions
        pair_users = period.coverage.get_user_indices()
        offsets = users[pair_users, :2] - servers[period.coverage.server_indices, :2]
        user_values = self.user_values[period.users]
        distances = np.hypot(*offsets.T)
        pair_values = compute_slot_value(self.costs, user_values[pair_users], 0.0, distances)
        model = MILPModel(Instance(users, servers), pair_values, hull_deadline=0)
        coefficients = model.get_coefficients(pair_values, self.activity_costs)
        result = model.maximize(coefficients / self.value_scale, self.time_limit, relax=True)
        return min(self.value_scale * result.bound, user_values.clip(min=0).sum())

    def _report_share(self, window: Sequence[Period], share: float) -> None:
        first_slot = window[0].first_slot
        end_slot = window[-1].first_slot + window[-1].slot_count
        self.report_progress((first_slot + share * (end_slot - first_slot)) / self.trace.n_slots)


def compute_upper_bound(
    trace: Trace,
    objective: OnlineObjective,
    time_limit: float,
    step_count: int = DEFAULT_STEP_COUNT,
) -> float:
    """Return a score that no agent exceeds. time_limit is in seconds per slot and relaxation."""
    with show_progress("upper bound") as report_progress:
        computation = _BoundComputation(trace, objective, time_limit, step_count, report_progress)
        total = sum(map(computation.bound_window, iterate_windows(trace)))
    return float(total / trace.durations.sum())


class UpperBoundPlayer(Player[Trace]):
    simulator: OnlineSimulator

    def __init__(self, simulator: OnlineSimulator, time_limit: float, step_count: int) -> None:
        super().__init__(simulator)
        self.time_limit = time_limit
        self.step_count = step_count

    def describe_agent(self) -> list[str]:
        return ["sees whole trace", BOUND_NOTE]

    def warm_up(self, problem: Trace) -> None:
        highs.wait_until_ready()
        first_session = Trace(problem.users[:1], problem.servers, [0], [1])
        compute_upper_bound(
            first_session, self.simulator.objective, self.time_limit, min(self.step_count, 1)
        )

    def play_problems(self, problems: Sequence[Trace]) -> list[Outcome]:
        outcomes = []
        for trace in problems:
            with Stopwatch() as stopwatch:
                bound = compute_upper_bound(
                    trace, self.simulator.objective, self.time_limit, self.step_count
                )
            metrics = dict.fromkeys(self.simulator.info_names, np.nan)
            metrics |= {"reward": bound, "bound": bound}
            outcomes.append(Outcome(metrics, None, stopwatch.seconds))
        return outcomes

    def describe_wrapped_play(self) -> list[str]:
        raise ValueError("upper-bound holds only for an env without wrappers")

    def control_env(self, env: gymnasium.Env) -> AbstractContextManager[ActionSelector]:
        raise ValueError("upper-bound is a bound, not a policy: it plays no episode")


class UpperBoundSolver:
    """Bounds the score of any agent, on a trace of any size.

    Args:
        steps: The steps of the Lagrangian relaxation, which charges migrations and rejections.
            With 0, the bound is each slot's linear relaxation, which charges neither.
        time_limit: Seconds per slot, for each of the two relaxations. The result is a valid bound
            after a timeout too.
    """

    def __init__(self, *, steps: int = DEFAULT_STEP_COUNT, time_limit: float = 60) -> None:
        check_count("steps", steps, 0)
        check_positive("time_limit", time_limit)
        self.steps = steps
        self.time_limit = time_limit

    def create_player(self, simulator: Simulator) -> Player:
        return UpperBoundPlayer(
            validate_simulator("upper-bound", simulator), self.time_limit, self.steps
        )
