"""The results of an evaluation: means with confidence intervals, paired tests, tables, plots."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from agents.estimates import Estimate, estimate_mean, format_interval, format_share, select_digits
from agents.evaluation.exports import format_latex, save_frame
from agents.evaluation.marks import (
    MASK_NOTE,
    Mark,
    compute_marks,
    find_excluded_rows,
    find_mask_violations,
    resolve_directions,
)
from agents.evaluation.plots import plot_agents, plot_sweep
from agents.figures import save_axes
from edgegym.files import write_atomically
from edgegym.validation import check_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FRACTIONS = ("allocated", "servers_used", "utilization", "reward")
DEFAULT_SHOWN_METRICS = ("reward", "allocated", "servers_used", "utilization")
SEED_COLUMN = "training_seed"
PERCENT_DIGITS = 2
NUMBER_DIGITS = 3
MAX_DIGITS = 17

# The columns of rows that identify an episode, and the metrics that table() formats specially.
_KEY_COLUMNS = ("agent", "instance", SEED_COLUMN)
_DIAGNOSTIC_METRICS = ("seconds", "illegal_actions", "proved")
# The columns that summary(), table() and compare() add.
_COUNT_COLUMNS = ("instances", "training_seeds")
_TABLE_COLUMNS = ("ms each", "notes")
_TEST_COLUMNS = ("agent", "baseline", "instances", "difference", "difference_ci", "p")
_TEST_ANNOTATION_COLUMNS = ("p_bonferroni", "metric")


def list_reserved_columns(names: Iterable[str]) -> set[str]:
    """Return the columns that Results defines, which no metric or swept option may be named.

    Args:
        names: The metrics, built-in ones included, and the swept options. A name does not reserve
            itself, so names may include the one to be checked.
    """
    reserved = {
        *_KEY_COLUMNS,
        *_DIAGNOSTIC_METRICS,
        *_COUNT_COLUMNS,
        *_TABLE_COLUMNS,
        *_TEST_COLUMNS,
        *_TEST_ANNOTATION_COLUMNS,
    }
    for name in (*names, *_DIAGNOSTIC_METRICS):
        reserved.add(f"{name}_ci")
        reserved.add(f"{name} %")
    return reserved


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
    shown_metrics: tuple[str, ...] = DEFAULT_SHOWN_METRICS
    fractions: tuple[str, ...] = FRACTIONS
    notes: dict[str, str] = field(default_factory=dict)

    @property
    def main_metric(self) -> str:
        """The default metric of compare and plot: "reward", or "alpha" for stations."""
        return self.shown_metrics[0]

    def summary(self) -> pd.DataFrame:
        """Return a row per setting and agent: each metric's mean, and its 95% margin in `_ci`."""
        self._check_column_names()
        groups = self.rows.groupby([*self.settings, "agent"], sort=False, dropna=False)
        instance_counts = groups["instance"].nunique()
        columns = {"instances": instance_counts}
        if SEED_COLUMN in self.rows:
            columns["training_seeds"] = groups[SEED_COLUMN].nunique()
        for metric in self._list_metrics():
            estimates = [_estimate_metric(rows, metric) for _, rows in groups]
            columns[metric] = [estimate.mean for estimate in estimates]
            columns[f"{metric}_ci"] = [estimate.half_width for estimate in estimates]
        return pd.DataFrame(columns, index=instance_counts.index)

    def compare(self, metric: str | None = None, against: str | None = None) -> pd.DataFrame:
        """Return two-sided paired t-tests on the common instances of each pair of agents.

        p_bonferroni is corrected for all pairs in all settings, whichever rows are returned.

        Args:
            metric: A column of rows. The default is main_metric.
            against: An agent's label, to keep only its pairs, with it as the baseline.
        """
        self._check_column_names()
        self._check_agents([] if against is None else [against])
        metric = self._resolve_metric(metric)
        records = []
        for setting, rows in self._group_by_setting():
            rows_by_agent = dict(iter(rows.groupby("agent", sort=False)))
            for baseline, agent in combinations(rows_by_agent, 2):
                if agent == against:
                    baseline, agent = agent, baseline
                instance_count, estimate = _estimate_difference(
                    rows_by_agent[agent], rows_by_agent[baseline], metric
                )
                records.append((*setting, agent, baseline, instance_count, *estimate))
        tests = pd.DataFrame(records, columns=[*self.settings, *_TEST_COLUMNS])
        tests["p_bonferroni"] = (tests["p"] * len(tests)).clip(upper=1)
        tests["metric"] = f"{metric} (fraction)" if metric in self.fractions else metric
        if against is None:
            return tests
        return tests[tests["baseline"] == against].reset_index(drop=True)

    def table(self) -> pd.DataFrame:
        """Return the summary as text."""
        summary = self.summary()
        table = summary.filter(_COUNT_COLUMNS).copy()
        for metric in summary.columns:
            if metric in self.shown_metrics:
                table[self._get_title(metric)] = self._format_intervals(summary, metric)
        if "illegal_actions" in summary:
            table["illegal_actions"] = summary["illegal_actions"].fillna(0).map("{:.3g}".format)
        table["ms each"] = summary["seconds"].map(_format_milliseconds)
        if "proved" in summary:
            table["proved"] = summary["proved"].map(format_share)
        notes = self._list_notes(summary)
        if any(notes):
            table["notes"] = notes
        return table.reset_index()

    def __str__(self) -> str:
        scope = " over instances and training seeds" if SEED_COLUMN in self.rows else ""
        return f"{self.table().to_string(index=False)}\n(means ± 95% confidence intervals{scope})"

    def to_latex(
        self,
        columns: Sequence[str] | Mapping[str, str] | None = None,
        *,
        better: Mapping[str, str | None] | None = None,
        against: str | None = None,
        references: Sequence[str] = (),
        marks: bool = True,
        digits: int | None = None,
    ) -> str:
        """Return a booktabs tabular. In each setting, the best mean of each metric is bold.

        A dagger marks a best mean that is significantly better than that of every other agent:
        compare's p_bonferroni is below 0.05. A bound does not compete, and is never marked. Nor is
        an agent that ignores the action mask, or one that serves nobody in a metric of the served
        users, such as mean_distance.

        Args:
            columns: The metrics and other columns of table() to show after the settings and the
                agent, as a list, or as a dict from each to its title. The default is table().
            better: "higher" or "lower" for each of your metrics, which have no marks otherwise.
                It also overrides a built-in metric's direction; None removes its marks.
            against: An agent's label. The daggers then mark every mean that is significantly
                better than that agent's.
            references: The labels of further agents to treat as bounds, such as "hindsight".
            marks: Whether to mark any result.
            digits: The decimals of the metrics. The default is 2 in percent, else 3, and more in
                a column whose means are too small for those.
        """
        if digits is not None:
            check_count("digits", digits, 0, MAX_DIGITS)
        references = [references] if isinstance(references, str) else list(references)
        self._check_agents(references if against is None else [against, *references])
        summary = self.summary()
        metrics = self._list_metrics()
        directions = resolve_directions(metrics, better or {})
        table = self.table()
        titles = self._resolve_titles(columns, table)
        if "notes" not in titles:
            ignores_mask = find_mask_violations(summary, self.notes)
            table["agent"] = [
                f"{agent} ({MASK_NOTE})" if has_note else agent
                for agent, has_note in zip(table["agent"], ignores_mask, strict=True)
            ]

        cells = {}
        cell_marks: dict[tuple[int, str], Mark] = {}
        for name, title in titles.items():
            if name not in metrics or (name in _DIAGNOSTIC_METRICS and name in table):
                cells[title] = table[name].tolist()
                continue
            cells[title] = self._format_intervals(summary, name, digits)
            if marks and name in directions:
                row_marks = compute_marks(
                    summary[name],
                    self.compare(name),
                    directions[name],
                    against,
                    find_excluded_rows(summary, name, self.notes, references),
                )
                cell_marks |= {(row, title): mark for row, mark in enumerate(row_marks)}
        return format_latex(pd.DataFrame(cells), cell_marks)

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

    def plot(self, path: str | Path | None = None, metric: str | None = None) -> Axes:
        """Draw each agent's mean and 95% interval, along the first swept option if there is one.

        It returns the axes. After changing them, call axes.figure.savefig.

        Args:
            path: A .pdf, .png or .svg file to write, or None.
            metric: A column of rows. The default is main_metric.
        """
        metric = self._resolve_metric(metric)
        summary = self.summary()
        means = summary[metric]
        half_widths = summary[f"{metric}_ci"]
        quantity = metric
        if metric in self.fractions:
            means = 100 * means
            half_widths = 100 * half_widths
            quantity = f"{metric} (%)"
        label = f"{quantity}, with 95% confidence intervals"
        if self.settings:
            axes = plot_sweep(means, half_widths, self.settings, label)
        else:
            axes = plot_agents(means, half_widths, label)
        save_axes(axes, path)
        return axes

    def _list_metrics(self) -> list[str]:
        return list(self.rows.columns.drop([*self.settings, *_KEY_COLUMNS], errors="ignore"))

    def _get_title(self, name: str) -> str:
        return f"{name} %" if name in self.fractions else name

    def _resolve_titles(
        self, columns: Sequence[str] | Mapping[str, str] | None, table: pd.DataFrame
    ) -> dict[str, str]:
        """Return the title of each metric or other column to show, the rows' keys included."""
        metrics = self._list_metrics()
        metrics_by_title = {self._get_title(metric): metric for metric in metrics}
        keys = [*self.settings, "agent"]
        titles = {key: key for key in keys}
        if columns is None:
            columns = list(table.columns)
        for column in [columns] if isinstance(columns, str) else columns:
            name = metrics_by_title.get(column, column)
            if name not in metrics and name not in table:
                choices = dict.fromkeys(
                    [*metrics, *table.columns.drop(list(metrics_by_title), errors="ignore")]
                )
                raise ValueError(f"columns must be among {', '.join(choices)}, got {column!r}")
            titles[name] = (
                columns[column] if isinstance(columns, Mapping) else self._get_title(name)
            )
        if len(set(titles.values())) < len(titles):
            raise ValueError(f"the titles of columns must differ, got {list(titles.values())}")
        return titles

    def _format_intervals(
        self, summary: pd.DataFrame, metric: str, digits: int | None = None
    ) -> list[str]:
        is_fraction = metric in self.fractions
        scale = 100 if is_fraction else 1
        intervals = scale * summary[[metric, f"{metric}_ci"]].to_numpy()
        if digits is None:
            default_digits = PERCENT_DIGITS if is_fraction else NUMBER_DIGITS
            digits = select_digits(intervals[:, 0], default_digits)
        return [format_interval(mean, half_width, digits) for mean, half_width in intervals]

    def _check_agents(self, labels: Iterable[str]) -> None:
        for label in labels:
            if label not in set(self.rows["agent"]):
                raise ValueError(f"{label!r} is not among the evaluated agents")

    def _resolve_metric(self, metric: str | None) -> str:
        if metric is None:
            return self.main_metric
        if metric not in self.rows:
            raise ValueError(f"metric must be one of {', '.join(self.rows)}, got {metric!r}")
        return metric

    def _check_column_names(self) -> None:
        """Raise ValueError if a metric or setting would overwrite a column that Results adds."""
        names = set(self.rows.columns) - {*_KEY_COLUMNS, *_DIAGNOSTIC_METRICS}
        if conflicts := names & list_reserved_columns(names):
            raise ValueError(
                f"the column names {sorted(conflicts)} are reserved by Results: rename these "
                "metrics or settings"
            )

    def _group_by_setting(self) -> Iterator[tuple[tuple[object, ...], pd.DataFrame]]:
        """Yield the values of settings and their rows. Without a sweep there is one group."""
        if self.settings:
            yield from self.rows.groupby(self.settings, sort=False, dropna=False)
        else:
            yield (), self.rows

    def _list_notes(self, summary: pd.DataFrame) -> list[str]:
        """Return the remarks on each row of summary."""
        notes = []
        for row, agent in enumerate(summary.index.get_level_values("agent")):
            remarks = []
            if "proved" in summary and summary["proved"].iloc[row] < 1:
                remarks.append("not proved optimal")
            if self.notes.get(agent):
                remarks.append(self.notes[agent])
            notes.append(", ".join(remarks))
        return notes


def _compute_instance_means(rows: pd.DataFrame, metric: str) -> pd.Series:
    return rows.groupby("instance")[metric].mean()


def _compute_seed_means(tables: Iterable[pd.DataFrame], metric: str) -> list[pd.Series]:
    """Return the mean per training seed for each of tables that has training seeds."""
    return [rows.groupby(SEED_COLUMN)[metric].mean() for rows in tables if SEED_COLUMN in rows]


def _estimate_metric(rows: pd.DataFrame, metric: str) -> Estimate:
    """Return the estimate of one agent's mean."""
    return estimate_mean(_compute_instance_means(rows, metric), _compute_seed_means([rows], metric))


def _estimate_difference(
    rows: pd.DataFrame, baseline_rows: pd.DataFrame, metric: str
) -> tuple[int, Estimate]:
    """Return the count of common instances, and the estimate of an agent minus its baseline."""
    agent_means = _compute_instance_means(rows, metric)
    baseline_means = _compute_instance_means(baseline_rows, metric)
    differences = agent_means - baseline_means
    seed_means = _compute_seed_means([rows, baseline_rows], metric)
    return int(differences.count()), estimate_mean(differences, seed_means)


def _format_milliseconds(seconds: float) -> str:
    milliseconds = 1000 * seconds
    return f"{milliseconds:.3f}" if milliseconds < 10 else f"{milliseconds:.0f}"
