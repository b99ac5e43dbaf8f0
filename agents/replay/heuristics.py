"""Plays a heuristic in compiled batches of decisions, which the simulator records."""

from collections.abc import Iterator

from agents.heuristics.online import OnlineHeuristicPlayer, Workspace, _select_for_current_user
from edgegym.jit import jit_without_allocation
from eua_gym import Trace
from eua_gym.online import dynamics
from eua_gym.online.state import OnlineData, OnlineSettings, OnlineState

MAX_BATCH_DECISIONS = 20_000  # Between two updates of the progress bar.


@jit_without_allocation
def _play_decisions(
    data: OnlineData,
    state: OnlineState,
    settings: OnlineSettings,
    workspace: Workspace,
    count: int,
    is_start: bool,
) -> None:
    """Make up to count decisions in a simulator with one env."""
    if is_start:
        dynamics.reset_episode(data, state, 0, 0)
    for _ in range(count):
        dynamics.advance_to_decision(data, state, settings, 0, 0)
        if state.terminated[0]:
            return
        server = _select_for_current_user(data, state, workspace)
        dynamics.apply_decision(data, state, settings, 0, 0, server)


def play_in_batches(player: OnlineHeuristicPlayer, trace: Trace) -> Iterator[None]:
    """Play trace in the player's simulator, and yield after each batch. It observes nothing."""
    simulator = player.simulator
    simulator.load_problems([trace])
    workspace = player._create_workspace(trace)
    is_start = True
    while is_start or not simulator.state.terminated[0]:
        count = min(simulator.reserve_steps(), MAX_BATCH_DECISIONS)
        _play_decisions(*simulator.kernel_pointers, workspace, count, is_start)
        is_start = False
        yield
