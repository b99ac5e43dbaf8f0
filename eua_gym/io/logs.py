"""Converts session logs and GPS logs to traces."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgegym.validation import check_choice, check_positive, reject_options
from eua_gym.core.instance import MAX_SERVERS, MAX_USERS
from eua_gym.core.trace import Paths, Trace
from eua_gym.io.columns import DEGREE_AXES, PLANE_AXES, ColumnFile
from eua_gym.io.resources import Amounts
from eua_gym.io.tables import Tables, build_tables, normalize_mapping
from eua_gym.io.times import parse_times
from eua_gym.io.titles import Column

DEFAULT_SLOT_SECONDS = 60.0
DEFAULT_MAX_GAP = 1800.0
SLOT_TOLERANCE = 1e-9  # A time this close to the boundary of a slot is on it.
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


class _LogTimes(NamedTuple):
    slots: dict[str, np.ndarray]  # (n_rows,) fractional slots, by "start", "end" or "time"
    slot_length: float  # In the file's unit: seconds, or 1 if is_slots.
    is_slots: bool  # Whether the file has slot numbers instead of dates or Unix times.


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
    if slot_seconds is not None:
        check_positive("slot_seconds", slot_seconds)
    if max_gap is not None:
        check_positive("max_gap", max_gap)
    mapping = normalize_mapping(columns)
    log = ColumnFile.read(Path(str(sessions or gps)), "user", MAX_USERS, mapping, decimal)
    if gps is None:
        reject_options("with a session log", max_gap=max_gap)
        names = ("start", "end" if _find_log_column(log, "end") else "duration")
    else:
        names = ("time", "id")
    log_columns = {name: _require_log_column(log, name) for name in names}
    log.read_positions.update(column.position for column in log_columns.values())
    skipped_count = _drop_incomplete_rows(log, log_columns.values())
    times = _read_times(log, log_columns, date_order, slot_seconds)

    if servers is None:
        server_file = _collect_sites(log, mapping, decimal)
    else:
        server_file = ColumnFile.read(Path(servers), "server", MAX_SERVERS, mapping, decimal)
    tables = build_tables(
        {"server": server_file, "user": log},
        radius=radius,
        capacity=capacity,
        demand=demand,
        coordinates=coordinates,
        mapping=mapping,
        is_log=True,
    )
    if skipped_count:
        tables.defaults_applied.append(f"{skipped_count:,} rows with an empty cell are skipped")
    if servers is None:
        tables.defaults_applied.append("each distinct position is a server")

    if gps is None:
        return _build_session_trace(log, tables, log_columns, times), tables
    max_gap_slots = (max_gap or DEFAULT_MAX_GAP) / times.slot_length
    user_ids = log.sheet.get_texts(log_columns["id"].position)
    return _build_gps_trace(tables, user_ids, times.slots["time"], max_gap_slots), tables


def _find_log_column(log: ColumnFile, name: str) -> Column | None:
    """Return the column that means name, or None. A mapped column takes precedence."""
    pattern = _NAME_PATTERNS[name]
    matches = [column for column in log.own_columns if re.fullmatch(pattern, column.name)]
    mapped = [column for column in matches if column.name == name and name in log.mapped_names]
    candidates = mapped or matches
    if len(candidates) > 1:
        problem = f"{matches[0].title!r} also means {name}; keep one of the two"
        raise log.make_mapping_error(problem, matches[1], "NAME")
    return candidates[0] if candidates else None


def _require_log_column(log: ColumnFile, name: str) -> Column:
    if (column := _find_log_column(log, name)) is None:
        description = "end or duration" if name == "duration" else name
        problem = (
            f"the header has no column for the {description}; name one with --column 'TITLE={name}'"
        )
        raise log.sheet.make_error(problem, 0)
    return column


def _list_position_columns(log: ColumnFile) -> list[Column]:
    names = DEGREE_AXES if log.has_columns(*DEGREE_AXES) else PLANE_AXES
    return [column for name in names if (column := log.find_column(name))]


def _drop_incomplete_rows(log: ColumnFile, required: Iterable[Column]) -> int:
    """Remove the rows with an empty position or required column. Return their count."""
    sheet = log.sheet
    positions = [column.position for column in [*required, *_list_position_columns(log)]]
    kept_indices = [
        index
        for index, row in enumerate(sheet.rows)
        if all(str(row[position]).strip() for position in positions)
    ]
    if not kept_indices:
        raise sheet.make_error("every row has an empty time or position", positions[0])
    dropped_count = len(sheet.rows) - len(kept_indices)
    sheet.rows = [sheet.rows[index] for index in kept_indices]
    sheet.row_numbers = [sheet.row_numbers[index] for index in kept_indices]
    return dropped_count


def _read_times(
    log: ColumnFile,
    log_columns: Mapping[str, Column],
    date_order: str | None,
    slot_seconds: float | None,
) -> _LogTimes:
    """Read the time columns. Dates and Unix times count from the slot of the earliest start."""
    names = [name for name in log_columns if name in ("start", "end", "time")]
    positions = [log_columns[name].position for name in names]
    times, is_slots = parse_times(log.sheet, positions, date_order)
    if is_slots:
        reject_options("when times are slot numbers", slot_seconds=slot_seconds)
        return _LogTimes(dict(zip(names, times, strict=True)), slot_length=1, is_slots=True)
    slot_length = slot_seconds or DEFAULT_SLOT_SECONDS
    origin = times[0].min() // slot_length * slot_length
    slots = (times - origin) / slot_length
    return _LogTimes(dict(zip(names, slots, strict=True)), slot_length, is_slots=False)


def _collect_sites(log: ColumnFile, mapping: Mapping[str, str], decimal: str | None) -> ColumnFile:
    """Return a servers file with the distinct positions of the log."""
    axes = _list_position_columns(log)
    positions = (tuple(str(row[axis.position]).strip() for axis in axes) for row in log.sheet.rows)
    row_numbers = dict(zip(positions, log.sheet.row_numbers, strict=True))
    sites = sorted(row_numbers)
    sheet = replace(
        log.sheet,
        header=[axis.title for axis in axes],
        rows=[list(site) for site in sites],
        row_numbers=[row_numbers[site] for site in sites],
    )
    return ColumnFile(sheet, "server", mapping, decimal)


def _read_durations(log: ColumnFile, column: Column, is_slots: bool) -> np.ndarray:
    """Return (n_rows,) durations in slots if is_slots, else in seconds."""
    unit = (column.unit or column.words[-1]).lower()
    has_unit = unit in _SECONDS_PER_UNIT
    requires_unit = not is_slots
    if has_unit != requires_unit:
        problem = "beside dates, the title must state a unit: s, min or h; beside slots, none"
        raise log.sheet.make_error(problem, column.position)
    return log.read_values(column) * _SECONDS_PER_UNIT.get(unit, 1)


def _build_session_trace(
    log: ColumnFile, tables: Tables, log_columns: Mapping[str, Column], times: _LogTimes
) -> Trace:
    """Return a trace in which each row's session has every slot that it overlaps."""
    assert tables.users is not None
    starts = times.slots["start"]
    if "end" in log_columns:
        end_column = log_columns["end"]
        ends = times.slots["end"]
    else:
        end_column = log_columns["duration"]
        ends = starts + _read_durations(log, end_column, times.is_slots) / times.slot_length
    log.sheet.check_rows(ends < starts, end_column.position, "the end must not be before the start")
    if times.is_slots:
        problem = "a session must last at least 1 slot"
        log.sheet.check_rows(ends - starts < 1, end_column.position, problem)

    arrivals = np.floor(starts + SLOT_TOLERANCE)
    durations = np.maximum(np.ceil(ends - SLOT_TOLERANCE) - arrivals, 1)
    order = starts.argsort(kind="stable")
    return Trace(
        users=tables.users[order],
        servers=tables.servers,
        arrivals=arrivals[order],
        durations=durations[order],
        server_costs=tables.server_costs,
    )


def _sort_fixes(owners: np.ndarray, times: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return row indices by owner and time, with only one row for each pair of them.

    owners and times are (n_rows,). positions (n_rows, 2) breaks ties, so row order has no effect.
    """
    x, y = positions.T
    order = np.lexsort((x, y, times, owners))
    has_same_owner = np.diff(owners[order]) == 0
    has_same_time = np.diff(times[order]) == 0
    is_repeat = np.append(False, has_same_owner & has_same_time)
    return order[~is_repeat]


def _group_sessions(
    owners: np.ndarray, times: np.ndarray, max_gap: float
) -> tuple[np.ndarray, np.ndarray]:
    """Split fixes into sessions, and order the sessions by their start.

    owners and times are (n_fixes,), sorted by owner and then by time. Return the (n_fixes,) order
    of the fixes, and the (n_sessions + 1,) indptr into that order.
    """
    has_new_owner = np.diff(owners) != 0
    has_gap = np.diff(times) > max_gap
    is_start = np.append(True, has_new_owner | has_gap)
    first_fixes = np.flatnonzero(is_start)
    fix_counts = np.diff(first_fixes, append=len(times))

    session_order = times[first_fixes].argsort(kind="stable")
    session_ranks = session_order.argsort()
    fix_sessions = is_start.cumsum() - 1
    fix_order = session_ranks[fix_sessions].argsort(kind="stable")
    return fix_order, np.append(0, fix_counts[session_order].cumsum())


def _build_gps_trace(
    tables: Tables, user_ids: list[str], times: np.ndarray, max_gap: float
) -> Trace:
    """times (n_rows,) and max_gap are in slots. A session has the slots that its fixes span."""
    assert tables.users is not None
    positions = tables.users[:, :2]
    _, owners = np.unique(user_ids, return_inverse=True)
    rows = _sort_fixes(owners, times, positions)
    if repeat_count := len(times) - len(rows):
        tables.defaults_applied.append(f"{repeat_count:,} fixes that repeat a time are skipped")
    fix_order, indptr = _group_sessions(owners[rows], times[rows], max_gap)
    rows = rows[fix_order]

    first_fixes = indptr[:-1]
    last_fixes = indptr[1:] - 1
    fix_times = times[rows]
    arrivals = np.floor(fix_times[first_fixes] + SLOT_TOLERANCE)
    # A session starts at its first fix's position, at the start of that fix's slot.
    fix_times[first_fixes] = arrivals
    return Trace(
        users=tables.users[rows[first_fixes]],
        servers=tables.servers,
        arrivals=arrivals,
        durations=np.floor(fix_times[last_fixes]) - arrivals + 1,
        server_costs=tables.server_costs,
        paths=Paths(indptr, np.column_stack([fix_times, positions[rows]])),
    )
