"""Units in column headers."""

import re
from typing import NamedTuple

METERS_PER_UNIT = {
    **dict.fromkeys(("", "m", "meter", "meters", "metre", "metres"), 1.0),
    **dict.fromkeys(("km", "kms", "kilometer", "kilometers", "kilometre", "kilometres"), 1000.0),
    **dict.fromkeys(("mi", "mile", "miles"), 1609.344),
    **dict.fromkeys(("ft", "feet"), 0.3048),
}
DEGREE_UNITS = ("deg", "degree", "degrees", "°", "dd", "decimal degrees", "wgs84", "wgs 84")
DECIMAL_BASE = 1000
BINARY_BASE = 1024
# By a prefix's first letter: kilo, mega, giga, tera and peta.
_PREFIX_EXPONENTS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4, "p": 5}
_DATA_UNIT = re.compile(
    r"(?P<prefix>kilo|mega|giga|tera|peta|[kmgtp])?(?P<binary>i)?(?P<symbol>bytes?|bits?|b)"
    r"(?P<rate>ps|[/_ ]?(?:per[_ ])?s(?:ec(?:ond)?)?)?",
    re.IGNORECASE,
)
_OTHER_UNITS = (
    "cores|millicores|mips|[kmg]?hz|[mgt]flops",  # processors
    "percent|pct|%",
    "k?w",  # power
    "rad|radians",
    "[kmgt]i",  # Kubernetes quantities
    "usd|eur|gbp",
)
_UNIT_PATTERNS = (_DATA_UNIT.pattern, *filter(None, METERS_PER_UNIT), *DEGREE_UNITS, *_OTHER_UNITS)
UNIT_SUFFIX = re.compile(
    rf"(?:[\s_,.-]+(?:in[\s_])?|(?-i:(?<=[a-z])(?=[A-Z])))(?P<unit>{'|'.join(_UNIT_PATTERNS)})$",
    re.IGNORECASE,
)


class _DataUnit(NamedTuple):
    """A unit of base**exponent symbols (bits or bytes), per second if is_rate."""

    base: int
    exponent: int
    bits_per_symbol: int
    is_rate: bool

    def count_bits(self) -> int:
        return self.base**self.exponent * self.bits_per_symbol


def _parse_data_unit(unit: str, is_memory: bool) -> _DataUnit | None:
    """Return None if unit is no unit of data, or could mean bits as well as bytes."""
    if not (match := _DATA_UNIT.fullmatch(unit)):
        return None
    prefix = (match["prefix"] or "").lower()
    symbol = match["symbol"]
    rate = match["rate"] or ""
    is_byte = symbol == "B" or symbol.lower().startswith("byte")
    if len(symbol) == 1 and (unit.islower() or unit.isupper()):  # The letter case is lost.
        if rate.lower() == "ps":
            is_byte = False
        elif is_memory and not rate:
            is_byte = True
        elif rate and unit.islower():
            return None
    return _DataUnit(
        base=BINARY_BASE if match["binary"] else DECIMAL_BASE,
        exponent=_PREFIX_EXPONENTS[prefix[:1]],
        bits_per_symbol=8 if is_byte else 1,
        is_rate=bool(rate),
    )


def get_conversion_factor(source: str, target: str, is_memory: bool) -> float | None:
    """Return the factor from unit source to unit target, or None if it is unknown or ambiguous."""
    if source == target or not source or not target:
        return 1.0
    source_unit = _parse_data_unit(source, is_memory)
    target_unit = _parse_data_unit(target, is_memory)
    if source_unit is None and target_unit is None:
        return 1.0 if source.casefold() == target.casefold() else None
    if source_unit is None or target_unit is None or source_unit.is_rate != target_unit.is_rate:
        return None
    has_decimal_prefix = DECIMAL_BASE in (source_unit.base, target_unit.base)
    if has_decimal_prefix and not source_unit.is_rate and source_unit != target_unit:
        return None  # A GB of memory may be 1,000 or 1,024 MB.
    return source_unit.count_bits() / target_unit.count_bits()
