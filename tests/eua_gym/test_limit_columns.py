"""The columns priority, max_distance and status."""

import numpy as np
import pyproj
import pytest

import agents
from eua_gym.io import TableError, read_log, read_tables

SERVERS = "id,x,y,radius,cpu\nA,0,0,500,8\n"
USERS = "id,x,y,cpu\nu,0,0,1\n"


@pytest.fixture
def read(tmp_path):
    def read_texts(servers=SERVERS, users=USERS, **options):
        (tmp_path / "servers.csv").write_text(servers)
        (tmp_path / "users.csv").write_text(users)
        return read_tables(tmp_path / "servers.csv", tmp_path / "users.csv", **options)

    return read_texts


def test_down_site_gets_no_users(read):
    tables = read(
        "id,latitude,longitude,cost,cpu,status\ns1,48.2,16.37,10,16,down\ns2,48.2001,16.37,20,16,up",
        "id,latitude,longitude,cpu\nu1,48.2001,16.3701,1",
    )
    assert agents.load("mcf").allocate(tables.instance()).tolist() == [1]
    assert tables.unread_columns == []


def test_user_stays_within_its_max_distance(read):
    tables = read(
        "id,latitude,longitude,radius,cost,cpu\nfar,48.215,16.37,2000,10,16\n"
        "near,48.2,16.37,2000,11,16",
        "id,latitude,longitude,cpu,max_distance_m\nu1,48.2001,16.37,1,100",
    )
    assert tables.instance().coverage.server_indices.tolist() == [1]


def test_max_load_reaches_only_the_instance(read):
    tables = read(max_load=0.75)
    assert tables.servers[0, 3] == 8
    assert tables.instance().capacities[0, 0] == 6
    with pytest.raises(ValueError, match="max_load must be a number above 0 and at most 1"):
        read(max_load=75)


def test_empty_cells_get_stated_defaults(read):
    tables = read(users="id,x,y,cpu,Priority,max_distance\nu,0,0,1,-1.5,\nv,0,0,1, ,0\nw,0,0,1,3,7")
    instance = tables.instance()
    assert instance.planning_limits.priorities.tolist() == [-1.5, 0, 3]
    assert instance.planning_limits.max_distances.tolist() == [np.inf, 0, 7]
    assert tables.defaults_applied[:3] == [
        "a higher number in 'Priority' is a higher priority",
        "an empty 'Priority' is 0",
        "an empty 'max_distance' is no limit",
    ]


@pytest.mark.parametrize(
    ("title", "meters"),
    [
        ("max_distance", 2),
        ("max_distance_m", 2),
        ("Max Distance (km)", 2000),
        ("maxDistance", 2),
        ("maxDistanceKm", 2000),
        ("MAX_DIST_FT", 0.6096),
        ("user maximum distance [mi]", 3218.688),
    ],
)
def test_max_distance_titles(title, meters, read):
    assert read(users=f"x,y,cpu,{title}\n0,0,1,2").max_distances == pytest.approx([meters])


def test_status_spellings(read):
    statuses = ["UP", " Active ", "in_service", "Down", "OFFLINE", "out-of-service"]
    servers = "x,y,Site Status\n" + "\n".join(f"0,0,{status}" for status in statuses)
    assert read(servers).is_down.tolist() == [False] * 3 + [True] * 3


@pytest.mark.parametrize(
    ("title", "cell", "message"),
    [
        ("priority", "high", "row 3, column 'priority': 'high' is not a number"),
        ("priority", "nan", "row 3, column 'priority': 'nan' is not a number"),
        ("max_distance", "far", "row 3, column 'max_distance': 'far' is not a number"),
        ("max_distance", "2 yd", "row 3, column 'max_distance': the unit must be .*got 'yd'"),
        ("max_distance", "-1", "row 3, column 'max_distance': the value must be from 0"),
        ("max_distance (ms)", "1", "row 1, .*the unit must be m, km, mi or ft, got 'ms'"),
        ("max_distance_yd", "1", "row 1, .*--column 'max_distance_yd=max_distance'"),
    ],
)
def test_invalid_user_limit_names_its_cell(title, cell, message, read):
    users = f"id,x,y,cpu,{title}\nu,0,0,1,1\nv,0,0,1,{cell}"
    with pytest.raises(TableError, match=f"users.csv, {message}"):
        read(users=users)
    assert read(users=users, columns={title: "ignore"}).unread_columns == [f"{title} (users.csv)"]


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("planned", "'planned' is unknown"), ("0", "'0' is unknown"), ("", "is empty")],
)
def test_unknown_status_lists_the_spellings(cell, cause, read):
    servers = f"x,y,status\n0,0,up\n0,0,{cell}"
    message = f"servers.csv, row 3, column 'status': .*{cause}.*'active'.*'offline'.*"
    with pytest.raises(TableError, match=message + "--column 'status=ignore'"):
        read(servers)
    tables = read(servers, columns={"status": "ignore"})
    assert tables.is_down is None


def test_decimal_mark_considers_both_user_limits(read):
    tables = read(users="x;y;priority;max_distance\n0;0;1.000;2,5")
    assert tables.priorities.tolist() == [1000]
    assert tables.max_distances.tolist() == [2.5]
    with pytest.raises(TableError, match=r"column 'max_distance'.*--decimal"):
        read(users="x;y;priority;max_distance\n0;0;1;1.500")


def test_limits_are_mapped_by_option(read):
    tables = read(
        "x,y,cpu,tier,state\n0,0,8,1,down",
        "x,y,cpu,tier,reach\n0,0,1,3,0.5",
        columns={"tier": "priority", "state": "status", "reach": "max_distance_km"},
    )
    assert tables.priorities.tolist() == [3]
    assert tables.max_distances.tolist() == [500]
    assert tables.is_down.tolist() == [True]
    assert tables.unread_columns == ["tier (servers.csv)"]


def test_limits_are_neither_ids_nor_resources(read):
    tables = read(
        "status,priority,max_distance,x,y,radius,cpu\nup,high,1,0,0,9,8\ndown,low,2,0,0,9,8",
        "max_distance,priority,status,x,y,cpu\n5,1,new,0,0,1\n6,2,old,0,0,1",
    )
    assert tables.server_ids == tables.user_ids == ["0", "1"]
    assert tables.resource_names == ("cpu", "memory", "storage", "bandwidth")
    assert tables.unread_columns == [
        "priority (servers.csv)",
        "max_distance (servers.csv)",
        "status (users.csv)",
    ]


def test_servers_max_distance_may_be_the_radius(read):
    servers = "x,y,cpu,max_distance\n0,0,8,70"
    with pytest.raises(TableError, match="may be the radius"):
        read(servers)
    assert read(servers, columns={"max_distance": "radius"}).servers[0, 2] == 70


def test_log_follows_the_status_and_refuses_a_distance_limit(tmp_path):
    (tmp_path / "servers.csv").write_text("id,x,y,status\na,0,0,down\nb,5,0,up")
    (tmp_path / "log.csv").write_text("start,end,x,y,priority,max_distance\n0,2,0,0,high,5")
    files = {"servers": tmp_path / "servers.csv", "sessions": tmp_path / "log.csv"}
    with pytest.raises(TableError, match="a trace has no max_distance"):
        read_log(**files)
    trace, tables = read_log(**files, columns={"max_distance": "ignore"})
    assert trace.server_ids == ("b",)
    assert tables.unread_columns == ["priority (log.csv)", "max_distance (log.csv)"]


@pytest.mark.parametrize("max_distance", [100, 50_000])
@pytest.mark.parametrize(
    "sites",
    [
        [[16.37, 48.2], [17.3, 48.6], [15.4, 47.9]],
        [[121.47, 31.23], [119, 33], [124, 29], [130.1, 46.5], [75.9, 39.5], [-157.8, 21.3]],
    ],
    ids=["equidistant", "conformal"],
)
def test_max_distance_holds_on_the_ellipsoid(sites, max_distance, read):
    """In 12 directions from each site, one user is just inside its limit and one just outside."""
    # The scale varies across a disc by about its size over the Earth's, which shortens the limit.
    inside_fraction = 1 - 1e-4 - max_distance / 6_371_000
    grid = np.meshgrid(range(len(sites)), range(0, 360, 30), [inside_fraction, 1.000001])
    site_indices, azimuths, fractions = (axis.ravel() for axis in grid)
    origins = np.array(sites)[site_indices]
    geod = pyproj.Geod(ellps="WGS84")
    longitudes, latitudes, _ = geod.fwd(*origins.T, azimuths, fractions * max_distance)
    user_rows = [f"{x},{y},{max_distance}" for x, y in zip(longitudes, latitudes, strict=True)]
    tables = read(
        "\n".join(["lon,lat,radius", *(f"{x},{y},1e5" for x, y in sites)]),
        "\n".join(["lon,lat,max_distance", *user_rows, "{},{},".format(*sites[-1])]),
    )
    coverage = tables.instance().coverage
    pairs = set(zip(coverage.get_user_indices(), coverage.server_indices, strict=True))
    assert [pair in pairs for pair in enumerate(site_indices)] == (fractions < 1).tolist()
    assert tables.max_distances[-1] == np.inf
