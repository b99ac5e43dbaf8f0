"""Runs a heuristic in an online env, through the env's own dynamics."""

import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from agents.heuristics.choice import Choice
from agents.heuristics.selection import Rule, create_rule, select_server
from agents.heuristics.table import HEURISTICS
from agents.players.base import Outcome, ServerPlayer, Stopwatch
from agents.seeds import make_rng_from_data
from edgegym.jit import inline, jit_without_allocation
from edgegym.rng import random_uniform
from edgegym.struct_pointers import point_to_struct
from eua_gym import Trace
from eua_gym.core import rules
from eua_gym.observation import ObservationConfig
from eua_gym.online import dynamics
from eua_gym.online.simulator import OnlineSimulator
from eua_gym.online.state import OnlineData, OnlineSettings, OnlineState

MAX_BATCH_DECISIONS = 20_000


class Workspace(NamedTuple):
    """The rule and its scratch arrays, for one trace."""

    rule: Rule
    key: int  # Seeds the noise.
    options: np.ndarray  # These four are (n_servers,).
    noise: np.ndarray
    scratch: np.ndarray
    scores: np.ndarray


@inline
def _compute_moments(data: OnlineData, state: OnlineState) -> tuple[float, float]:
    """Return the mean and the mean square of the servers' utilizations."""
    total = 0.0
    square_total = 0.0
    for server in range(data.n_servers[0]):
        if state.user_counts[0, server]:
            utilization = rules.compute_utilization(
                state.load[0, server], data.capacities[0, server], data.n_provided_resources[0]
            )
            total += utilization
            square_total += utilization**2
    return total / data.n_servers[0], square_total / data.n_servers[0]


@inline
def _select_for_current_user(data: OnlineData, state: OnlineState, workspace: Workspace) -> int:
    """Return the server or CLOUD for the current decision of a simulator with one env."""
    user = state.current_user[0]
    count = 0
    for entry in range(state.covering_count[0]):
        server = state.covering_servers[0, entry]
        workspace.options[count] = server
        if workspace.rule.reads_noise:
            workspace.noise[count] = random_uniform(workspace.key + server, user, state.slot[0])
        count += rules.has_capacity(
            data.demands[0], user, data.capacities[0], state.load[0], server
        )
    if count == 0:
        return rules.CLOUD
    mean = 0.0
    mean_square = 0.0
    if workspace.rule.reads_moments and count > 1:
        mean, mean_square = _compute_moments(data, state)
    choice = Choice(
        option_count=count,
        options=workspace.options,
        noise=workspace.noise,
        scratch=workspace.scratch,
        x=state.positions[0, user, 0],
        y=state.positions[0, user, 1],
        demand=data.demands[0, user],
        servers=data.servers[0],
        capacities=data.capacities[0],
        load=state.load[0],
        user_counts=state.user_counts[0],
        n_provided_resources=data.n_provided_resources[0],
        mean_utilization=mean,
        mean_square_utilization=mean_square,
        has_time=True,
        slot=state.slot[0],
        departure=data.departures[0, user],
        velocity=state.velocities[0, user],
        last_departures=state.last_departures[0],
    )
    return select_server(workspace.rule, choice, workspace.scores)


@jit_without_allocation
def _select_once(data: OnlineData, state: OnlineState, workspace: Workspace) -> int:
    return _select_for_current_user(data, state, workspace)


@jit_without_allocation
def _play_decisions(
    data: OnlineData,
    state: OnlineState,
    settings: OnlineSettings,
    workspace: Workspace,
    count: int,
    is_start: bool,
) -> None:
    """Make up to count decisions in the loaded trace of a simulator with one env."""
    if is_start:
        dynamics.reset_episode(data, state, 0, 0)
    for _ in range(count):
        dynamics.advance_to_decision(data, state, settings, 0, 0)
        if state.terminated[0]:
            return
        server = _select_for_current_user(data, state, workspace)
        dynamics.apply_decision(data, state, settings, 0, 0, server)


class OnlineHeuristicPlayer(ServerPlayer[Trace]):
    """Plays a whole trace in one kernel call, or an env's episode one decision at a time."""

    simulator: OnlineSimulator

    def __init__(self, simulator: OnlineSimulator, name: str, seed: int = 0) -> None:
        super().__init__(simulator)
        self.name = name
        self.seed = seed
        # The candidate observation takes traces of any shape. It is never written.
        self._own_simulator = simulator.adapt_to_policy(ObservationConfig(observation="candidates"))

    def describe_agent(self) -> list[str]:
        return ["reads durations"] if HEURISTICS[self.name].reads_durations else []

    def _create_workspace(self, trace: Trace) -> Workspace:
        rule = create_rule(self.name)
        key = 0
        if rule.reads_noise:
            key = int(make_rng_from_data(self.seed, trace.users).integers(2**62))
        workspace = Workspace(
            rule=rule,
            key=key,
            options=np.empty(trace.n_servers, np.int64),
            noise=np.zeros(trace.n_servers),
            scratch=np.zeros(trace.n_servers),
            scores=np.zeros(trace.n_servers),
        )
        return point_to_struct(workspace)

    def warm_up(self, problem: Trace) -> None:
        self._play_trace(problem.select_users(slice(1)))

    def play_problems(self, problems: Sequence[Trace]) -> list[Outcome]:
        return [self._play_trace(trace) for trace in problems]

    def _play_trace(self, trace: Trace) -> Outcome:
        simulator = self._own_simulator
        with Stopwatch() as stopwatch:
            simulator.load_problems([trace])
            data, state, settings = simulator.kernel_pointers
            _play_decisions(data, state, settings, self._create_workspace(trace), sys.maxsize, True)
        metrics = simulator.compute_metrics()[0] | {"illegal_actions": 0}
        return Outcome(metrics, simulator.get_allocation(0), stopwatch.seconds)

    def play_in_batches(self, trace: Trace) -> Iterator[None]:
        """Play trace in self.simulator, which records the decisions. Yield after each batch."""
        simulator = self.simulator
        simulator.load_problems([trace])
        workspace = self._create_workspace(trace)
        is_start = True
        while is_start or not simulator.state.terminated[0]:
            count = min(simulator.reserve_steps(), MAX_BATCH_DECISIONS)
            _play_decisions(*simulator.kernel_pointers, workspace, count, is_start)
            is_start = False
            yield

    def start_episode(self, problem: Trace) -> None:
        self._workspace = self._create_workspace(problem)

    def select_server(self) -> int:
        data, state, _ = self.simulator.kernel_pointers
        return _select_once(data, state, self._workspace)
