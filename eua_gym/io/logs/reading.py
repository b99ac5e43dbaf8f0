"""Assembles a trace from a log and its servers."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgegym.text import format_count
from edgegym.validation import check_choice, check_positive, reject_options
from eua_gym.core.instance import MAX_SERVERS, MAX_USERS
from eua_gym.core.planning_limits import PlanningLimits
from eua_gym.core.trace import Trace
from eua_gym.io import rents
from eua_gym.io.features import FeatureTitles, select_features
from eua_gym.io.limits import check_no_max_distance
from eua_gym.io.logs import log_servers
from eua_gym.io.logs.fixes import Fixes, build_tracks, read_fixes
from eua_gym.io.logs.options import TimeOptions
from eua_gym.io.logs.sessions import read_sessions
from eua_gym.io.logs.slots import create_timeline, describe_limit
from eua_gym.io.opening import GPS_LABEL, Header, InputFile, open_files
from eua_gym.io.resources import Amounts
from eua_gym.io.tables import Tables, build_tables
from eua_gym.io.units import MICROSECONDS_PER_SECOND

DEFAULT_MAX_GAP = 1800.0
MAX_FIXES = 10_000_000


def read_trace(servers: str | Path | None = None, **options: Any) -> Trace:
    """Return the trace of read_log.

    Args:
        servers: A servers file, or None.
        options: The options of read_log.
    """
    trace, _ = read_log(servers, **options)
    return trace


def read_log(
    servers: str | Path | None = None,
    *,
    sessions: str | Path | None = None,
    gps: str | Path | None = None,
    slot_seconds: float | None = None,
    max_gap: float | None = None,
    time_format: str | None = None,
    date_order: str | None = None,
    time_zone: str | None = None,
    repeated_hour: str | None = None,
    rent_per: str | None = None,
    radius: float | None = None,
    capacity: Amounts = None,
    demand: Amounts = None,
    decimal: str | None = None,
    coordinates: str | None = None,
    columns: Mapping[str, str] | None = None,
    header: Header = None,
    user_features: FeatureTitles = None,
    server_features: FeatureTitles = None,
) -> tuple[Trace, Tables]:
    """Read a log. Return its trace and its tables, both with sessions in order of their start.

    The tables' costs are per slot. Their defaults_applied counts what is skipped or assumed.

    Args:
        servers: A servers file. For sessions, the default is a server at each distinct position.
        sessions: A file with a start, an end or a duration, and a position in each row.
        gps: A file with an id, a time and a position in each row, in any order; SUMO's floating
            car data as .xml; or one of Geolife's .plt files, or a directory of them.
        slot_seconds: The length of a slot. The default is 60. With it, times that count from 0 are
            seconds, and without it slot numbers, unless their title or time_format has a unit.
        max_gap: The seconds (or slots) without a fix that end a GPS session. The default is 1,800.
        time_format: A format of strptime; or for numbers "slots", "spreadsheet", or a unit from
            "nanoseconds" to "hours". The default is the one listed format that fits every row.
        date_order: "day-first", "month-first" or "year-first", if the dates leave it ambiguous.
        time_zone: The zone of times without an offset, such as "Europe/Vienna" or "UTC+2", and the
            one in which the trace shows its times.
        repeated_hour: The reading of a time that occurs twice as the clocks go back: "first",
            "second", or for a GPS log whose rows are in the order of their times, "in-order".
        rent_per: The period of the servers' rents: "slot", or from "second" to "year".
        radius: As in read_tables.
        capacity: As in read_tables.
        demand: As in read_tables.
        decimal: As in read_tables.
        coordinates: As in read_tables.
        columns: As in read_tables, whose "users" is "log" here. Further meanings are start, end,
            duration, time and date.
        header: As in read_tables, likewise.
        user_features: As in read_tables, for the log. A GPS session has those of its first fix.
        server_features: As in read_tables.

    Raises:
        TableError: A file is invalid or ambiguous. The message names the file, row and column.
    """
    if (sessions is None) == (gps is None):
        raise ValueError("give either sessions or gps")
    if gps is not None and servers is None:
        raise ValueError("--gps requires --servers, as a GPS log's positions are not sites")
    time_options = TimeOptions(slot_seconds, time_format, date_order, time_zone, repeated_hour)
    check_choice("rent_per", rent_per, (None, *rents.RENT_PERIODS))
    if gps is None:
        reject_options("with a session log", max_gap=max_gap)
        log_input = InputFile(Path(str(sessions)), "user", ("log", "sessions"), MAX_USERS)
    else:
        max_gap = DEFAULT_MAX_GAP if max_gap is None else max_gap
        check_positive("max_gap", max_gap)
        log_input = InputFile(Path(gps), "user", ("log", GPS_LABEL), MAX_FIXES)
    inputs = (
        [] if servers is None else [InputFile(Path(servers), "server", ("servers",), MAX_SERVERS)]
    )
    files = open_files(
        [*inputs, log_input],
        columns=columns,
        header=header,
        decimal=decimal,
        coordinates=coordinates,
    )
    select_features(files, "user", user_features)
    select_features(files, "server", server_features)

    defaults_applied: list[str] = []
    log = files["user"]
    check_no_max_distance(log)
    read_rows = read_sessions if gps is None else read_fixes
    rows = read_rows(log, time_options, defaults_applied)
    timeline = create_timeline(rows.times, rows.first, rows.last, slot_seconds)
    known_ids: dict[str, list[str]] = {"user": []}
    if servers is None:
        server_file, known_ids["server"] = log_servers.collect_sites(log, defaults_applied)
    else:
        server_file = files["server"]
        log_servers.drop_unusable_servers(server_file, defaults_applied)
    slot_share = rents.compute_slot_share(
        server_file, rent_per, timeline.slot_seconds, defaults_applied
    )
    tables = build_tables(
        {"server": server_file, "user": log},
        {},
        radius=radius,
        capacity=capacity,
        demand=demand,
        coordinates=coordinates,
        limits=PlanningLimits(),
        defaults_applied=defaults_applied,
        known_ids=known_ids,
    )
    assert tables.users is not None

    if isinstance(rows, Fixes):
        assert max_gap is not None
        gap_length = max_gap * MICROSECONDS_PER_SECOND
        tracks = build_tracks(rows, tables.users, timeline, gap_length, defaults_applied)
        order, users, arrivals, durations, paths = tracks
        user_ids = [rows.owner_ids[owner] for owner in rows.owners[order].tolist()]
    else:
        if duplicate_count := rows.count_duplicates(tables.users):
            count = format_count(duplicate_count, "duplicate row")
            defaults_applied.append(f"{count} kept, each as a session of its own")
        order = rows.starts.argsort(kind="stable")
        users = tables.users[order]
        arrivals, durations = (slots[order] for slots in rows.compute_slots(timeline))
        paths = None
        if rows.user_ids is None:
            tables.sources_without_ids["user"] = str(log.sheet.path)
            user_ids = list(map(str, log.row_indices[order].tolist()))
        else:
            user_ids = [rows.user_ids[index] for index in order.tolist()]

    server_costs = None if tables.server_costs is None else tables.server_costs * slot_share
    if tables.degrees:
        tables.degrees["user"] = tables.degrees["user"][order]
    if tables.user_features is not None:
        tables.user_features = tables.user_features[order]
    trace = Trace(
        users,
        tables.servers,
        arrivals,
        durations,
        server_costs,
        paths=paths,
        user_features=tables.user_features,
        server_features=tables.server_features,
        user_ids=user_ids,
        server_ids=tables.server_ids,
        resource_names=tables.resource_names,
        slot_seconds=timeline.slot_seconds,
        start_time=timeline.start_time,
    )
    formats = dict.fromkeys(column.format_description for column in rows.times.columns)
    return trace, replace(
        tables,
        users=users,
        user_ids=user_ids,
        server_costs=server_costs,
        time_format="; ".join(formats),
        first_time=describe_limit(rows.first, rows.times),
        last_time=describe_limit(rows.last, rows.times),
    )
