"""Opens the files of one command, and gives each the `columns` and `header` that apply to it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from edgegym.validation import check_choice
from eua_gym.io.columns import ColumnFile, ColumnOptions
from eua_gym.io.geolife import read_geolife_directory
from eua_gym.io.headers import Layout, LayoutFinder, read_sheet
from eua_gym.io.positions import DEGREE_AXES, PLANE_AXES, has_position_title
from eua_gym.io.sheets import Sheet, TableError
from eua_gym.io.titles import map_columns

ANY_FILE = ""
GPS_LABEL = "gps"
type Header = str | Sequence[str] | Mapping[str, str | Sequence[str]] | None


class InputFile(NamedTuple):
    path: Path
    role: str  # "server" or "user"
    labels: tuple[str, ...]  # The names by which an option selects it. Errors use the first.
    max_rows: int

    def has_name(self, name: str) -> bool:
        names = (*self.labels, self.path.name, str(self.path))
        return name.strip().lower() in map(str.lower, names)


def open_files(
    inputs: Sequence[InputFile],
    *,
    columns: Mapping[str, str] | None,
    header: Header,
    decimal: str | None,
    coordinates: str | None,
) -> dict[str, ColumnFile]:
    """Return the files by role. read_tables documents the options."""
    check_choice("decimal", decimal, (None, ".", ","))
    check_choice("coordinates", coordinates, (None, "degrees", "meters"))
    columns = columns or {}
    headers = _split_headers(header, inputs)
    mappings = {file: _select_mapping(columns, file) for file in inputs}
    sheets = {}
    shared_header_count = 0
    for file in inputs:
        if GPS_LABEL in file.labels and file.path.is_dir():
            sheets[file] = read_geolife_directory(file.path, file.max_rows)
        else:
            layout = _find_layout(file, mappings[file], headers)
            shared_header_count += layout.header is headers.get(ANY_FILE)
            sheets[file] = read_sheet(file.path, layout, file.max_rows)
    if ANY_FILE in headers and shared_header_count != 1:
        cause = "several files lack a header" if shared_header_count else "each file has one"
        examples = " or ".join(f"--header {file.labels[0]}:TITLES" for file in inputs)
        raise ValueError(f"--header applies to one file, but {cause}; select it with {examples}")
    for key in columns:
        if not any(_has_title(key, file, sheets[file]) for file in inputs):
            raise ValueError(f"--column maps {key!r}, but no file has a column with that title")

    files = {}
    for file, sheet in sheets.items():
        other_titles = {
            title.lower()
            for other in sheets.values()
            if other is not sheet
            for title in other.header
        }
        options = ColumnOptions(file.labels[0], mappings[file], decimal, coordinates, other_titles)
        files[file.role] = ColumnFile(sheet, file.role, options)
    return files


def _select_mapping(columns: Mapping[str, str], file: InputFile) -> dict[str, str]:
    """Return the meanings by lowercase title. A key FILE:TITLE overrides a key TITLE."""
    mapping = {key.strip().lower(): name for key, name in columns.items()}
    for key, name in columns.items():
        prefix, colon, title = key.partition(":")
        if colon and file.has_name(prefix):
            mapping[title.strip().lower()] = name
    return mapping


def _has_title(key: str, file: InputFile, sheet: Sheet) -> bool:
    titles = _select_mapping({key: ""}, file)
    return any(title.lower() in titles for title in sheet.header)


def _split_headers(header: Header, inputs: Sequence[InputFile]) -> dict[str, list[str]]:
    """Return the titles by a file's first label, or by ANY_FILE."""
    if header is None:
        return {}
    headers = {}
    for name, titles in (header if isinstance(header, Mapping) else {ANY_FILE: header}).items():
        label = next((file.labels[0] for file in inputs if file.has_name(name)), ANY_FILE)
        if name and not label:
            labels = " or ".join(file.labels[0] for file in inputs)
            raise ValueError(f"--header selects the file {name!r}, which is not {labels}")
        split_titles = titles.split(",") if isinstance(titles, str) else titles
        headers[label] = [title.strip() for title in split_titles]
    return headers


def _find_layout(
    file: InputFile, mapping: Mapping[str, str], headers: Mapping[str, list[str]]
) -> Layout:
    def has_axes(titles: Sequence[str]) -> bool:
        names = {column.name for column in map_columns(titles, mapping)}
        return names.issuperset(DEGREE_AXES) or names.issuperset(PLANE_AXES)

    def has_position(titles: Sequence[str]) -> bool:
        return any(map(has_position_title, map_columns(titles, mapping)))

    finder = LayoutFinder(file.path, file.max_rows)
    label = file.labels[0]
    header = headers.get(label, headers.get(ANY_FILE))
    layout = None
    if label not in headers:
        layout = finder.find_header(has_axes, has_position)
    if layout is None and header is not None:
        layout = finder.apply_header(header)
    if layout is None and label not in headers:
        layout = finder.find_known_export()

    expected_columns = "latitude and longitude, x and y, or position"
    if layout is None and header is not None:
        raise TableError(
            f"{file.path} has no header, and no row of data with the {len(header)} cells that "
            "--header names; name every column, and write ignore for those to skip"
        )
    if layout is None:
        times = (
            "start,end,"
            if "sessions" in file.labels
            else "time,"
            if GPS_LABEL in file.labels
            else ""
        )
        example = f"id,{times}latitude,longitude"
        raise finder.make_missing_header_error(
            expected_columns,
            f". Map other titles, as in --column '{label}:TITLE=latitude'. If the file has no "
            f"header, name its columns in order, as in --header {label}:{example}",
        )
    if not has_axes(layout.header) and not has_position(layout.header):
        raise TableError(f"{file.path}: --header must name the columns {expected_columns}")
    return layout
