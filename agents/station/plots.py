"""Plots α, β and γ of several station agents."""

from pathlib import Path
from typing import Any

from matplotlib.patches import Patch

from edgegym.files import save_figure
from edgegym.rendering import create_figure

LABELS = {
    "alpha": "α: channels / lower bound",
    "beta": "β: reallocation cost / departed weight",
    "gamma": "γ: energy / lower bound",
}


def save_ratios(results: Any, path: Path) -> None:
    """Draw each ratio as its peak over rounds and as a ratio of totals.

    Args:
        results: The Results of a station evaluation without a sweep.
        path: A .png, .svg or .pdf file.
    """
    summary, figure = results.summary(), create_figure(13, 7.5)
    grid = figure.subplots(2, 3, sharey=True)
    colors = ["C1" if agent.startswith("ippo") else "C0" for agent in summary.index]
    for row, (suffix, form) in zip(grid, {"": "peak", "_total": "total"}.items(), strict=True):
        for axes, (metric, label) in zip(row, LABELS.items(), strict=True):
            means, errors = summary[metric + suffix], summary[f"{metric}{suffix}_ci"].fillna(0)
            # Random agents are far worse than the rest, whose differences must stay visible.
            limit = 1.6 * means.fillna(0).quantile(0.7) or 1
            is_clipped = means + errors > 0.8 * limit
            widths = means.fillna(0).clip(upper=0.8 * limit)
            hatches = ["//" if flag else "" for flag in means > 0.8 * limit]
            bars = axes.barh(
                summary.index, widths, xerr=errors * ~is_clipped, color=colors, hatch=hatches
            )
            axes.bar_label(bars, [f"{x:.3g}".replace("nan", "undefined") for x in means], padding=3)
            axes.set(xlabel=f"{form} {label}", xlim=(0, limit))
    grid[0, 0].invert_yaxis()
    keys = [Patch(color="C1", label="learned"), Patch(color="C0", label="baseline")]
    keys.append(Patch(facecolor="white", edgecolor="k", hatch="//", label="bar clipped"))
    title = "Lower is better. Error bars are 95% confidence intervals."
    figure.legend(handles=keys, loc="outside lower center", ncols=3, frameon=False, title=title)
    save_figure(figure, path)
