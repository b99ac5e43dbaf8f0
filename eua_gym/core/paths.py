"""The waypoints of a trace's moving users."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgegym.validation import MAX_VALUE, check_count

MAX_WAYPOINTS = 20_000_000
MAX_MOBILE_USER_SLOTS = 2_000_000_000


class Paths(NamedTuple):
    """User u's waypoints are waypoints[indptr[u]:indptr[u + 1]]; none if it does not move."""

    indptr: np.ndarray  # (n_users + 1,)
    waypoints: np.ndarray  # (n_waypoints, 3) time in slots, x, y


def check_path_limits(waypoint_count: int, durations: np.ndarray) -> None:
    """Raise ValueError if a trace with paths and these durations (n_users,) is too large."""
    check_count("the number of waypoints", waypoint_count, 0, MAX_WAYPOINTS)
    check_count(
        "the user-slots of a trace with paths", int(durations.sum()), 1, MAX_MOBILE_USER_SLOTS
    )


def _concatenate_paths(paths: Sequence[ArrayLike | None]) -> Paths:
    no_waypoints = np.empty((0, 3))
    tables = [no_waypoints if path is None else np.asarray(path, float) for path in paths]
    for user, table in enumerate(tables):
        if table.shape[1:] != (3,):
            raise ValueError(f"paths[{user}] must have shape (k, 3), got {table.shape}")
    return Paths(np.cumsum([0, *map(len, tables)]), np.concatenate([no_waypoints, *tables]))


def validate_paths(
    paths: Sequence[ArrayLike | None] | Paths, arrivals: np.ndarray, durations: np.ndarray
) -> Paths:
    """Return a checked copy of paths, for sessions with arrivals and durations (n_users,)."""
    if not isinstance(paths, Paths):
        paths = _concatenate_paths(paths)
    indptr = np.array(paths.indptr, np.int64)
    waypoints = np.array(paths.waypoints, float, order="C")
    counts = np.diff(indptr)
    is_consistent = counts.shape == arrivals.shape and indptr[0] == 0 and counts.min() >= 0
    if not is_consistent or waypoints.shape != (indptr[-1], 3):
        raise ValueError(f"paths must have an entry for each of the {len(arrivals)} users")
    check_path_limits(len(waypoints), durations)

    users = np.repeat(np.arange(len(counts)), counts)
    is_finite = (abs(waypoints) <= MAX_VALUE).all(axis=1)
    if not is_finite.all():
        row = is_finite.argmin()
        raise ValueError(f"paths[{users[row]}] must be finite, got the waypoint {waypoints[row]}")
    times = waypoints[:, 0]
    is_unordered = (np.diff(times) <= 0) & (np.diff(users) == 0)
    if is_unordered.any():
        row = is_unordered.argmax()
        raise ValueError(
            f"paths[{users[row]}] must have ascending times, got {times[row : row + 2]}"
        )
    moving = np.flatnonzero(counts)
    first_times = times[indptr[moving]]
    last_times = times[indptr[moving + 1] - 1]
    first_slots = arrivals[moving]
    last_slots = first_slots + durations[moving] - 1
    is_too_short = (first_times > first_slots) | (last_times < last_slots)
    if is_too_short.any():
        index = is_too_short.argmax()
        raise ValueError(
            f"paths[{moving[index]}] spans slots {first_times[index]:g} to {last_times[index]:g}; "
            f"it must span its session, slots {first_slots[index]} to {last_slots[index]}"
        )
    return Paths(indptr, waypoints)
