"""Reads the times and ids of a GPS log, which has a row per fix, and groups fixes into sessions.

Times are int64 microseconds, as in eua_gym.io.logs.times.
"""

from typing import NamedTuple

import numpy as np

from edgegym.text import format_count
from eua_gym.core.instance import DEMAND_OFFSET
from eua_gym.core.trace import Paths
from eua_gym.io.columns import ColumnFile
from eua_gym.io.logs import log_columns, log_rows
from eua_gym.io.logs.options import TimeOptions
from eua_gym.io.logs.slots import TimeLimit, Timeline
from eua_gym.io.logs.times import MICROSECONDS_PER_DAY, LogTimes, read_times
from eua_gym.io.titles import Column


class Fixes(NamedTuple):
    """The rows of a GPS log."""

    times: LogTimes
    first: TimeLimit
    last: TimeLimit
    owner_ids: list[str]  # The distinct ids, sorted.
    owners: np.ndarray  # (n_rows,) into owner_ids
    fix_times: np.ndarray  # (n_rows,)


class Tracks(NamedTuple):
    """The sessions of a GPS log, in order of their start."""

    first_rows: np.ndarray  # (n_sessions,) each one's first fix, as a row of the log
    users: np.ndarray  # (n_sessions, 2 + R) the first position, and the largest demands
    arrivals: np.ndarray  # (n_sessions,)
    durations: np.ndarray  # (n_sessions,)
    paths: Paths


def read_fixes(log: ColumnFile, options: TimeOptions, defaults_applied: list[str]) -> Fixes:
    """Read a log's fixes. Its incomplete rows are removed."""
    import pandas as pd

    time_columns = log_columns.find_time_columns(log, "time")
    if time_columns is None:
        raise log_columns.make_missing_column_error(log, "time", "time")
    log.read_positions.add(time_columns.time.position)
    id_column = log_columns.find_gps_id_column(log)
    is_missing = log_rows.find_missing_times(log, time_columns, options)
    if id_column is not None:
        log.read_positions.add(id_column.position)
        is_missing |= log.get_cells(id_column).find_texts(log_rows.MISSING_IDS)
    log_rows.drop_incomplete_rows(log, is_missing, time_columns.time, defaults_applied)

    if id_column is None:
        owner_ids = [log.sheet.path.stem]
        owners = np.zeros(log.sheet.row_count, np.int64)
        defaults_applied.append(f"all fixes are those of one user, {owner_ids[0]!r}")
    else:
        owners, distinct_ids = pd.factorize(
            log.get_cells(id_column).texts.astype(object), sort=True
        )
        owner_ids = distinct_ids.tolist()
        defaults_applied.append(f"user ids are in {id_column.title!r}")
    source = log_rows.create_time_source(log, time_columns)
    times = read_times(log, [source], None, options, defaults_applied)
    log_rows.check_times_complete(log, times, ("time",), options)
    is_second = None
    if options.repeated_hour == "in-order":
        is_second = _find_second_passes(owners, times)
    elif options.repeated_hour is not None:
        is_second = np.array(options.repeated_hour == "second")
    fix_times = log_rows.resolve_repeated_hour(
        times, 0, is_second, is_gps=True, defaults_applied=defaults_applied
    )
    if id_column is None or not id_column.is_mapped:
        _check_owners(log, owners, fix_times, id_column)
    cells = times.columns[0].cells
    first = TimeLimit(int(fix_times.min()), cells, int(fix_times.argmin()))
    last = TimeLimit(int(fix_times.max()), cells, int(fix_times.argmax()))
    return Fixes(times, first, last, owner_ids, owners, fix_times)


def _check_owners(
    log: ColumnFile, owners: np.ndarray, times: np.ndarray, id_column: Column | None
) -> None:
    """Raise if fixes with the same of owners and times, both (n_rows,), differ in a likely id."""
    import pandas as pd

    frame = pd.DataFrame({"owner": owners, "time": times})
    frame = frame[frame.duplicated(keep=False)]
    if frame.empty:
        return
    repeat_count = frame.duplicated().sum()
    for column in log_columns.list_grouping_columns(log):
        texts = log.get_cells(column).texts[frame.index].astype(object)
        if 2 * frame.assign(text=texts).duplicated().sum() < repeat_count:
            subject = f"the same {id_column.title!r} and time" if id_column else "the same time"
            problem = f"rows with {subject} differ in this column, so it may be the user's id"
            raise log.make_mapping_error(problem, column, "id")


def _find_second_passes(owners: np.ndarray, times: LogTimes) -> np.ndarray:
    """Return the (n_rows,) mask of the fixes in the second pass of a repeated hour.

    They follow the step back in the times of their owner, from owners (n_rows,), or in the whole
    log's times if those have no other step back.
    """
    first, second = times.readings[0]
    is_repeated = first != second
    steps_back = np.flatnonzero(np.diff(first) < 0)
    if len(steps_back) == 1 and is_repeated[steps_back + 1].all():
        owners = np.zeros_like(owners)
    is_second = np.zeros(len(first), bool)
    previous_times: dict[int, int] = {}
    owners_in_second_pass: set[int] = set()
    for row in np.flatnonzero(is_repeated).tolist():
        owner = int(owners[row])
        step = first[row] - previous_times.get(owner, first[row])
        previous_times[owner] = first[row]
        if step > MICROSECONDS_PER_DAY:  # A later year's clock change.
            owners_in_second_pass.discard(owner)
        elif step < 0 and owner in owners_in_second_pass:
            problem = "--repeated-hour in-order needs each user's rows in the order of their times"
            raise times.columns[0].cells.make_error(problem, row)
        elif step < 0:
            owners_in_second_pass.add(owner)
        is_second[row] = owner in owners_in_second_pass
    return is_second


def _sort_fixes(
    owners: np.ndarray, times: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n_rows,) order by owner and time, and its (k,) indices of each pair's first row.

    owners and times are (n_rows,). positions (n_rows, 2) breaks ties, so row order has no effect.
    """
    order = np.lexsort((times, owners))
    is_repeat = np.append(False, (np.diff(owners[order]) == 0) & (np.diff(times[order]) == 0))
    tied = np.flatnonzero(is_repeat | np.append(is_repeat[1:], False))
    tied_rows = order[tied]
    x, y = positions[tied_rows].T
    order[tied] = tied_rows[np.lexsort((x, y, times[tied_rows], owners[tied_rows]))]
    return order, np.flatnonzero(~is_repeat)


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


def build_tracks(
    fixes: Fixes, users: np.ndarray, timeline: Timeline, max_gap: float, defaults_applied: list[str]
) -> Tracks:
    """users is (n_rows, 2 + R), and max_gap in microseconds. A session spans its fixes' slots."""
    positions = users[:, :DEMAND_OFFSET]
    order, distinct_indices = _sort_fixes(fixes.owners, fixes.fix_times, positions)
    rows = order[distinct_indices]
    if repeat_count := len(users) - len(rows):
        count = format_count(repeat_count, "duplicate row")
        defaults_applied.append(f"{count} skipped, with the id and the time of another")
    fix_order, indptr = _group_sessions(fixes.owners[rows], fixes.fix_times[rows], max_gap)
    rows = rows[fix_order]
    first_fixes = indptr[:-1]
    first_rows = rows[first_fixes]

    sorted_demands = users[order, DEMAND_OFFSET:]

    def reduce_demands(function: np.ufunc) -> np.ndarray:
        """Return (n_sessions, R), over all rows of each session, the skipped ones included."""
        fix_demands = function.reduceat(sorted_demands, distinct_indices)
        return function.reduceat(fix_demands[fix_order], first_fixes)

    max_demands = reduce_demands(np.maximum)
    is_changing = (max_demands != reduce_demands(np.minimum)).any(axis=1)
    if is_changing.any():
        count = format_count(is_changing.sum(), "session")
        defaults_applied.append(f"{count} whose demand changes, taken at its largest")

    times = fixes.fix_times[rows]
    arrivals = timeline.compute_slots(times[first_fixes])
    durations = timeline.compute_slots(times[indptr[1:] - 1]) - arrivals + 1
    waypoints = np.column_stack([(times - timeline.origin) / timeline.slot_length, positions[rows]])
    # From the start of its first slot, a user waits at its first fix.
    is_late = waypoints[first_fixes, 0] > arrivals
    slot_starts = np.column_stack([arrivals, positions[first_rows]])[is_late]
    waypoints = np.insert(waypoints, first_fixes[is_late], slot_starts, axis=0)
    paths = Paths(indptr + np.append(0, is_late.cumsum()), waypoints)
    session_users = np.column_stack([positions[first_rows], max_demands])
    return Tracks(first_rows, session_users, arrivals, durations, paths)
