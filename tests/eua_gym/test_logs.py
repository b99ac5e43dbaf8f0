import pytest

import agents
from agents.cli import main
from eua_gym import Trace
from eua_gym.io import read_log, read_trace

SESSIONS = """month,start time,end time,latitude,longitude,user id
201406,2014-06-13 10:02:10,2014-06-13 10:05:30,31.2301,121.4701,ab
201406,2014-06-13 10:00:40,2014-06-13 10:00:50,31.2401,121.4801,cd
201406,2014-06-13 10:01:00,2014-06-13 10:09:00,,,ab
201406,2014-06-13 10:07:00,2014-06-13 10:09:00,31.2301,121.4701,cd
"""
GPS = """id,timestamp,x,y
b,2020-01-01 00:03:00,500,0
a,2020-01-01 00:04:00,400,0
a,2020-01-01 00:00:00,0,0
a,2020-01-01 02:00:00,7,7
a,2020-01-01 00:01:00,250,0
"""


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="log.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "date",
    [
        "2014-06-13 ",
        "2014/6/13 ",
        "13/06/2014 ",
        "6/13/14 ",
        "13.06.2014 ",
        "2014-06-13T",
        "13 Jun 2014 ",
    ],
)
def test_session_log_in_any_date_spelling(date, write_file):
    trace, tables = read_log(sessions=write_file(SESSIONS.replace("2014-06-13 ", date)))
    assert (trace.arrivals.tolist(), trace.durations.tolist(), trace.n_servers) == (
        [0, 2, 7],
        [1, 4, 2],
        2,
    )
    assert "1 row with an empty cell skipped" in tables.defaults_applied


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2014-06-13", "01/06/2014", "row 2, column 'start time': the date could be day-first"),
        ("10:05:30", "09:05:30", "row 2, column 'end time': the end must not be before the start"),
        ("2014-06-13 10:07:00", "soon", "row 5, column 'start time': the value must be a date"),
        ("31.2401", "inf", "row 3, column 'latitude': 'inf' is not a number"),
        ("end time", "finish", "no column for the end or duration"),
    ],
)
def test_bad_session_log(old, new, message, write_file):
    with pytest.raises(ValueError, match=message):
        read_trace(sessions=write_file(SESSIONS.replace(old, new)))


def test_slots_unix_times_and_date_order(write_file):
    for header, first, second, options in (
        ("arrival,duration", "0,2", "24,1", {}),
        ("start,duration (h)", "1700002800,2", "1700089200,1", {"slot_seconds": 3600}),
        (
            "start,end",
            "1/2/2020 0:00,1/2/2020 2:00",
            "2/2/2020 0:00,2/2/2020 1:00",
            {"slot_seconds": 3600, "date_order": "day-first"},
        ),
    ):
        trace = read_trace(
            sessions=write_file(f"x,y,{header}\n0,0,{second}\n0,0,{first}\n"), **options
        )
        assert (trace.arrivals.tolist(), trace.durations.tolist()) == ([0, 24], [2, 1])
    with pytest.raises(
        ValueError, match="row 2, column 'duration': a session must last at least 1"
    ):
        read_trace(sessions=write_file("x,y,arrival,duration\n0,0,1,0\n"))


def test_gps_log_becomes_paths_from_the_command_line(write_file, tmp_path):
    servers, out = (
        write_file("x,y,cost\n0,0,0.1\n400,0,0.1\n", "servers.csv"),
        tmp_path / "trace.npz",
    )
    files = ["--gps", str(write_file(GPS)), "--servers", str(servers), "--out", str(out)]
    main(["trace", *files, "--rent-per", "slot"])
    trace = Trace.load(out)
    assert (trace.arrivals.tolist(), trace.durations.tolist()) == ([0, 3, 120], [5, 1, 1])
    assert trace.get_path(0).tolist() == [[0, 0, 0], [1, 250, 0], [4, 400, 0]]
    row = agents.evaluate(["mcf"], "EUA-Mobile-v0", trace=str(out)).rows.iloc[0]
    assert row["reward"] == pytest.approx((7 - 0.6 - 3) / 7)
