"""`edgegym allocate` on files as engineers have them."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pyproj
import pytest

from agents.cli import main
from edgegym.tables import write_table
from eua_gym import Scenario
from eua_gym.core.instance import SERVER_COLUMNS, USER_COLUMNS

OPENCELLID = (
    "radio,mcc,net,area,cell,unit,lon,lat,range,samples,changeable,created,updated,averageSignal\n"
)
CELLS = (
    "LTE,232,1,4,71,0,16.37,48.2,1000,12,1,16,17,0\nLTE,232,1,4,72,0,16.39,48.3,2400,7,1,16,17,0\n"
)


@pytest.fixture
def allocate(tmp_path, monkeypatch, capsys):
    """Write both files, run the command, and return its summary with the rows of its output."""
    monkeypatch.chdir(tmp_path)

    def run(servers, users, flags=""):
        for name, text in (("servers.csv", servers), ("users.csv", users)):
            if text is not None:
                (tmp_path / name).write_text(text)
        main(
            f"allocate --servers servers.csv --users users.csv --out out.csv --json {flags}".split()
        )
        summary = json.loads(capsys.readouterr().out)
        return summary | {
            "rows": [row.split(",") for row in (tmp_path / "out.csv").read_text().split()[1:]]
        }

    return run


@pytest.mark.parametrize(
    ("servers", "users", "expected"),
    [
        (
            "server,lat,lon\n1,48.2,16.3\n2,48.3,16.3",
            "user,lat,lon\n1,48.2,16.3\n2,48.3,16.3",
            ["1,1", "2,2"],
        ),
        ("Hostname,x,y,postcode\nA,0,0,1010", "Camera,x,y,postcode\nu,0,0,4020", ["u,A"]),
        ("X,Y,id,lat,lon\n16.3,48.2,A,48.2,16.3", "user,lat,lon\n1,48.2,16.3", ["1,A"]),
        (
            "id,x,y,vCPU,memory\nA,0,0,4,512",
            "x,y,vCPU,memory\n0,0,2,4\n0,0,2,4\n0,0,3,4",
            ["0,A", "1,A", "2,"],
        ),
        ("x,y,bandwidth (MB/s)\n0,0,2", "x,y,Bandwidth_Mbps\n0,0,16\n0,0,17", ["0,0", "1,"]),
        ("x_km,y_km,rangeKm\n1,0,0.5", "x,y\n1499,0\n1501,0", ["0,0", "1,"]),
        (OPENCELLID + CELLS, "lat,lon\n48.208,16.37\n48.32,16.39", ["0,71", "1,72"]),
        (CELLS.replace("1,4,72", "5,4,71"), "lat,lon\n48.208,16.37", ["0,LTE-232-1-4-71"]),
    ],
)
def test_columns_are_interpreted(servers, users, expected, allocate):
    assert [",".join(row[:2]) for row in allocate(servers, users)["rows"]] == expected


@pytest.mark.parametrize(
    ("servers", "users", "message", "remedy"),
    [
        (
            "X,Y\n16.37,48.21\n13.04,47.8",
            "X,Y\n15.44,47.07",
            "look like degrees.*--coordinates",
            "--coordinates degrees",
        ),
        (
            "x,y,cores\n0,0,1",
            "x,y,cpu\n0,0,2",
            "column 'cores'.*--column 'cores=",
            "--column cores=cpu",
        ),
        (
            "x,y,max_reach\n0,0,5",
            "x,y\n9,0",
            "column 'max_reach': .* may be the radius",
            "--column max_reach=radius",
        ),
        ("x,y,ram_GB\n0,0,1", "x,y,ram_MHz\n0,0,1024", "'MHz'.*'GB'", None),
        ("x,y,cost\n0,0,-1", "x,y\n0,0", "servers.csv, row 2, column 'cost'", None),
        (
            "x,y,cost\n0,0,1\n1,1,",
            "x,y\n0,0",
            "servers.csv, row 3, column 'cost': the cell is empty",
            None,
        ),
    ],
)
def test_ambiguous_columns_stop_the_command(servers, users, message, remedy, allocate):
    with pytest.raises(SystemExit, match=message):
        allocate(servers, users)
    assert remedy is None or allocate(servers, users, remedy)["served"] == 0


@pytest.mark.parametrize("flag", ["--radius 5", "--capacity 5", "--column nothing=cpu"])
def test_option_without_effect_is_an_error(flag, allocate):
    with pytest.raises(SystemExit, match=r"no effect|no file has"):
        allocate("x,y,radius,cpu,ram,disk,bw\n0,0,9,1,1,1,1", "x,y\n0,0", flag)


def test_coverage_is_geodesic_on_a_continental_list(allocate):
    sites = np.array(
        [
            [121.47, 31.23],
            [121.48, 31.24],
            [121.5, 31.3],
            [130.1, 46.5],
            [75.9, 39.5],
            [-157.8, 21.3],
        ]
    )
    azimuths = np.tile([0, 100, 230, 45], 6)
    distances = np.tile([199.5, 199.5, 199.5, 200.5], 6)
    users = np.column_stack(
        pyproj.Geod(ellps="WGS84").fwd(*sites.repeat(4, 0).T, azimuths, distances)[:2]
    )
    texts = ("lon,lat\n" + "\n".join(f"{x},{y}" for x, y in table) for table in (sites, users))
    rows = allocate(*texts, "--radius 200")["rows"]
    assert [row[3] for row in rows] == ["199.5", "199.5", "199.5", ""] * 6


def test_costs_reasons_and_server_report(allocate, tmp_path):
    servers = "id,lat,lon,cpu,memory,cost\nA,48.2,16.3,4,10,9\nB,48.2,16.3,4,80,2.5\n"
    users = "id,lat,lon,cpu,memory\nu,48.2,16.3,3,8\nv,48.2,16.3,5,1\nw,49,16.3,1,1\n"
    summary = allocate(servers, users, "--servers-out load.geojson")
    assert summary["rows"] == [
        ["u", "B", "", "0.0", "", "", "", ""],
        ["v", "", "no_capacity", "", "cpu", "", "", ""],
        ["w", "", "no_coverage", "", "", "A", "88961.58", ""],
    ]
    assert (summary["rent"], summary["served_bound"], summary["proved"]) == (2.5, 1, True)
    assert summary["rent_bound"] == pytest.approx(2.5)
    assert summary["utilization"] == pytest.approx((0.75 + 0.1) / 2)
    feature = json.loads((tmp_path / "load.geojson").read_text())["features"][1]
    assert feature["geometry"] == {"type": "Point", "coordinates": [16.3, 48.2]}
    assert feature["properties"]["limiting_resource"] == "cpu"
    assert feature["properties"]["cpu_load"] == 3
    overloaded = allocate("x,y,cpu\n0,0,1\n900,0,900", "x,y,cpu\n0,0,1\n900,0,1", "--agent search")
    assert overloaded["rows"][1][2] == "not_worth_serving"


def test_previous_allocation_keeps_users_unless_a_move_serves_more(allocate, tmp_path):
    servers = "id,x,y,cpu\nA,0,0,1\n=B,200,0,2\n"
    previous = tmp_path / "previous.csv"
    previous.write_text("user,server\nu,A\nv,'=B\ngone,A\nw,removed\n")
    summary = allocate(servers, "id,x,y,cpu\nu,100,0,1\nv,100,0,1", "--previous previous.csv")
    assert (summary["moves"], summary["servers_used"]) == (0, 2)
    summary = allocate(
        servers, "id,x,y,cpu\nu,100,0,1\nv,100,0,1\nnew,-9,0,1", "--previous previous.csv"
    )
    assert (summary["moves"], summary["served"]) == (1, 3)
    before = (tmp_path / "out.csv").read_text()
    for text, message in (
        ("user,server\nu,A\nu,A\n", "row 3, column 'user': duplicate"),
        ("user,site\nu,A\n", "row 1.*no column 'server'"),
    ):
        previous.write_text(text)
        with pytest.raises(SystemExit, match=message):
            allocate(None, None, "--previous previous.csv")
    assert (tmp_path / "out.csv").read_text() == before


def test_nobody_moves_when_the_input_is_unchanged(allocate, tmp_path):
    instance = Scenario(n_users=300, server_fraction=0.3).sample(0)
    for name, columns, table in (
        ("servers.csv", SERVER_COLUMNS, instance.servers),
        ("users.csv", USER_COLUMNS, instance.users),
    ):
        rows = ([index, *row] for index, row in enumerate(table.tolist()))
        write_table(tmp_path / name, ("id", *columns), rows)
    first = allocate(None, None)
    second = allocate(None, None, "--previous out.csv")
    assert second["moves"] == 0 and second["rows"] == first["rows"]
    assert first["served"] <= first["served_bound"]
    assert first["servers_used_bound"] <= first["servers_used"]


def test_foreign_workbook_is_not_overwritten(allocate, tmp_path):
    allocate("x,y\n0,0", "x,y\n0,0")
    for _ in range(2):
        allocate(None, None, "--out book.xlsx")
    book = openpyxl.load_workbook(tmp_path / "book.xlsx")
    book.create_sheet("notes").append(["keep me"])
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(SystemExit, match="workbook with other content"):
        allocate(None, None, "--out book.xlsx")
    assert list(pd.read_excel(tmp_path / "book.xlsx", "notes")) == ["keep me"]


def test_reward_solver_prints_json(allocate):
    summary = allocate("x,y\n0,0", "x,y\n0,0", "--agent optimal,objective=reward")
    assert summary["proved"] is True
    assert summary["served_bound"] == 1


def test_previous_requires_an_agent_that_minimizes_moves(allocate):
    allocate("id,x,y\ns,0,0", "id,x,y\nu,0,0")
    with pytest.raises(SystemExit, match="--previous requires the default agent"):
        allocate(None, None, "--previous out.csv --agent optimal")
    agent = "agents.solvers.serve_most:ServeMostAgent"
    assert allocate(None, None, f"--previous out.csv --agent {agent}")["moves"] == 0


CHANGE_KEYS = ("kept", "moves", "dropped", "new", "unmatched", "unmatched_servers")


@pytest.mark.parametrize(
    ("new_priority", "expected_servers", "expected_changes"),
    [(0, ["s1", "", ""], [1, 0, 0, 0, 0, 0]), (1, ["", "s1", "s1"], [0, 0, 1, 2, 0, 0])],
)
def test_previous_user_yields_only_to_a_higher_priority(
    new_priority, expected_servers, expected_changes, allocate, tmp_path
):
    (tmp_path / "previous.csv").write_text("user,server\nbig,s1\n")
    users = f"id,x,y,cpu,priority\nbig,0,0,4,0\na,0,0,1,{new_priority}\nb,0,0,1,{new_priority}"
    summary = allocate("id,x,y,cpu\ns1,0,0,4", users, "--previous previous.csv")
    assert [row[1] for row in summary["rows"]] == expected_servers
    assert [summary[key] for key in CHANGE_KEYS] == expected_changes


def test_summary_counts_each_kind_of_change(allocate, tmp_path, capsys):
    previous = "user,server\nkept,A\nmoved,B\ndisplaced,removed\ndropped,C\ngone,A\n"
    (tmp_path / "previous.csv").write_text(previous)
    servers = "id,x,y,cpu,status\nA,0,0,4,up\nB,0,0,4,down\nC,900,0,4,down"
    users = "id,x,y,cpu\nkept,0,0,1\nmoved,0,0,1\ndisplaced,0,0,1\ndropped,900,0,1\nnew,0,0,1"
    summary = allocate(servers, users, "--previous previous.csv")
    assert [summary[key] for key in CHANGE_KEYS] == [1, 2, 1, 1, 1, 1]
    command = (
        "allocate --servers servers.csv --users users.csv --out out.csv --previous previous.csv"
    )
    main(command.split())
    expected = "1 kept, 2 moved, 1 dropped, 1 new; unmatched rows: 1 by user, 1 by server"
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize("agent", ["serve-most", "optimal"])
def test_max_load_and_priorities(agent, allocate):
    users = "id,x,y,cpu,priority\na,0,0,1,1\nb,0,0,1,1\nc,0,0,1,1\nlarge,0,0,7,5"
    summary = allocate("id,x,y,cpu\ns,0,0,10", users, f"--max-load 0.8 --agent {agent}")
    assert summary["priorities"] == [
        {"priority": 5, "users": 1, "served": 1},
        {"priority": 1, "users": 3, "served": 1},
    ]
    assert summary["blocking_resources"] == {"cpu": 2} and summary["proved"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        *((f"--max-load {value}", "--max-load must be above 0") for value in (0, 80, "nan")),
        ("--agent mcf", "mcf cannot follow the users' priority column"),
        ("--agent search,objective=lexicographic", "cannot follow"),
        ("--outages-out out.csv", "must not be overwritten"),
        ("--map .", "is a directory"),
    ],
)
def test_bad_planning_options_overwrite_nothing(flags, message, allocate, tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(SystemExit, match=message):
        allocate("x,y\n0,0", "x,y,priority\n0,0,1\n0,0,2", flags)
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_gaps_of_a_heuristic_and_outage_report(allocate, tmp_path):
    servers = "id,x,y,cpu,cost\nnear,0,0,2,30\nfar,90,0,2,20\nalone,900,0,2,20"
    users = "id,x,y,cpu\nu,0,0,1\nv,900,0,1"
    summary = allocate(servers, users, "--agent nearest --outages-out outages.csv")
    assert (summary["rent"], summary["rent_bound"]) == (50, 40)
    assert (summary["rent_gap_percent"], summary["served_gap_percent"]) == (25, 0)
    assert (summary["outages_with_loss"], summary["max_outage_loss"]) == (1, 1)
    assert (tmp_path / "outages.csv").read_text().splitlines() == [
        "server,users,lost,taken_by,other_moves,activated,added_rent",
        "alone,1,1,,0,,0.0",
        "near,1,0,far: 1,0,far,20.0",
    ]
