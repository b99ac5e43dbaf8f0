"""Converts session logs and GPS logs to traces."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgegym.validation import check_choice, check_positive, reject_options
from eua_gym.core.instance import MAX_SERVERS, MAX_USERS
from eua_gym.core.trace import Paths, Trace
from eua_gym.io.columns import Column, ColumnFile
from eua_gym.io.tables import Amounts, Tables, build_tables, normalize_mapping
from eua_gym.io.times import parse_times

DEFAULT_SLOT_SECONDS, DEFAULT_MAX_GAP = 60.0, 1800.0
_TIME_WORDS = r"( (date|time|at|slot|timestamp|stamp|utc))*"
_NAME_PATTERNS = {
    "start": rf"(session )?(start|started|begin|arrival|login){_TIME_WORDS}|start(time|date)",
    "end": rf"(session )?(end|ended|stop|departure|logout){_TIME_WORDS}|end(time|date)",
    "duration": r"(session )?(duration|length)( .*)?",
    "time": rf"(gps )?(time|timestamp|datetime|date|t|ts|slot){_TIME_WORDS}",
    "id": r"(.* )?(id|uid)|user|device|vehicle|taxi|name|(user|device|vehicle|taxi)id",
}
_SECONDS_PER_UNIT = {
    "s": 1,
    "sec": 1,
    "seconds": 1,
    "min": 60,
    "minutes": 60,
    "h": 3600,
    "hours": 3600,
}


def read_trace(servers: Any = None, **options: Any) -> Trace:
    """Return the trace of read_log.

    Args:
        servers: A servers file, or None.
        options: The options of read_log.
    """
    return read_log(servers, **options)[0]


def read_log(
    servers: str | Path | None = None,
    *,
    sessions: str | Path | None = None,
    gps: str | Path | None = None,
    slot_seconds: float | None = None,
    max_gap: float | None = None,
    date_order: str | None = None,
    radius: float | None = None,
    capacity: Amounts = None,
    demand: Amounts = None,
    decimal: str | None = None,
    coordinates: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> tuple[Trace, Tables]:
    """Read a log. Return its trace, with sessions in order of their start, and the Tables.

    Rows with an empty time or position are skipped, and counted in the Tables' defaults_applied.

    Args:
        servers: A servers file. For sessions, the default is a server at each distinct position.
        sessions: A file with a start, an end or a duration, and a position in each row.
        gps: A file with an id, a time and a position in each row, in any order.
        slot_seconds: The length of a slot, if times are dates or Unix times. The default is 60.
        max_gap: The seconds (or slots) without a fix that end a GPS session. The default is 1,800.
        date_order: "day-first" or "month-first", if the dates leave it ambiguous.
        radius: As in read_tables.
        capacity: As in read_tables.
        demand: As in read_tables.
        decimal: As in read_tables.
        coordinates: As in read_tables.
        columns: As in read_tables. Further meanings are start, end, duration, time and id.
    """
    if (sessions is None) == (gps is None) or (gps is not None and servers is None):
        raise ValueError("give either sessions, or gps together with servers")
    check_choice("date_order", date_order, (None, "day-first", "month-first"))
    check_choice("decimal", decimal, (None, ".", ","))
    for name, value in (("slot_seconds", slot_seconds), ("max_gap", max_gap)):
        if value is not None:
            check_positive(name, value)
    mapping = normalize_mapping(columns)
    log = ColumnFile.read(Path(str(sessions or gps)), "user", MAX_USERS, mapping, decimal)
    if gps is None:
        reject_options("with a session log", max_gap=max_gap)
        names = ("start", "end" if _find_log_column(log, "end") else "duration")
    else:
        names = ("time", "id")
    first, second = (_require_log_column(log, name) for name in names)
    log.read_positions |= {first.position, second.position}
    skipped_count = _drop_incomplete_rows(log, [first, second])
    positions = [first.position, second.position] if names[1] == "end" else [first.position]
    times, is_slots = parse_times(log.sheet, positions, date_order)
    if is_slots:
        reject_options("when times are slot numbers", slot_seconds=slot_seconds)
    slot_length = 1 if is_slots else slot_seconds or DEFAULT_SLOT_SECONDS
    times = (times - (0 if is_slots else times[0].min() // slot_length * slot_length)) / slot_length

    if servers is None:
        server_file = _collect_sites(log, mapping, decimal)
    else:
        server_file = ColumnFile.read(Path(servers), "server", MAX_SERVERS, mapping, decimal)
    sources = {"server": server_file, "user": log}
    tables = build_tables(
        sources, radius, capacity, demand, coordinates, mapping, read_user_ids=False
    )
    if skipped_count:
        tables.defaults_applied.append(f"{skipped_count:,} rows with an empty cell are skipped")
    if servers is None:
        tables.defaults_applied.append("each distinct position is a server")
    if gps is not None:
        return _build_gps_trace(
            log, tables, second, times[0], (max_gap or DEFAULT_MAX_GAP) / slot_length
        ), tables

    ends = times[-1]
    if names[1] == "duration":
        ends = times[0] + _read_durations(log, second, is_slots) / slot_length
    log.sheet.check_rows(ends < times[0], second.position, "the end must not be before the start")
    if is_slots:
        log.sheet.check_rows(
            ends - times[0] < 1, second.position, "a session must last at least 1 slot"
        )
    order = times[0].argsort(kind="stable")
    arrivals = np.floor(times[0] + 1e-9)
    durations = np.maximum(np.ceil(ends - 1e-9) - arrivals, 1)
    trace = Trace(
        tables.users[order], tables.servers, arrivals[order], durations[order], tables.server_costs
    )
    return trace, tables


def _find_log_column(log: ColumnFile, name: str) -> Column | None:
    candidates = [column for column in log.own_columns if column.name != "ignore"]
    matches = [c for c in candidates if re.fullmatch(_NAME_PATTERNS[name], c.name)]
    mapped = [column for column in matches if column.name == name and name in log.mapped_names]
    if len(mapped or matches) > 1:
        problem = f"{matches[0].title!r} also means {name}; keep one of the two"
        raise log.make_mapping_error(problem, matches[1], "NAME")
    return next(iter(mapped or matches), None)


def _require_log_column(log: ColumnFile, name: str) -> Column:
    if (column := _find_log_column(log, name)) is None:
        description = "end or duration" if name == "duration" else name
        problem = (
            f"the header has no column for the {description}; name one with --column 'TITLE={name}'"
        )
        raise log.sheet.make_error(problem, 0)
    return column


def _list_position_columns(log: ColumnFile) -> list[Column]:
    names = ("longitude", "latitude") if log.has_columns("longitude", "latitude") else ("x", "y")
    return list(filter(None, map(log.find_column, names)))


def _drop_incomplete_rows(log: ColumnFile, required: list[Column]) -> int:
    sheet, positions = log.sheet, [c.position for c in (*required, *_list_position_columns(log))]
    kept = [i for i, row in enumerate(sheet.rows) if all(str(row[p]).strip() for p in positions)]
    if not kept:
        raise sheet.make_error("every row has an empty time or position", positions[0])
    count = len(sheet.rows) - len(kept)
    sheet.rows, sheet.row_numbers = (
        [sheet.rows[i] for i in kept],
        [sheet.row_numbers[i] for i in kept],
    )
    return count


def _collect_sites(log: ColumnFile, mapping: Mapping[str, str], decimal: str | None) -> ColumnFile:
    """Return a servers file with the distinct positions of the log."""
    sheet, axes = log.sheet, _list_position_columns(log)
    sites = {
        tuple(str(row[c.position]).strip() for c in axes): n
        for row, n in zip(sheet.rows, sheet.row_numbers, strict=True)
    }
    keys, header = sorted(sites), [column.title for column in axes]
    rows, numbers = list(map(list, keys)), [sites[key] for key in keys]
    return ColumnFile(
        replace(sheet, header=header, rows=rows, row_numbers=numbers), "server", mapping, decimal
    )


def _read_durations(log: ColumnFile, column: Column, is_slots: bool) -> np.ndarray:
    """Return (n_rows,) durations in slots if is_slots, else in seconds."""
    unit = (column.unit or column.words[-1]).lower()
    if is_slots == (unit in _SECONDS_PER_UNIT):
        problem = "beside dates, the title must state a unit: s, min or h; beside slots, none"
        raise log.sheet.make_error(problem, column.position)
    return log.read_values(column) * _SECONDS_PER_UNIT.get(unit, 1)


def _build_gps_trace(
    log: ColumnFile, tables: Tables, ids: Column, times: np.ndarray, max_gap: float
) -> Trace:
    """times (n_rows,) and max_gap are in slots. A session has the slots that its fixes span."""
    owners = np.unique(
        [str(cell).strip() for cell in log.sheet.get_cells(ids.position)], return_inverse=True
    )[1]
    order = np.lexsort((*tables.users[:, :2].T, times, owners))
    is_repeat = np.append(False, (np.diff(owners[order]) == 0) & (np.diff(times[order]) == 0))
    if is_repeat.any():
        tables.defaults_applied.append(f"{is_repeat.sum():,} fixes that repeat a time are skipped")
    order = order[~is_repeat]
    is_start = np.append(True, (np.diff(owners[order]) != 0) | (np.diff(times[order]) > max_gap))
    starts = np.flatnonzero(is_start)
    by_time = times[order[starts]].argsort(kind="stable")
    counts = np.diff(starts, append=len(order))[by_time]
    order = order[by_time.argsort()[is_start.cumsum() - 1].argsort(kind="stable")]
    indptr, waypoints = (
        np.append(0, counts.cumsum()),
        np.column_stack([times[order], tables.users[order, :2]]),
    )
    # A session starts at its first fix's position, at the start of that fix's slot.
    arrivals = waypoints[indptr[:-1], 0] = np.floor(waypoints[indptr[:-1], 0] + 1e-9)
    durations = np.floor(waypoints[indptr[1:] - 1, 0]) - arrivals + 1
    users, paths = tables.users[order[indptr[:-1]]], Paths(indptr, waypoints)
    return Trace(users, tables.servers, arrivals, durations, tables.server_costs, paths=paths)
