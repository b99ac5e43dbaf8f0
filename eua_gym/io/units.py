"""Units in column headers."""

import re

METERS_PER_UNIT = {
    **dict.fromkeys(("", "m", "meter", "meters", "metre", "metres"), 1.0),
    **dict.fromkeys(("km", "kms", "kilometer", "kilometers", "kilometre", "kilometres"), 1000.0),
    **dict.fromkeys(("mi", "mile", "miles"), 1609.344),
    **dict.fromkeys(("ft", "feet"), 0.3048),
}
DEGREE_UNITS = ("deg", "degree", "degrees", "°", "dd", "decimal degrees", "wgs84", "wgs 84")
_PREFIXES = {"kilo": "k", "mega": "m", "giga": "g", "tera": "t", "peta": "p"}
_DATA_UNIT = re.compile(
    r"(?P<prefix>kilo|mega|giga|tera|peta|[kmgtp])?(?P<binary>i)?(?P<symbol>bytes?|bits?|b)"
    r"(?P<rate>ps|[/_ ]?(?:per[_ ])?s(?:ec(?:ond)?)?)?",
    re.IGNORECASE,
)
_OTHER_UNITS = (
    *("cores", "millicores", "mips", "[kmg]?hz", "[mgt]flops", "percent", "pct", "%", "k?w"),
    *("rad", "radians", "[kmgt]i", "usd", "eur", "gbp"),
)
_UNIT_PATTERNS = (_DATA_UNIT.pattern, *filter(None, METERS_PER_UNIT), *DEGREE_UNITS, *_OTHER_UNITS)
UNIT_SUFFIX = re.compile(
    rf"(?:[\s_,.-]+(?:in[\s_])?|(?-i:(?<=[a-z])(?=[A-Z])))(?P<unit>{'|'.join(_UNIT_PATTERNS)})$",
    re.IGNORECASE,
)


def _parse_data_unit(unit: str, is_memory: bool) -> tuple[int, int, int, bool] | None:
    """Return the prefix's base and exponent, the bits per symbol, and whether it is a rate."""
    if not (match := _DATA_UNIT.fullmatch(unit)):
        return None
    prefix, symbol, rate = (match["prefix"] or "").lower(), match["symbol"], match["rate"] or ""
    exponent = "kmgtp".index(_PREFIXES.get(prefix, prefix)) + 1 if prefix else 0
    is_byte = symbol == "B" or symbol.lower().startswith("byte")
    if len(symbol) == 1 and (unit.islower() or unit.isupper()):  # The letter case is lost.
        if rate.lower() == "ps":
            is_byte = False
        elif is_memory and not rate:
            is_byte = True
        elif rate and unit.islower():
            return None
    return 1024 if match["binary"] else 1000, exponent, 8 if is_byte else 1, bool(rate)


def get_conversion_factor(source: str, target: str, is_memory: bool) -> float | None:
    """Return the factor from unit source to unit target, or None if it is unknown or ambiguous."""
    if source == target or not source or not target:
        return 1.0
    first, second = _parse_data_unit(source, is_memory), _parse_data_unit(target, is_memory)
    if first is None or second is None:
        is_same_name = first is second and source.casefold() == target.casefold()
        return 1.0 if is_same_name else None
    (base, exponent, bits, is_rate), (other_base, other_exponent, other_bits, _) = first, second
    # A GB of memory may be 1,000 or 1,024 MB.
    is_ambiguous = not is_rate and 1000 in (base, other_base) and first != second
    if is_rate != second[3] or is_ambiguous:
        return None
    return base**exponent * bits / (other_base**other_exponent * other_bits)
