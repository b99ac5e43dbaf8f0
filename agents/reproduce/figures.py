"""Figs. 5 to 9."""

from pathlib import Path

import pandas as pd

from agents.evaluation.results import Results
from agents.reproduce.published import DEFAULT_SETTING, SETS
from agents.training.run_directory import SELECTION_METRIC
from edgegym.files import save_figure
from edgegym.rendering import create_figure

METRICS = {
    "allocated": "users allocated (%)",
    "servers_used": "servers required (%)",
    "utilization": "utilization (%)",
}
AXES = {"n_users": "users", "server_fraction": "server fraction", "capacity_mean": "mean capacity"}


def select_experiment_set(results: Results, option: str) -> Results:
    """Return the rows in which every other option has its default."""
    others = pd.Series({name: value for name, value in DEFAULT_SETTING.items() if name != option})
    rows = results.rows[(results.rows[others.index] == others).all(axis=1)]
    return Results(rows.drop(columns=others.index).sort_values(option, kind="stable"), [option])


def save_all(out: Path, sets: Results, curves: pd.DataFrame) -> None:
    for number, option in enumerate(AXES, 5):
        _plot_sweep(select_experiment_set(sets, option), option, out / f"figure{number}.png")
    _plot_significance(select_experiment_set(sets, "n_users"), out / "figure8.png")
    _plot_convergence(curves, out / "figure9.png")


def _plot_sweep(results: Results, option: str, path: Path) -> None:
    figure = create_figure(13, 4.4)
    summary = results.summary().reset_index()
    for axes, (metric, label) in zip(figure.subplots(1, 3), METRICS.items(), strict=True):
        for agent, rows in summary.groupby("agent", sort=False):
            # Intervals from a handful of instances would cover the whole plot.
            error = 100 * rows[f"{metric}_ci"].where(rows["instances"] >= 10)
            style = "--" if agent in ("graph", "search") else "-"
            axes.errorbar(
                rows[option], 100 * rows[metric], error, fmt=f".{style}", lw=1.2, label=agent
            )
        axes.set(xlabel=AXES[option], ylabel=label, xticks=SETS[option])
    handles, labels = axes.get_legend_handles_labels()
    title = "dashed: not in the paper; bars: 95% intervals if n ≥ 10; optimal may be unproved"
    figure.legend(handles, labels, loc="outside lower center", ncols=9, frameon=False, title=title)
    save_figure(figure, path)


def _plot_significance(results: Results, path: Path) -> None:
    rows = results.rows[results.rows["agent"].isin(["mcf", "dsam"])]
    tests = Results(rows, results.settings).compare("allocated", against="mcf")
    figure = create_figure(11, 4.6)
    axes = figure.subplots()
    for agent, shift, color in (("mcf", -0.18, "C2"), ("dsam", 0.18, "C4")):
        groups = [
            100 * one["allocated"] for _, one in rows[rows["agent"] == agent].groupby("n_users")
        ]
        positions = [index + shift for index in range(len(groups))]
        style = {"patch_artist": True, "boxprops": {"facecolor": color}, "showfliers": False}
        axes.boxplot(groups, positions=positions, widths=0.3, label=agent, **style)
    ticks = [
        f"{test.n_users}\n{100 * test.difference:+.2f}\n"
        + ("p < 0.001" if test.p_bonferroni < 0.001 else f"p = {test.p_bonferroni:.3f}")
        for test in tests.itertuples()
    ]
    axes.set_xticks(range(len(ticks)), ticks)
    axes.set(
        xlabel="users; DSAM minus MCF in points; Bonferroni-corrected p",
        ylabel=METRICS["allocated"],
    )
    axes.legend()
    save_figure(figure, path)


def _plot_convergence(curves: pd.DataFrame, path: Path) -> None:
    figure = create_figure(7, 4.4)
    axes = figure.subplots()
    for variant, rows in curves.groupby("variant", sort=False):
        reward = 100 * rows.groupby("step")[SELECTION_METRIC].agg(["mean", "min", "max"])
        axes.plot(reward["mean"], label=variant)
        axes.fill_between(reward.index, reward["min"], reward["max"], alpha=0.15)
    axes.set(xlabel="step", ylabel="validation reward (%): mean and range over seeds")
    axes.legend()
    save_figure(figure, path)
