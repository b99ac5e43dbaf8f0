"""The reports on users, servers and outages."""

import json
from dataclasses import replace

import numpy as np
import openpyxl
import pyproj
import pytest

from edgegym.tables import write_table
from eua_gym import CLOUD, Instance
from eua_gym.core.explanation import count_blocking_resources, explain_allocation
from eua_gym.core.outage import Outage
from eua_gym.io import Tables, read_tables, reports

# The columns are x, y, radius, cpu and memory. Server C is down.
SERVERS = [[0, 0, 100, 10, 10], [50, 0, 100, 20, 5], [1000, 0, 100, 10, 10]]
USERS = {
    "on_a": [0, 30, 4, 1],
    "on_b": [50, 0, 1, 2],
    "both": [10, 0, 2, 1],  # It would fill A to 120% of its usable cpu, and B to 120% of memory.
    "memory": [0, 0, 5, 1],  # A: 180% of cpu. B: 120% of memory.
    "cpu": [50, 0, 1.5, 3],  # A: 110% of cpu. B: 200% of memory.
    "fits": [50, 0, 1, 0],  # A: 100% of cpu. B: 80% of memory.
    "far": [50, 400, 1, 1],
    "down": [1000, 0, 1, 1],
    "strict": [-30, 40, 1, 1],
    "down_and_strict": [950, 0, 1, 1],
}
ALLOCATION = np.array([0, 1] + [CLOUD] * 8)
OUTAGES = [Outage(1, 9, 1, {2: 3, 0: 5}, 2, (0, 2)), Outage(0, 4, 4, {}, 0, ())]


@pytest.fixture
def tables():
    return Tables(
        servers=np.array(SERVERS, float),
        users=np.array(list(USERS.values()), float),
        server_ids=["A", "B", "C"],
        user_ids=list(USERS),
        resource_names=("cpu", "memory"),
        server_costs=np.array([0.1, 7, 0.2]),
        max_distances=np.array([np.inf] * 8 + [49, 49]),
        is_down=np.array([False, False, True]),
        max_load=0.5,
    )


def read_degree_tables(directory, sites, users):
    paths = directory / "servers.csv", directory / "users.csv"
    for path, points in zip(paths, (sites, users), strict=True):
        write_table(path, ("longitude", "latitude"), np.asarray(points).tolist())
    return read_tables(*paths)


def test_allocation_report_explains_each_unserved_user(tables, tmp_path):
    tables.write_allocation(tmp_path / "out.csv", ALLOCATION)
    assert (tmp_path / "out.csv").read_text().splitlines()[1:] == [
        "on_a,A,,30.0,,,,",
        "on_b,B,,0.0,,,,",
        "both,,no_capacity,,cpu,,,",
        "memory,,no_capacity,,memory,,,",
        "cpu,,no_capacity,,cpu,,,",
        "fits,,not_worth_serving,,,,,",
        "far,,no_coverage,,,B,400.0,",
        "down,,no_coverage,,,B,950.0,server_down",
        "strict,,no_coverage,,,A,50.0,max_distance",
        "down_and_strict,,no_coverage,,,B,900.0,max_distance",
    ]
    counts = count_blocking_resources(tables.instance(), ALLOCATION, tables.resource_names)
    assert list(counts.items()) == [("cpu", 2), ("memory", 1)]


def test_server_report_has_full_capacities_and_turned_away_demand(tables, tmp_path):
    tables.write_server_report(tmp_path / "out.csv", ALLOCATION)
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "server,users,limiting_resource,limiting_load_percent,cost,cpu_load,cpu_capacity,"
        "memory_load,memory_capacity,turned_away_users,cpu_turned_away,memory_turned_away,status",
        "A,1,cpu,40.0,0.1,4.0,10.0,1.0,10.0,2,3.5,4.0,up",
        "B,1,memory,40.0,7.0,1.0,20.0,2.0,5.0,2,6.0,1.0,up",
        "C,0,,0.0,0.2,0.0,10.0,0.0,10.0,0,0.0,0.0,down",
    ]


def test_a_resource_with_zero_capacity_blocks_only_users_who_need_it():
    servers = [[9, 0, 50, 1, 0], [1, 0, 50, 1, 0]]
    instance = Instance([[0, 0, 500, 1], [0, 0, 2, 0], [8, 0, 1, 0]], servers)
    explanation = explain_allocation(instance, np.full(3, CLOUD))
    assert explanation.blocking_resources.tolist() == [1, 0, -1]
    assert explanation.closest_fit_servers.tolist() == [1, 1, 0]


def test_there_is_no_nearest_server_if_all_are_down(tables, tmp_path):
    tables = replace(tables, is_down=np.ones(3, bool))
    tables.write_allocation(tmp_path / "out.csv", np.full(len(USERS), CLOUD))
    assert (tmp_path / "out.csv").read_text().splitlines()[1] == "on_a,,no_coverage,,,,,server_down"


@pytest.mark.parametrize(("center", "spread"), [((180, 65), 0.5), ((10, 0), 40)])
@pytest.mark.parametrize("max_exhaustive_pairs", [0, 10_000])
def test_nearest_server_matches_an_exhaustive_geodesic_search(
    center, spread, max_exhaustive_pairs, tmp_path, monkeypatch
):
    monkeypatch.setattr("eua_gym.io.distances.MAX_EXHAUSTIVE_PAIRS", max_exhaustive_pairs)
    points = center + np.random.default_rng(0).uniform(-spread, spread, (230, 2))
    points[:, 0] = (points[:, 0] + 180) % 360 - 180
    sites = points[:30]
    users = points[30:]
    tables = read_degree_tables(tmp_path, sites, users)
    tables.servers[:, 2] = 1
    tables.write_allocation(tmp_path / "out.geojson", np.full(len(users), CLOUD))
    features = json.loads((tmp_path / "out.geojson").read_text())["features"]
    for user, feature in zip(users, features, strict=True):
        _, _, distances = pyproj.Geod(ellps="WGS84").inv(*np.tile(user, (30, 1)).T, *sites.T)
        properties = feature["properties"]
        assert properties["nearest_server"] == str(distances.argmin())
        assert properties["nearest_distance_m"] == pytest.approx(distances.min(), abs=0.006)


def test_outage_report(tables, tmp_path):
    tables = replace(tables, server_ids=["=A", "B", "C"])
    tables.write_outage_report(tmp_path / "out.csv", OUTAGES)
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "server,users,lost,taken_by,other_moves,activated,added_rent",
        "B,9,1,'=A: 5; C: 3,2,'=A; C,0.3",
        "'=A,4,4,,0,,0.0",
    ]
    replace(tables, server_costs=None).write_outage_report(tmp_path / "out.xlsx", OUTAGES)
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert list(sheet.values)[:2] == [reports.OUTAGE_HEADER, ("B", 9, 1, "=A: 5; C: 3", 2, "=A; C")]
    assert sheet["D2"].data_type == "s"


@pytest.mark.parametrize(("outages", "longitudes"), [(OUTAGES, [16.2, 16.1]), ([], [])])
def test_outage_features_are_at_the_failed_servers(outages, longitudes, tmp_path):
    tables = read_degree_tables(tmp_path, [[16.1, 48], [16.2, 48], [16.3, 48]], [[16.1, 48]])
    outages = [replace(outage, lost_count=np.int64(1)) for outage in outages]
    tables.write_outage_report(tmp_path / "out.geojson", outages)
    features = json.loads((tmp_path / "out.geojson").read_text())["features"]
    assert [feature["geometry"]["coordinates"][0] for feature in features] == longitudes


SERVER_TITLES = "server users limiting_resource limiting_load_percent"
OUTAGE_TITLES = "server users lost taken_by other_moves activated"


@pytest.mark.parametrize(
    ("titles", "expected_report"),
    [
        ("user server", "allocation"),
        ("user server reason distance_m", "allocation"),
        (" ".join(reports.ALLOCATION_HEADER), "allocation"),
        ("user server reason", None),
        ("user server reason distance_m notes", None),
        (f"{SERVER_TITLES} cpu_load cpu_capacity", "servers"),
        (f"{SERVER_TITLES} cost gpu_load gpu_capacity", "servers"),
        (f"{SERVER_TITLES} gpu_load gpu_capacity turned_away_users gpu_turned_away", "servers"),
        (f"{SERVER_TITLES} a_load a_capacity turned_away_users a_turned_away status", "servers"),
        (f"{SERVER_TITLES} cpu_load cpu_capacity status", None),
        (f"{SERVER_TITLES} cpu_load cpu_capacity planned_load", None),
        (SERVER_TITLES, None),
        (OUTAGE_TITLES, "outages"),
        (f"{OUTAGE_TITLES} added_rent", "outages"),
        (f"{OUTAGE_TITLES} notes", None),
    ],
)
def test_only_an_earlier_report_of_the_same_kind_is_replaced(
    titles, expected_report, tables, tmp_path
):
    path = tmp_path / "out.xlsx"
    writers = {
        "allocation": lambda: tables.write_allocation(path, ALLOCATION),
        "servers": lambda: tables.write_server_report(path, ALLOCATION),
        "outages": lambda: tables.write_outage_report(path, OUTAGES),
    }
    for report, write_report in writers.items():
        write_table(path, titles.split(), [])
        content = path.read_bytes()
        if report == expected_report:
            write_report()
            assert openpyxl.load_workbook(path).active.max_row > 1
        else:
            with pytest.raises(FileExistsError, match="other content"):
                write_report()
            assert path.read_bytes() == content
