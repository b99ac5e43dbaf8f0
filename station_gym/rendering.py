"""Draws the map of clients and stations, and the timeline of channels."""

from typing import Any

import numpy as np
from matplotlib.lines import Line2D

from edgegym.rendering import Viewer
from station_gym import state as columns
from station_gym.metrics import compute_metrics
from station_gym.simulator import StationSimulator
from station_gym.traces import Trace

TIMELINE_ROUNDS = 256
MAX_LINKS = 2_000  # Above this number of uploads, lines to stations would hide the map.


class RoundScene:
    """One episode's map and timeline. It implements the Scene protocol."""

    def __init__(self, figure: Any, trace: Trace) -> None:
        self.figure, self.stations, clients = figure, trace.stations, trace.clients
        chart, timeline = figure.subplots(1, 2, width_ratios=(1, 1.2))
        n_slots = clients["slot"].max() + 1
        (self.links,) = chart.plot([], [], color="tab:orange", linewidth=0.8)
        area = float(np.clip(3000 / n_slots, 1, 24))
        self.dots = chart.scatter([], [], area, [], vmin=0, vmax=100, linewidths=0)
        area = min(90, 3000 / len(self.stations) + 8)
        markers = chart.scatter(*self.stations.T, area, "black", marker="^", edgecolors="white")
        chart.update_datalim(np.column_stack([clients["x"], clients["y"]]))
        chart.autoscale_view()
        chart.set(aspect="equal", xlabel="x (distance units)", ylabel="y (distance units)")
        figure.colorbar(self.dots, ax=chart, label="client's laxity left (%)", shrink=0.7)

        style = {"drawstyle": "steps-mid", "linewidth": 1}
        (self.channels,) = timeline.plot([], [], label="channels used", **style)
        (self.bound,) = timeline.plot([], [], "k--", label="lower bound", **style)
        timeline.set(xlabel="rounds before now", ylabel="channels", xlim=(TIMELINE_ROUNDS, 0))
        timeline.set_ylim(0, min(2.5 * n_slots * np.mean(1 / clients["laxity"]), n_slots) + 2)
        keys = [
            Line2D([], [], color="tab:green", marker="o", linestyle="", label="client"),
            Line2D([], [], color="black", marker="^", linestyle="", label="station"),
            Line2D([], [], color="tab:orange", label="upload"),
        ]
        handles = [*keys, self.channels, self.bound]
        figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)
        self.titles = chart.set_title(" "), timeline.set_title(" ")
        self.artists = [self.dots, self.links, markers, self.channels, self.bound, *self.titles]

    def update_artists(self, integers: np.ndarray, floats: np.ndarray, log: np.ndarray) -> None:
        """Show client state (n_slots, 8) and (n_slots, 6), and the log of the rounds played."""
        is_present = integers[:, columns.CLIENT_ID] >= 0
        integers, points = integers[is_present], floats[is_present][:, [columns.X, columns.Y]]
        slack = integers[:, columns.ROUNDS_LEFT] / integers[:, columns.LAXITY]
        self.dots.set(offsets=points, array=100 * slack)
        stations = integers[:, columns.LAST_STATION]
        uploaders = np.flatnonzero((stations > 0) & (slack == 1))
        uploaders = uploaders[: len(uploaders) * (len(uploaders) <= MAX_LINKS)]
        starts, ends = points[uploaders], self.stations[stations[uploaders] - 1]
        self.links.set_data(*np.hstack([starts, ends, ends * np.nan]).reshape(-1, 2).T)
        series = compute_metrics(log[-TIMELINE_ROUNDS:]).series
        ages = np.arange(len(series["channels"]), 0, -1)
        self.channels.set_data(ages, series["channels"])
        self.bound.set_data(ages, series["channel_bound"])
        self.titles[0].set_text(f"round {len(log):,}: {len(points):,} clients")
        self.titles[1].set_text(f"peak: {series['channels'].max(initial=0):,.0f} channels")


def render_round(viewer: Viewer, simulator: StationSimulator, env_index: int) -> np.ndarray | None:
    log, state, to_numpy = simulator.get_log(env_index), simulator.state, simulator.backend.to_numpy
    clients = to_numpy(state.client_integers[env_index]), to_numpy(state.client_floats[env_index])
    return viewer.render_frame(RoundScene, simulator.traces[env_index], *clients, log)
