"""One file of servers or users: the meaning of its columns, and their values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgegym.validation import MAX_VALUE
from eua_gym.core.instance import STANDARD_RESOURCES
from eua_gym.io.sheets import Sheet, TableError, read_sheet
from eua_gym.io.units import DEGREE_UNITS, METERS_PER_UNIT, UNIT_SUFFIX

IGNORE = "ignore"
GEOMETRY = ("x", "y", "latitude", "longitude", "radius")
KNOWN_NAMES = ("id", "cost", *GEOMETRY, *STANDARD_RESOURCES)
_ALIASES = {
    **dict.fromkeys(("lon", "lng", "long"), "longitude"),
    **dict.fromkeys(("ram", "mem"), "memory"),
    **{"lat": "latitude", "disk": "storage", "bw": "bandwidth", "easting": "x", "northing": "y"},
}
_QUALIFIERS = {"user", "server", "site", "demand", "capacity", "coverage", "required", "requested"}
_ENTITIES = {
    "server": ("server", "site", "cell", "node", "host", "hostname", "station", "tower"),
    "user": ("user", "client", "device", "ue", "customer", "subscriber", "username"),
}
_ID_WORDS = {"id", "uid", "uuid", "identifier", "name", "label", "key", "code", "no", "nr", "index"}
_COST_WORDS = {"cost", "costs", "price", "rent"}
_RADIUS_PATTERN = re.compile(r"radius|range|reach|coverage|diameter|\bdist|^(r|rad)$")
_LIMIT_PATTERN = re.compile(
    r"cpu|gpu|tpu|core|processor|thread|compute|flops|mips|\bv?ram\b|\bmem|disk|ssd|hdd|storage|"
    r"bandwidth|\bbw\b|throughput|uplink|downlink|rate\b|iops|capacit|demand|limit|quota|\bmax|"
    r"\bslots?\b|\bcap\b|load\b|connections|sessions|\busers\b|requests"
)
_DESCRIPTIVE_PATTERN = re.compile(
    r"\b(id|no|nr|number|index|code|post ?code|postal|zip(code)?|plz|altitude|alt|elevation|"
    r"height|z|floor|year|month|day|date|time(stamp)?|created|updated|region|zone|district|area|"
    r"city|country|group|type|priority|version|phone|port|mcc|mnc|accuracy|precision|azimuth)\b"
)


@dataclass(frozen=True)
class Column:
    position: int
    title: str
    words: tuple[str, ...]
    name: str  # One of KNOWN_NAMES, or else the title's words without qualifiers and unit.
    unit: str


def parse_title(position: int, title: str) -> Column:
    """Split a header cell: "Radius (km)" and "radius_km" both have name radius and unit km."""
    text, unit = title, ""
    if bracket := re.search(r"[(\[](.*)[)\]]", title):
        text, unit = title.replace(bracket[0], " "), bracket[1].strip()
    elif suffix := UNIT_SUFFIX.search(title):
        stem = title[: suffix.start()]
        if stem.lower() not in ("", *_QUALIFIERS):
            text, unit = stem, suffix["unit"]
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text).lower())
    name = " ".join([word for word in words if word not in _QUALIFIERS] or words)
    name = name.replace("band width", "bandwidth")
    return Column(position, title, tuple(words), _ALIASES.get(name, name), unit)


def map_columns(header: list[str], mapping: Mapping[str, str]) -> list[Column]:
    """Parse the non-empty titles of header. mapping overrides names by lowercase title."""
    columns = []
    for position, title in enumerate(header):
        column = parse_title(position, title[:200])
        if target := mapping.get(title.lower()):
            mapped = parse_title(position, target)
            column = Column(position, title, mapped.words, mapped.name, mapped.unit or column.unit)
        if title:
            columns.append(column)
    return columns


class ColumnFile:
    """A sheet of servers or users, whose columns are read on request."""

    def __init__(self, sheet: Sheet, role: str, mapping: Mapping[str, str], decimal: str | None):
        self.sheet, self.role, self.decimal = sheet, role, decimal
        self.columns = map_columns(sheet.header, mapping)
        self.mapped_names = {c.name for c in self.columns if c.title.lower() in mapping} - {IGNORE}
        self.read_positions: set[int] = set()
        self._mark: str | None = None
        for position, cell in enumerate(sheet.rows[-1]):
            if str(cell).strip(" :").lower() in ("total", "totals", "grand total", "sum"):
                raise sheet.make_error(
                    f"this looks like a row of totals, not a {role}", position, -1
                )
        foreign = ("server", "site") if role == "user" else ("user",)
        self.own_columns = [
            column
            for column in self.columns
            if column.name != IGNORE and not set(column.words[:1]) & set(foreign)
        ]

    @classmethod
    def read(
        cls, path: Path, role: str, max_rows: int, mapping: Mapping[str, str], decimal: str | None
    ) -> ColumnFile:
        """Open a file whose rows have the role "server" or "user"."""

        def is_header(titles: list[str]) -> bool:
            names = {column.name for column in map_columns(titles, mapping)}
            return {"latitude", "longitude"} <= names or {"x", "y"} <= names

        sheet = read_sheet(path, is_header, "latitude and longitude, or x and y", max_rows)
        return cls(sheet, role, mapping, decimal)

    def find_column(self, name: str) -> Column | None:
        matches = [column for column in self.own_columns if column.name == name]
        if not matches and name == "radius":
            names = ("range", "cell range", "cell radius", "coverage")
            matches = [c for c in self.list_unread_numeric() if c.name in names]
        if not matches and name == "cost":
            matches = [c for c in self.own_columns if _COST_WORDS & set(c.words)]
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

    def list_unread_numeric(self) -> list[Column]:
        unread = (c for c in self.own_columns if c.position not in self.read_positions)
        return [column for column in unread if self.sheet.is_numeric(column.position)]

    def list_custom_resource_names(self) -> list[str]:
        """Return the names of unknown numeric columns that are not plainly descriptive."""
        return [
            column.name
            for column in self.list_unread_numeric()
            if column.name not in KNOWN_NAMES
            and not _COST_WORDS & set(column.words)
            and (
                column.name in self.mapped_names
                or _LIMIT_PATTERN.search(column.name)
                or not (_DESCRIPTIVE_PATTERN.search(column.name) or _is_entity(column))
            )
            and not _RADIUS_PATTERN.search(column.name)
        ]

    def read_values(self, column: Column, min_value: float = 0) -> np.ndarray:
        """Return a column's (n_rows,) values, each at least min_value."""
        if self.decimal is None and self._mark is None:
            degrees = [c.position for c in self.columns if c.name in ("latitude", "longitude")]
            known = [c.position for c in self.own_columns if c.name in KNOWN_NAMES[1:]]
            others = [c.position for c in self.list_unread_numeric() if _suggests_limit(c)]
            custom = self.list_custom_resource_names()
            others += [c.position for c in self.own_columns if c.name in custom]
            positions = [*degrees, *known, column.position, *others]
            self._mark = self.sheet.detect_decimal_mark(positions, degrees)
        mark = str(self.decimal or self._mark)
        self.read_positions.add(column.position)
        values = self.sheet.parse_numbers(column.position, mark)
        problem = f"the value must be from {min_value:g} to {MAX_VALUE:g}"
        self.sheet.check_rows((values < min_value) | (values > MAX_VALUE), column.position, problem)
        return values

    def read_length(self, column: Column, min_value: float = 0) -> np.ndarray:
        """Return a column's (n_rows,) values in meters."""
        if (factor := METERS_PER_UNIT.get(column.unit.lower())) is None:
            problem = f"the unit must be m, km, mi or ft, got {column.unit!r}"
            if column.unit.lower() in DEGREE_UNITS and column.name != "radius":
                problem += "; for degrees use --coordinates degrees"
            raise self.sheet.make_error(problem, column.position)
        return self.read_values(column, min_value) * factor

    def read_points(self, names: tuple[str, str], in_degrees: bool) -> np.ndarray:
        """Return (n_rows, 2) longitude and latitude, or x and y in meters."""
        axes = []
        for name, axis, limit in zip(names, ("longitude", "latitude"), (180, 90), strict=True):
            column = self.find_column(name)
            assert column is not None
            if not in_degrees:
                axes.append(self.read_length(column, -MAX_VALUE))
                continue
            unit = column.unit.lower()
            if unit.startswith("rad") or (unit and unit in METERS_PER_UNIT):
                problem = f"the unit must be degrees, got {column.unit!r}"
                raise self.sheet.make_error(problem, column.position)
            axes.append(self.read_values(column, -MAX_VALUE))
            problem = f"{axis} must be in [-{limit}, {limit}] (are the coordinates swapped?)"
            self.sheet.check_rows(abs(axes[-1]) > limit, column.position, problem)
        return np.column_stack(axes)

    def read_ids(self) -> tuple[list[str], str | None]:
        """Return the ids, and the title of their column if that was inferred from its values."""
        sheet, entities = self.sheet, _ENTITIES[self.role]
        titles = [title.lower() for title in sheet.header]
        if not self.find_column("id") and titles[:5] == ["radio", "mcc", "net", "area", "cell"]:
            # OpenCelliD's cell numbers are unique only within a network's area.
            cells = [str(cell).strip() for cell in sheet.get_cells(4)]
            if len(set(cells)) < len(cells):
                self.read_positions.update(range(5))
                rows = [["-".join(str(cell).strip() for cell in row[:5])] for row in sheet.rows]
                return replace(sheet, rows=rows).parse_ids(0), None
        unread = [c for c in self.own_columns if c.position not in self.read_positions]
        unread = [column for column in unread if column.name not in KNOWN_NAMES]
        exact = self.find_column("id") or next((c for c in unread if c.name == self.role), None)
        if exact:
            self.read_positions.add(exact.position)
            return sheet.parse_ids(exact.position), None

        def get_rank(column: Column) -> int:
            """Return 0 to 3 for a possible id column, the likeliest first, or else 4."""
            is_id = bool(_ID_WORDS & set(column.words) or column.name.endswith("id"))
            is_id |= column.title == "#"
            if column.name.replace(" ", "").removesuffix("id") in entities:
                return 0
            if is_id and not re.search("post|zip", column.name):
                return 1
            if not sheet.is_numeric(column.position):
                return 2
            return 3 if column.position == 0 and not _DESCRIPTIVE_PATTERN.search(column.name) else 4

        for column in sorted(unread, key=get_rank):
            cells = [str(cell).strip() for cell in sheet.get_cells(column.position)]
            if get_rank(column) < 4 and all(cells) and len(set(cells)) == len(cells):
                self.read_positions.add(column.position)
                return cells, column.title if get_rank(column) > 0 else None
        return [str(index) for index in range(len(sheet.rows))], None

    def check_unread_columns(self, is_radius_defaulted: bool) -> None:
        """Raise if an unread numeric column may hold a limit, or the radius that was defaulted."""
        for column in self.list_unread_numeric():
            if is_radius_defaulted and _RADIUS_PATTERN.search(" ".join(column.words)):
                problem = "this column may be the radius, and the file has no radius column"
                raise self.make_mapping_error(problem, column, "radius")
            if _suggests_limit(column) or column.name in self.mapped_names:
                problem = "this column may be a resource, and only one of the files has it"
                raise self.make_mapping_error(problem, column, "RESOURCE")

    def list_unread_titles(self) -> list[str]:
        return [c.title for c in self.columns if c.position not in self.read_positions]


def _is_entity(column: Column) -> bool:
    return any(column.name in names for names in _ENTITIES.values()) or column.title == "#"


def _suggests_limit(column: Column) -> bool:
    text = " ".join(column.words)
    if _COST_WORDS & set(column.words) or _RADIUS_PATTERN.search(text) or "score" in text:
        return False
    has_resource_unit = bool(re.search(r"^[kmgt]i?b|cores|hz|flops", column.unit.lower()))
    return has_resource_unit or bool(_LIMIT_PATTERN.search(text))
