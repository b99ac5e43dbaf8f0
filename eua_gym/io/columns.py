"""One file of servers or users: finds its columns by meaning, and reads their values."""

import shlex
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edgegym.validation import MAX_VALUE
from eua_gym.io import numerals, positions
from eua_gym.io.positions import DEGREE_AXES, PLANE_AXES
from eua_gym.io.sheets import Cells, Sheet, TableError
from eua_gym.io.titles import IGNORE, MAX_DISTANCE, NUMERIC_NAMES, Column, map_columns
from eua_gym.io.units import DEGREE_UNITS, METERS_PER_UNIT

MAX_DEGREES = {"longitude": 180, "latitude": 90}
# A position of 0, 0 is a missing one, unless another position is within this many degrees of it.
ZERO_POSITION_MARGIN = 1
_RADIUS_SYNONYMS = ("range", "cell range", "cell radius", "coverage")
_TOTAL_LABELS = ("total", "totals", "grand total", "sum")
# By role, the first words of titles that describe the other role, such as "server_latitude".
_FOREIGN_PREFIXES = {"user": ("server", "site"), "server": ("user",)}


class ColumnOptions(NamedTuple):
    """The options of read_tables for one file."""

    label: str  # The name by which --column selects the file.
    mapping: Mapping[str, str]  # Meanings by lowercase title.
    decimal: str | None
    coordinates: str | None
    other_titles: Container[str]  # The lowercase titles of the command's other file.


class ColumnFile:
    """A sheet of servers or users, whose columns are read on request."""

    def __init__(self, sheet: Sheet, role: str, options: ColumnOptions) -> None:
        self.sheet = sheet
        self.role = role
        self.options = options
        self.columns = map_columns(sheet.header, options.mapping)
        self.own_columns = [column for column in self.columns if self._is_own_column(column)]
        self.feature_columns: list[Column] = []
        self.read_positions: set[int] = set()
        self.row_indices = np.arange(sheet.row_count)  # Of the rows that keep_rows has left.
        self.split_axes: tuple[str, str] | None = None  # Of a position in one column.
        self._decimal_mark = options.decimal  # If it is None, the first read detects it.
        self._registered_positions: list[int] = []
        self._check_last_row()
        if not self.has_columns(*DEGREE_AXES) and not self.has_columns(*PLANE_AXES):
            self._split_position_column()

    def _is_own_column(self, column: Column) -> bool:
        is_foreign = bool(column.words) and column.words[0] in _FOREIGN_PREFIXES[self.role]
        return column.name != IGNORE and not is_foreign

    def _check_last_row(self) -> None:
        for cells in self.sheet.columns:
            if cells.texts[-1].strip(" :").lower() in _TOTAL_LABELS:
                raise cells.make_error(f"this looks like a row of totals, not a {self.role}", -1)

    def _split_position_column(self) -> None:
        """Append a column for each axis of the column that holds both."""
        titled = list(filter(positions.has_position_title, self.own_columns))
        if not titled:
            names = (*DEGREE_AXES, *PLANE_AXES)
            foreign = next(
                column
                for column in self.columns
                if column.name in names or positions.has_position_title(column)
                if column not in self.own_columns
            )
            problem = f"the file has no position of a {self.role}, apart from this column"
            raise self.make_mapping_error(problem, foreign, foreign.name)
        filled = [
            column for column in titled if positions.has_position_values(self.get_cells(column))
        ]
        column = self.select_column(filled or titled[:1], "position")
        assert column is not None
        cells = self.get_cells(column)
        is_user_named = column.is_mapped or self.sheet.header_row == 0
        axes = positions.select_axes(column, cells, is_user_named, self.options.coordinates)
        if axes is None:
            options = " or ".join(
                self.format_option(column, name) for name in ("lon/lat", "lat/lon")
            )
            raise cells.make_error(f"the order of the two numbers is ambiguous; pass {options}", 0)
        self.split_axes = axes
        self.read_positions.add(column.position)
        has_unit = column.unit.lower() in METERS_PER_UNIT or column.unit.lower().startswith("rad")
        unit = column.unit if has_unit else ""
        for name, axis_cells in zip(axes, positions.split_positions(cells), strict=True):
            axis = Column(
                len(self.sheet.columns), column.title, (name,), name, unit, is_mapped=True
            )
            self.sheet = replace(self.sheet, columns=[*self.sheet.columns, axis_cells])
            self.own_columns.append(axis)

    def keep_rows(self, is_kept: np.ndarray) -> None:
        """Remove the rows where is_kept (n_rows,) is false."""
        if not is_kept.all():
            self.sheet = self.sheet.select_rows(is_kept)
            self.row_indices = self.row_indices[is_kept]

    def get_cells(self, column: Column) -> Cells:
        return self.sheet.columns[column.position]

    def select_column(self, matches: Sequence[Column], name: str) -> Column | None:
        """Return the one of matches that means name, or None. A mapped one takes precedence."""
        matches = [column for column in matches if column.is_mapped] or matches
        if len(matches) > 1:
            first, second = matches[:2]
            raise self.make_header_error(
                f"{first.title!r} also means {name}. Skip one of the two, with "
                f"{self.format_option(second, IGNORE)} or {self.format_option(first, IGNORE)}",
                second,
            )
        return matches[0] if matches else None

    def find_column(self, name: str) -> Column | None:
        """Return the column that means name, or None. Raise TableError if several do."""
        matches = [column for column in self.own_columns if column.name == name]
        if not matches and name == "radius":
            unread = self.list_unread_numeric_columns()
            matches = [column for column in unread if column.name in _RADIUS_SYNONYMS]
        if not matches and name == "cost":
            matches = [column for column in self.own_columns if column.has_cost_word()]
        return self.select_column(matches, name)

    def has_columns(self, *names: str) -> bool:
        return all(map(self.find_column, names))

    def list_axis_columns(self, names: tuple[str, str] | None = None) -> list[Column]:
        """Return the columns of two axes. The default is the degrees, if the file has them."""
        names = names or (DEGREE_AXES if self.has_columns(*DEGREE_AXES) else PLANE_AXES)
        return [column for name in names if (column := self.find_column(name))]

    def _format_key(self, column: Column) -> str:
        is_shared = column.title.lower() in self.options.other_titles
        return f"{self.options.label}:{column.title}" if is_shared else column.title

    def format_option(self, column: Column, name: str) -> str:
        """Return the --column option that gives column the meaning name, in this file alone."""
        assignment = shlex.quote(f"{self._format_key(column)}={name}")
        return f"--column {assignment}" if "'" in assignment else f"--column '{assignment}'"

    def format_swap_option(self, names: tuple[str, str] | None = None) -> str:
        """Return the --column options that exchange the axes."""
        first, second = self.list_axis_columns(names)
        if self.split_axes is None or self.split_axes == PLANE_AXES:
            return (
                f"{self.format_option(first, second.name)} {self.format_option(second, first.name)}"
            )
        return self.format_option(first, "lat/lon" if self.split_axes == DEGREE_AXES else "lon/lat")

    def make_header_error(self, problem: str, column: Column) -> TableError:
        return self.sheet.make_header_error(problem, column.position)

    def make_mapping_error(self, problem: str, column: Column, name: str) -> TableError:
        key = self._format_key(column)
        return self.make_header_error(
            f"{problem}. Map it with {self.format_option(column, name)}, or skip it with "
            f"{self.format_option(column, IGNORE)} (in Python: columns={{{key!r}: {name!r}}})",
            column,
        )

    def list_unread_columns(self) -> list[Column]:
        return [column for column in self.own_columns if column.position not in self.read_positions]

    def list_unread_numeric_columns(self) -> list[Column]:
        unread = self.list_unread_columns()
        return [column for column in unread if numerals.is_numeric(self.get_cells(column))]

    def list_unread_titles(self) -> list[str]:
        """Return the titles of all unread columns, including ignored ones."""
        return [
            column.title for column in self.columns if column.position not in self.read_positions
        ]

    def register_numeric_columns(self, columns: Iterable[Column]) -> None:
        """Include columns in the detection of the decimal mark. Call it before reading values."""
        self._registered_positions += [column.position for column in columns]

    def get_decimal_mark(self, column: Column) -> str:
        """Return the mark, inferred from column and the others that may be read as numbers."""
        if self._decimal_mark is None:
            unread = self.list_unread_numeric_columns()
            degrees = [other.position for other in self.columns if other.name in DEGREE_AXES]
            known = [other.position for other in self.own_columns if other.name in NUMERIC_NAMES]
            others = [
                other.position
                for other in unread
                if other.suggests_limit() or other.has_cost_word() or other.may_be_resource()
            ]
            evidence = [*degrees, *known, column.position, *others, *self._registered_positions]
            self._decimal_mark = numerals.detect_decimal_mark(self.sheet, evidence, degrees)
        return self._decimal_mark

    def _check_values(self, column: Column, values: np.ndarray, min_value: float) -> None:
        self.read_positions.add(column.position)
        problem = f"the value must be from {min_value:g} to {MAX_VALUE:g}"
        self.get_cells(column).check_rows((values < min_value) | (values > MAX_VALUE), problem)

    def read_values(
        self, column: Column, min_value: float = 0, allow_empty: bool = False
    ) -> np.ndarray:
        """Return a column's (n_rows,) values, each at least min_value, or NaN if allow_empty."""
        mark = self.get_decimal_mark(column)
        values = numerals.parse_numbers(self.get_cells(column), mark, allow_empty)
        self._check_values(column, values, min_value)
        return values

    def read_quantities(
        self, column: Column, min_value: float = 0, allow_empty: bool = False
    ) -> numerals.Quantities:
        """Like read_values, for cells that may have a unit."""
        mark = self.get_decimal_mark(column)
        quantities = numerals.parse_quantities(self.get_cells(column), mark, allow_empty)
        self._check_values(column, quantities.values, min_value)
        return quantities

    def read_length(
        self, column: Column, min_value: float = 0, allow_empty: bool = False
    ) -> np.ndarray:
        """Return a column's (n_rows,) values in meters."""
        problem = "the unit must be m, km, mi or ft, got {!r}"
        if column.unit.lower() not in METERS_PER_UNIT:
            problem = problem.format(column.unit)
            if column.unit.lower() in DEGREE_UNITS and column.name not in ("radius", MAX_DISTANCE):
                problem += "; for degrees use --coordinates degrees"
            raise self.make_header_error(problem, column)
        values, rows_by_unit = self.read_quantities(column, min_value, allow_empty)
        for unit, rows in rows_by_unit.items():
            factor = METERS_PER_UNIT.get((unit or column.unit).lower())
            if factor is None:
                raise self.get_cells(column).make_error(problem.format(unit), rows[0])
            values[rows] *= factor
        return values

    def _read_degrees(self, column: Column, axis: str, names: tuple[str, str]) -> np.ndarray:
        """Return a column's (n_rows,) values, checked as axis, which is one of DEGREE_AXES."""
        unit = column.unit.lower()
        if unit.startswith("rad") or (unit and unit in METERS_PER_UNIT):
            raise self.make_header_error(f"the unit must be degrees, got {column.unit!r}", column)
        degrees = self.read_values(column, -MAX_VALUE)
        limit = MAX_DEGREES[axis]
        advice = f"if the coordinates are swapped, pass {self.format_swap_option(names)}"
        if abs(degrees).max() > MAX_DEGREES["longitude"]:
            advice = "if they are meters, pass --coordinates meters" if self.split_axes else ""
        problem = f"{axis} must be in [-{limit}, {limit}]"
        self.get_cells(column).check_rows(abs(degrees) > limit, problem, advice)
        return degrees

    def read_points(self, names: tuple[str, str], in_degrees: bool) -> np.ndarray:
        """Return (n_rows, 2) longitude and latitude, or x and y in meters."""
        coordinates = []
        for column, axis in zip(self.list_axis_columns(names), DEGREE_AXES, strict=True):
            if in_degrees:
                coordinates.append(self._read_degrees(column, axis, names))
            else:
                coordinates.append(self.read_length(column, -MAX_VALUE))
        return np.column_stack(coordinates)

    def find_zero_positions(self) -> np.ndarray:
        """Return the (n_rows,) mask of the rows whose position is 0, 0 degrees for lack of one."""
        has_degrees = self.has_columns(*DEGREE_AXES)
        if not has_degrees and self.options.coordinates != "degrees":
            return np.zeros(self.sheet.row_count, bool)
        points = self.read_points(DEGREE_AXES if has_degrees else PLANE_AXES, in_degrees=True)
        offsets = abs(points).max(axis=1)
        is_zero = offsets == 0
        return is_zero & (offsets[~is_zero].min(initial=np.inf) > ZERO_POSITION_MARGIN)
