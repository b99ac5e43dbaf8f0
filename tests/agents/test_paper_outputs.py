"""LaTeX tables with marks, the axes of plots, and learning curves."""

import numpy as np
import pandas as pd
import pytest

from agents import evaluate, plot_learning_curves
from agents.evaluation.marks import BOUND_NOTE, MASK_NOTE
from agents.evaluation.results import Results
from agents.training.run_directory import save_learning_curve
from eua_gym import Instance

DAGGER = r"$^\dagger$"
T_QUANTILE = 4.302653  # Of Student's t at 0.975, with 2 degrees of freedom.
# "high" beats "low" on every instance. "noisy" has the mean 0.3, and differs from neither.
VALUES = {
    "low": [0.10, 0.11, 0.12, 0.11],
    "high": [0.50, 0.52, 0.52, 0.50],
    "noisy": [0.9, -0.3, 0.8, -0.2],
    "bound": [0.90, 0.92, 0.91, 0.91],
}


def make_results(agents, metric="reward"):
    records = [
        {"agent": agent, "instance": index, metric: value, "seconds": 0.001}
        for agent in agents
        for index, value in enumerate(VALUES[agent])
    ]
    notes = {"bound": f"sees whole trace, {BOUND_NOTE}"}
    return Results(pd.DataFrame(records), [], (metric,), notes=notes)


def get_lines(latex):
    """Return the header and the rows."""
    return [line.removesuffix(r" \\") for line in latex.splitlines() if " & " in line]


def list_marks(latex):
    """Return for each row "b" if it has a bold cell, followed by "d" if it has a dagger."""
    rows = get_lines(latex)[1:]
    return ["b" * (r"\textbf" in row) + "d" * (DAGGER in row) for row in rows]


@pytest.mark.parametrize(
    ("agents", "metric", "options", "expected"),
    [
        (["low", "high", "bound"], "reward", {}, ["", "bd", ""]),
        (["high", "noisy", "low"], "reward", {}, ["b", "", ""]),
        (["high", "noisy", "low", "bound"], "reward", {"against": "low"}, ["bd", "", "", ""]),
        (["low", "high"], "reward", {"against": "high"}, ["", "b"]),
        (["low", "high", "noisy"], "reward", {"references": ["high"]}, ["", "", "b"]),
        (["low", "bound"], "reward", {}, ["", ""]),
        (["low", "high"], "reward", {"marks": False}, ["", ""]),
        (["low", "high"], "alpha", {}, ["bd", ""]),
        (["low", "high"], "servers_used", {"better": {"servers_used": None}}, ["", ""]),
        (["low", "high"], "energy", {}, ["", ""]),
        (["low", "high"], "energy", {"better": {"energy": "lower"}}, ["bd", ""]),
        (["low", "high"], "revenue", {"better": {"revenue": "higher"}}, ["", "bd"]),
    ],
)
def test_marks(agents, metric, options, expected):
    assert list_marks(make_results(agents, metric).to_latex(**options)) == expected


def test_tied_means_are_both_bold_and_a_missing_one_is_not():
    results = make_results(["low", "high", "noisy"])
    results.rows["reward"] = [0.3] * 4 + [0.1 + 0.2] * 4 + [np.nan] * 4
    assert list_marks(results.to_latex()) == ["b", "b", ""]


@pytest.mark.parametrize("values", [(10, 20), ("a", 2.5), (np.nan, 1.0)])
def test_each_setting_has_its_own_best(values):
    rows = make_results(["low", "high"]).rows
    first = rows.assign(option=values[0])
    second = rows.assign(option=values[1], reward=-rows["reward"])
    results = Results(pd.concat([first, second]), ["option"], ("reward",))
    assert list_marks(results.to_latex()) == ["", "bd", "bd", ""]


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("mean_distance", ["", "bd", ""]),
        ("servers_used", ["", "bd", ""]),
        ("migrations_per_user", ["", "bd", ""]),
        ("reward", ["bd", "", ""]),
    ],
)
def test_an_agent_that_serves_nobody_competes_only_in_metrics_of_all_users(metric, expected):
    results = make_results(["noisy", "low", "high"], metric)
    is_cloud = results.rows["agent"] == "noisy"
    results.rows["allocated"] = np.where(is_cloud, 0.0, 0.5)
    results.rows.loc[is_cloud, metric] = 1.0 if metric == "reward" else 0.0
    assert list_marks(results.to_latex()) == expected


def test_an_agent_that_ignores_the_mask_has_no_mark_and_keeps_its_note():
    results = evaluate(
        ["cloud", "mcf", "nearest"],
        instance=Instance([[0, 0, 1]], [[0, 0, 9, 1]]),
        objective=lambda instance, allocation: float((allocation < 0).sum()),
        sweep={"cloud": ["always", "last_resort"]},
    )
    latex = results.to_latex(["reward"])
    assert list_marks(latex) == ["b", "", "", "", "b", "b"]
    rows_with_note = [line for line in get_lines(latex) if MASK_NOTE in line]
    assert rows_with_note == [rf"last\_resort & cloud ({MASK_NOTE}) & 1.000"]
    assert f"({MASK_NOTE})" not in results.to_latex(["reward", "notes"])


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        ([7.12e-6, 6.5e-6, 0], ["0.00000712", "0.00000650", "0.00000000"]),
        ([-1.5e-8, np.nan], ["-0.0000000150", "n/a"]),
        ([0.0012, 0.0014], ["0.00120", "0.00140"]),
        ([0.002, 0.004, 0], ["0.002", "0.004", "0.000"]),
        ([0.5, 0.5001, 1e-6], ["0.500", "0.500", "0.000"]),
        ([0, np.nan], ["0.000", "n/a"]),
    ],
)
def test_only_a_column_of_small_means_gets_more_digits(means, expected):
    rows = pd.DataFrame({"agent": list("abc")[: len(means)], "energy": means})
    results = Results(rows.assign(instance=0, seconds=0.0), [], ("energy",))
    assert results.table()["energy"].tolist() == expected
    assert [line.split(" & ")[2] for line in get_lines(results.to_latex())[1:]] == expected
    assert get_lines(results.to_latex(["energy"], digits=0))[-1].endswith(("& 0", "& n/a"))


def test_columns_are_selected_ordered_titled_and_escaped():
    results = make_results(["low", "high"])
    results.rows["agent"] = results.rows["agent"].replace({"high": r"a_b & \c {50%}"})
    latex = results.to_latex({"reward": "R_1 & $", "instances": "#", "agent": "Method"}, digits=1)
    assert get_lines(latex) == [
        r"Method & R\_1 \& \$ & \#",
        r"low & 11.0 $\pm$ 1.3 & 4",
        r"a\_b \& \textbackslash c \{50\%\} & \textbf{51.0 $\pm$ 1.8}$^\dagger$ & 4",
    ]
    header = get_lines(results.to_latex(["ms each", "reward %"]))[0]
    assert header == r"agent & ms each & reward \%"


def test_default_columns_are_those_of_table():
    assert get_lines(make_results(["bound"]).to_latex()) == [
        r"agent & instances & reward \% & ms each & notes",
        rf"bound & 4 & 91.00 $\pm$ 1.30 & 1.000 & sees whole trace, {BOUND_NOTE}",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["rewrad"]}, "among reward, .*'rewrad'"),
        ({"columns": {"reward": "agent"}}, "must differ"),
        ({"better": {"energy": "lower"}}, "got 'energy'"),
        ({"better": {"reward": "less"}}, "got 'less'"),
        ({"better": ["reward"]}, "must be a dict"),
        ({"against": "mcf"}, "'mcf' is not among"),
        ({"references": ["mcf"]}, "'mcf' is not among"),
        ({"digits": -1}, "digits"),
    ],
)
def test_invalid_table_options(options, message):
    with pytest.raises(ValueError, match=message):
        make_results(["low", "high"]).to_latex(**options)


def test_plot_returns_its_axes_and_writes_the_file(tmp_path):
    axes = make_results(["low", "high"]).plot(tmp_path / "plot.png")
    assert list(axes.lines[0].get_xdata()) == pytest.approx([11, 51])
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def write_run(directory, steps, rewards):
    directory.mkdir()
    losses = [np.nan, *rewards[1:]]  # Step 0 has no training metrics.
    log = pd.DataFrame({"step": steps, "validation/reward": rewards, "train/loss": losses})
    log.to_csv(directory / "log.csv", index=False)
    return directory


def test_learning_curves_show_each_groups_mean_and_interval(tmp_path):
    seeds = [
        write_run(tmp_path / "a", [0, 10, 20], [0, 1, 2]),
        write_run(tmp_path / "b", [0, 10, 20, 30], [0, 2, 4, 9]),
        write_run(tmp_path / "c", [0, 20], [0, 6]),
    ]
    groups = {"_a $^$ b": seeds, "single": str(seeds[1])}
    axes = plot_learning_curves(groups, tmp_path / "curves.png", references={"mcf": 1.5})
    group_line, single_line, reference_line = axes.lines
    assert group_line.get_xydata().tolist() == [[0, 0], [10, 2], [20, 4]]
    assert single_line.get_ydata().tolist() == [0, 2, 4, 9]
    assert reference_line.get_ydata()[0] == 1.5
    band = axes.collections[0].get_paths()[0].vertices
    half_width = T_QUANTILE * 2 / 3**0.5  # The rewards 2, 4 and 6 have a standard deviation of 2.
    expected = [4 - half_width, 4 + half_width]
    assert np.unique(band[band[:, 0] == 20, 1]) == pytest.approx(expected)
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [*groups, "mcf"]

    (loss_line,) = plot_learning_curves(seeds[:2], metric="train/loss").lines
    assert loss_line.get_xydata().tolist() == [[10, 1.5], [20, 3]]
    assert save_learning_curve(seeds[0], {"mcf": 1}).is_file()


def test_invalid_runs_are_named(tmp_path):
    run = write_run(tmp_path / "run", [0, 10], [1, 0])
    with pytest.raises(FileNotFoundError, match="absent is not a run directory"):
        plot_learning_curves([run, tmp_path / "absent"])
    with pytest.raises(ValueError, match=r"log\.csv has no column 'kl', only step"):
        plot_learning_curves(run, metric="kl")
    with pytest.raises(ValueError, match="ascends"):
        plot_learning_curves(run, x="validation/reward")
    with pytest.raises(ValueError, match="none twice"):
        plot_learning_curves([run, str(run)])
    with pytest.raises(ValueError, match="no common range"):
        plot_learning_curves([run, write_run(tmp_path / "late", [20, 30], [0, 1])])
