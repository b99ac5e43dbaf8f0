import gzip

import numpy as np
import pytest

from eua_gym.io import TableError, read_log, read_trace
from tests.eua_gym.log_files import SITES, get_advice, list_sessions, run_trace

GPS = {"servers": SITES, "kind": "gps"}
FIXES = [
    ("v7", "2026-03-02 09:00:00", "50.1", "8.6"),
    ("v8", "2026-03-02 09:00:00", "50.11", "8.61"),
    ("v7", "2026-03-02 09:01:00", "50.101", "8.601"),
    ("v8", "2026-03-02 09:02:00", "50.111", "8.611"),
]
GEOLIFE = """Geolife trajectory
WGS 84
Altitude is in Feet
Reserved 3
0,2,255,My Track,0,0,2,8421376
0
50.1001,8.6002,0,310,46083.375,2026-03-02,09:00:00
50.1012,8.6011,0,312,46083.3763888889,2026-03-02,09:02:00
50.1020,8.6020,0,310,46083.3770833333,2026-03-02,09:03:00
"""
SUMO_SITES = "id,x,y,radius\nr1,500,500,400\n"
SUMO_CSV = """timestep_time;vehicle_angle;vehicle_id;vehicle_lane;vehicle_pos;vehicle_x;vehicle_y
0.00;;;;;;
0.50;90.00;car0;e1_0;5.10;410.20;500.10
10.50;90.00;car0;e1_0;115.60;520.70;500.10
10.50;90.00;car1;e2_0;5.10;300.00;480.40
25.00;90.00;car1;e2_0;156.00;450.90;480.40
"""
SUMO_XML = """<?xml version="1.0"?>
<fcd-export>
  <timestep time="0.00"/>
  <timestep time="0.50"><vehicle id="car0" x="410.20" y="500.10" speed="3"/></timestep>
  <timestep time="10.50">
    <vehicle id="car0" x="520.70" y="500.10"/><vehicle id="car1" x="300.00" y="480.40"/>
  </timestep>
  <timestep time="25.00"><vehicle id="car1" x="450.90" y="480.40"/></timestep>
</fcd-export>
"""


def make_log(header, template):
    rows = [
        template.format(row=901 + index, id=name, time=time, lat=latitude, lon=longitude)
        for index, (name, time, latitude, longitude) in enumerate(FIXES)
    ]
    return "\n".join([header, *rows])


@pytest.fixture(scope="module")
def clean_trace(tmp_path_factory):
    log = make_log("id,time,latitude,longitude", "{id},{time},{lat},{lon}")
    trace = run_trace(tmp_path_factory.mktemp("clean"), log, **GPS)
    assert list_sessions(trace) == [(0, 2), (0, 3)]
    assert (trace.user_ids, trace.server_ids) == (("v7", "v8"), ("n1", "n2"))
    assert trace.users[:, :2].tolist() == trace.servers[:, :2].tolist()
    return trace


@pytest.mark.parametrize(
    ("header", "template", "options"),
    [
        ("id,vehicle_id,time,lat,lon", "{row},{id},{time},{lat},{lon}", ""),
        ("id,vehicle_id,time,lat,lon", "{row},{id},{time},{lat},{lon}", "--column vehicle_id=id"),
        ("id,plate,time,lat,lon", "{row},{id},{time},{lat},{lon}", "--column plate=id"),
        (
            "id,plate,time,lat,lon",
            "{row},{id},{time},{lat},{lon}",
            "--column log:id=ignore --column log.csv:plate=id",
        ),
        ("id,time,geom", "{id},{time},POINT({lon} {lat})", ""),
        ("id,time,WKT", '{id},{time},"SRID=4326;Point Z ({lon} {lat} 12.5)"', ""),
        ("id,time,location(latitude/lontitude)", "{id},{time},{lat}/{lon}", ""),
        ("id,time,lon/lat", "{id},{time},{lon}/{lat}", ""),
        ("id,time,location,position", '{id},{time},Main St,"({lat}, {lon})"', ""),
        ("id;time;coordinates", "{id};{time};{lat},{lon}", ""),
        ("id,time,Ort", "{id},{time},POINT({lat} {lon})", "--column Ort=lat/lon"),
        ("", "{id};{time};POINT({lat} {lon})", "--header id,time,lat/lon"),
        ('id,time,"position (lon, lat)"', '{id},{time},"{lon}, {lat}"', ""),
        ("id,time,geom", "{id},{time},SRID=4326;POINT({lon} {lat})", ""),
        ("MMSI,Name,time,lat,lon", "{id},ANNA,{time},{lat},{lon}", ""),
        ("", "{id},{time},{lon},{lat}", "--header id,time,longitude,latitude"),
        ("", "{row};{id};{time};POINT({lon} {lat})", "--header log:ignore,id,time,position"),
        ("", "{lat} {lon} {id} {time}", "--header latitude,longitude,id,date,time"),
        ("Wagen,Zeit,Breite,Länge", "{id},{time},{lat},{lon}", "--header id,time,lat,lon"),
    ],
)
def test_layout_reads_like_the_clean_log(header, template, options, clean_trace, tmp_path):
    assert run_trace(tmp_path, make_log(header, template), options, **GPS) == clean_trace


@pytest.mark.parametrize(
    ("header", "template", "message", "advice_slice"),
    [
        ("id,plate,time,lat,lon", "{row},{id},{time},{lat},{lon}", "no value repeats", slice(1)),
        ("unit,time,lat,lon", "{id},{time},{lat},{lon}", "no title means id", slice(1)),
        ("taxi,driver,time,lat,lon", "{id},d,{time},{lat},{lon}", "several columns", slice(1)),
        ("device,unit,time,lat,lon", "phone,{id},{time},{lat},{lon}", "differ in", slice(1)),
        ("id,time,ts,lat,lon", "{id},{time},0,{lat},{lon}", "also means time", slice(1)),
        ("id,time,geom", "{id},{time},POINT({lat} {lon})", "swapped", slice(1)),
        ("id,time,latitude,longitude", "{id},{time},{lon},{lat}", "swapped", slice(2)),
        ("id,time,position", '{id},{time},"[{lon}, {lat}]"', "ambiguous", slice(1)),
    ],
)
def test_advice_gives_the_clean_trace(
    header, template, message, advice_slice, clean_trace, tmp_path
):
    log = make_log(header, template)
    advice = get_advice(tmp_path, log, message, **GPS)[advice_slice]
    assert run_trace(tmp_path, log, " ".join(advice), **GPS) == clean_trace


def test_empty_id_column_does_not_merge_users(tmp_path):
    log = "id,time,lat,lon\n,0,50.1,8.6\n,1,50.11,8.61\n"
    (advice,) = get_advice(tmp_path, log, "every id is empty", **GPS)
    assert list_sessions(run_trace(tmp_path, log, advice, **GPS)) == [(0, 2)]


def test_row_ids_of_a_single_track_are_not_users(tmp_path):
    log = "id,time,lat,lon\n" + "".join(f"{slot},{slot},50.1,8.6\n" for slot in range(12))
    advice = get_advice(tmp_path, log, "no id repeats", **GPS)[0]
    trace = run_trace(tmp_path, log, advice, **GPS)
    assert (list_sessions(trace), trace.server_ids) == ([(0, 12)], ("n1", "n2"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "is a header with .*--header log:"),
        ("--header id,time,longitude", "no row of data with the 3 cells"),
        ("--header id,time,a,b", "--header must name the columns latitude"),
        ("--header users:id,time,lon,lat", "not servers or log"),
        ("--header id,time,lon,lat --column servers:time=ignore", "no file has a column"),
    ],
)
def test_wrong_header_option_is_refused(options, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        run_trace(tmp_path, make_log("", "{id},{time},{lon},{lat}"), options, **GPS)


def test_two_files_without_a_header_need_one_each(clean_trace, tmp_path):
    log = make_log("", "{id},{time},{lon},{lat}")
    keywords = {"servers": SITES.partition("\n")[2], "kind": "gps"}
    with pytest.raises(SystemExit, match="several files lack a header"):
        run_trace(tmp_path, log, "--header id,time,lon,lat", **keywords)
    options = "--header id,time,lon,lat --header servers:id,lat,lon,radius"
    assert run_trace(tmp_path, log, options, **keywords) == clean_trace


@pytest.mark.parametrize(
    "options", ["", "--header latitude,longitude,zero,feet,days,date,time --column feet=ignore"]
)
def test_geolife_file_is_one_user(options, tmp_path):
    assert list_sessions(run_trace(tmp_path, GEOLIFE, options, **GPS)) == [(0, 4)]


def test_geolife_directory_has_a_user_per_subdirectory(tmp_path):
    (tmp_path / "servers.csv").write_text(SITES)
    for user, name, hour in [("000", "a", "09"), ("000", "b", "11"), ("001", "a", "10")]:
        path = tmp_path / "Data" / user / "Trajectory" / f"{name}.plt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(GEOLIFE.replace(",09:", f",{hour}:"))
    files = {"servers": tmp_path / "servers.csv", "gps": tmp_path / "Data"}
    trace = read_trace(**files, time_zone="Asia/Shanghai")
    assert trace.user_ids == ("000", "001", "000")
    assert list_sessions(trace) == [(0, 4), (60, 4), (120, 4)]
    assert trace.start_time.isoformat() == "2026-03-02T17:00:00+08:00"
    path.write_text(GEOLIFE.replace("50.1012", "400"))
    with pytest.raises(TableError, match=r"001.Trajectory.a\.plt, row 8, column 'latitude'"):
        read_trace(**files)


def test_sumo_exports_agree(tmp_path):
    keywords = {"servers": SUMO_SITES, "kind": "gps"}
    trace = run_trace(tmp_path, SUMO_CSV, "--slot-seconds 10", **keywords)
    assert (list_sessions(trace), trace.user_ids) == ([(0, 2), (1, 2)], ("car0", "car1"))
    # car0 waits at its first fix until 0.5 s, and then moves 110.5 m in 10 s.
    assert trace.compute_positions(0, np.arange(2))[:, 0] == pytest.approx([410.2, 515.175])
    mapping = "--column timestep_time=time --column vehicle_id=id --column vehicle_x=x"
    assert run_trace(tmp_path, SUMO_CSV, f"--slot-seconds 10 {mapping}", **keywords) == trace
    path = tmp_path / "fcd.xml.gz"
    path.write_bytes(gzip.compress(SUMO_XML.encode()))
    assert read_trace(tmp_path / "servers.csv", gps=path, slot_seconds=10) == trace


@pytest.mark.parametrize("end", ["", "NULL", "\\N", "NA", "NaT", "0000-00-00 00:00:00"])
def test_open_session_lasts_to_the_end_of_the_log(end, tmp_path, capsys):
    log = f"start,end,x,y\n2026-05-04 08:00,{end},0,0\n2026-05-04 08:10,2026-05-04 08:30,0,0\n"
    assert list_sessions(run_trace(tmp_path, log)) == [(0, 30), (10, 20)]
    assert "1 session without an end" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("position", "count"), [("0,0", "2 rows at 0, 0"), ("NULL,", "2 rows with an empty")]
)
def test_missing_position_is_skipped_and_counted(position, count, tmp_path, capsys):
    log = f"start,end,lat,lon\n0,20,50.1,8.6\n5,15,{position}\n10,30,50.11,8.61\n12,95,{position}\n"
    trace = run_trace(tmp_path, log)
    assert (list_sessions(trace), trace.server_ids) == (
        [(0, 20), (10, 20)],
        ("(50.1 8.6)", "(50.11 8.61)"),
    )
    assert count in capsys.readouterr().out


def test_origin_is_a_position_on_a_plane_or_among_its_neighbors(tmp_path):
    assert run_trace(tmp_path, "start,end,x,y\n0,1,0,0\n0,1,7000,0\n").n_users == 2
    assert run_trace(tmp_path, "start,end,lat,lon\n0,1,0,0\n0,1,0.01,0\n").n_users == 2


def test_duplicates_and_changing_demands_are_counted(tmp_path, capsys):
    log = "user,start,end,x,y\na,0,5,0,0\nb,0,5,0,0\na,0,5,0,0\na,0,6,0,0\n"
    assert run_trace(tmp_path, log).n_users == 4
    assert "1 duplicate row kept" in capsys.readouterr().out
    log = "id,time,x,y,cpu\na,0,0,0,1\na,0,0,0,3\na,1,0,0,2\na,2,0,0,2\nb,1,0,0,1\n"
    trace = run_trace(tmp_path, log, servers="x,y,cpu\n0,0,4", kind="gps")
    assert trace.users[:, 2].tolist() == [3, 1]
    summary = capsys.readouterr().out
    assert "1 duplicate row skipped" in summary and "1 session whose demand changes" in summary


@pytest.mark.parametrize("kind", ["sessions", "gps"])
def test_tables_and_trace_have_the_same_rows(kind, tmp_path):
    (tmp_path / "servers.csv").write_text(SITES)
    header = "user,start,end" if kind == "sessions" else "user,time,altitude"
    rows = "late,9,12,50.11,8.61,1\nlost,1,2,,,1\nearly,2,4,50.1,8.6,7\n"
    (tmp_path / "log.csv").write_text(f"{header},lat,lon,cpu\n{rows}")
    trace, tables = read_log(tmp_path / "servers.csv", **{kind: tmp_path / "log.csv"})
    assert tables.user_ids == list(trace.user_ids) == ["early", "late"]
    assert tables.users.tolist() == trace.users.tolist()
    assert tables.users[:, 2].tolist() == [7, 1]
    assert tables.degrees["user"].tolist() == [[8.6, 50.1], [8.61, 50.11]]


@pytest.mark.parametrize(
    ("title", "cell", "options", "expected"),
    [
        ("rent", "864", "--rent-per month", 0.02),
        ("cost", "€864", "--rent-per month --slot-seconds 30", 0.01),
        ("Monthly rent", '"$1,296.00"', "", 0.03),
        ("price (EUR/h)", "6 €", "", 0.1),
        ("cost_per_day", "144", "--rent-per day", 0.1),
        ("hourly_rate", "6", "", 0.1),
        ("cost", "3", "--rent-per slot", 3),
    ],
)
def test_rent_becomes_a_cost_per_slot(title, cell, options, expected, tmp_path):
    log = "start,end,x,y\n2026-05-04 08:00,2026-05-04 08:30,0,0\n"
    trace = run_trace(tmp_path, log, options, servers=f"x,y,{title}\n0,0,{cell}\n")
    assert trace.server_costs.tolist() == [pytest.approx(expected)]


@pytest.mark.parametrize(
    ("times", "title", "options", "message"),
    [
        ("2026-05-04 08:00,2026-05-04 08:30", "cost", "", "needs its period.*--rent-per month"),
        ("0,5", "rent", "", "needs its period"),
        ("0,5", "semi-annual rent", "--slot-seconds 60", "needs its period"),
        ("0,5", "rent", "--rent-per month", "needs the length of a slot"),
        ("0,5", "hourly rate price", "--rent-per month", "per hour, but --rent-per is month"),
        ("0,5", "floor", "--rent-per month", "--rent-per has no effect"),
    ],
)
def test_rent_without_a_usable_period_is_refused(times, title, options, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        run_trace(tmp_path, f"start,end,x,y\n{times},0,0\n", options, f"x,y,{title}\n0,0,9\n")
