"""Infers what a column means from its title."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from eua_gym.core.instance import STANDARD_RESOURCES
from eua_gym.io.units import CORES, CORES_PER_UNIT, SECONDS_PER_UNIT, UNIT_SUFFIX

IGNORE = "ignore"
GEOMETRY = ("x", "y", "latitude", "longitude", "radius")
NUMERIC_NAMES = ("cost", *GEOMETRY, *STANDARD_RESOURCES)
KNOWN_NAMES = ("id", *NUMERIC_NAMES)
PRIORITY = "priority"
MAX_DISTANCE = "max distance"
STATUS = "status"
# They are neither ids nor resources, even in a file from which they are not read.
PLANNING_NAMES = (PRIORITY, MAX_DISTANCE, STATUS)
ENTITY_NAMES = {
    "server": ("server", "site", "cell", "node", "host", "hostname", "station", "tower"),
    "user": ("user", "client", "device", "ue", "customer", "subscriber", "username"),
}
MAX_TITLE_LENGTH = 200  # Longer titles are truncated, which bounds the time of the searches.

_ALIASES = {
    "lon": "longitude",
    "lng": "longitude",
    "long": "longitude",
    "lat": "latitude",
    "easting": "x",
    "northing": "y",
    "vehicle x": "x",  # SUMO's xml2csv
    "vehicle y": "y",
    "timestep time": "time seconds",
    "millicores": CORES,
    "ram": "memory",
    "mem": "memory",
    "disk": "storage",
    "bw": "bandwidth",
    "prio": PRIORITY,
    "priority level": PRIORITY,
    "max dist": MAX_DISTANCE,
    "maximum distance": MAX_DISTANCE,
    "operational status": STATUS,
}
_QUALIFIERS = {"user", "server", "site", "demand", "capacity", "coverage", "required", "requested"}
_COST_WORDS = {"cost", "costs", "price", "rent"}
_RATE_NAME = re.compile("(hourly|daily|weekly|monthly|yearly|annual) (rate|fee)")
_COUNT_STEM = re.compile(r"(n|num|number|total|max)([ _]of)?", re.IGNORECASE)
_BRACKETED_UNIT = re.compile(r"[(\[](.*)[)\]]")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")
_WORD = re.compile(r"[^\W_]+")
_RESOURCE_UNIT_PATTERN = re.compile(r"^[kmgt]i?b|cores|hz|flops")
RADIUS_PATTERN = re.compile(r"radius|range|reach|coverage|diameter|\bdist|^(r|rad)$")
LIMIT_PATTERN = re.compile(
    r"cpu|gpu|tpu|core|processor|thread|compute|flops|mips|\bv?ram\b|\bmem|disk|ssd|hdd|storage|"
    r"bandwidth|\bbw\b|throughput|uplink|downlink|rate\b|iops|capacit|demand|limit|quota|\bmax|"
    r"\bslots?\b|\bcap\b|load\b|connections|sessions|\busers\b|requests"
)
# Beside the standard ones, the names that are a resource if both files have them.
_RESOURCE_NAME = re.compile(
    r"(n |num |number of |total |max )?"
    r"(v?cpus?|v?gpus?|tpus?|npus?|fpgas?|(cpu )?cores?|threads|compute|mips|[mgt]?flops|"
    r"vram|gpu (memory|mem|ram)|ssd|hdd|(disk )?iops|"
    r"(uplink|downlink|upload|download)( bandwidth)?|throughput|connections|sessions)( count)?"
)
_STANDARD_RESOURCE_PATTERNS = {
    "memory": re.compile(r"\bram\b|\bmem"),
    "storage": re.compile("disk|ssd|hdd|storage"),
    "bandwidth": re.compile(r"bandwidth|\bbw\b|throughput|link|rate\b"),
    "cpu": re.compile("cpu|core|processor|thread|compute|mips"),
}
DESCRIPTIVE_PATTERN = re.compile(
    r"\b(id|no|nr|number|index|code|post ?code|postal|zip(code)?|plz|altitude|alt|elevation|"
    r"height|z|floor|year|month|day|date|time(stamp)?|created|updated|region|zone|district|area|"
    r"city|country|group|type|priority|version|phone|port|mcc|mnc|accuracy|precision|azimuth)\b"
)


@dataclass(frozen=True)
class Column:
    position: int
    title: str
    words: tuple[str, ...]
    name: str  # The title's words without qualifiers and unit, or the name that they alias.
    unit: str
    is_mapped: bool = False  # Whether the option `columns` gave the name.

    def has_cost_word(self) -> bool:
        return not _COST_WORDS.isdisjoint(self.words) or bool(_RATE_NAME.fullmatch(self.name))

    def has_radius_word(self) -> bool:
        return bool(RADIUS_PATTERN.search(" ".join(self.words)))

    def is_entity_name(self) -> bool:
        """Return whether the title names a kind of server or user, or is a row number's "#"."""
        return any(self.name in names for names in ENTITY_NAMES.values()) or self.title == "#"

    def suggests_limit(self) -> bool:
        """Return whether the title's words or unit are those of a capacity or a demand."""
        text = " ".join(self.words)
        if self.has_cost_word() or self.has_radius_word() or re.search(r"score|\bid$", text):
            return False
        return bool(_RESOURCE_UNIT_PATTERN.search(self.unit.lower()) or LIMIT_PATTERN.search(text))

    def find_time_unit(self) -> str | None:
        """Return the key of SECONDS_PER_UNIT that the title states, "slots", or None."""
        for word in [*self.unit.lower().split(), *self.name.split()[-1:]]:
            if word in ("slot", "slots"):
                return "slots"
            if word in SECONDS_PER_UNIT:
                return word
        return parse_title(self.position, self.title).find_time_unit() if self.is_mapped else None

    def has_resource_name(self) -> bool:
        return bool(_RESOURCE_NAME.fullmatch(self.name))

    def may_be_resource(self) -> bool:
        """Return whether the name is neither one with a fixed meaning nor plainly descriptive."""
        name = self.name
        if name in KNOWN_NAMES or name in PLANNING_NAMES:
            return False
        if self.has_cost_word() or RADIUS_PATTERN.search(name):
            return False
        if self.is_mapped or LIMIT_PATTERN.search(name):
            return True
        return not (DESCRIPTIVE_PATTERN.search(name) or self.is_entity_name())

    def guess_standard_resource(self) -> str | None:
        """Return the standard resource that the title resembles, for an error's advice."""
        patterns = _STANDARD_RESOURCE_PATTERNS.items()
        return next((name for name, pattern in patterns if pattern.search(self.name)), None)


def _split_unit(title: str) -> tuple[str, str]:
    """Return the title without its unit, and the unit or ""."""
    if bracket := _BRACKETED_UNIT.search(title):
        return title.replace(bracket[0], " "), bracket[1].strip()
    if suffix := UNIT_SUFFIX.search(title):
        stem = title[: suffix.start()]
        if stem and stem.lower() not in _QUALIFIERS and not _COUNT_STEM.fullmatch(stem):
            return stem, suffix["unit"]
    return title, ""


def parse_title(position: int, title: str) -> Column:
    """Split a header cell: "Radius (km)" and "radius_km" both have name radius and unit km."""
    text, unit = _split_unit(title)
    words = _WORD.findall(_CAMEL_CASE_BOUNDARY.sub(" ", text).lower())
    name_words = [word for word in words if word not in _QUALIFIERS] or words
    name = " ".join(name_words).replace("band width", "bandwidth")
    if not unit and name.endswith(CORES) and name in CORES_PER_UNIT:
        unit = name
    return Column(position, title, tuple(words), _ALIASES.get(name, name), unit)


def map_columns(header: Sequence[str], mapping: Mapping[str, str]) -> list[Column]:
    """Parse the non-empty titles of header. mapping overrides names by lowercase title."""
    columns = []
    for position, title in enumerate(header):
        if not title:
            continue
        column = parse_title(position, title[:MAX_TITLE_LENGTH])
        if target := mapping.get(title.lower()):
            mapped = parse_title(position, target)
            unit = mapped.unit or column.unit
            column = replace(mapped, title=title, unit=unit, is_mapped=True)
        columns.append(column)
    return columns
