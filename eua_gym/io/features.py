"""Reads the columns that user_features and server_features name."""

from collections.abc import Mapping, Sequence

import numpy as np

from edgegym.validation import MAX_VALUE
from eua_gym.io.columns import ColumnFile
from eua_gym.io.sheets import TableError
from eua_gym.io.titles import Column

type FeatureTitles = str | Sequence[str] | None


def select_features(files: Mapping[str, ColumnFile], role: str, titles: FeatureTitles) -> None:
    """Set the feature_columns of role's file. Call it before reading values."""
    if titles is None:
        return
    option = f"--{role}-features"
    title_list = [titles] if isinstance(titles, str) else list(titles)
    if not all(isinstance(title, str) for title in title_list):
        raise ValueError(f"{role}_features must be column titles, got {titles!r:.80}")
    if not title_list:
        return
    if role not in files:
        raise ValueError(f"{option} names columns, but no {role}s file is given")
    file = files[role]
    file.feature_columns = [_find_feature_column(file, title, option) for title in title_list]
    file.register_numeric_columns(file.feature_columns)


def _find_feature_column(file: ColumnFile, title: str, option: str) -> Column:
    matches = [column for column in file.columns if column.title.lower() == title.strip().lower()]
    if not matches:
        titles = ", ".join(repr(column.title) for column in file.columns)
        raise TableError(
            f"{file.sheet.path}, row {file.sheet.header_row or 1}, column {title!r}: {option} "
            f"names this column, but the file has only {titles}"
        )
    if len(matches) > 1:
        problem = f"{option} names this title, which several columns have"
        raise file.make_header_error(problem, matches[1])
    return matches[0]


def read_features(file: ColumnFile | None) -> np.ndarray | None:
    """Return the (n_rows, n_features) values of file's feature_columns, or None if it has none."""
    if file is None or not file.feature_columns:
        return None
    columns = [file.read_values(column, -MAX_VALUE) for column in file.feature_columns]
    return np.column_stack(columns)
