"""Reads the planning limits: users' priority and max_distance, and servers' status."""

import re
from collections.abc import Mapping

import numpy as np

from edgegym.validation import MAX_VALUE
from eua_gym.core.planning_limits import PlanningLimits
from eua_gym.io.columns import ColumnFile
from eua_gym.io.titles import IGNORE, MAX_DISTANCE, PRIORITY, STATUS, Column

DEFAULT_PRIORITY = 0.0
UP_STATUSES = ("up", "active", "online", "ok", "in service", "ready", "true", "yes")
DOWN_STATUSES = (
    "down",
    "inactive",
    "offline",
    "maintenance",
    "out of service",
    "notready",
    "false",
    "no",
)
_WORD_SEPARATOR = re.compile(r"[\s_-]+")
_DISTANCE_LIMIT_PATTERN = re.compile(r"\bmax(imum)? ?dist|\bdist\w* (max|limit)")


def read_limits(files: Mapping[str, ColumnFile], defaults_applied: list[str]) -> PlanningLimits:
    """Read the limits from the file of each role. Append what is assumed to defaults_applied."""
    is_down = read_down_mask(files["server"]) if "server" in files else None
    if "user" not in files:
        return PlanningLimits(is_down=is_down)
    file = files["user"]
    priority_column = file.find_column(PRIORITY)
    distance_column = file.find_column(MAX_DISTANCE)
    # Both columns are evidence for the decimal mark, which the first read detects.
    file.register_numeric_columns(filter(None, (priority_column, distance_column)))
    priorities = None
    if priority_column is not None:
        priorities = _read_priorities(file, priority_column, defaults_applied)
    max_distances = None
    if distance_column is not None:
        max_distances = _read_max_distances(file, distance_column, defaults_applied)
    else:
        _check_no_distance_limit(file)
    return PlanningLimits(priorities=priorities, max_distances=max_distances, is_down=is_down)


def _read_priorities(file: ColumnFile, column: Column, defaults_applied: list[str]) -> np.ndarray:
    """Return the (n_users,) priorities, with DEFAULT_PRIORITY for an empty cell."""
    priorities = file.read_values(column, -MAX_VALUE, allow_empty=True)
    is_empty = np.isnan(priorities)
    priorities[is_empty] = DEFAULT_PRIORITY
    if priorities.min() < priorities.max():
        defaults_applied.append(f"a higher number in {column.title!r} is a higher priority")
    if is_empty.any():
        defaults_applied.append(f"an empty {column.title!r} is {DEFAULT_PRIORITY:g}")
    return priorities


def _read_max_distances(
    file: ColumnFile, column: Column, defaults_applied: list[str]
) -> np.ndarray:
    """Return the (n_users,) limits in meters, with inf for an empty cell."""
    max_distances = file.read_length(column, allow_empty=True)
    is_empty = np.isnan(max_distances)
    max_distances[is_empty] = np.inf
    if is_empty.any():
        defaults_applied.append(f"an empty {column.title!r} is no limit")
    return max_distances


def _check_no_distance_limit(file: ColumnFile) -> None:
    """Raise for a title such as "max_distance_yd", whose limit would otherwise be dropped."""
    for column in file.list_unread_numeric_columns():
        if _DISTANCE_LIMIT_PATTERN.search(column.name):
            problem = "this column may be the users' max_distance, which is in meters by default"
            raise file.make_mapping_error(problem, column, "max_distance")


def read_down_mask(file: ColumnFile) -> np.ndarray | None:
    """Return the (n_servers,) servers whose status is one of DOWN_STATUSES, or None."""
    column = file.find_column(STATUS)
    if column is None:
        return None
    file.read_positions.add(column.position)
    cells = file.get_cells(column)
    texts = cells.texts.tolist()
    statuses = [_WORD_SEPARATOR.sub(" ", text).casefold() for text in texts]
    if column.is_mapped and set(statuses) <= {"0", "1"}:
        return np.array(statuses) == "0"
    for index, status in enumerate(statuses):
        if status not in UP_STATUSES and status not in DOWN_STATUSES:
            cause = f"the status {texts[index]!r} is unknown" if status else "the cell is empty"
            problem = (
                f"{cause}. A server is up with {', '.join(map(repr, UP_STATUSES))}, and down with "
                f"{', '.join(map(repr, DOWN_STATUSES))}. To treat every server as up, pass "
                f"{file.format_option(column, IGNORE)} (in Python: columns={{{column.title!r}: "
                f"{IGNORE!r}}})"
            )
            raise cells.make_error(problem, index)
    return np.array([status in DOWN_STATUSES for status in statuses])


def check_no_max_distance(log: ColumnFile) -> None:
    """Raise if a log has a distance limit, which the online envs would exceed."""
    if column := log.find_column(MAX_DISTANCE):
        problem = f"a trace has no max_distance; skip it with {log.format_option(column, IGNORE)}"
        raise log.make_header_error(problem, column)
