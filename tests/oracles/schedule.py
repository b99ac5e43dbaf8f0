"""Checks a written schedule against the input files. It shares no code with the package.

Servers have the columns id, latitude, longitude, radius, cpu and memory. A log has id, latitude,
longitude, cpu and memory, and either start and end or time. Times are ISO 8601.
"""

import csv
from datetime import datetime, timedelta

from pyproj import Geod

GEOD = Geod(ellps="WGS84")
RESOURCES = ("cpu", "memory")
RADIUS_TOLERANCE = 0.01  # Meters, for the package's map projection.
CAPACITY_TOLERANCE = 1e-9


def read_rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        for title in row.keys() & {"start", "end", "time"}:
            row[title] = datetime.fromisoformat(row[title])
    return rows


def get_point(row):
    return float(row["longitude"]), float(row["latitude"])


def find_session(sessions, start, end):
    """Return the demand's row and the position of the one session that overlaps start to end."""
    (session,) = [row for row in sessions if row["start"] < end and start < row["end"]]
    return session, get_point(session)


def interpolate_fixes(fixes, start, end):
    """Return the demand's row and the position at start, or at the first fix if that is later."""
    fixes = sorted(fixes, key=lambda row: row["time"])
    assert fixes[0]["time"] < end and start <= fixes[-1]["time"], "the user is absent"
    before = next((row for row in reversed(fixes) if row["time"] <= start), fixes[0])
    after = next(row for row in fixes if row["time"] >= start)
    if before is after:
        return before, get_point(before)
    share = (start - before["time"]) / (after["time"] - before["time"])
    azimuth, _, meters = GEOD.inv(*get_point(before), *get_point(after))
    return before, GEOD.fwd(*get_point(before), azimuth, share * meters)[:2]


def list_violations(schedule_path, servers_path, log_path, slot_seconds):
    """Return a text for each slot in which a radius or a capacity is exceeded."""
    servers = {row["id"]: row for row in read_rows(servers_path)}
    log = {}
    for row in read_rows(log_path):
        log.setdefault(row["id"], []).append(row)
    slot = timedelta(seconds=slot_seconds)
    violations = []
    loads = {}
    served = set()
    for stay in read_rows(schedule_path):
        user = stay["user"]
        server = servers[stay["server"]]
        locate_user = interpolate_fixes if "time" in log[user][0] else find_session
        time = stay["start"]
        while time < stay["end"]:
            if (user, time) in served:
                violations.append(f"two servers: {user} at {time}")
            served.add((user, time))
            row, point = locate_user(log[user], time, time + slot)
            if GEOD.inv(*point, *get_point(server))[2] > float(server["radius"]) + RADIUS_TOLERANCE:
                violations.append(f"radius: {user} on {server['id']} at {time}")
            for resource in RESOURCES:
                key = (server["id"], resource, time)
                loads[key] = loads.get(key, 0) + float(row[resource])
            time += slot
    for (server_id, resource, time), load in loads.items():
        if load > float(servers[server_id][resource]) + CAPACITY_TOLERANCE:
            violations.append(f"capacity: {resource} of {server_id} at {time}")
    return violations
