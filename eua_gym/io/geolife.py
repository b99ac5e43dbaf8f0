"""Reads a directory of Geolife's .plt files as one GPS log."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgegym.progress import show_progress
from eua_gym.io.containers import check_size, make_row_limit_error
from eua_gym.io.headers import GEOLIFE_HEADER, LayoutFinder, read_sheet
from eua_gym.io.sheets import TEXT, Cells, Sheet, TableError

TRAJECTORY_DIRECTORY = "trajectory"


def read_geolife_directory(directory: Path, max_rows: int) -> Sheet:
    """Return the rows of all .plt files below directory, with a further column "user id"."""
    paths = sorted(directory.rglob("*.plt", case_sensitive=False))
    if not paths:
        raise TableError(f"{directory} is a directory without Geolife's .plt files")
    check_size(directory, sum(path.stat().st_size for path in paths))
    sheets = []
    row_count = 0
    with show_progress(f"Reading {directory.name}") as report_progress:
        for index, path in enumerate(paths):
            layout = LayoutFinder(path, max_rows).apply_header(GEOLIFE_HEADER)
            if layout is None:
                raise TableError(f"{path} has no row with Geolife's {len(GEOLIFE_HEADER)} cells")
            sheets.append(read_sheet(path, layout, max_rows))
            row_count += sheets[-1].row_count
            if row_count > max_rows:
                raise make_row_limit_error(directory, max_rows)
            report_progress(index / len(paths))

    file_indices = np.repeat(np.arange(len(paths)), [sheet.row_count for sheet in sheets])
    id_cells = Cells(
        path=directory,
        title="user id",
        row_numbers=np.concatenate([sheet.columns[0].row_numbers for sheet in sheets]),
        texts=np.array([_get_user_id(path) for path in paths], TEXT)[file_indices],
        is_number=np.zeros(row_count, bool),
        row_paths=np.array(paths, object)[file_indices],
    )
    columns = []
    for position, title in enumerate(GEOLIFE_HEADER):
        texts = np.concatenate([sheet.columns[position].texts for sheet in sheets])
        columns.append(replace(id_cells, title=title, texts=texts))
    return Sheet(directory, 0, ",", [*columns, id_cells])


def _get_user_id(path: Path) -> str:
    """Geolife keeps a user's files in ID/Trajectory. Any other file is a user of its own."""
    parent = path.resolve().parent
    return parent.parent.name if parent.name.lower() == TRAJECTORY_DIRECTORY else path.stem
