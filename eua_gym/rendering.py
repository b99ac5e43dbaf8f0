"""Draws a map of an allocation: coverage, server load and the users' servers."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.collections import EllipseCollection
from matplotlib.lines import Line2D

from edgegym.files import save_figure
from edgegym.rendering import create_figure
from eua_gym.core.explanation import compute_server_loads
from eua_gym.core.instance import Instance
from eua_gym.core.rules import CLOUD
from eua_gym.core.score import score
from eua_gym.env import FIGURE_SIZE

MAX_LINKS = 5_000  # Above this number of users, lines to servers would hide the map.
MAX_OUTLINES = 3_000


class MapScene:
    """The map of an instance, or of a trace's servers. It implements the Scene protocol."""

    def __init__(self, figure: Any, problem: Any) -> None:
        self.figure, self.problem = figure, problem
        servers, n_users = problem.servers, len(problem.users)
        corners = np.concatenate([servers[:, :2] + sign * servers[:, 2:3] for sign in (-1, 1)])
        # Users far from every server would shrink the region of interest to a point.
        extent = np.ptp(corners, axis=0).max()
        is_near = (abs(problem.users[:, :2] - corners.mean(axis=0)) < 2 * extent).all(axis=1)
        corners = np.concatenate([corners, problem.users[is_near, :2]])
        self.unit, unit_name = (1000, "km") if extent > 5000 else (1, "m")
        self.sites, diameters = servers[:, :2] / self.unit, 2 * servers[:, 2] / self.unit
        axes = figure.subplots()
        if len(servers) <= MAX_OUTLINES:
            style: dict[str, Any] = {
                "units": "xy",
                "facecolor": (0.2, 0.45, 0.8, 0.03),
                "edgecolor": "0.8",
            }
            discs = EllipseCollection(
                diameters,
                diameters,
                0,
                offsets=self.sites,
                offset_transform=axes.transData,
                **style,
            )
            axes.add_collection(discs).set_linewidth(0.5)

        size = float(np.clip(80 / n_users**0.5, 0.9, 6))
        points: dict[str, Any] = {"linestyle": "", "markersize": size}
        (self.links,) = axes.plot([], [], color="0.45", linewidth=0.4)
        (self.pending,) = axes.plot([], [], "o", color="0.7", markeredgewidth=0, **points)
        (self.served,) = axes.plot([], [], "o", color="tab:blue", markeredgewidth=0, **points)
        (self.cloud,) = axes.plot([], [], "x", color="tab:red", markeredgewidth=size / 4, **points)
        area = min(60, 6_000 / len(servers) + 3)
        self.markers = axes.scatter(
            *self.sites.T, s=area, c=np.zeros(len(servers)), marker="s", zorder=3
        )
        self.markers.set(clim=(0, 100), edgecolor="black", linewidth=min(0.6, area / 30))
        self.markers.set_cmap(self.markers.get_cmap().with_extremes(bad="white"))
        figure.colorbar(self.markers, label="server load on its fullest resource (%)", shrink=0.7)
        keys = [
            Line2D([], [], color="tab:blue", marker="o", linestyle="", label="served user"),
            Line2D([], [], color="tab:red", marker="x", linestyle="", label="in the cloud"),
            Line2D([], [], color="0.7", marker="o", linestyle="", label="undecided"),
            Line2D([], [], color="k", marker="s", mfc="white", linestyle="", label="idle server"),
            Line2D([], [], color="0.8", marker="o", mfc="none", ms=12, ls="", label="coverage"),
        ]
        figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
        axes.update_datalim(corners / self.unit)
        axes.margins(0.02)
        axes.set(xlabel=f"x ({unit_name})", ylabel=f"y ({unit_name})", autoscale_on=True)
        axes.set_aspect("equal", adjustable="datalim")
        self.title = axes.set_title(" ", fontsize=11)
        self.artists = [self.links, self.pending, self.served, self.cloud, self.markers, self.title]

    def update_artists(
        self, allocation: np.ndarray, title: str, is_pending: Any = False, instance: Any = None
    ) -> None:
        """Show allocation (n_users,) of instance, which defaults to the scene's problem.

        is_pending (n_users,) marks the users without a decision.
        """
        instance = instance or self.problem
        users, is_served = instance.users[:, :2] / self.unit, allocation != CLOUD
        is_pending = np.broadcast_to(is_pending, len(users))
        self.served.set_data(*users[is_served].T)
        self.cloud.set_data(*users[~is_served & ~is_pending].T)
        self.pending.set_data(*users[is_pending].T)
        if len(users) <= MAX_LINKS:  # One polyline with NaN gaps draws faster than a collection.
            starts, ends = users[is_served], self.sites[allocation[is_served]]
            self.links.set_data(*np.hstack([starts, ends, ends * np.nan]).reshape(-1, 2).T)
        _, user_counts, shares = compute_server_loads(instance, allocation)
        colors = self.markers.get_cmap()(np.where(user_counts > 0, shares.max(axis=1), np.nan))
        self.markers.set(array=None, facecolor=colors)
        self.title.set_text(title)


def save_map(path: str | Path, instance: Instance, allocation: Any) -> None:
    """Draw an allocation to a file.

    Args:
        path: A .png, .svg or .pdf file.
        instance: The users and servers.
        allocation: (n_users,) a server index per user; -1 is the cloud.
    """
    result = score(instance, allocation)
    scene = MapScene(create_figure(*FIGURE_SIZE), instance)
    title = (
        f"{result.allocated:.1%} of {instance.n_users:,} users on {result.servers_used:.1%} of "
        f"{instance.n_servers:,} servers; utilization {result.utilization:.1%}"
    )
    scene.update_artists(np.asarray(allocation), title)
    for points in (scene.served, scene.cloud):
        points.set_rasterized(instance.n_users > MAX_LINKS)
    save_figure(scene.figure, path)
