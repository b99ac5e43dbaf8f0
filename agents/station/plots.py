"""Plots α, β and γ of several station agents."""

from pathlib import Path
from typing import Protocol

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from edgegym.files import save_figure
from edgegym.rendering import create_figure, disable_markup

LEARNED_COLOR = "C1"
BASELINE_COLOR = "C0"
CLIPPED_HATCH = "//"
LABELS = {
    "alpha": "α: channels / lower bound",
    "beta": "β: reallocation cost / departed weight",
    "gamma": "γ: energy / lower bound",
}


class Summarizable(Protocol):
    def summary(self) -> pd.DataFrame: ...


def save_ratios(results: Summarizable, path: Path) -> None:
    """Draw each ratio as its peak over rounds and as a ratio of totals.

    Args:
        results: The Results of a station evaluation without a sweep.
        path: A .png, .svg or .pdf file.
    """
    summary = results.summary()
    figure = create_figure(13, 7.5)
    peak_row, total_row = figure.subplots(2, len(LABELS), sharey=True)
    for column, (metric, label) in enumerate(LABELS.items()):
        _draw_bars(peak_row[column], summary, metric, f"peak {label}")
        _draw_bars(total_row[column], summary, f"{metric}_total", f"total {label}")
    peak_row[0].invert_yaxis()
    disable_markup([*peak_row[0].get_yticklabels(), *total_row[0].get_yticklabels()])
    handles = [
        Patch(color=LEARNED_COLOR, label="learned"),
        Patch(color=BASELINE_COLOR, label="baseline"),
        Patch(facecolor="white", edgecolor="k", hatch=CLIPPED_HATCH, label="bar clipped"),
    ]
    title = "Lower is better. Error bars are 95% confidence intervals."
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False, title=title)
    save_figure(figure, path)


def _draw_bars(axes: Axes, summary: pd.DataFrame, metric: str, label: str) -> None:
    """Draw a bar for each agent's mean of metric."""
    means = summary[metric]
    errors = summary[f"{metric}_ci"].fillna(0)
    # Random agents are far worse than the rest, whose differences must stay visible.
    axis_limit = 1.6 * means.fillna(0).quantile(0.7) or 1
    max_width = 0.8 * axis_limit  # The rest of the axis holds the bar's label.
    bars = axes.barh(
        summary.index,
        means.fillna(0).clip(upper=max_width),
        xerr=errors.mask(means + errors > max_width, 0),
        color=[
            LEARNED_COLOR if agent.startswith("ippo") else BASELINE_COLOR for agent in summary.index
        ],
        hatch=[CLIPPED_HATCH if mean > max_width else "" for mean in means],
    )
    bar_labels = ["undefined" if pd.isna(mean) else f"{mean:.3g}" for mean in means]
    axes.bar_label(bars, bar_labels, padding=3)
    axes.set(xlabel=label, xlim=(0, axis_limit))
