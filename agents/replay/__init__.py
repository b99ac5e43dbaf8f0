"""Plays a trace with an online agent, and reports who was put where and when."""

from agents.replay.playback import replay_trace
from agents.replay.plots import plot_replays
from agents.replay.result import Replay

__all__ = ["Replay", "plot_replays", "replay_trace"]
