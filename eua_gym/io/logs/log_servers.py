"""The servers of a log: the usable ones of a servers file, or one at each of its positions."""

from dataclasses import replace

import numpy as np

from edgegym.text import format_count
from edgegym.validation import MAX_VALUE
from eua_gym.core.instance import MAX_SERVERS
from eua_gym.io.columns import ColumnFile
from eua_gym.io.limits import read_down_mask
from eua_gym.io.positions import DEGREE_AXES
from eua_gym.io.sheets import TableError
from eua_gym.io.tables import drop_unlocated_servers


def drop_unusable_servers(file: ColumnFile, defaults_applied: list[str]) -> None:
    """Remove the servers that have no position, or are down."""
    drop_unlocated_servers(file, defaults_applied)
    is_down = read_down_mask(file)
    if is_down is None or not is_down.any():
        return
    if is_down.all():
        raise TableError(f"{file.sheet.path}: the status of every server is down")
    file.keep_rows(~is_down)
    defaults_applied.append(f"{format_count(is_down.sum(), 'server')} with the status down skipped")


def collect_sites(log: ColumnFile, defaults_applied: list[str]) -> tuple[ColumnFile, list[str]]:
    """Return a servers file with the log's distinct positions, and those as ids: (48.21 16.37)."""
    axes = log.list_axis_columns()
    first, second = (log.read_quantities(axis, -MAX_VALUE).values for axis in axes)
    _, rows = np.unique(first + 1j * second, return_index=True)
    if len(rows) > MAX_SERVERS:
        raise TableError(
            f"{log.sheet.path} has {len(rows):,} distinct positions, and the limit is "
            f"{MAX_SERVERS:,} servers; give the servers with --servers"
        )
    columns = [log.get_cells(axis).select_rows(rows) for axis in axes]
    titled_columns = [
        replace(cells, title=f"{axis.name} ({axis.unit})" if axis.unit else axis.name)
        for cells, axis in zip(columns, axes, strict=True)
    ]
    options = log.options._replace(mapping={}, decimal=log.get_decimal_mark(axes[0]))
    file = ColumnFile(replace(log.sheet, columns=titled_columns), "server", options)
    if axes[0].name == DEGREE_AXES[0]:
        columns.reverse()
    defaults_applied.append("each distinct position is a server")
    return file, ("(" + columns[0].texts + " " + columns[1].texts + ")").tolist()
