"""Draws the layers of a map: coverage, served users, unserved users by reason, and sites."""

from collections.abc import Sequence
from enum import IntEnum, auto

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.colors import LinearSegmentedColormap, LogNorm, to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from eua_gym.core.explanation import (
    NO_CAPACITY,
    NO_COVERAGE,
    NOT_WORTH_SERVING,
    REASONS,
    compute_server_loads,
    explain_allocation,
)
from eua_gym.core.instance import Instance
from eua_gym.core.rules import CLOUD
from eua_gym.maps.geometry import MapGeometry
from eua_gym.maps.labels import draw_labels

DPI = 150
MAP_WIDTH = 9  # In inches.
EXTRA_WIDTH = 2.4  # The inches around the map, for the labels, the color bar and the legend.
EXTRA_HEIGHT = 1.4

MAX_LABELED_SITES = 40
MAX_LINKED_USERS = 500  # More lines from users to their sites would hide the map.
MAX_SERVED_POINTS = 10_000  # More served users are drawn as a density.
MAX_FOREGROUND_USERS = 500  # More unserved users of one reason would hide the sites.
MAX_VECTOR_SHAPES = 1_000  # A layer with more shapes is a bitmap in SVG and PDF.
# The coverage is omitted if its discs would fill the map this many times, or are this many.
MAX_COVERAGE_OVERDRAW = 100
MAX_DISCS = 20_000
DENSITY_COLUMN_COUNT = 240

COVERAGE_COLOR = "#eef2f6"
OUTLINE_COLOR = "#c9d3dd"
SERVED_COLOR = "0.6"
LINK_COLOR = "0.75"
DENSITY_COLORMAP = LinearSegmentedColormap.from_list("density", ["0.9", "0.66"])
LOAD_COLORMAP = LinearSegmentedColormap.from_list(
    "load", colormaps["YlGnBu"](np.linspace(0.12, 0.85))
)
ACTIVE_KEY_COLOR = to_hex(LOAD_COLORMAP(0.7))
# The color and the marker of each reason.
REASON_STYLES = {
    NO_CAPACITY: ("#e02818", "o"),
    NO_COVERAGE: ("#f59b00", "^"),
    NOT_WORTH_SERVING: ("#c04ad8", "D"),
}
LEGEND_MARKER_SIZE = 7
LEGEND_COLUMN_COUNT = 4


class Layer(IntEnum):
    """The z-order, from the bottom."""

    COVERAGE = auto()
    SERVED_USERS = auto()
    MANY_UNSERVED_USERS = auto()
    INACTIVE_SITES = auto()
    ACTIVE_SITES = auto()
    DOWN_SITES = auto()
    LABELS = auto()
    FEW_UNSERVED_USERS = auto()


def _compute_marker_size(count: int, scale: float, smallest: float, largest: float) -> float:
    """Return the width in points at which count markers have a constant total area."""
    return float(np.clip(scale / np.sqrt(max(count, 1)), smallest, largest))


class _MapPainter:
    """Adds the layers to a figure, and collects their legend entries."""

    def __init__(self, geometry: MapGeometry, is_covered: np.ndarray) -> None:
        """is_covered is (n_users,)."""
        self.geometry = geometry
        self.has_few_sites = len(geometry.sites) <= MAX_LABELED_SITES
        self.site_size = _compute_marker_size(len(geometry.sites), 170, 1.5, 11)
        self.bounds = geometry.compute_bounds(is_covered, include_discs=self.has_few_sites)
        self.height_ratio = geometry.compute_height_ratio(self.bounds)
        height = MAP_WIDTH * self.height_ratio + EXTRA_HEIGHT
        self.figure = Figure((MAP_WIDTH + EXTRA_WIDTH, height), DPI, layout="compressed")
        FigureCanvasAgg(self.figure)
        self.axes = self.figure.subplots()
        self.legend_keys: list[Artist] = []

    def _add_legend_key(self, label: str, marker: str, color: str, edge_color: str) -> None:
        key = Line2D([], [], linestyle="", label=label, marker=marker, color=color)
        key.set(markersize=LEGEND_MARKER_SIZE, markeredgecolor=edge_color, markeredgewidth=0.5)
        self.legend_keys.append(key)

    def _draw_points(
        self, points: np.ndarray, marker: str, color: str, size: float, layer: Layer
    ) -> Line2D:
        """Draw points (n, 2) with markers that are size points wide."""
        (line,) = self.axes.plot(*points.T, linestyle="", marker=marker, color=color)
        line.set(markersize=size, markeredgewidth=0, zorder=layer, clip_on=False, in_layout=False)
        line.set_rasterized(len(points) > MAX_VECTOR_SHAPES)
        return line

    def draw_coverage(self, is_up: np.ndarray) -> None:
        """Shade the union of the discs of the sites in is_up (n_servers,)."""
        semiaxes = self.geometry.semiaxes[is_up]
        size = self.bounds.high - self.bounds.low
        area_shares = np.minimum(2 * semiaxes / size, 1).prod(axis=1)
        if area_shares.sum() > MAX_COVERAGE_OVERDRAW or not 0 < len(semiaxes) <= MAX_DISCS:
            return
        styles = [(COVERAGE_COLOR, "none")]
        if self.has_few_sites:
            styles.append(("none", OUTLINE_COLOR))
        for fill_color, edge_color in styles:
            discs = EllipseCollection(
                widths=2 * semiaxes[:, 0],
                heights=2 * semiaxes[:, 1],
                angles=0,
                units="xy",
                offsets=self.geometry.sites[is_up],
                offset_transform=self.axes.transData,
                facecolor=fill_color,
                edgecolor=edge_color,
                linewidth=0.6,
                zorder=Layer.COVERAGE,
                rasterized=len(semiaxes) > MAX_VECTOR_SHAPES,
            )
            self.axes.add_collection(discs, autolim=False)
        key = Patch(facecolor=COVERAGE_COLOR, edgecolor=OUTLINE_COLOR, label="coverage")
        self.legend_keys.append(key)

    def draw_served_users(self, allocation: np.ndarray) -> None:
        """Draw the served users of allocation (n_users,) as points or as a density."""
        is_served = allocation != CLOUD
        points = self.geometry.users[is_served]
        label = f"served: {len(points):,}"
        if len(points) > MAX_SERVED_POINTS:
            self._draw_density(points)
            key = Patch(color=DENSITY_COLORMAP(0.7), label=f"{label} (darker is denser)")
            self.legend_keys.append(key)
            return
        if len(points) <= MAX_LINKED_USERS:
            sites = self.geometry.sites[allocation[is_served]]
            links = LineCollection(list(np.stack([points, sites], axis=1)), colors=LINK_COLOR)
            links.set(linewidth=0.5, zorder=Layer.SERVED_USERS)
            self.axes.add_collection(links, autolim=False)
        size = _compute_marker_size(len(points), 80, 1.6, 6)
        self._draw_points(points, "o", SERVED_COLOR, size, Layer.SERVED_USERS)
        self._add_legend_key(label, "o", SERVED_COLOR, SERVED_COLOR)

    def _draw_density(self, points: np.ndarray) -> None:
        """Shade square cells by the number of points (n, 2) in them."""
        (left, bottom), (right, top) = self.bounds
        bin_counts = (DENSITY_COLUMN_COUNT, round(DENSITY_COLUMN_COUNT * self.height_ratio))
        counts, _ = np.histogramdd(points, bin_counts, [(left, right), (bottom, top)])
        self.axes.imshow(
            np.ma.masked_equal(counts.T, 0),
            cmap=DENSITY_COLORMAP,
            norm=LogNorm(1, counts.max() + 1),
            origin="lower",
            extent=(left, right, bottom, top),
            interpolation="none",
            zorder=Layer.SERVED_USERS,
        )

    def draw_unserved_users(self, reasons: np.ndarray) -> None:
        """Draw the users by reasons (n_users,), rarer reasons on top.

        A user outside the bounds is drawn on the border.
        """
        groups = {reason: self.geometry.users[reasons == reason] for reason in REASON_STYLES}
        for reason, points in sorted(groups.items(), key=lambda group: -len(group[1])):
            if not len(points):
                continue
            color, marker = REASON_STYLES[reason]
            is_few = len(points) <= MAX_FOREGROUND_USERS
            layer = Layer.FEW_UNSERVED_USERS if is_few else Layer.MANY_UNSERVED_USERS
            size = _compute_marker_size(len(points), 140, 1.5, min(7, self.site_size + 1))
            self._draw_points(points.clip(*self.bounds), marker, color, size, layer)
            label = f"{REASONS[reason]}: {len(points):,}"
            outside_count = np.count_nonzero(~self.bounds.contains_points(points))
            if outside_count:
                label += f" ({outside_count:,} beyond the border)"
            self._add_legend_key(label, marker, color, color)

    def draw_active_sites(
        self, is_active: np.ndarray, load_percentages: np.ndarray, max_load: float
    ) -> None:
        """Color the sites in is_active by load_percentages. Both are (n_servers,)."""
        sites = self.geometry.sites[is_active]
        markers = self.axes.scatter(
            sites[:, 0],
            sites[:, 1],
            s=self.site_size**2,
            c=load_percentages[is_active],
            marker="s",
            cmap=LOAD_COLORMAP,
            vmin=0,
            vmax=100,
            edgecolors="black",
            linewidths=self.site_size / 16,
            zorder=Layer.ACTIVE_SITES,
            rasterized=len(sites) > MAX_VECTOR_SHAPES,
        )
        label = "site load on its fullest resource (% of capacity)"
        colorbar = self.figure.colorbar(markers, label=label, shrink=0.6, aspect=30, pad=0.02)
        if max_load < 1:
            colorbar.ax.axhline(100 * max_load, color="black", linewidth=2)
            colorbar.set_label(f"{label}; the line is the limit")
        self._add_legend_key(f"active sites: {len(sites):,}", "s", ACTIVE_KEY_COLOR, "black")

    def draw_inactive_sites(self, is_idle: np.ndarray, is_down: np.ndarray) -> None:
        """Draw the sites in is_idle and in is_down. Both are (n_servers,)."""
        if is_idle.any():
            sites = self.geometry.sites[is_idle]
            size = 0.8 * self.site_size
            markers = self._draw_points(sites, "s", "white", size, Layer.INACTIVE_SITES)
            markers.set(markeredgecolor="0.3", markeredgewidth=self.site_size / 14)
            self._add_legend_key(f"idle sites: {len(sites):,}", "s", "white", "0.3")
        if is_down.any():
            sites = self.geometry.sites[is_down]
            size = max(1.2 * self.site_size, _compute_marker_size(len(sites), 60, 0, 8))
            markers = self._draw_points(sites, "X", "black", size, Layer.DOWN_SITES)
            markers.set(markeredgecolor="white", markeredgewidth=size / 16)
            self._add_legend_key(f"down sites: {len(sites):,}", "X", "black", "white")

    def finish_figure(self, title: str, site_ids: Sequence[str]) -> Figure:
        """Add the axes' labels, the title, the legend and the ids of a few sites."""
        self.geometry.configure_axes(self.axes, self.bounds)
        self.axes.set_title(title)
        self.figure.legend(
            handles=self.legend_keys,
            loc="outside lower center",
            ncols=LEGEND_COLUMN_COUNT,
            frameon=False,
        )
        if self.has_few_sites:
            draw_labels(self.axes, self.geometry.sites, site_ids, self.site_size, Layer.LABELS)
        return self.figure


def draw_map(
    instance: Instance, allocation: np.ndarray, geometry: MapGeometry, site_ids: Sequence[str]
) -> Figure:
    """Return the map of allocation (n_users,), or raise InfeasibleAllocation."""
    reasons = explain_allocation(instance, allocation).reasons
    _, user_counts, usable_shares = compute_server_loads(instance, allocation)
    limits = instance.planning_limits
    load_percentages = 100 * limits.max_load * usable_shares.max(axis=1)
    is_active = user_counts > 0
    is_down = np.zeros(instance.n_servers, bool) if limits.is_down is None else limits.is_down

    painter = _MapPainter(geometry, is_covered=reasons != NO_COVERAGE)
    painter.draw_served_users(allocation)
    painter.draw_unserved_users(reasons)
    painter.draw_active_sites(is_active, load_percentages, limits.max_load)
    painter.draw_inactive_sites(~is_active & ~is_down, is_down)
    painter.draw_coverage(~is_down)
    title = (
        f"{user_counts.sum():,} of {instance.n_users:,} users served by "
        f"{is_active.sum():,} of {instance.n_servers:,} sites"
    )
    return painter.finish_figure(title, site_ids)
