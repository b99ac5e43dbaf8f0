"""A replay's schedule, checked against its input files by an independent script."""

import csv
import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from pyproj import Proj

from agents.cli import main
from tests.oracles.schedule import list_violations

ZONE = ZoneInfo("Europe/Vienna")
START = datetime(2026, 10, 25, 0, 40, tzinfo=UTC)  # The clock goes back 20 minutes later.
SLOT_SECONDS = 60
PROJECTION = Proj(proj="aeqd", lon_0=16.37, lat_0=48.21, ellps="WGS84")
SIDE = 400  # Meters.
SERVER_COUNT = 8
USER_COUNT = 80
FIX_COUNT = 5


def format_time(seconds):
    return (START + timedelta(seconds=int(seconds))).astimezone(ZONE).isoformat()


def write_rows(path, titles, rows):
    """Each row starts with an id, x and y, which become id, longitude and latitude."""
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "longitude", "latitude", *titles])
        for name, x, y, *cells in rows:
            writer.writerow([name, *PROJECTION(x, y, inverse=True), *cells])


def write_inputs(kind, rng):
    """Write servers.csv and log.csv, with shuffled rows. Return the command's input flags."""
    server_ids = [f"site {index}" for index in range(SERVER_COUNT)]
    servers = rng.uniform([0, 0, 80, 4, 4], [SIDE, SIDE, 180, 12, 12], (SERVER_COUNT, 5))
    server_rows = [[name, *row] for name, row in zip(server_ids, servers, strict=True)]
    write_rows("servers.csv", ["radius", "cpu", "memory"], server_rows)

    user_ids = [f"{index:03}" for index in range(USER_COUNT)]
    demands = rng.uniform(0.5, 3, (USER_COUNT, 2))
    points = rng.uniform(0, SIDE, (USER_COUNT, FIX_COUNT, 2))
    times = rng.integers(20, 400, (USER_COUNT, FIX_COUNT)).cumsum(axis=1)
    times += rng.integers(0, 1800, (USER_COUNT, 1))
    rows = []
    for name, demand, path, seconds in zip(user_ids, demands, points, times, strict=True):
        texts = list(map(format_time, seconds))
        if kind == "gps":
            rows += [[name, *xy, *demand, text] for xy, text in zip(path, texts, strict=True)]
        else:
            rows.append([name, *path[0], *demand, texts[0], texts[-1]])
    rng.shuffle(rows)
    time_titles = ["time"] if kind == "gps" else ["start", "end"]
    write_rows("log.csv", ["cpu", "memory", *time_titles], rows)
    return [f"--{kind}", "log.csv", "--servers", "servers.csv"]


@pytest.mark.parametrize("agent", ["mcf", "random", "online"])
@pytest.mark.parametrize("kind", ["sessions", "gps"])
def test_schedule_exceeds_no_capacity_and_no_radius(kind, agent, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = write_inputs(kind, np.random.default_rng(19))
    main(["replay", *flags, "--out", "schedule.csv", "--agent", agent, "--json"])
    summary = json.loads(capsys.readouterr().out)["agent"]
    assert summary["served_share"] > 0.3
    assert summary["unserved_shares"]["no_capacity"] > 0
    assert summary["unserved_shares"]["no_coverage"] > 0
    assert list_violations("schedule.csv", "servers.csv", "log.csv", SLOT_SECONDS) == []

    # The script does find both kinds of violation.
    schedule = tmp_path / "schedule.csv"
    schedule.write_text(schedule.read_text().replace("site 1", "site 2"))
    violations = list_violations("schedule.csv", "servers.csv", "log.csv", SLOT_SECONDS)
    assert {text.partition(":")[0] for text in violations} == {"radius", "capacity"}
