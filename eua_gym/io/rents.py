"""Reads the servers' rents, and converts them to costs per slot."""

import re

import numpy as np

from eua_gym.io.columns import ColumnFile
from eua_gym.io.titles import IGNORE, Column, parse_title
from eua_gym.io.units import CURRENCY_PATTERN, CURRENCY_SIGNS, SECONDS_PER_DAY, SECONDS_PER_HOUR

SLOT = "slot"
SECONDS_PER_PERIOD = {
    "second": 1,
    "minute": 60,
    "hour": SECONDS_PER_HOUR,
    "day": SECONDS_PER_DAY,
    "week": 7 * SECONDS_PER_DAY,
    "month": 30 * SECONDS_PER_DAY,
    "year": 365 * SECONDS_PER_DAY,
}
RENT_PERIODS = (SLOT, *SECONDS_PER_PERIOD)
_PERIOD_WORDS = {
    SLOT: "slot",
    "second": "second|sec|s",
    "minute": "minute|min",
    "hour": "hour|hr|h",
    "day": "day|d",
    "week": "week|wk",
    "month": "month|mo|mth",
    "year": "year|yr|annum",
}
_PERIOD_ADJECTIVES = {
    "hour": "hourly",
    "day": "daily",
    "week": "weekly",
    "month": "monthly",
    "year": "yearly|annual",
}


def read_rents(file: ColumnFile, column: Column) -> np.ndarray:
    """Return the (n_servers,) rents. Cells may have a currency, which must be the same in all."""
    values, rows_by_unit = file.read_quantities(column)
    cells = file.get_cells(column)
    first_currency = None
    for unit, rows in rows_by_unit.items():
        if not unit:
            continue
        if not re.fullmatch(CURRENCY_PATTERN, unit):
            problem = "is not an amount of money alone; a period belongs in the title"
            raise cells.make_error(f"{cells.quote_text(rows[0])} {problem}", rows[0])
        currency = CURRENCY_SIGNS.get(unit, unit)
        first_currency = first_currency or currency
        if currency != first_currency:
            problem = f"the rent is in {currency}, and an earlier one in {first_currency}; use one"
            raise cells.make_error(problem, rows[0])
    return values


def find_stated_period(title: str) -> str | None:
    """Return the period in a title such as "monthly rent" or "price (EUR/h)", or None."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[^\w/]|_", " ", title).lower()
    if re.search(r"\b(half|semi|bi|tri)\b", spaced):
        return None
    for period, words in _PERIOD_WORDS.items():
        adjectives = _PERIOD_ADJECTIVES.get(period, f"per {period}")
        if re.search(rf"(/ *|\bper )({words})\b|\b({adjectives})\b", spaced):
            return period
    return None


def is_cost_per_slot(title: str) -> bool:
    """Return whether a column with title holds costs per slot, where slots have no length."""
    period = find_stated_period(title)
    return period == SLOT or (period is None and parse_title(0, title).name == "cost")


def compute_slot_share(
    file: ColumnFile,
    rent_per: str | None,
    slot_seconds: float | None,
    defaults_applied: list[str],
) -> float:
    """Return the factor from the rents of a servers file to costs per slot.

    slot_seconds is None if the log has slot numbers, of an unknown length.
    """
    column = file.find_column("cost")
    if column is None:
        if rent_per is not None:
            raise ValueError("--rent-per has no effect, as the servers have no cost or rent column")
        return 1.0
    stated_period = find_stated_period(column.title)
    if rent_per and stated_period and rent_per != stated_period:
        problem = f"the title gives the rent per {stated_period}, but --rent-per is {rent_per}"
        raise file.make_header_error(problem, column)
    period = rent_per or stated_period
    if period is None and slot_seconds is None and is_cost_per_slot(column.title):
        period = SLOT
    if period is None:
        raise file.make_header_error(
            "a rent needs its period before it becomes a cost per slot; give it as in --rent-per "
            f"month (or {', '.join(other for other in RENT_PERIODS if other != 'month')}), or skip "
            f"the column with {file.format_option(column, IGNORE)}",
            column,
        )
    if period == SLOT:
        defaults_applied.append(f"{column.title!r} is the cost per slot")
        return 1.0
    if slot_seconds is None:
        raise file.make_header_error(
            f"a rent per {period} needs the length of a slot, and the log has slot numbers; pass "
            "--time-format slots and --slot-seconds",
            column,
        )
    slot_count = SECONDS_PER_PERIOD[period] / slot_seconds
    defaults_applied.append(f"{column.title!r} is per {period}, which is {slot_count:,.8g} slots")
    return 1 / slot_count
