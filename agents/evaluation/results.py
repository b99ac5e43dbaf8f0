"""The results of an evaluation: means with confidence intervals, paired tests, tables, plots."""

from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from agents.evaluation.exports import format_latex, save_frame
from agents.evaluation.statistics import Estimate, estimate_mean, format_interval
from edgegym.files import save_figure, write_atomically
from edgegym.rendering import create_figure

FRACTIONS = ("allocated", "servers_used", "utilization", "reward")
SEED_COLUMN = "training_seed"


@dataclass
class Results:
    """What agents.evaluate returns. Shares are fractions, except in columns labeled with %.

    Args:
        rows: A row for each setting, agent, training seed and instance.
        settings: The columns that a sweep varies.
        shown_metrics: The metrics of table(). The first is the main one.
        fractions: The metrics that are fractions, which tables show in percent.
        notes: Remarks on each agent, such as that it sees the whole instance.
    """

    rows: pd.DataFrame
    settings: list[str]
    shown_metrics: tuple[str, ...] = ("reward", *FRACTIONS[:3])
    fractions: tuple[str, ...] = FRACTIONS
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def main_metric(self) -> str:
        """The default metric of compare and plot: "reward", or "alpha" for stations."""
        return self.shown_metrics[0]

    def _check_metric(self, metric: str | None) -> str:
        if metric is not None and metric not in self.rows:
            raise ValueError(f"metric must be one of {', '.join(self.rows)}, got {metric!r}")
        return metric or self.main_metric

    def summary(self) -> pd.DataFrame:
        """Return a row per setting and agent: each metric's mean, and its 95% margin in `_ci`."""
        keys = [*self.settings, "agent"]
        groups = self.rows.groupby(keys, sort=False, dropna=False)
        summary = pd.DataFrame({"instances": groups["instance"].nunique()})
        if SEED_COLUMN in self.rows:
            summary["training_seeds"] = groups[SEED_COLUMN].nunique()
        columns = {}
        for metric in self.rows.columns.drop([*keys, "instance", SEED_COLUMN], errors="ignore"):
            estimates = [_estimate_metric(rows, None, metric)[1] for _, rows in groups]
            columns[metric] = [estimate.mean for estimate in estimates]
            columns[f"{metric}_ci"] = [estimate.half_width for estimate in estimates]
        return summary.assign(**columns)

    def compare(self, metric: str | None = None, against: str | None = None) -> pd.DataFrame:
        """Return two-sided paired t-tests on the common instances of each pair of agents.

        p_bonferroni is corrected for all pairs in all settings, whichever rows are returned.

        Args:
            metric: A column of rows. The default is main_metric.
            against: An agent's label, to keep only its pairs, with it as the baseline.
        """
        if against is not None and against not in set(self.rows["agent"]):
            raise ValueError(f"{against!r} is not among the evaluated agents")
        metric, tests = self._check_metric(metric), []
        groups: Any = [((), self.rows)]
        if self.settings:
            groups = self.rows.groupby(self.settings, sort=False, dropna=False)
        for setting, rows in groups:
            by_agent = dict(list(rows.groupby("agent", sort=False)))
            for pair in combinations(by_agent, 2):
                baseline, agent = pair[::-1] if pair[1] == against else pair
                count, estimate = _estimate_metric(by_agent[agent], by_agent[baseline], metric)
                tests.append((*setting, agent, baseline, count, *estimate))
        names = ["agent", "baseline", "instances", "difference", "difference_ci", "p"]
        table = pd.DataFrame(tests, columns=[*self.settings, *names])
        table["p_bonferroni"] = (table["p"] * len(table)).clip(upper=1)
        table["metric"] = f"{metric} (fraction)" if metric in self.fractions else metric
        return table[table["baseline"] == against].reset_index(drop=True) if against else table

    def table(self) -> pd.DataFrame:
        """Return the summary as text."""
        summary = self.summary()
        table = summary.filter(["instances", "training_seeds"]).copy()
        for metric in (name for name in summary if name in self.shown_metrics):
            is_fraction = metric in self.fractions
            values = summary[[metric, f"{metric}_ci"]].to_numpy() * (100 if is_fraction else 1)
            table[f"{metric} %" if is_fraction else metric] = [
                format_interval(mean, width, 2 if is_fraction else 3) for mean, width in values
            ]
        if "illegal_actions" in summary:
            table["illegal_actions"] = [
                f"{mean:.3g}" for mean in summary["illegal_actions"].fillna(0)
            ]
        table["ms each"] = [
            f"{ms:.3f}" if ms < 10 else f"{ms:.0f}" for ms in 1000 * summary["seconds"]
        ]
        if "proved" in summary:
            table["proved"] = ["" if np.isnan(x) else f"{x:.0%}" for x in summary["proved"]]
        notes = [self.notes.get(agent, "") for agent in summary.index.get_level_values("agent")]
        for row, share in enumerate(summary.get("proved", ())):
            if share < 1:
                notes[row] = ", ".join(filter(None, ["not proved optimal", notes[row]]))
        return (table.assign(notes=notes) if any(notes) else table).reset_index()

    def __str__(self) -> str:
        scope = " over instances and training seeds" if SEED_COLUMN in self.rows else ""
        return f"{self.table().to_string(index=False)}\n(means ± 95% confidence intervals{scope})"

    def to_latex(self) -> str:
        """Return table() as a booktabs tabular."""
        return format_latex(self.table())

    def save(self, directory: str | Path) -> None:
        """Write instances.csv, summary.csv, tests.csv and table.tex.

        Args:
            directory: It is created if necessary.
        """
        directory = Path(directory)
        save_frame(self.rows, directory / "instances.csv")
        save_frame(self.summary().reset_index(), directory / "summary.csv")
        save_frame(self.compare(), directory / "tests.csv")
        write_atomically(directory / "table.tex", self.to_latex())

    def plot(self, path: str | Path, metric: str | None = None) -> None:
        """Draw each agent's mean and 95% interval, along the first swept option if there is one.

        Args:
            path: A .pdf, .png or .svg file.
            metric: A column of rows. The default is main_metric.
        """
        metric, summary = self._check_metric(metric), self.summary().reset_index()
        scale, unit = (100, " (%)") if metric in self.fractions else (1, "")
        label = f"{metric}{unit}, with 95% confidence intervals"
        summary["mean"], summary["error"] = scale * summary[metric], scale * summary[f"{metric}_ci"]
        summary["agent"] = summary["agent"].str.replace("$", r"\$")
        figure = create_figure(7, 4.2 if self.settings else 1.2 + 0.35 * len(summary))
        axes = figure.subplots()
        if not self.settings:
            axes.errorbar(
                summary["mean"], summary["agent"], xerr=summary["error"], fmt="o", capsize=3
            )
            axes.set(xlabel=label, ylim=(len(summary) - 0.5, -0.5))
        else:
            option, *others = self.settings
            for (agent, *values), rows in summary.groupby(["agent", *others], sort=False):
                name = ", ".join([agent, *map("{}={}".format, others, values, strict=True)])
                x = rows[option] if rows[option].dtype.kind in "if" else rows[option].astype(str)
                axes.errorbar(x, rows["mean"], rows["error"], marker="o", capsize=3, label=name)
            axes.set(xlabel=option, ylabel=label)
            figure.legend(loc="outside right upper", frameon=False)
        axes.grid(alpha=0.3)
        save_figure(figure, path)


def _estimate_metric(
    rows: pd.DataFrame, baseline_rows: pd.DataFrame | None, metric: str
) -> tuple[int, Estimate]:
    """Return the instance count and the estimate of one agent's mean, or of its difference."""
    tables = [rows] if baseline_rows is None else [rows, baseline_rows]
    values, *baseline = (table.groupby("instance")[metric].mean() for table in tables)
    values = values - baseline[0] if baseline else values
    seed_means = [
        table.groupby(SEED_COLUMN)[metric].mean() for table in tables if SEED_COLUMN in table
    ]
    return int(values.count()), estimate_mean(values, seed_means)
