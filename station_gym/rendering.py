"""Draws the map of clients and stations, and the timeline of channels."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from edgegym.rendering import Viewer
from station_gym.metrics import compute_metrics
from station_gym.simulator import StationSimulator
from station_gym.state import IDLE, NO_CLIENT, RoundLog
from station_gym.traces import Trace

TIMELINE_ROUNDS = 256
MAX_LINKS = 2_000  # Above this number of uploads, lines to stations would hide the map.
TOTAL_MARKER_AREA = 3000  # Square points, divided among the clients, and among the stations.


class PresentClients(NamedTuple):
    """The n clients of the current round."""

    positions: np.ndarray  # (n, 2)
    laxity_fractions: np.ndarray  # (n,) w_left / w
    last_stations: np.ndarray  # (n,)


class RoundScene:
    """One episode's map and timeline. It implements the Scene protocol."""

    def __init__(self, figure: Figure, trace: Trace) -> None:
        self.figure = figure
        self.stations = trace.stations
        n_slots = trace.clients["slot"].max() + 1
        map_axes, timeline_axes = figure.subplots(1, 2, width_ratios=(1, 1.2))
        self._draw_map(map_axes, trace.clients, n_slots)
        self._draw_timeline(timeline_axes, trace.clients, n_slots)
        handles = [
            Line2D([], [], color="tab:green", marker="o", linestyle="", label="client"),
            Line2D([], [], color="black", marker="^", linestyle="", label="station"),
            Line2D([], [], color="tab:orange", label="upload"),
            self.channels,
            self.bound,
        ]
        figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)
        self.map_title = map_axes.set_title(" ")
        self.timeline_title = timeline_axes.set_title(" ")
        self.artists = [
            self.client_markers,
            self.links,
            self.station_markers,
            self.channels,
            self.bound,
            self.map_title,
            self.timeline_title,
        ]

    def _draw_map(self, axes: Axes, clients: np.ndarray, n_slots: int) -> None:
        (self.links,) = axes.plot([], [], color="tab:orange", linewidth=0.8)
        client_area = float(np.clip(TOTAL_MARKER_AREA / n_slots, 1, 24))
        self.client_markers = axes.scatter(
            [], [], s=client_area, c=[], vmin=0, vmax=100, linewidths=0
        )
        station_area = min(90, TOTAL_MARKER_AREA / len(self.stations) + 8)
        station_x, station_y = self.stations.T
        self.station_markers = axes.scatter(
            station_x, station_y, s=station_area, c="black", marker="^", edgecolors="white"
        )
        axes.update_datalim(np.column_stack([clients["x"], clients["y"]]))
        axes.autoscale_view()
        axes.set(aspect="equal", xlabel="x (distance units)", ylabel="y (distance units)")
        label = "client's laxity left (%)"
        self.figure.colorbar(self.client_markers, ax=axes, label=label, shrink=0.7)

    def _draw_timeline(self, axes: Axes, clients: np.ndarray, n_slots: int) -> None:
        (self.channels,) = axes.plot(
            [], [], label="channels used", drawstyle="steps-mid", linewidth=1
        )
        (self.bound,) = axes.plot(
            [], [], "k--", label="lower bound", drawstyle="steps-mid", linewidth=1
        )
        axes.set(xlabel="rounds before now", ylabel="channels", xlim=(TIMELINE_ROUNDS, 0))
        mean_upload_rate = np.mean(1 / clients["laxity"])
        axes.set_ylim(0, min(2.5 * n_slots * mean_upload_rate, n_slots) + 2)

    def update_artists(self, clients: PresentClients, log: RoundLog) -> None:
        """Show the clients, and the log of the rounds played."""
        self.client_markers.set(offsets=clients.positions, array=100 * clients.laxity_fractions)
        has_just_uploaded = (clients.last_stations != IDLE) & (clients.laxity_fractions == 1)
        uploaders = np.flatnonzero(has_just_uploaded)
        if len(uploaders) > MAX_LINKS:
            uploaders = uploaders[:0]
        starts = clients.positions[uploaders]
        ends = self.stations[clients.last_stations[uploaders] - 1]
        gaps = np.full_like(ends, np.nan)  # NaN separates the segments of one line.
        self.links.set_data(*np.hstack([starts, ends, gaps]).reshape(-1, 2).T)

        recent = RoundLog._make(totals[-TIMELINE_ROUNDS:] for totals in log)
        ages = np.arange(len(recent.channels), 0, -1)
        self.channels.set_data(ages, recent.channels)
        self.bound.set_data(ages, compute_metrics(recent).series["channel_bound"])
        self.map_title.set_text(f"round {len(log.channels):,}: {len(clients.positions):,} clients")
        self.timeline_title.set_text(f"peak: {recent.channels.max(initial=0):,.0f} channels")


def render_round(viewer: Viewer, simulator: StationSimulator, env_index: int) -> np.ndarray | None:
    """Return one env's (height, width, 3) pixels, or show them in the viewer's window."""
    log = simulator.get_log(env_index)
    state = simulator.state
    is_present = state.clients[env_index] != NO_CLIENT

    def select_present(array: np.ndarray) -> np.ndarray:
        return simulator.backend.to_numpy(array[env_index][is_present])

    clients = PresentClients(
        positions=np.column_stack([select_present(state.x), select_present(state.y)]),
        laxity_fractions=select_present(state.rounds_left) / select_present(state.laxities),
        last_stations=select_present(state.last_stations),
    )
    return viewer.render_frame(RoundScene, simulator.traces[env_index], clients, log)
