"""Figs. 5 to 9 of the DSAM paper."""

from pathlib import Path

import pandas as pd

from agents.evaluation.results import Results
from agents.reproduce.published import DEFAULT_SETTING, SETS
from agents.training.run_directory import SELECTION_METRIC
from edgegym.files import save_figure
from edgegym.rendering import create_figure

METRIC_LABELS = {
    "allocated": "users allocated (%)",
    "servers_used": "servers required (%)",
    "utilization": "utilization (%)",
}
OPTION_LABELS = {
    "n_users": "users",
    "server_fraction": "server fraction",
    "capacity_mean": "mean capacity",
}
# The option that each of these figures varies.
SWEEP_FIGURES = {5: "n_users", 6: "server_fraction", 7: "capacity_mean"}
SIGNIFICANCE_FIGURE = 8
CONVERGENCE_FIGURE = 9
FIGURE_NUMBERS = (*SWEEP_FIGURES, SIGNIFICANCE_FIGURE, CONVERGENCE_FIGURE)

AGENTS_NOT_IN_PAPER = ("graph", "search")
MIN_INSTANCES_FOR_INTERVAL = 10  # An interval from fewer instances would cover the whole plot.
MIN_SHOWN_P_VALUE = 0.001
# In units of the distance between two user counts on the x axis.
BOX_WIDTH = 0.3
BOX_OFFSETS = {"mcf": -0.18, "dsam": 0.18}
BOX_COLORS = {"mcf": "C2", "dsam": "C4"}


def get_figure_filename(number: int) -> str:
    return f"figure{number}.png"


def select_experiment_set(results: Results, option: str) -> Results:
    """Return the rows in which every other option has its default, sorted by option."""
    defaults = pd.Series(DEFAULT_SETTING).drop(option)
    has_defaults = (results.rows[defaults.index] == defaults).all(axis="columns")
    rows = results.rows[has_defaults].drop(columns=defaults.index)
    return Results(rows.sort_values(option, kind="stable"), settings=[option])


def save_all(output_directory: Path, sets: Results, curves: pd.DataFrame) -> None:
    """Write every figure as a PNG file.

    Args:
        output_directory: The directory of the report.
        sets: The results of experiment sets 1 to 3.
        curves: The training logs of Fig. 9's runs, with the column "variant".
    """
    paths = {number: output_directory / get_figure_filename(number) for number in FIGURE_NUMBERS}
    for number, option in SWEEP_FIGURES.items():
        _plot_sweep(select_experiment_set(sets, option), option, paths[number])
    _plot_significance(select_experiment_set(sets, "n_users"), paths[SIGNIFICANCE_FIGURE])
    _plot_convergence(curves, paths[CONVERGENCE_FIGURE])


def _plot_sweep(results: Results, option: str, path: Path) -> None:
    """Draw one panel per metric, with one line per agent along option."""
    summary = results.summary().reset_index()
    figure = create_figure(13, 4.4)
    panels = figure.subplots(ncols=len(METRIC_LABELS))
    for axes, (metric, metric_label) in zip(panels, METRIC_LABELS.items(), strict=True):
        for agent, rows in summary.groupby("agent", sort=False):
            has_interval = rows["instances"] >= MIN_INSTANCES_FOR_INTERVAL
            axes.errorbar(
                rows[option],
                100 * rows[metric],
                yerr=100 * rows[f"{metric}_ci"].where(has_interval),
                marker=".",
                linestyle="--" if agent in AGENTS_NOT_IN_PAPER else "-",
                linewidth=1.2,
                label=agent,
            )
        axes.set(xlabel=OPTION_LABELS[option], ylabel=metric_label, xticks=SETS[option])
    handles, labels = panels[-1].get_legend_handles_labels()
    title = (
        f"dashed: not in the paper; bars: 95% intervals if n ≥ {MIN_INSTANCES_FOR_INTERVAL}; "
        "optimal may be unproved"
    )
    figure.legend(
        handles, labels, loc="outside lower center", ncols=len(labels), frameon=False, title=title
    )
    save_figure(figure, path)


def _plot_significance(results: Results, path: Path) -> None:
    """Draw box plots of MCF and DSAM for each user count, labeled with their paired t-test."""
    rows = results.rows[results.rows["agent"].isin(BOX_OFFSETS)]
    figure = create_figure(11, 4.6)
    axes = figure.subplots()
    for agent, offset in BOX_OFFSETS.items():
        groups = rows[rows["agent"] == agent].groupby("n_users")["allocated"]
        percentages = [100 * shares for _, shares in groups]
        axes.boxplot(
            percentages,
            positions=[index + offset for index in range(len(percentages))],
            widths=BOX_WIDTH,
            label=agent,
            patch_artist=True,
            boxprops={"facecolor": BOX_COLORS[agent]},
            showfliers=False,
        )
    tests = Results(rows, results.settings).compare("allocated", against="mcf")
    tick_labels = [
        f"{test.n_users}\n{100 * test.difference:+.2f}\n{_format_p_value(test.p_bonferroni)}"
        for test in tests.itertuples()
    ]
    axes.set_xticks(range(len(tick_labels)), tick_labels)
    axes.set_xlabel("users; DSAM minus MCF in points; Bonferroni-corrected p")
    axes.set_ylabel(METRIC_LABELS["allocated"])
    axes.legend()
    save_figure(figure, path)


def _format_p_value(p_value: float) -> str:
    return f"p < {MIN_SHOWN_P_VALUE}" if p_value < MIN_SHOWN_P_VALUE else f"p = {p_value:.3f}"


def _plot_convergence(curves: pd.DataFrame, path: Path) -> None:
    """Draw each variant's validation reward against the training step."""
    figure = create_figure(7, 4.4)
    axes = figure.subplots()
    for variant, rows in curves.groupby("variant", sort=False):
        rewards = 100 * rows.groupby("step")[SELECTION_METRIC].agg(["mean", "min", "max"])
        axes.plot(rewards["mean"], label=variant)
        axes.fill_between(rewards.index, rewards["min"], rewards["max"], alpha=0.15)
    axes.set(xlabel="step", ylabel="validation reward (%): mean and range over seeds")
    axes.legend()
    save_figure(figure, path)
