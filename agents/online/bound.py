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
from agents.online.bound_graph import Period, build_graph, iterate_windows
from agents.online.lagrangian import iterate_bounds
from agents.online.offline import validate_simulator
from agents.players.base import ActionSelector, Outcome, Player, Stopwatch
from agents.solvers import highs
from agents.solvers.milp_model import MILPModel
from edgegym.progress import show_progress
from edgegym.validation import check_count, check_positive
from eua_gym import Instance, Trace
from eua_gym.online.objective import OnlineObjective, compute_slot_value
from eua_gym.online.simulator import OnlineSimulator
from eua_gym.simulator import Simulator

DEFAULT_STEP_COUNT = 0
# An LP's time grows faster than its size, so a window with a larger period gets no LPs.
MAX_LP_PAIRS = 5_000


def _bound_period(
    trace: Trace, period: Period, objective: OnlineObjective, time_limit: float
) -> float:
    """Return the LP's upper bound on the period's value."""
    users = trace.users[period.users]
    users[:, :2] = period.positions
    instance = Instance(users, trace.servers)
    pair_users = instance.coverage.get_user_indices()
    offsets = users[pair_users, :2] - trace.servers[instance.coverage.server_indices, :2]
    user_values = objective.get_user_values(trace)[period.users]
    pair_values = compute_slot_value(objective, user_values[pair_users], 0.0, np.hypot(*offsets.T))
    server_values = [
        compute_slot_value(objective, 0.0, cost, 0.0) for cost in objective.get_server_costs(trace)
    ]
    model = MILPModel(instance, pair_values, hull_deadline=0)
    coefficients = model.get_coefficients(pair_values, -np.array(server_values))
    result = model.maximize(coefficients, time_limit, relax=True)
    return period.slot_count * min(result.bound, user_values.clip(min=0).sum())


def _bound_window(
    trace: Trace,
    window: Sequence[Period],
    objective: OnlineObjective,
    time_limit: float,
    step_count: int,
    report_slots: Callable[[float], None],
) -> float:
    """Return an upper bound on the window's value. report_slots takes the progress, as a slot."""
    max_pair_count = max(len(period.coverage.server_indices) for period in window)
    has_lp = step_count == 0 or max_pair_count <= MAX_LP_PAIRS
    work_count = step_count + has_lp * len(window)
    end_slot = window[-1].first_slot + window[-1].slot_count
    progress = iter(np.linspace(window[0].first_slot, end_slot, work_count + 1)[1:])

    lowest_bound = math.inf
    if step_count:
        deadline = time.perf_counter() + time_limit * len(window)
        for bound in iterate_bounds(build_graph(trace, window, objective), step_count):
            lowest_bound = min(lowest_bound, bound)
            report_slots(next(progress))
            if time.perf_counter() > deadline:
                break
    if not has_lp:
        return lowest_bound
    lp_bound = 0.0
    for period in window:
        lp_bound += _bound_period(trace, period, objective, time_limit)
        report_slots(next(progress))
    return min(lowest_bound, lp_bound)


def compute_upper_bound(
    trace: Trace,
    objective: OnlineObjective,
    time_limit: float,
    step_count: int = DEFAULT_STEP_COUNT,
) -> float:
    """Return a score that no agent exceeds. time_limit is in seconds per slot and relaxation."""
    total = 0.0
    with show_progress("upper bound") as report_progress:

        def report_slots(slot: float) -> None:
            report_progress(slot / trace.n_slots)

        for window in iterate_windows(trace):
            total += _bound_window(trace, window, objective, time_limit, step_count, report_slots)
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
