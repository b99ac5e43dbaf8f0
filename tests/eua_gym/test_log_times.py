from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from eua_gym.io import read_log, read_trace
from tests.eua_gym.log_files import SITES, get_advice, list_sessions, run_trace

VIENNA = "--time-zone Europe/Vienna"


def make_log(header, *rows):
    return "\n".join([f"{header},latitude,longitude", *(f"{row},50.1,8.6" for row in rows)])


@pytest.mark.parametrize(
    ("header", "rows", "options", "expected"),
    [
        ("start,end", ["2026-03-29 01:50:00 UTC+1,2026-03-29 03:10:00 UTC+2"], "", [(0, 20)]),
        ("start,end", ["2026-03-08 01:50 GMT-5,2026-03-08 03:10 GMT-04:00"], "", [(0, 20)]),
        ("start,end", ["2026-03-29 01:50:00.5+01,2026-03-29T01:10Z"], "", [(0, 20)]),
        ("start,end", ["2026-03-29 01:50,2026-03-29 03:10"], VIENNA, [(0, 20)]),
        ("start,end", ["2026-03-29 01:50,2026-03-29 03:10"], "--time-zone UTC+1", [(0, 80)]),
        ("start (UTC),end (UTC)", ["2026-03-29 01:50,2026-03-29 03:10"], VIENNA, [(0, 80)]),
        ("start,end", ["2026-10-25 01:50 CEST,2026-10-25 02:10 CET"], VIENNA, [(0, 80)]),
        ("start,end", ["2026-10-25 02:50,2026-10-25 02:10"], VIENNA, [(0, 20)]),
        ("date,start,end", ["2026-10-25,02:50,02:10"], VIENNA, [(0, 20)]),
        (
            "start time,end time",
            ["202603020855,202603020905", "202603020930,202603021025"],
            "",
            [(0, 10), (35, 55)],
        ),
        ("start,end", ["20260302,20260304"], "--slot-seconds 86400", [(0, 2)]),
        ("start,end", ["23:55 04/05/2026,00:05 05/05/2026"], "--date-order day-first", [(0, 10)]),
        ("start,end", ["04/05/2026 23:55,04/06/2026 0:05"], "--date-order month-first", [(0, 10)]),
        ("start,end", ["12/05/2026 23:55,13/05/2026 00:05"], "", [(0, 10)]),
        ("start,end", ["2026-05-04 23:55:30,2026-05-05"], "", [(0, 5)]),
        (
            "start,end",
            ["Tue Apr 03 18:00:09 +0000 2012,Tue Apr 03 20:10:00 +0200 2012"],
            "",
            [(0, 10)],
        ),
        (
            "start,end",
            ["2026|124 08.00 +0200,2026|124 07.30 +0100"],
            "--time-format '%Y|%j %H.%M %z'",
            [(0, 30)],
        ),
        (
            "date,start time,end time",
            ["2026-03-02,08:00:00,08:10:00", "2026-03-03,08:00:00,08:10:00"],
            "",
            [(0, 10), (1440, 10)],
        ),
        ("day,start,end", ["2026-03-02,23:55,00:05"], "", [(0, 10)]),
        (
            "year,month,day,start,end",
            ["2026,3,31,8:00,8:10", "2026,4,1,8:00,8:10"],
            "",
            [(0, 10), (1440, 10)],
        ),
        ("month,date,start,end", ["201406,13,2014-06-13 10:00,2014-06-13 10:05"], "", [(0, 5)]),
        ("start,end", ["2026-03-02 23:55,00:05"], "", [(0, 10)]),
        ("start,end", ["8:00 AM,1:00 PM"], "", [(0, 300)]),
        ("start,end", ["21600,21660", "21630.5,21690"], "--slot-seconds 30", [(0, 2), (1, 2)]),
        ("start_ms,end_ms", ["0,90000"], "", [(0, 2)]),
        ("start,end", ["3,5"], "--time-format minutes --slot-seconds 30", [(0, 4)]),
        ("start slot,end slot", ["3,5"], "--slot-seconds 30", [(3, 2)]),
        ("start,end", ["1777881600,1777883400000"], "", [(0, 30)]),
        ("start,end", ["1777881600,0", "1777881660,1777883400"], "", [(0, 30), (1, 29)]),
        ("start,duration", ["2026-05-04 08:00,00:30:00"], "", [(0, 30)]),
        ("start,duration", ['2026-05-04 08:00,"1 day, 2:00:00"'], "", [(0, 1560)]),
        ("start,duration", ["2026-05-04 08:00,26:00:00.5"], "", [(0, 1561)]),
        ("start,duration", ["2026-05-04 08:00,1h 30min"], "", [(0, 90)]),
        ("start,duration", ["2026-05-04 08:00,PT1H30M"], "", [(0, 90)]),
        ("start,durationMs", ["2026-05-04 08:00,1800000"], "", [(0, 30)]),
        ("start (UTC+8),end (GMT +2)", ["2026-05-04 08:00,2026-05-04 02:30"], "", [(0, 30)]),
        ("date (UTC),start,end", ["2026-03-29,01:50,03:10"], VIENNA, [(0, 80)]),
        ("date,start,end", ["13/05/2026 00:00,08:00,08:10"], "", [(0, 10)]),
        ("start,end", ["202605040800+0200,202605040630Z"], "", [(0, 30)]),
        ("start,end", ["26-May-04 23:55,26-May-05 00:05"], "--date-order year-first", [(0, 10)]),
        ("start_ms,end", ["0,60000"], "--slot-seconds 60", [(0, 1)]),
        (
            "t0_ms,dwell_min",
            ["0,30"],
            "--column t0_ms=start --column dwell_min=duration",
            [(0, 30)],
        ),
        (
            "start,end,duration (s)",
            ["2026-05-04 08:00,,60", "2026-05-04 08:00,2026-05-04 10:00,5", "2026-05-04 09:00,,"],
            "",
            [(0, 1), (0, 120), (60, 60)],
        ),
        ("start,duration", ["10,25"], "--slot-seconds 10", [(0, 3)]),
    ],
)
def test_times_give_the_hand_worked_slots(header, rows, options, expected, tmp_path):
    assert list_sessions(run_trace(tmp_path, make_log(header, *rows), options)) == expected


@pytest.mark.parametrize(
    ("header", "rows", "options", "message", "advice_index", "expected"),
    [
        ("start,end", ["26-05-04 23:55,26-05-05 00:05"], "", "or year-first", 1, [(0, 10)]),
        ("start,end", ["04/05/2026 23:55,05/05/2026 0:05"], "", "or month-first", 0, [(0, 10)]),
        ("start,end", ["2026-10-25 01:50 CEST,2026-10-25 02:10 CET"], "", "CEST", 0, [(0, 80)]),
        ("start,end", ["2026-10-25 01:50,2026-10-25 02:10"], VIENNA, "twice", 0, [(0, 20)]),
        ("start,end", ["2026-10-25 01:50,2026-10-25 02:10"], VIENNA, "twice", 1, [(0, 80)]),
        ("start,end", ["46083.375,46083.5"], "", "a spreadsheet's date", 0, [(0, 180)]),
        ("start,end", ["46083.375,46083.5"], "--slot-seconds 60", "seconds", 0, [(0, 180)]),
        ("start,end", ["2026030208,2026030210"], "", "a date or a Unix time", 0, [(0, 120)]),
        ("start,end", ["0.5,130"], "", "a slot must be an integer", 0, [(0, 3)]),
        ("start,duration", ["2026-05-04 08:00,1800"], "", "no unit", 0, [(0, 30)]),
        ("start,duration", ["2026-05-04 08:00,1800000"], "", "no unit", 2, [(0, 30)]),
        ("start,duration", ["2026-05-04 08:00,01:30"], "", "could be hours", 0, [(0, 90)]),
        ("start,duration", ["2026-05-04 08:00,01:30"], "", "could be hours", 1, [(0, 2)]),
        ("start,duration", ["0,00:02:00"], "", "slot numbers", 0, [(0, 2)]),
        ("date,start,end", ["2026-03-02,10500,13500"], "", "a time of day", 0, [(0, 30)]),
        (
            "Datum,start,end",
            ["02.03.2026,08:00,08:10", "03.03.2026,08:00,08:10"],
            "",
            "the times have no date",
            0,
            [(0, 10), (1440, 10)],
        ),
        ("date,start,end", ["2026-03-02,0830,0915"], "", "a time of day", 0, [(0, 45)]),
        ("start,end", ["0830,0915"], "", "leading zero", 0, [(0, 45)]),
        ("start,end", ["2605040855,2605040905"], "", "a date or a Unix time", 0, [(0, 10)]),
        ("start_ms,duration (s)", ["1777881600,60"], "", "may be a Unix time", 0, [(0, 1)]),
        ("start (s),duration (m)", ["0,30"], "", "no unit that is known", 1, [(0, 30)]),
        ("Datum,start,end", ["29.03.2026,01:50,03:10"], VIENNA, "have no date", 0, [(0, 20)]),
        (
            "date,start,checkout date,end",
            ["2026-05-04,08:00,2026-05-06,09:00"],
            "",
            "no end date",
            0,
            [(0, 2940)],
        ),
        ("date,pickup,end", ["2026-03-02,08:00,08:10"], "", "no time of day", 0, [(0, 10)]),
    ],
)
def test_advice_for_ambiguous_times_gives_the_right_trace(
    header, rows, options, message, advice_index, expected, tmp_path
):
    log = make_log(header, *rows)
    advice = get_advice(tmp_path, log, message, options)[advice_index]
    assert list_sessions(run_trace(tmp_path, log, f"{options} {advice}")) == expected


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (
            ["2026-05-04T10:00:00+02:00,2026-05-04T10:10:00+02:00", "2026-05-04 10:00,"],
            VIENNA,
            "row 3, column 'start': .*with and without an offset",
        ),
        (["2026-05-04 10:00,2026-05-04T10:10Z"], "", "row 2, column 'end': .*without an offset"),
        (
            ["1777882200000,1777882800000", "1777881600,1777883400"],
            "",
            "row 3, column 'start': .*not a Unix time in milliseconds",
        ),
        (["1777881600,1777883400", "5,9"], "", "row 3, column 'start': .*not a Unix time"),
        (["1.77788E+12,1.77789E+12"], "", "must have all its digits"),
        (["2026-05-04 10:00,", "05/13/2026 10:00,"], "", "row 3, .*rows above.*--time-format"),
        (["13/05/2026 10:00,", "05/14/2026 10:00,"], "", "row 3, .*rows above.*--time-format"),
        (["2026-05-04 10:00,", "now,"], "", "row 3, .*got 'now'"),
        (["13/05/2026 08:00,05/14/2026 08:30"], "", "another order of day and month"),
        (["1777882200000,", "1777881600,"], "--time-format milliseconds", "row 3, .*one unit"),
        (["0.25,0.5"], "--time-format spreadsheet", "must have a date"),
        (["25:10:00,"], "", "got '25:10:00'"),
        (["2026-02-30 10:00,"], "", "row 2, .*in a known format"),
        (["2626-05-04 10:00,"], "", "from 1900 to 2199"),
        (["05/13/2026 10:00,"], "--date-order day-first", "--date-order is day-first"),
        (["2026-05-04 10:00,"], "--time-format '%Y-%m-%d'", "--time-format is '%Y-%m-%d'"),
        (["2026-03-29 02:30,"], VIENNA, "must exist in Europe/Vienna"),
        (["2026-07-01 12:00 CET,"], VIENNA, "must be on CET at that time"),
        (["2026-07-01 12:00+15:00,"], "", "at most 14 hours"),
        (["0,5"], VIENNA, "--time-zone has no effect"),
        (["1970-01-01 00:00,", "2026-05-04 10:00,"], "", "first time is 1970-01-01 .* in row 2"),
    ],
)
def test_inconsistent_times_are_refused(rows, options, message, tmp_path):
    get_advice(tmp_path, make_log("start,end", *rows), message, options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_format": "%d/%m %H:%M"}, "without a year"),
        ({"time_format": "%Y-%m-%d %I:%M"}, "AM or PM"),
        ({"time_format": "%Y-%M-%d %H:%M"}, "must have a month"),
        ({"time_format": "%Y-%m-%d %H:%m"}, "unknown or repeated"),
        ({"time_format": "yyyy-mm-dd"}, "a format of strptime"),
        ({"time_format": "%d/%m/%Y", "date_order": "day-first"}, "no effect"),
        ({"time_zone": "Vienna"}, "such as Europe/Vienna"),
        ({"repeated_hour": "first"}, "no effect without --time-zone"),
    ],
)
def test_invalid_time_option_is_refused_before_reading(options, message):
    with pytest.raises(ValueError, match=message):
        read_trace(sessions="absent.csv", **options)


@pytest.mark.parametrize(
    ("header", "rows", "options", "message"),
    [
        (
            "date,start,end,timezone",
            ["2026-05-04,8:00,9:00,+02:00", "2026-05-04,8:00,9:00,-05:00"],
            "",
            "a zone is not",
        ),
        ("date,start,end,half", ["2026-05-04,01:00,02:00,PM"], "", "AM and PM are not"),
        ("day,start (s),end (s)", ["1,0,60", "2,0,60"], "", "only part of one"),
        ("date,hhmmss,duration (s)", ["2026-05-04,080000,60"], "", "no time of day"),
        ("date,start,end", ["2026-05-04,0.25,0.5"], "", "Write the times as in 08:30:00"),
        ("start_utc,end_local", ["2026-05-04 06:00,2026-05-04 08:30"], VIENNA, "without an offset"),
        ("start,end_ms", ["0,60000"], "--time-format seconds", "the title says ms"),
    ],
)
def test_column_that_contradicts_the_times_is_refused(header, rows, options, message, tmp_path):
    get_advice(tmp_path, make_log(header, *rows), message, options)


def test_summary_shows_the_first_and_last_time(tmp_path, capsys):
    log = make_log("start,end", "29.03.2026 01:55,29.03.2026 03:10", "29.03.2026 01:50,")
    trace = run_trace(tmp_path, log, VIENNA)
    assert trace.start_time.isoformat() == "2026-03-29T01:50:00+01:00"
    lines = capsys.readouterr().out.splitlines()
    assert lines[1:4] == [
        "Format    %d.%m.%Y %H:%M",
        "First     2026-03-29 01:50:00+01:00, from '29.03.2026 01:50' in row 3",
        "Last      2026-03-29 03:10:00+02:00, from '29.03.2026 03:10' in row 2",
    ]


def test_slots_align_with_the_local_clock(tmp_path):
    log = make_log("start,end", "2026-05-04 08:10+05:30,2026-05-04 08:50+05:30")
    trace = run_trace(tmp_path, log, "--slot-seconds 3600")
    assert trace.start_time.isoformat() == "2026-05-04T08:00:00+05:30"
    assert list_sessions(trace) == [(0, 1)]


@pytest.mark.parametrize("is_sorted_by_id", [False, True])
def test_gps_fixes_pass_the_repeated_hour_in_order(is_sorted_by_id, tmp_path):
    fixes = [("a", "02:40"), ("b", "02:50"), ("a", "02:05"), ("b", "02:10"), ("a", "02:30")]
    if is_sorted_by_id:
        fixes.sort(key=lambda fix: fix[0])
    log = make_log("id,time", *(f"{name},2026-10-25 {clock}" for name, clock in fixes))
    keywords = {"servers": SITES, "kind": "gps"}
    advice = get_advice(tmp_path, log, "twice", VIENNA, **keywords)[0]
    trace = run_trace(tmp_path, log, f"{VIENNA} {advice}", **keywords)
    assert list_sessions(trace) == [(0, 51), (10, 21)]


def test_workbook_has_date_time_and_duration_cells(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Date", "Start", "Duration", "Lat", "Lon"])
    book.active.append([date(2026, 5, 4), time(8), timedelta(hours=26), 50.1, 8.6])
    book.active.append([date(2026, 5, 5), time(0), time(0, 30), 50.1, 8.6])
    book.save(tmp_path / "log.xlsx")
    trace, _ = read_log(sessions=tmp_path / "log.xlsx")
    assert trace.start_time == datetime(2026, 5, 4, 8)
    assert list_sessions(trace) == [(0, 1560), (960, 30)]
