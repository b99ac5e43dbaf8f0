"""Results: literal labels in plots, and column names that must not be overwritten."""

import itertools
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest

from agents.evaluation.results import Results, list_reserved_columns
from agents.station.plots import LABELS, save_ratios

# Invalid mathtext, valid mathtext, an escaped "$", and a label that a legend omits by default.
SPECIAL_LABELS = ["a $^$ b", "$5 to $9", r"cost \$", "_private"]


def make_results(agents=("first", "second"), sweep=None, metrics=("reward",), **columns):
    """Return random results for 3 instances. columns are added with constant values."""
    sweep = sweep or {}
    keys = itertools.product(*sweep.values(), agents, range(3))
    rows = pd.DataFrame(keys, columns=[*sweep, "agent", "instance"])
    rng = np.random.default_rng(0)
    for name in (*metrics, "seconds"):
        rows[name] = rng.random(len(rows))
    return Results(rows.assign(**columns), list(sweep), shown_metrics=tuple(metrics))


@pytest.fixture
def read_plot_texts(tmp_path):
    """Plot as SVG, and return each text element's content. Mathtext has child elements instead."""

    def read_texts(results):
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            results.plot(tmp_path / "plot.svg")
        elements = ElementTree.parse(tmp_path / "plot.svg").iterfind(".//{*}text")
        return [element.text for element in elements]

    return read_texts


@pytest.mark.parametrize("label", SPECIAL_LABELS)
@pytest.mark.parametrize("sweep", [{}, {"n_users": [10, 20]}])
def test_agent_and_metric_labels_are_literal(label, sweep, read_plot_texts):
    texts = read_plot_texts(make_results(["plain", label], sweep, metrics=[f"{label} metric"]))
    assert {"plain", label, f"{label} metric, with 95% confidence intervals"} <= set(texts)


@pytest.mark.parametrize("label", SPECIAL_LABELS)
def test_swept_option_names_and_values_are_literal(label, read_plot_texts):
    sweep = {f"{label} x": ["plain", f"{label} tick"], f"{label} option": [f"{label} value"]}
    texts = read_plot_texts(make_results(["agent"], sweep))
    legend_entry = f"agent, {label} option={label} value"
    assert {f"{label} x", "plain", f"{label} tick", legend_entry} <= set(texts)


@pytest.mark.parametrize("label", SPECIAL_LABELS)
def test_station_ratio_labels_are_literal(label, tmp_path):
    metrics = [*LABELS, *(f"{metric}_total" for metric in LABELS)]
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        save_ratios(make_results(["plain", label], metrics=metrics), tmp_path / "plot.svg")
    elements = ElementTree.parse(tmp_path / "plot.svg").iterfind(".//{*}text")
    assert [element.text for element in elements].count(label) == 2


@pytest.mark.parametrize("option", ["mean", "error"])
def test_plot_keeps_the_values_of_any_swept_option(option, read_plot_texts):
    texts = read_plot_texts(make_results(sweep={option: ["low", "high"]}))
    assert {"low", "high"} <= set(texts)


def test_sweep_lines_show_each_agents_means_and_intervals():
    results = make_results(sweep={"n_users": [10, 40, 90]})
    figure = results.plot().figure
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == ["first", "second"]
    for agent, (line, _, (bars,)) in zip(labels, figure.axes[0].containers, strict=True):
        expected = 100 * results.summary().xs(agent, level="agent")
        upper_ends = [segment[1, 1] for segment in bars.get_segments()]
        assert list(line.get_xdata()) == [10, 40, 90]
        assert list(line.get_ydata()) == pytest.approx(list(expected["reward"]))
        assert upper_ends == pytest.approx(list(expected["reward"] + expected["reward_ci"]))


def test_every_column_that_results_adds_is_reserved():
    results = make_results(
        sweep={"n_users": [10, 20]},
        metrics=["reward", "energy"],
        training_seed=0,
        illegal_actions=0,
        proved=0.0,
    )
    names = {"n_users", "reward", "energy"}
    frames = [results.rows, results.summary(), results.table(), results.compare()]
    added_columns = {column for frame in frames for column in frame.columns} - names
    reserved = list_reserved_columns(iter(names))
    assert {"energy_ci", "reward %", "training_seeds", "notes", "p"} <= added_columns <= reserved
    assert not names & reserved


@pytest.mark.parametrize(
    "name",
    ["reward_ci", "seconds_ci", "reward %", "instances", "training_seeds", "notes", "ms each"],
)
def test_a_metric_cannot_overwrite_a_column(name):
    results = make_results(metrics=["reward", name])
    for build_frame in (results.summary, results.table):
        with pytest.raises(ValueError, match=f"'{name}'.* reserved"):
            build_frame()


@pytest.mark.parametrize("name", ["baseline", "p_bonferroni", "metric"])
def test_a_setting_cannot_overwrite_a_column_of_compare(name):
    with pytest.raises(ValueError, match=f"'{name}'.* reserved"):
        make_results(sweep={name: [1, 2]}).compare()


@pytest.mark.parametrize("name", ["self", "mean", "index", "energy_ci"])
def test_an_unreserved_metric_name_keeps_its_values(name):
    results = make_results(metrics=["reward", name])
    expected = results.rows.groupby("agent")[name].mean()
    assert results.summary()[name].tolist() == pytest.approx(expected.tolist())
    assert name in results.table()
