"""Units in column headers and in cells."""

import re
from typing import NamedTuple

METERS_PER_UNIT = {
    **dict.fromkeys(("", "m", "meter", "meters", "metre", "metres"), 1.0),
    **dict.fromkeys(("km", "kms", "kilometer", "kilometers", "kilometre", "kilometres"), 1000.0),
    **dict.fromkeys(("mi", "mile", "miles"), 1609.344),
    **dict.fromkeys(("ft", "feet"), 0.3048),
}
MICROSECONDS_PER_SECOND = 1_000_000
SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86_400
SECONDS_PER_UNIT = {
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "µs", "usec", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millis", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), float(SECONDS_PER_HOUR)),
    **dict.fromkeys(("d", "day", "days"), float(SECONDS_PER_DAY)),
}
DEGREE_UNITS = ("deg", "degree", "degrees", "°", "dd", "decimal degrees", "wgs84", "wgs 84")
CORES = "cores"
CORES_PER_UNIT = {
    **dict.fromkeys((CORES, "core", "cpu", "cpus", "vcpu", "vcpus", "vcores"), 1.0),
    "n": 1e-9,
    **dict.fromkeys(("m", "millicores", "millicore", "mcores", "mcpu", "millicpu"), 0.001),
}
CURRENCY_SIGNS = {"€": "EUR", "£": "GBP", "$": "USD", "₹": "INR", "₩": "KRW"}
CURRENCY_PATTERN = (
    r"[A-Z]{0,2}\$|[€£¥￥₹₩₽₺₪₫₱฿元]|zł|Kč|kr|"
    r"USD|EUR|GBP|CHF|JPY|CNY|RMB|INR|KRW|AUD|CAD|NZD|SGD|HKD|BRL|MXN|SEK|NOK|DKK|PLN|CZK|ZAR"
)
DECIMAL_BASE = 1000
BINARY_BASE = 1024
# By a prefix's first letter: kilo, mega, giga, tera and peta.
_PREFIX_EXPONENTS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4, "p": 5}
_DATA_UNIT = re.compile(
    r"(?P<prefix>kilo|mega|giga|tera|peta|[kmgtp])?(?P<binary>i)?(?P<symbol>bytes?|bits?|b)"
    r"(?P<rate>ps|[/_ ]?(?:per[_ ])?s(?:ec(?:ond)?)?)?",
    re.IGNORECASE,
)
_KUBERNETES_UNIT = re.compile("[kmgtp]i", re.IGNORECASE)
_DECIMAL_KUBERNETES_UNITS = ("M", "G", "T")
_PROCESSOR_UNIT = re.compile("(?P<prefix>[kmgtp]?)(?P<symbol>hz|flops)", re.IGNORECASE)
_OTHER_UNITS = (
    "v?cores|m(illi)?(cores?|cpu)|vcpus?|mips|[kmg]?hz|[mgt]flops",  # processors
    "percent|pct|%",
    "k?w",  # power
    "rad|radians",
    _KUBERNETES_UNIT.pattern,
    "usd|eur|gbp",
)
_UNIT_PATTERNS = (_DATA_UNIT.pattern, *filter(None, METERS_PER_UNIT), *DEGREE_UNITS, *_OTHER_UNITS)
UNIT_SUFFIX = re.compile(
    rf"(?:[\s_,.-]+(?:in[\s_])?|(?-i:(?<=[a-z])(?=[A-Z])))(?P<unit>{'|'.join(_UNIT_PATTERNS)})$",
    re.IGNORECASE,
)
_MEMORY_NAME = re.compile(r"\b(memory|mem|v?ram)\b")
_NETWORK_NAME = re.compile("bandwidth|link|throughput")
_PROCESSOR_NAME = re.compile("pu|core")


class _DataUnit(NamedTuple):
    """A number of bits, per second if is_rate."""

    bit_count: int
    is_rate: bool


def _parse_data_unit(unit: str, resource: str) -> _DataUnit | None:
    """Return None if unit is no unit of data, or could mean bits as well as bytes."""
    if _KUBERNETES_UNIT.fullmatch(unit):
        unit = f"{unit[0].upper()}iB"
    elif unit in _DECIMAL_KUBERNETES_UNITS and not _NETWORK_NAME.search(resource):
        return _DataUnit(8 * DECIMAL_BASE ** _PREFIX_EXPONENTS[unit.lower()], is_rate=False)
    if not (match := _DATA_UNIT.fullmatch(unit)):
        return None
    prefix = (match["prefix"] or "").lower()
    symbol = match["symbol"]
    rate = match["rate"] or ""
    is_byte = symbol == "B" or symbol.lower().startswith("byte")
    is_size = not rate and not _NETWORK_NAME.search(resource)
    if len(symbol) == 1 and is_size:  # A size in Gb is a misspelled GB.
        is_byte = True
    elif len(symbol) == 1 and (unit.islower() or unit.isupper()):  # The letter case is lost.
        if rate.lower() == "ps":
            is_byte = False
        elif rate and unit.islower():
            return None
    # Memory is sold and reported in powers of 1,024, and disks and links in powers of 1,000.
    is_binary = match["binary"] or (is_size and _MEMORY_NAME.search(resource))
    base = BINARY_BASE if is_binary else DECIMAL_BASE
    return _DataUnit(base ** _PREFIX_EXPONENTS[prefix[:1]] * (8 if is_byte else 1), bool(rate))


def _measure_unit(unit: str, resource: str) -> tuple[str, float] | None:
    """Return the dimension of a resource's unit and its size, or None if it is unknown."""
    if is_processor_count(resource) and unit.lower() in CORES_PER_UNIT:
        return CORES, CORES_PER_UNIT[unit.lower()]
    if match := _PROCESSOR_UNIT.fullmatch(unit):
        return match["symbol"].lower(), DECIMAL_BASE ** _PREFIX_EXPONENTS[match["prefix"].lower()]
    if data_unit := _parse_data_unit(unit, resource):
        return "bit rate" if data_unit.is_rate else "bit count", data_unit.bit_count
    return None


def is_processor_count(resource: str) -> bool:
    return bool(_PROCESSOR_NAME.search(resource)) and not re.search("mem|put", resource)


def is_resource_unit(unit: str, resource: str) -> bool:
    return _measure_unit(unit, resource) is not None


def is_small_unit(unit: str, resource: str) -> bool:
    """Return whether unit is at most a thousandth of the usual core or GB."""
    usual_unit = {"cpu": CORES, "memory": "GB"}.get(resource, unit)
    return (get_conversion_factor(unit, usual_unit, resource) or 1) <= 1 / DECIMAL_BASE


def get_conversion_factor(source: str, target: str, resource: str) -> float | None:
    """Return the factor from unit source to unit target, or None if it is unknown or ambiguous."""
    if source == target or not source or not target:
        return 1.0
    source_measure = _measure_unit(source, resource)
    target_measure = _measure_unit(target, resource)
    if source_measure is None or target_measure is None:
        is_same = source_measure is target_measure and source.casefold() == target.casefold()
        return 1.0 if is_same else None
    source_dimension, source_size = source_measure
    target_dimension, target_size = target_measure
    return source_size / target_size if source_dimension == target_dimension else None
