"""Learning curves: the mean of a logged metric over training seeds, with its interval."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from agents.estimates import estimate_mean
from agents.figures import FIGURE_HEIGHT, FIGURE_WIDTH, GRID_OPACITY, save_axes
from agents.run_log import LOG_FILENAME, SELECTION_METRIC
from edgegym.rendering import create_figure, disable_markup

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Runs = str | Path | Sequence[str | Path]

BAND_OPACITY = 0.2
MAX_MARKED_POINTS = 50  # A longer curve is a plain line.


def _read_curve(run_directory: Path, metric: str, x: str) -> pd.Series:
    """Return the run's logged values of metric, indexed by the column x."""
    path = run_directory / LOG_FILENAME
    if not path.is_file():
        raise FileNotFoundError(f"{run_directory} is not a run directory: it has no {LOG_FILENAME}")
    try:
        log = pd.read_csv(path, dtype=float)
    except ValueError as error:
        raise ValueError(f"{path} is not a training log: {error}") from error
    for column in (x, metric):
        if column not in log:
            raise ValueError(f"{path} has no column {column!r}, only {', '.join(log)}")
    curve = log.set_index(x, drop=False)[metric].dropna()
    if curve.empty:
        raise ValueError(f"{path} has no value in the column {metric!r}")
    if not curve.index.is_monotonic_increasing:
        raise ValueError(f"x must be a column that ascends, but {x!r} of {path} does not")
    return curve


def _estimate_curve(label: str, runs: Runs, metric: str, x: str) -> pd.DataFrame:
    """Return the columns mean and half_width, indexed by x within the range of every run."""
    run_list = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    if not run_list or len({Path(run).resolve() for run in run_list}) < len(run_list):
        raise ValueError(f"the group {label!r} needs at least one run, and none twice")
    curves = [_read_curve(Path(run), metric, x) for run in run_list]
    start = max(curve.index[0] for curve in curves)
    end = min(curve.index[-1] for curve in curves)
    if start > end:
        raise ValueError(f"the runs of the group {label!r} have no common range of {x!r}")
    points = np.unique(np.concatenate([curve.index for curve in curves]))
    points = points[(start <= points) & (points <= end)]
    values = np.column_stack([np.interp(points, curve.index, curve) for curve in curves])
    return pd.DataFrame([estimate_mean(pd.Series(row)) for row in values], index=points)


def plot_learning_curves(
    runs: Runs | Mapping[str, Runs],
    path: str | Path | None = None,
    *,
    metric: str = SELECTION_METRIC,
    x: str = "step",
    references: Mapping[str, float] | None = None,
) -> Axes:
    """Draw the mean over training seeds with its 95% interval, and return the axes.

    A curve ends with the shortest run of its group. Runs that logged at different values of x are
    interpolated linearly. A group of one run has no interval.

    Args:
        runs: Run directories, one per training seed, or a dict of such groups by label.
        path: A .pdf, .png or .svg file to write, or None.
        metric: A column of the runs' log.csv.
        x: The column of the horizontal axis, such as "step" or "seconds".
        references: Values to draw as horizontal lines, by label.
    """
    groups = dict(runs) if isinstance(runs, Mapping) else {metric: runs}
    if not groups:
        raise ValueError("runs must have at least one group")
    curves = {label: _estimate_curve(label, group, metric, x) for label, group in groups.items()}
    figure = create_figure(FIGURE_WIDTH, FIGURE_HEIGHT)
    axes = figure.subplots()
    lines = []
    for label, curve in curves.items():
        marker = "." if len(curve) <= MAX_MARKED_POINTS else ""
        (line,) = axes.plot(curve.index, curve["mean"], marker=marker, label=str(label))
        lines.append(line)
        lower = curve["mean"] - curve["half_width"]
        upper = curve["mean"] + curve["half_width"]
        axes.fill_between(
            curve.index, lower, upper, color=line.get_color(), alpha=BAND_OPACITY, linewidth=0
        )
    for label, value in (references or {}).items():
        color = f"C{len(lines)}"
        lines.append(
            axes.axhline(value, color=color, linestyle="--", linewidth=1, label=str(label))
        )

    # A legend that collects its own labels omits those that start with "_".
    legend = axes.legend(lines, [str(line.get_label()) for line in lines])
    has_interval = any(curve["half_width"].notna().any() for curve in curves.values())
    axes.set_xlabel(x)
    axes.set_ylabel(f"{metric}\nwith 95% confidence intervals" if has_interval else metric)
    disable_markup([axes.xaxis.label, axes.yaxis.label, *legend.get_texts()])
    axes.grid(alpha=GRID_OPACITY)
    save_axes(axes, path)
    return axes
