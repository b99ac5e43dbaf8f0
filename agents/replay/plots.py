"""Draws the served share and the cost of replays over time."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, timezone
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np

from agents.figures import GRID_OPACITY
from agents.replay.result import Replay
from edgegym.rendering import create_figure, disable_markup
from eua_gym import Trace
from eua_gym.core.clock import format_time
from eua_gym.io.units import SECONDS_PER_HOUR
from eua_gym.online.schedule import sum_by_slot

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FIGURE_SIZE = (9, 5.5)  # Inches.
MAX_BINS = 400
MAX_LABEL_LENGTH = 48
LINE_STYLES = ("-", "--", ":", "-.")  # Lines that coincide stay visible.
MAX_FIXED_OFFSET_SECONDS = 48 * SECONDS_PER_HOUR
HEADROOM = 1.05
# A time-of-day axis has about this many ticks, at a multiple of one of these seconds.
TICK_COUNT = 7
TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)


def _sum_by_bin(
    first_slots: np.ndarray,
    end_slots: np.ndarray,
    edges: np.ndarray,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Return the (n_bins,) weighted slots of (n,) ranges between edges (n_bins + 1,)."""
    return np.add.reduceat(sum_by_slot(first_slots, end_slots, edges[-1], weights), edges[:-1])


def _compute_served_percent(replay: Replay, edges: np.ndarray) -> np.ndarray:
    """Return (n_bins,) values, with NaN where no user is present."""
    trace = replay.trace
    present = _sum_by_bin(trace.arrivals, trace.arrivals + trace.durations, edges)
    _, _, first_slots, end_slots = replay.schedule.T
    served = _sum_by_bin(first_slots, end_slots, edges)
    return 100 * served / np.where(present > 0, present, np.nan)


def _compute_cost_rate(replay: Replay, edges: np.ndarray) -> tuple[np.ndarray, str]:
    """Return the (n_bins,) mean cost rates, and their unit."""
    trace = replay.trace
    servers, first_slots, end_slots = replay.active_intervals
    costs = None if trace.server_costs is None else trace.server_costs[servers]
    rates = _sum_by_bin(first_slots, end_slots, edges, costs) / np.diff(edges)
    if costs is None:
        return rates, "active servers"
    if trace.slot_seconds is None:
        return rates, "rent per slot"
    return rates * SECONDS_PER_HOUR / trace.slot_seconds, "rent per hour"


def _has_clock_change(trace: Trace) -> bool:
    times = [trace.compute_time(slot) for slot in (0, trace.n_slots)]
    return len({time.utcoffset() for time in times if isinstance(time, datetime)}) > 1


def _configure_time_axis(axes: Axes, trace: Trace, edges: np.ndarray) -> np.ndarray:
    """Set the ticks and the label of the x axis, and return the positions of the slots in edges."""
    from matplotlib import dates, ticker

    start = trace.start_time
    if start is None or trace.slot_seconds is None:
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        axes.set_xlabel("slot")
        return edges
    seconds = edges * trace.slot_seconds
    if isinstance(start, datetime):
        zone = start.tzinfo or UTC  # Matplotlib reads a naive time as UTC.
        if start.tzinfo and seconds[-1] < MAX_FIXED_OFFSET_SECONDS and _has_clock_change(trace):
            zone = timezone(start.utcoffset() or timedelta())  # Local ticks would skip an hour.
        locator = dates.AutoDateLocator(zone)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, zone))
        axes.set_xlabel(f"time ({zone})" if start.tzinfo else "time")
        return dates.date2num(start) + seconds / dates.SEC_PER_DAY
    if isinstance(start, timedelta):
        spacing = seconds[-1] / TICK_COUNT
        longest = TICK_SECONDS[-1]
        multiple = float(np.ceil(spacing / longest)) * longest
        step = next((step for step in TICK_SECONDS if step >= spacing), multiple)
        axes.xaxis.set_major_locator(ticker.MultipleLocator(step))
        axes.xaxis.set_major_formatter(lambda value, _: str(format_time(timedelta(seconds=value))))
        axes.set_xlabel("time of day")
        return start.total_seconds() + seconds
    axes.ticklabel_format(axis="x", style="plain", useOffset=False)
    axes.set_xlabel("time (s)")
    return start + seconds


def _shorten_label(label: str) -> str:
    return label if len(label) <= MAX_LABEL_LENGTH else f"…{label[1 - MAX_LABEL_LENGTH :]}"


def plot_replays(replays: Mapping[str, Replay]) -> Figure:
    """Return a Matplotlib figure of the served share and the cost over time.

    Args:
        replays: Replays of one trace, by their labels.
    """
    from matplotlib.ticker import MaxNLocator

    traces = [replay.trace for replay in replays.values()]
    if not traces or any(trace is not traces[0] and trace != traces[0] for trace in traces):
        raise ValueError("replays must hold at least one replay, and all of the same trace")
    trace = traces[0]
    bin_slots = -(-trace.n_slots // MAX_BINS)
    edges = np.append(np.arange(0, trace.n_slots, bin_slots), trace.n_slots)
    figure = create_figure(*FIGURE_SIZE)
    share_axes, cost_axes = figure.subplots(2, sharex=True)
    positions = _configure_time_axis(cost_axes, trace, edges)

    lines = []
    max_rate = 0.0
    for index, (replay, line_style) in enumerate(zip(replays.values(), cycle(LINE_STYLES))):
        style = {"baseline": None, "color": f"C{index}", "linestyle": line_style, "linewidth": 1.4}
        share_axes.stairs(_compute_served_percent(replay, edges), positions, **style)
        rates, unit = _compute_cost_rate(replay, edges)
        lines.append(cost_axes.stairs(rates, positions, **style))
        max_rate = max(max_rate, rates.max())
    share_axes.set(ylabel="users served (%)", ylim=(0, 100 * HEADROOM))
    cost_axes.set(ylabel=unit, ylim=(0, HEADROOM * (max_rate or 1)), xlim=positions[[0, -1]])
    if trace.server_costs is None:
        cost_axes.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if bin_slots > 1:
        share_axes.set_title(f"means over {bin_slots:,} slots", loc="right", fontsize="small")
    for axes in (share_axes, cost_axes):
        axes.grid(alpha=GRID_OPACITY)
    labels = [_shorten_label(label) for label in replays]
    legend = figure.legend(lines, labels, loc="outside upper center", ncols=2, frameon=False)
    disable_markup(legend.get_texts())
    return figure
