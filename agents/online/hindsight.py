"""The best episode of an online env in hindsight."""

from collections.abc import Sequence
from typing import NamedTuple

from agents.heuristics.online import OnlineHeuristicPlayer
from agents.online.hindsight_model import HindsightModel
from agents.online.offline import compute_trivial_bound, get_value_scale, validate_simulator
from agents.players.base import Outcome, Player, ServerPlayer, Stopwatch
from agents.solvers import highs
from edgegym.validation import check_positive
from eua_gym import CLOUD, Trace
from eua_gym.encoding import encode_server
from eua_gym.observation import ObservationConfig
from eua_gym.online.simulator import OnlineSimulator
from eua_gym.protocols import Decision
from eua_gym.simulator import Simulator

MAX_USER_SLOTS = 20_000
PROOF_TOLERANCE = 1e-6  # In units of get_value_scale.
FALLBACK_HEURISTIC = "mcf"  # It replaces a worse plan, such as after a timeout.


class _Plan(NamedTuple):
    servers: dict[Decision, int] | None  # None for the fallback heuristic.
    outcome: Outcome
    bound: float


class HindsightPlayer(ServerPlayer[Trace]):
    simulator: OnlineSimulator

    def __init__(self, simulator: OnlineSimulator, time_limit: float) -> None:
        super().__init__(simulator)
        self.time_limit = time_limit
        self._fallback = OnlineHeuristicPlayer(simulator, FALLBACK_HEURISTIC)

    def describe_agent(self) -> list[str]:
        return ["sees whole trace"]

    def warm_up(self, problem: Trace) -> None:
        highs.start_worker()
        self._fallback.warm_up(problem)
        self._replay_servers(problem.select_users(slice(1)), {})
        highs.wait_until_ready()

    def _replay_servers(self, trace: Trace, servers: dict[Decision, int]) -> Outcome:
        simulator = self.simulator.adapt_to_policy(ObservationConfig(observation="servers"), trace)
        simulator.reset([trace])
        while not simulator.state.terminated[0]:
            server = servers.get(simulator.get_decision(0), CLOUD)
            simulator.state.actions[0] = encode_server(simulator, server)
            simulator.step()
        return Outcome(simulator.compute_metrics()[0], simulator.get_allocation(0), 0.0)

    def _create_plan(self, trace: Trace) -> _Plan:
        user_slots = trace.durations.sum()
        if user_slots > MAX_USER_SLOTS:
            raise ValueError(
                f"hindsight's limit is {MAX_USER_SLOTS:,} user-slots, and this trace has "
                f"{user_slots:,}; upper-bound takes any size"
            )
        objective = self.simulator.objective
        budget = highs.TimeBudget(self.time_limit)
        servers, bound = HindsightModel(trace, objective).solve(budget)
        bound = min(bound, compute_trivial_bound(trace, objective.get_user_values(trace)))
        (fallback_outcome,) = self._fallback.play_problems([trace])
        plans = [
            _Plan(servers, self._replay_servers(trace, servers), bound),
            _Plan(None, fallback_outcome, bound),
        ]
        return max(plans, key=lambda plan: plan.outcome.metrics["reward"])

    def play_problems(self, problems: Sequence[Trace]) -> list[Outcome]:
        outcomes = []
        for trace in problems:
            with Stopwatch() as stopwatch:
                _, outcome, bound = self._create_plan(trace)
            score = outcome.metrics["reward"]
            tolerance = PROOF_TOLERANCE * get_value_scale(trace, self.simulator.objective)
            metrics = outcome.metrics | {
                "illegal_actions": 0,
                "proved": float(bound - score < tolerance),
                "bound": max(bound, score),
            }
            outcomes.append(Outcome(metrics, outcome.allocation, stopwatch.seconds))
        return outcomes

    def start_episode(self, problem: Trace) -> None:
        self._servers = self._create_plan(problem).servers
        self._fallback.start_episode(problem)

    def select_server(self) -> int:
        """The heuristic also takes a decision that the plan lacks, as a wrapper may cause."""
        decision = self.simulator.get_decision(0)
        if self._servers is None or decision not in self._servers:
            return self._fallback.select_server()
        return self._servers[decision]


class HindsightSolver:
    """Sees the whole trace, so it shows how much is left to gain. It suits small traces.

    Args:
        time_limit: Seconds per trace.
    """

    def __init__(self, *, time_limit: float = 60) -> None:
        check_positive("time_limit", time_limit)
        self.time_limit = time_limit

    def create_player(self, simulator: Simulator) -> Player:
        return HindsightPlayer(validate_simulator("hindsight", simulator), self.time_limit)
