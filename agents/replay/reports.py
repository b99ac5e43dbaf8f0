"""Writes a schedule, its loads and its unserved intervals, with a trace's ids and clock times."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from edgegym.progress import show_progress
from edgegym.tables import TABLE_SUFFIXES, write_table
from eua_gym.core.clock import format_time
from eua_gym.core.instance import CAPACITY_OFFSET, get_resource_names
from eua_gym.core.rules import CLOUD
from eua_gym.core.trace import Trace
from eua_gym.io.report_headers import (
    SCHEDULE_HEADER,
    UNSERVED_HEADER,
    build_load_header,
    check_workbook,
)
from eua_gym.online.schedule import REJECTED, compute_server_loads
from eua_gym.online.state import UNCOVERED

REASONS = {CLOUD: "no_capacity", UNCOVERED: "no_coverage", REJECTED: "rejected"}
CHUNK_ROWS = 50_000


def _select_ids(ids: Sequence[str] | None, rows: np.ndarray) -> np.ndarray:
    """Return the ids of rows (n,), or the rows themselves if there are no ids."""
    return rows if ids is None else np.array(ids, object)[rows]


def _format_slots(trace: Trace, *columns: np.ndarray) -> np.ndarray:
    """Return the (n_columns, n_rows) clock times of slots. Each slot is formatted once."""
    slots = np.stack(columns)
    if trace.start_time is None:
        return slots
    cells = np.empty(trace.n_slots + 1, object)
    for slot in np.flatnonzero(np.bincount(slots.ravel())).tolist():
        cells[slot] = format_time(trace.compute_time(slot))
    return cells[slots]


def _convert_amounts(amounts: np.ndarray) -> np.ndarray:
    """Return amounts (n,) as integers if all are whole."""
    integers = amounts.astype(np.int64)
    return integers if np.array_equal(integers, amounts) else amounts


def _iterate_rows(columns: Sequence[np.ndarray], description: str) -> Iterator[tuple[object, ...]]:
    row_count = len(columns[0])
    with show_progress(description) as report_progress:
        for first in range(0, row_count, CHUNK_ROWS):
            report_progress(first / row_count)
            chunks = [column[first : first + CHUNK_ROWS].tolist() for column in columns]
            yield from zip(*chunks, strict=True)


def _write_columns(path: Path, header: Sequence[str], columns: Sequence[np.ndarray]) -> None:
    """Write (n_rows,) columns under header."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise ValueError(f"path must end in {' or '.join(TABLE_SUFFIXES)}, got {path}")
    check_workbook(path, header)
    write_table(path, header, _iterate_rows(columns, path.name))


def write_schedule(path: Path, trace: Trace, schedule: np.ndarray) -> None:
    """Write schedule (n_rows, 4): user, server, first slot and end slot."""
    users, servers, first_slots, end_slots = schedule.T
    columns = [
        _select_ids(trace.user_ids, users),
        _select_ids(trace.server_ids, servers),
        *_format_slots(trace, first_slots, end_slots),
        users,
    ]
    _write_columns(path, SCHEDULE_HEADER, columns)


def write_unserved(path: Path, trace: Trace, unserved: np.ndarray) -> None:
    """Write unserved (n_rows, 4): user, a key of REASONS, first slot and end slot."""
    users, reasons, first_slots, end_slots = unserved.T
    columns = [
        _select_ids(trace.user_ids, users),
        *_format_slots(trace, first_slots, end_slots),
        np.array([REASONS[reason] for reason in reasons.tolist()], object),
        users,
    ]
    _write_columns(path, UNSERVED_HEADER, columns)


def write_server_loads(path: Path, trace: Trace, schedule: np.ndarray) -> None:
    """Write each server's intervals of constant load under schedule (n_rows, 4)."""
    (servers, first_slots, end_slots), user_counts, loads = compute_server_loads(trace, schedule)
    columns = [
        _select_ids(trace.server_ids, servers),
        *_format_slots(trace, first_slots, end_slots),
        user_counts,
    ]
    for index in range(trace.n_resources):
        capacities = _convert_amounts(trace.servers[:, CAPACITY_OFFSET + index])
        if path.suffix.lower() == ".csv":  # Formatting a float in every row would dominate.
            capacities = np.array([str(capacity) for capacity in capacities.tolist()], object)
        columns += [_convert_amounts(loads[:, index]), capacities[servers]]
    resource_names = trace.resource_names or get_resource_names(trace.n_resources)
    _write_columns(path, build_load_header(resource_names), columns)
