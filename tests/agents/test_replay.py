"""edgegym replay and agents.replay."""

import csv
import json
import sys
from datetime import datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import gymnasium
import numpy as np
import openpyxl
import pytest

import agents
from agents.cli import main
from agents.heuristics import online as heuristics
from agents.replay import plot_replays, replay_trace
from eua_gym import Trace
from eua_gym.online import simulator
from tests.eua_gym.test_online_env import make_trace

METADATA = {
    "user_ids": ["007", "=bob", "cy", "007", "far"],
    "server_ids": ["west", "east"],
    "resource_names": ["cpu"],
    "slot_seconds": 1800,
    "start_time": datetime(2026, 10, 25, 2, tzinfo=ZoneInfo("Europe/Vienna")),
}
# The clock goes back by an hour at the start of slot 2.
TIMES = [
    f"2026-10-25T{time}:00+0{offset}:00"
    for time, offset in [("02:00", 2), ("02:30", 2), ("02:00", 1), ("02:30", 1), ("03:00", 1)]
]


def create_trace(costs=(2, 5), **metadata):
    """User 0 moves from west to east in slot 2. User 2 finds west full, and 4 is out of range."""
    users = [[0, 0, 0.1], [0, 0, 0.2], [0, 0, 0.1], [0, 0, 0.3], [900, 0, 0.1]]
    servers = [[0, 0, 40, 0.3], [100, 0, 40, 1]]
    paths = [[[0, 0, 0], [1, 0, 0], [2, 100, 0], [3, 100, 0]], None, None, None, None]
    return Trace(users, servers, [0, 0, 1, 3, 0], [4, 2, 2, 1, 1], costs, paths=paths, **metadata)


@pytest.fixture
def run_replay(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    create_trace(**METADATA).save("trace.npz")

    def run_command(flags=""):
        main(["replay", "--trace", "trace.npz", "--out", "out.csv", *flags.split()])
        return capsys.readouterr().out

    return run_command


def read_rows(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


def test_outputs_have_ids_and_clock_times(run_replay):
    text = run_replay("--servers-out loads.csv --unserved-out unserved.csv --plot plot.svg")
    assert read_rows("out.csv") == [
        ["user", "server", "start", "end", "session"],
        ["007", "west", TIMES[0], TIMES[2], "0"],
        ["'=bob", "west", TIMES[0], TIMES[2], "1"],
        ["007", "east", TIMES[2], TIMES[4], "0"],
        ["007", "west", TIMES[3], TIMES[4], "3"],
    ]
    assert read_rows("loads.csv") == [
        ["server", "start", "end", "users", "cpu_load", "cpu_capacity"],
        ["west", TIMES[0], TIMES[2], "2", "0.3", "0.3"],
        ["west", TIMES[2], TIMES[3], "0", "0.0", "0.3"],
        ["west", TIMES[3], TIMES[4], "1", "0.3", "0.3"],
        ["east", TIMES[0], TIMES[2], "0", "0.0", "1.0"],
        ["east", TIMES[2], TIMES[4], "1", "0.1", "1.0"],
    ]
    assert read_rows("unserved.csv") == [
        ["user", "start", "end", "reason", "session"],
        ["far", TIMES[0], TIMES[1], "no_coverage", "4"],
        ["cy", TIMES[1], TIMES[3], "no_capacity", "2"],
    ]
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "Served share 70.00% 70.00%" in lines
    assert "Rent 16.00 16.00" in lines
    assert "Unserved 20.00% no capacity, 10.00% no coverage" in lines


def test_a_workbook_is_replaced_only_by_a_report_of_its_kind(run_replay):
    flags = "--out out.xlsx --servers-out loads.xlsx --unserved-out unserved.xlsx"
    run_replay(flags)
    create_trace().save("trace.npz")
    run_replay(flags)
    titles = next(openpyxl.load_workbook("loads.xlsx").active.values)
    assert titles[4:] == ("resource_0_load", "resource_0_capacity")
    with pytest.raises(SystemExit, match="other content"):
        run_replay("--out loads.xlsx")

    book = openpyxl.load_workbook("out.xlsx")
    book.active["F1"] = "notes"
    book.save("out.xlsx")
    with pytest.raises(SystemExit, match="other content"):
        run_replay(flags)


def test_more_rows_than_a_sheet_holds_are_an_error(run_replay, monkeypatch, tmp_path):
    monkeypatch.setattr("edgegym.tables.MAX_XLSX_ROWS", 5)
    run_replay("--out out.xlsx")
    with pytest.raises(SystemExit, match=r"loads\.xlsx: an xlsx sheet holds 5 rows, not 6"):
        run_replay("--servers-out loads.xlsx")
    assert not (tmp_path / "loads.xlsx").exists()


def test_json_summary(run_replay):
    summary = json.loads(run_replay("--json --baseline duration-match --set migration_cost=10"))
    assert (summary["start"], summary["end"]) == (TIMES[0], TIMES[4])
    assert summary["baseline"]["notes"] == ["reads durations"]
    expected = {
        "served_share": 0.7,
        "fully_served_sessions": 3,
        "rent": 16,
        "active_server_hours": 2.5,
        "migrations": 1,
        "score": (7 - 16 - 10) / 10,
    }
    assert {name: summary["agent"][name] for name in expected} == pytest.approx(expected)


def test_trace_without_metadata_gives_row_numbers_and_slots(run_replay):
    create_trace(None).save("trace.npz")
    assert "Active server-slots 5 5" in " ".join(run_replay().split())
    assert read_rows("out.csv")[3] == ["0", "1", "2", "4", "0"]


def test_agent_that_prefers_the_cloud_serves_unless_it_may_reject(run_replay, monkeypatch):
    module = SimpleNamespace(select_cloud=lambda observation: len(observation["action_mask"]) - 1)
    monkeypatch.setitem(sys.modules, "my_agents", module)
    agent = json.loads(run_replay("--json --agent my_agents:select_cloud"))["agent"]
    assert (agent["served_share"], agent["overridden_decisions"]) == (0.7, 4)

    flags = "--allow-rejection --servers-out loads.csv --unserved-out unserved.csv --plot plot.png"
    agent = json.loads(run_replay(f"--json --agent my_agents:select_cloud {flags}"))["agent"]
    assert (agent["served_share"], agent["rent"], agent["overridden_decisions"]) == (0, 0, 0)
    assert len(read_rows("out.csv")) == 1
    assert [row[3] for row in read_rows("loads.csv")[1:]] == ["0", "0"]
    assert read_rows("unserved.csv")[1] == ["007", TIMES[0], TIMES[4], "rejected", "0"]


@pytest.mark.parametrize("name", ["random", "droeua", "online"])
@pytest.mark.parametrize("allow_rejection", [False, True])
def test_replay_equals_the_schedule_of_the_env(name, allow_rejection, monkeypatch):
    monkeypatch.setattr(simulator, "MIN_RESERVED_STEPS", 1)
    monkeypatch.setattr(heuristics, "MAX_BATCH_DECISIONS", 7)
    trace = make_trace(1, True, n_users=60)
    cloud = "always" if allow_rejection else "last_resort"
    env = gymnasium.make("EUA-Online-v0", trace=trace, cloud=cloud)
    result = agents.run_episode(name, env)
    replay = replay_trace(trace, name, allow_rejection=allow_rejection)
    np.testing.assert_array_equal(replay.schedule, env.unwrapped.schedule)
    served_slots = replay.served_share * trace.durations.sum()
    value = served_slots - replay.rent - 3 * replay.migrations
    assert value / trace.durations.sum() == pytest.approx(result.total_reward)
    rows = np.concatenate([replay.schedule, replay.unserved])
    np.testing.assert_array_equal(np.bincount(rows[:, 0], rows[:, 3] - rows[:, 2]), trace.durations)


def test_hindsight_rejects_only_if_it_may():
    assert replay_trace(create_trace(), "hindsight").served_share == 0.7
    assert replay_trace(create_trace(), "hindsight", allow_rejection=True).served_share < 0.7


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--slot-seconds 5", "--slot-seconds cannot be used with --trace"),
        ("--servers-out out.csv", "must not be overwritten"),
        ("--plot plot.gif", "--plot must end in"),
        ("--unserved-out trace.npz/a.csv", "not a writable directory"),
        ("--unserved-out book.xlsx", "workbook with other content"),
        ("--set cloud=always", "--allow-rejection"),
        ("--set n_users=5", "no option n_users"),
        ("--set server_cost=1", "own server costs"),
        ("--baseline search", "allocates static instances"),
        ("--agent upper-bound", "not a policy"),
    ],
)
def test_errors_leave_no_output(run_replay, tmp_path, flags, message):
    openpyxl.Workbook().save("book.xlsx")
    with pytest.raises(SystemExit, match=message):
        run_replay(flags)
    assert not (tmp_path / "out.csv").exists()


def test_workbook_keeps_ids_as_text_and_can_be_rewritten(tmp_path):
    replay = replay_trace(create_trace(**METADATA), "mcf")
    for _ in range(2):
        replay.write_schedule(tmp_path / "out.xlsx")
    rows = list(openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)
    assert [row[0] for row in rows] == ["user", "007", "=bob", "007", "007"]


@pytest.mark.parametrize(
    ("start_time", "tick"),
    [(METADATA["start_time"], "03:00"), (timedelta(hours=8), "09:00:00"), (0.0, "3000")],
)
def test_plot_shows_the_series_on_a_clock_axis(start_time, tick):
    replay = replay_trace(create_trace(**METADATA | {"start_time": start_time}), "mcf")
    figure = plot_replays({r"_$\unknown$": replay})
    figure.canvas.draw()
    share_axes, cost_axes = figure.axes
    assert share_axes.patches[0].get_data().values == pytest.approx([200 / 3, 200 / 3, 50, 100])
    assert cost_axes.patches[0].get_data().values == pytest.approx([4, 4, 10, 14])
    assert tick in [label.get_text() for label in cost_axes.get_xticklabels()]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [r"_$\unknown$"]
