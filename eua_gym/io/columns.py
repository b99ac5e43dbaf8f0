"""One file of servers or users: finds its columns by meaning, and reads their values."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from edgegym.validation import MAX_VALUE
from eua_gym.io.sheets import Sheet, TableError, read_sheet
from eua_gym.io.titles import (
    DESCRIPTIVE_PATTERN,
    IGNORE,
    KNOWN_NAMES,
    LIMIT_PATTERN,
    MAX_DISTANCE,
    NUMERIC_NAMES,
    PLANNING_NAMES,
    RADIUS_PATTERN,
    Column,
    map_columns,
)
from eua_gym.io.units import DEGREE_UNITS, METERS_PER_UNIT

DEGREE_AXES = ("longitude", "latitude")
PLANE_AXES = ("x", "y")
MAX_DEGREES = {"longitude": 180, "latitude": 90}
_RADIUS_SYNONYMS = ("range", "cell range", "cell radius", "coverage")
_TOTAL_LABELS = ("total", "totals", "grand total", "sum")
# By role, the first words of titles that describe the other role, such as "server_latitude".
_FOREIGN_PREFIXES = {"user": ("server", "site"), "server": ("user",)}


class ColumnFile:
    """A sheet of servers or users, whose columns are read on request."""

    def __init__(
        self, sheet: Sheet, role: str, mapping: Mapping[str, str], decimal: str | None
    ) -> None:
        self.sheet = sheet
        self.role = role
        self.columns = map_columns(sheet.header, mapping)
        self.own_columns = [column for column in self.columns if self._is_own_column(column)]
        self.mapped_names = {
            column.name
            for column in self.columns
            if column.title.lower() in mapping and column.name != IGNORE
        }
        self.read_positions: set[int] = set()
        self._decimal_mark = decimal  # If it is None, the first read_values detects it.
        self._registered_positions: list[int] = []
        self._check_last_row()

    def _is_own_column(self, column: Column) -> bool:
        is_foreign = bool(column.words) and column.words[0] in _FOREIGN_PREFIXES[self.role]
        return column.name != IGNORE and not is_foreign

    def _check_last_row(self) -> None:
        for position, cell in enumerate(self.sheet.rows[-1]):
            if str(cell).strip(" :").lower() in _TOTAL_LABELS:
                problem = f"this looks like a row of totals, not a {self.role}"
                raise self.sheet.make_error(problem, position, -1)

    @classmethod
    def read(
        cls, path: Path, role: str, max_rows: int, mapping: Mapping[str, str], decimal: str | None
    ) -> ColumnFile:
        """Open a file whose rows have the role "server" or "user"."""

        def is_header(titles: list[str]) -> bool:
            names = {column.name for column in map_columns(titles, mapping)}
            return names.issuperset(DEGREE_AXES) or names.issuperset(PLANE_AXES)

        sheet = read_sheet(path, is_header, "latitude and longitude, or x and y", max_rows)
        return cls(sheet, role, mapping, decimal)

    def find_column(self, name: str) -> Column | None:
        """Return the column that means name, or None. Raise TableError if several do."""
        matches = [column for column in self.own_columns if column.name == name]
        if not matches and name == "radius":
            unread = self.list_unread_numeric_columns()
            matches = [column for column in unread if column.name in _RADIUS_SYNONYMS]
        if not matches and name == "cost":
            matches = [column for column in self.own_columns if column.has_cost_word()]
        if len(matches) > 1:
            problem = f"{matches[0].title!r} also means {name}; keep one of the two"
            raise self.make_mapping_error(problem, matches[1], "NAME")
        return matches[0] if matches else None

    def has_columns(self, *names: str) -> bool:
        return all(map(self.find_column, names))

    def make_mapping_error(self, problem: str, column: Column, name: str) -> TableError:
        title = column.title
        return self.sheet.make_error(
            f"{problem}. Map it with --column '{title}={name}', or skip it with --column "
            f"'{title}={IGNORE}' (in Python: read_tables(..., columns={{{title!r}: ...}}))",
            column.position,
        )

    def list_unread_columns(self) -> list[Column]:
        return [column for column in self.own_columns if column.position not in self.read_positions]

    def list_unread_numeric_columns(self) -> list[Column]:
        unread = self.list_unread_columns()
        return [column for column in unread if self.sheet.is_numeric(column.position)]

    def list_custom_resource_names(self) -> list[str]:
        """Return the names of unknown numeric columns that are not plainly descriptive."""
        unread = self.list_unread_numeric_columns()
        return [column.name for column in unread if self._may_be_custom_resource(column)]

    def _may_be_custom_resource(self, column: Column) -> bool:
        name = column.name
        if name in KNOWN_NAMES or name in PLANNING_NAMES:
            return False
        if column.has_cost_word() or RADIUS_PATTERN.search(name):
            return False
        if name in self.mapped_names or LIMIT_PATTERN.search(name):
            return True
        return not (DESCRIPTIVE_PATTERN.search(name) or column.is_entity_name())

    def register_numeric_columns(self, columns: Iterable[Column]) -> None:
        """Include columns in the detection of the decimal mark. Call it before read_values."""
        self._registered_positions += [column.position for column in columns]

    def _detect_decimal_mark(self, first_column: Column) -> str:
        """Infer the mark from first_column and the other columns that may be read as numbers."""
        custom_names = self.list_custom_resource_names()
        unread = self.list_unread_numeric_columns()
        degrees = [column.position for column in self.columns if column.name in DEGREE_AXES]
        known = [column.position for column in self.own_columns if column.name in NUMERIC_NAMES]
        limits = [column.position for column in unread if column.suggests_limit()]
        custom = [column.position for column in self.own_columns if column.name in custom_names]
        registered = self._registered_positions
        positions = [*degrees, *known, first_column.position, *limits, *custom, *registered]
        return self.sheet.detect_decimal_mark(positions, degrees)

    def read_values(
        self, column: Column, min_value: float = 0, allow_empty: bool = False
    ) -> np.ndarray:
        """Return a column's (n_rows,) values, each at least min_value, or NaN if allow_empty."""
        if self._decimal_mark is None:
            self._decimal_mark = self._detect_decimal_mark(column)
        self.read_positions.add(column.position)
        values = self.sheet.parse_numbers(column.position, self._decimal_mark, allow_empty)
        problem = f"the value must be from {min_value:g} to {MAX_VALUE:g}"
        self.sheet.check_rows((values < min_value) | (values > MAX_VALUE), column.position, problem)
        return values

    def read_length(
        self, column: Column, min_value: float = 0, allow_empty: bool = False
    ) -> np.ndarray:
        """Return read_values in meters."""
        if (factor := METERS_PER_UNIT.get(column.unit.lower())) is None:
            problem = f"the unit must be m, km, mi or ft, got {column.unit!r}"
            if column.unit.lower() in DEGREE_UNITS and column.name not in ("radius", MAX_DISTANCE):
                problem += "; for degrees use --coordinates degrees"
            raise self.sheet.make_error(problem, column.position)
        return self.read_values(column, min_value, allow_empty) * factor

    def _read_degrees(self, column: Column, axis: str) -> np.ndarray:
        """Return a column's (n_rows,) values, checked as axis, which is one of DEGREE_AXES."""
        unit = column.unit.lower()
        if unit.startswith("rad") or (unit and unit in METERS_PER_UNIT):
            problem = f"the unit must be degrees, got {column.unit!r}"
            raise self.sheet.make_error(problem, column.position)
        degrees = self.read_values(column, -MAX_VALUE)
        limit = MAX_DEGREES[axis]
        problem = f"{axis} must be in [-{limit}, {limit}] (are the coordinates swapped?)"
        self.sheet.check_rows(abs(degrees) > limit, column.position, problem)
        return degrees

    def read_points(self, names: tuple[str, str], in_degrees: bool) -> np.ndarray:
        """Return (n_rows, 2) longitude and latitude, or x and y in meters."""
        coordinates = []
        for name, axis in zip(names, DEGREE_AXES, strict=True):
            column = self.find_column(name)
            assert column is not None
            if in_degrees:
                coordinates.append(self._read_degrees(column, axis))
            else:
                coordinates.append(self.read_length(column, -MAX_VALUE))
        return np.column_stack(coordinates)

    def check_unread_columns(self, is_radius_defaulted: bool) -> None:
        """Raise if an unread numeric column may hold a limit, or the radius that was defaulted."""
        for column in self.list_unread_numeric_columns():
            if is_radius_defaulted and column.has_radius_word():
                problem = "this column may be the radius, and the file has no radius column"
                raise self.make_mapping_error(problem, column, "radius")
            is_mapped_resource = (
                column.name in self.mapped_names and column.name not in PLANNING_NAMES
            )
            if column.suggests_limit() or is_mapped_resource:
                problem = "this column may be a resource, and only one of the files has it"
                raise self.make_mapping_error(problem, column, "RESOURCE")

    def list_unread_titles(self) -> list[str]:
        """Return the titles of all unread columns, including ignored ones."""
        return [
            column.title for column in self.columns if column.position not in self.read_positions
        ]
