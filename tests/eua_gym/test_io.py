import csv
import io

import gymnasium
import numpy as np
import openpyxl
import pyproj
import pytest

from agents.cli import main
from eua_gym.io import read_tables
from eua_gym.io import tables as tables_module

SERVERS = """id,latitude,longitude,radius,cpu,memory,storage,bandwidth
007,48.2082,16.3738,200.5,8,16,1200,10
=1+1,48.2182,16.3738,150,4.5,8,100,10
"""
USERS = """id,latitude,longitude,cpu,memory,storage,bandwidth
001,48.2083,16.3739,1.5,2,10,1
@home,48.2181,16.3737,1,2,10,1
-5,48.3,16.5,1,2,10,1
"""


def make_workbook(text):
    book = openpyxl.Workbook()
    book.active.append(["Sites of 2026"])
    for number, row in enumerate(csv.reader(io.StringIO(text))):
        book.active.append([row[0], *(map(float, row[1:]) if number else row[1:])])
        book.active.cell(number + 2, 1).data_type = "s"
    book.create_sheet("Notes", 0).append(["nothing here"])
    book.save(content := io.BytesIO())
    return content.getvalue()


FORMS = {
    "semicolons": lambda t: t.replace(",", ";").replace(".", ","),
    "thousands": lambda t: t.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "quoted thousands": lambda t: t.replace("1200", '"1,200"'),
    "tabs": lambda t: t.replace(",", "\t"),
    "bom and crlf": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "capitals": lambda t: t.upper().replace("HOME", "home"),
    "short names": lambda t: t.replace("latitude", "Lat").replace("longitude", "lng"),
    "units": lambda t: (
        t.replace("radius", "Radius (km)").replace("200.5", "0.2005").replace("150", "0.15")
    ),
    "empty rows": lambda t: "\n" + t.replace("\n", "\n,,,\n\n"),
    "title": lambda t: "Vienna; sites, 2026\n\n" + t,
    "padding": lambda t: t.replace(",", " , ").replace("\n", ",\n"),
    "xlsx": make_workbook,
}


@pytest.fixture
def write_files(tmp_path):
    def write(servers=SERVERS, users=USERS):
        suffix = ".xlsx" if isinstance(servers, bytes) else ".csv"
        paths = tmp_path / f"servers{suffix}", tmp_path / f"users{suffix}"
        for path, content in zip(paths, (servers, users), strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return paths

    return write


def run_allocate(paths, out, *more):
    main(
        ["allocate", "--servers", str(paths[0]), "--users", str(paths[1]), "--out", str(out), *more]
    )


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_read_like_the_clean_file(form, write_files):
    clean, other = (
        read_tables(*write_files()),
        read_tables(*write_files(FORMS[form](SERVERS), FORMS[form](USERS))),
    )
    assert clean.servers[0, 2:].tolist() == [200.5, 8, 16, 1200, 10]
    assert other.servers == pytest.approx(clean.servers) and other.users == pytest.approx(
        clean.users
    )
    assert (other.server_ids, other.user_ids) == (["007", "=1+1"], ["001", "@home", "-5"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.5,2", ",2", "row 2, column 'cpu': the cell is empty"),
        ("1.5,2", "1.5,-2", "row 2, column 'memory': the value must be from 0 .*got -2"),
        ("1.5,2", "1.5,nan", "row 2, column 'memory': 'nan' is not a number"),
        ("1.5,2", '"1,5",2', "row 2, column 'cpu': '1,5' is not a number"),
        ("1.5,2", "1,5,2", "row 2, column 8: the row has more cells"),
        ("@home", "001", "row 3, column 'id': duplicate id '001', also in row 2"),
        (
            "48.3,16.5",
            "148.3,16.5",
            "row 4, column 'latitude': latitude must be in \\[-90, 90\\].*got 148.3",
        ),
        ("latitude,longitude", "longitude,latitude", "row 2, column 'latitude': .*swapped"),
        ("48.2181,16.3737", "16.3737,48.2181", "row 3, column 'latitude': .*swapped"),
        (
            "latitude,longitude",
            "x,y",
            "row 1, column 'latitude': .*degrees, but .*users.csv is in meters",
        ),
        ("-5,", "Total,", "row 4, column 'id': this looks like a row of totals"),
        ("storage", "RAM", "row 1, column 'RAM': 'memory' also means memory"),
        ("latitude", "north", "is a header with"),
        ("001", '"001', "row 2"),
    ],
)
def test_table_error_reports_row_and_column(old, new, message, write_files):
    with pytest.raises(ValueError, match=message) as error:
        read_tables(*write_files(users=USERS.replace(old, new)))
    assert "users.csv" in str(error.value)


def test_ambiguous_files_are_not_guessed(write_files):
    paths = write_files("x;y;radius\n0;0;1.500\n", "x;y\n0;0\n")
    with pytest.raises(ValueError, match=r"row 2, column 'radius'.*--decimal"):
        read_tables(*paths)
    assert [read_tables(*paths, decimal=mark).servers[0, 2] for mark in ".,"] == [1.5, 1500]
    with pytest.raises(ValueError, match="look like degrees"):
        read_tables(
            *write_files(*(text.replace("latitude,longitude", "y,x") for text in (SERVERS, USERS)))
        )
    with pytest.raises(ValueError, match=r"'pages', but .* has it in 'gb'"):
        read_tables(
            *write_files(
                SERVERS.replace("memory", "memory_gb"), USERS.replace("memory", "memory (pages)")
            )
        )


def test_too_many_rows_are_refused(write_files, monkeypatch):
    monkeypatch.setattr(tables_module, "MAX_USERS", 2)
    with pytest.raises(ValueError, match="more than 2 rows"):
        read_tables(*write_files())


def test_missing_columns_come_from_options(write_files):
    paths = write_files("x,y,cpu\n0,0,500\n", "x,y,cpu\n1,1,2\n")
    tables = read_tables(*paths)
    assert tables.servers.tolist() == [[0, 0, 150, 500, 0, 0, 0]]
    assert tables.defaults_applied[:2] == [
        "server radius 150 m",
        "memory is no limit, as neither file has it",
    ]
    with pytest.warns(UserWarning, match="user storage 7"):
        env = gymnasium.make(
            "EUA-v0", servers=paths[0], users=paths[1], radius=9, capacity=20, demand=(5, 6, 7, 8)
        )
    observation, _ = env.reset()
    assert observation["user"].tolist() == [1, 1, 2, 6, 7, 8]
    assert observation["servers"].tolist() == [[0, 0, 9, 500, 20, 20, 20, 0]]


def test_ids_stay_text(write_files, tmp_path):
    run_allocate(
        write_files(), tmp_path / "out.csv", "--agent", "mcf", "--map", str(tmp_path / "map.png")
    )
    assert (tmp_path / "out.csv").read_text() == (
        "user,server,reason,distance_m,blocking_resource,nearest_server,nearest_distance_m,"
        "excluded_by\n001,007,,13.37,,,,\n'@home,'=1+1,,13.37,,,,\n"
        "-5,,no_coverage,,,'=1+1,13059.05,\n"
    )
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    run_allocate(write_files(), tmp_path / "out.xlsx", "--agent", "mcf")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [row[:2] for row in sheet.values][1:] == [
        ("001", "007"),
        ("@home", "=1+1"),
        ("-5", None),
    ]
    assert sheet["B3"].data_type == "s"


@pytest.mark.parametrize(
    ("options", "served"),
    [((), 3), (("--agent", "search"), 1), (("--utilization-weight", "0.5"), 1)],
)
def test_the_default_does_not_give_up_most_users_for_reward(options, served, write_files, tmp_path):
    # One user on the small server earns (1/3 + 1) / 2. Serving all three earns barely 1/2.
    servers = "x,y,radius,cpu,ram,disk,bandwidth\n0,0,9,1,1,1,1\n99,0,9,500,500,500,500\n"
    paths = write_files(servers, "x,y\n0,1\n99,1\n99,2\n")
    run_allocate(paths, tmp_path / "out.csv", "--demand", "1", *options)
    rows = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert sum(bool(row["server"]) for row in rows) == served


def test_an_input_is_never_overwritten(write_files):
    paths = write_files()
    with pytest.raises(SystemExit, match="is an input file"):
        run_allocate(paths, paths[1])
    assert paths[1].read_text() == USERS


def test_the_datasets_allocation_holds_on_the_ellipsoid(data_file, tmp_path, capsys):
    paths = data_file("site-optus-melbCBD.csv"), data_file("users-melbcbd-generated.csv")
    run_allocate(paths, tmp_path / "out.csv")
    assert "Assumed      server radius 150 m" in capsys.readouterr().out
    sites, users, rows = (
        list(csv.DictReader(p.read_text().splitlines())) for p in (*paths, tmp_path / "out.csv")
    )
    positions = {
        site["SITE_ID"]: (float(site["LONGITUDE"]), float(site["LATITUDE"])) for site in sites
    }
    distances = [
        pyproj.Geod(ellps="WGS84").inv(
            float(user["Longitude"]), float(user["Latitude"]), *positions[row["server"]]
        )[2]
        for user, row in zip(users, rows, strict=True)
        if row["server"]
    ]
    assert len(rows) == 816 and len(distances) > 700 and 149 < max(distances) <= 150
    assert (
        np.unique([row["server"] for row in rows if row["server"]], return_counts=True)[1].max() * 4
        <= 35
    )
