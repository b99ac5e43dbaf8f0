"""Draws a map of an allocation: coverage, server load and the users' servers."""

from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from edgegym.files import save_figure
from eua_gym.core.explanation import compute_server_loads
from eua_gym.core.instance import RADIUS_COLUMN, Instance
from eua_gym.core.rules import CLOUD
from eua_gym.core.trace import Trace
from eua_gym.maps.drawing import draw_map
from eua_gym.maps.geometry import MapGeometry

MAX_LINKS = 5_000  # Above this number of users, lines to servers would hide the map.
MAX_OUTLINES = 3_000  # Above this number of servers, the coverage discs are not drawn.
MAX_EXTENT_IN_METERS = 5_000  # The axes of a larger map are in kilometers.

SERVED_COLOR = "tab:blue"
CLOUD_COLOR = "tab:red"
PENDING_COLOR = "0.7"
LINK_COLOR = "0.45"
OUTLINE_COLOR = "0.8"
COVERAGE_COLOR = (0.2, 0.45, 0.8, 0.03)


class MapScene:
    """The map of an instance, or of a trace's servers. It implements the Scene protocol."""

    def __init__(self, figure: Figure, problem: Instance | Trace) -> None:
        self.figure = figure
        self.problem = problem
        sites = problem.servers[:, :2]
        radii = problem.servers[:, RADIUS_COLUMN]
        users = problem.users[:, :2]
        corners = np.concatenate([sites - radii[:, None], sites + radii[:, None]])
        extent = np.ptp(corners, axis=0).max()
        unit_name = "km" if extent > MAX_EXTENT_IN_METERS else "m"
        self.meters_per_unit = 1000 if unit_name == "km" else 1
        self.sites = sites / self.meters_per_unit

        axes = figure.subplots()
        if len(sites) <= MAX_OUTLINES:
            self._draw_coverage(axes, 2 * radii / self.meters_per_unit)
        self._add_user_artists(axes, len(users))
        self._add_server_markers(axes)
        self._add_legend()

        # Users far from every server would shrink the region of interest to a point.
        is_near = (abs(users - corners.mean(axis=0)) < 2 * extent).all(axis=1)
        axes.update_datalim(np.concatenate([corners, users[is_near]]) / self.meters_per_unit)
        axes.margins(0.02)
        axes.set(xlabel=f"x ({unit_name})", ylabel=f"y ({unit_name})", autoscale_on=True)
        axes.set_aspect("equal", adjustable="datalim")
        self.title = axes.set_title(" ", fontsize=11)
        self.artists = [self.links, self.pending, self.served, self.cloud, self.markers, self.title]

    def _draw_coverage(self, axes: Axes, diameters: np.ndarray) -> None:
        """Draw a disc around each site. diameters (n_servers,) is in the axes' unit."""
        discs = EllipseCollection(
            widths=diameters,
            heights=diameters,
            angles=0,
            units="xy",
            offsets=self.sites,
            offset_transform=axes.transData,
            facecolor=COVERAGE_COLOR,
            edgecolor=OUTLINE_COLOR,
            linewidth=0.5,
        )
        axes.add_collection(discs)

    def _add_user_artists(self, axes: Axes, n_users: int) -> None:
        size = float(np.clip(80 / n_users**0.5, 0.9, 6))  # More users get smaller markers.

        def add_points(marker: str, color: str, edge_width: float) -> Line2D:
            (points,) = axes.plot(
                [], [], marker, color=color, markersize=size, markeredgewidth=edge_width
            )
            return points

        (self.links,) = axes.plot([], [], color=LINK_COLOR, linewidth=0.4)
        self.pending = add_points("o", PENDING_COLOR, edge_width=0)
        self.served = add_points("o", SERVED_COLOR, edge_width=0)
        self.cloud = add_points("x", CLOUD_COLOR, edge_width=size / 4)

    def _add_server_markers(self, axes: Axes) -> None:
        n_servers = len(self.sites)
        area = min(60, 6_000 / n_servers + 3)  # More servers get smaller markers.
        x, y = self.sites.T
        self.markers = axes.scatter(x, y, s=area, c=np.zeros(n_servers), marker="s", zorder=3)
        self.markers.set(clim=(0, 100), edgecolor="black", linewidth=min(0.6, area / 30))
        self.markers.set_cmap(self.markers.get_cmap().with_extremes(bad="white"))
        label = "server load on its fullest resource (%)"
        self.figure.colorbar(self.markers, label=label, shrink=0.7)

    def _add_legend(self) -> None:
        create_key = partial(Line2D, [], [], linestyle="")
        keys = [
            create_key(label="served user", color=SERVED_COLOR, marker="o"),
            create_key(label="in the cloud", color=CLOUD_COLOR, marker="x"),
            create_key(label="undecided", color=PENDING_COLOR, marker="o"),
            create_key(label="idle server", color="black", marker="s", markerfacecolor="white"),
            create_key(
                label="coverage",
                color=OUTLINE_COLOR,
                marker="o",
                markerfacecolor="none",
                markersize=12,
            ),
        ]
        self.figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)

    def update_artists(
        self,
        allocation: np.ndarray,
        title: str,
        is_pending: np.ndarray | bool = False,
        instance: Instance | None = None,
    ) -> None:
        """Show allocation (n_users,) of instance, which defaults to the scene's problem.

        is_pending (n_users,) marks the users without a decision.
        """
        if instance is None:
            instance = cast("Instance", self.problem)  # A trace's frames supply their instance.
        users = instance.users[:, :2] / self.meters_per_unit
        is_served = allocation != CLOUD
        is_pending = np.broadcast_to(is_pending, len(users))
        self.served.set_data(*users[is_served].T)
        self.cloud.set_data(*users[~is_served & ~is_pending].T)
        self.pending.set_data(*users[is_pending].T)
        if len(users) <= MAX_LINKS:
            # One polyline with NaN gaps draws faster than a collection.
            starts = users[is_served]
            ends = self.sites[allocation[is_served]]
            gaps = np.full_like(ends, np.nan)
            vertices = np.hstack([starts, ends, gaps]).reshape(-1, 2)
            self.links.set_data(*vertices.T)
        _, user_counts, load_shares = compute_server_loads(instance, allocation)
        peak_shares = np.where(user_counts > 0, load_shares.max(axis=1), np.nan)  # NaN is idle.
        self.markers.set(array=None, facecolor=self.markers.get_cmap()(peak_shares))
        self.title.set_text(title)


def save_map(path: str | Path, instance: Instance, allocation: ArrayLike) -> None:
    """Draw the sites by load and the unserved users by reason, to a file.

    Args:
        path: A .png, .svg or .pdf file.
        instance: The users and servers.
        allocation: (n_users,) a server index per user; -1 is the cloud.
    """
    radii = instance.servers[:, RADIUS_COLUMN]
    geometry = MapGeometry(instance.users[:, :2], instance.servers[:, :2], radii, in_degrees=False)
    site_ids = [str(server) for server in range(instance.n_servers)]
    save_figure(draw_map(instance, np.asarray(allocation), geometry, site_ids), path)
