"""Draws the means and confidence intervals of an evaluation. Every label is literal text."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from agents.figures import FIGURE_HEIGHT, FIGURE_WIDTH, GRID_OPACITY
from edgegym.rendering import create_figure, disable_markup

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Sizes in inches.
MARGIN_HEIGHT = 1.2
AGENT_ROW_HEIGHT = 0.35

CAP_SIZE = 3  # Points.


def plot_agents(means: pd.Series, half_widths: pd.Series, metric_label: str) -> Axes:
    """Return new axes with one horizontal error bar per agent.

    Args:
        means: (n_agents,) indexed by agent.
        half_widths: (n_agents,) the half-widths of their intervals.
        metric_label: The label of the x axis.
    """
    agent_count = len(means)
    figure = create_figure(FIGURE_WIDTH, MARGIN_HEIGHT + AGENT_ROW_HEIGHT * agent_count)
    axes = figure.subplots()
    positions = range(agent_count)
    axes.errorbar(means, positions, xerr=half_widths, fmt="o", capsize=CAP_SIZE)
    axes.set_yticks(positions, [str(agent) for agent in means.index])
    axes.set_ylim(agent_count - 0.5, -0.5)  # The first agent is at the top.
    axes.set_xlabel(metric_label)
    disable_markup([axes.xaxis.label, *axes.get_yticklabels()])
    axes.grid(alpha=GRID_OPACITY)
    return axes


def plot_sweep(
    means: pd.Series, half_widths: pd.Series, settings: Sequence[str], metric_label: str
) -> Axes:
    """Return new axes with one line along settings[0] for each agent and other setting.

    Args:
        means: (n_rows,) indexed by each of settings and by agent.
        half_widths: (n_rows,) the half-widths of their intervals.
        settings: The names of the swept options.
        metric_label: The label of the y axis.
    """
    x_option, *other_options = settings
    figure = create_figure(FIGURE_WIDTH, FIGURE_HEIGHT)
    axes = figure.subplots()
    keys = means.index.to_frame(index=False)
    positions = keys[x_option].to_numpy()
    is_numeric = positions.dtype.kind in "if"
    if not is_numeric:
        positions, categories = pd.factorize(keys[x_option].map(str))
        axes.set_xticks(range(len(categories)), categories)
        disable_markup(axes.get_xticklabels())

    lines = []
    labels = []
    groups = keys.groupby(["agent", *other_options], sort=False, dropna=False)
    for (agent, *values), group in groups:
        rows = group.index
        line = axes.errorbar(
            positions[rows], means.iloc[rows], half_widths.iloc[rows], marker="o", capsize=CAP_SIZE
        )
        options = [f"{name}={value}" for name, value in zip(other_options, values, strict=True)]
        lines.append(line)
        labels.append(", ".join([str(agent), *options]))

    # A legend that collects its own labels omits those that start with "_". Matplotlib's
    # stubs accept only artists as handles, but error bar containers are valid too.
    legend = figure.legend(lines, labels, loc="outside right upper", frameon=False)  # type: ignore[call-overload]
    axes.set_xlabel(x_option)
    axes.set_ylabel(metric_label)
    disable_markup([axes.xaxis.label, axes.yaxis.label, *legend.get_texts()])
    axes.grid(alpha=GRID_OPACITY)
    return axes
