"""An upper bound on the online score: each slot's linear relaxation, with free decisions."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import gymnasium
import numpy as np

from agents.online.offline import validate_simulator
from agents.players.base import ActionSelector, Outcome, Player, Stopwatch
from agents.solvers import highs
from agents.solvers.milp_model import MILPModel
from edgegym.progress import show_progress
from edgegym.validation import check_positive
from eua_gym import Instance, Trace
from eua_gym.online.objective import OnlineObjective, compute_slot_value
from eua_gym.online.simulator import OnlineSimulator
from eua_gym.simulator import Simulator


def _bound_slot(trace: Trace, slot: int, objective: OnlineObjective, time_limit: float) -> float:
    """Return an upper bound on the slot's value."""
    present = np.flatnonzero((trace.arrivals <= slot) & (slot < trace.arrivals + trace.durations))
    if len(present) == 0:
        return 0.0
    users = trace.users[present]
    if trace.paths is not None:
        for row, user in enumerate(present.tolist()):
            users[row, :2] = trace.compute_positions(user, np.array([slot]))
    instance = Instance(users, trace.servers)
    pair_users = instance.coverage.get_user_indices()
    offsets = users[pair_users, :2] - trace.servers[instance.coverage.server_indices, :2]
    user_values = objective.get_user_values(trace)[present]
    pair_values = compute_slot_value(objective, user_values[pair_users], 0.0, np.hypot(*offsets.T))
    server_values = [
        compute_slot_value(objective, 0.0, cost, 0.0) for cost in objective.get_server_costs(trace)
    ]
    model = MILPModel(instance, pair_values, hull_deadline=0)
    coefficients = model.get_coefficients(pair_values, -np.array(server_values))
    result = model.maximize(coefficients, time_limit, relax=True)
    return min(result.bound, user_values.clip(min=0).sum())


def compute_upper_bound(trace: Trace, objective: OnlineObjective, time_limit: float) -> float:
    """Return a score that no agent exceeds. time_limit is in seconds per slot."""
    changes = {*trace.arrivals.tolist(), *(trace.arrivals + trace.durations).tolist()}
    total = 0.0
    slot_bound = 0.0
    with show_progress("upper bound") as report_progress:
        for slot in range(trace.n_slots):
            if trace.paths is not None or slot in changes:
                slot_bound = _bound_slot(trace, slot, objective, time_limit)
                report_progress((slot + 1) / trace.n_slots)
            total += slot_bound
    return float(total / trace.durations.sum())


class UpperBoundPlayer(Player[Trace]):
    simulator: OnlineSimulator

    def __init__(self, simulator: OnlineSimulator, time_limit: float) -> None:
        super().__init__(simulator)
        self.time_limit = time_limit

    def describe_agent(self) -> list[str]:
        return ["sees whole trace", "a bound, not a policy"]

    def warm_up(self, problem: Trace) -> None:
        highs.wait_until_ready()
        _ = Instance(problem.users[:1], problem.servers).coverage

    def play_problems(self, problems: Sequence[Trace]) -> list[Outcome]:
        outcomes = []
        for trace in problems:
            with Stopwatch() as stopwatch:
                bound = compute_upper_bound(trace, self.simulator.objective, self.time_limit)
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
        time_limit: Seconds per slot.
    """

    def __init__(self, *, time_limit: float = 60) -> None:
        check_positive("time_limit", time_limit)
        self.time_limit = time_limit

    def create_player(self, simulator: Simulator) -> Player:
        return UpperBoundPlayer(validate_simulator("upper-bound", simulator), self.time_limit)
