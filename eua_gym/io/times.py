"""Parses a log's times: dates in the usual spellings, Unix times, or slot numbers."""

import re
import warnings

import numpy as np

from eua_gym.io.sheets import Sheet

MIN_UNIX_SECONDS = 1e8  # A smaller number is a slot. From 1,000 times this, it is in milliseconds.
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]?\d+)?|nan|inf", re.IGNORECASE)
_DAY_AND_MONTH = r"^(\d{1,2})([./-])(\d{1,2})[./-](\d{4}|\d{2})\b"


def parse_times(
    sheet: Sheet, positions: list[int], date_order: str | None
) -> tuple[np.ndarray, bool]:
    """Return (len(positions), n_rows) times, and whether they are slots instead of seconds."""
    import pandas as pd

    texts = pd.Series(
        [text for position in positions for text in sheet.get_texts(position)], dtype=object
    )

    def check_cells(is_invalid: np.ndarray, problem: str) -> None:
        flags_by_column = np.reshape(is_invalid, (len(positions), -1))
        for position, flags in zip(positions, flags_by_column, strict=True):
            sheet.check_rows(flags, position, problem)

    is_compact_date = re.fullmatch(r"(19|20)\d{6}(\d{6})?", texts[0])
    if _NUMBER.fullmatch(texts[0]) and not is_compact_date:
        values = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").to_numpy(float)
        check_cells(~np.isfinite(values), "a time must be a finite number")
        is_slots = bool(abs(values).max() < MIN_UNIX_SECONDS)
        if is_slots:
            problem = "a slot must be an integer from 0 (format a spreadsheet's dates as dates)"
            check_cells((values % 1 != 0) | (values < 0), problem)
        while abs(values).max() >= 1000 * MIN_UNIX_SECONDS:
            values = values / 1000
        return values.reshape(len(positions), -1), is_slots

    parts = texts.str.extract(_DAY_AND_MONTH)
    first, second = (pd.to_numeric(parts[column]).to_numpy(float) for column in (0, 2))
    is_day_first = date_order == "day-first"
    if date_order is None and not (second > 12).any():
        is_day_first = (first > 12).any() or (parts[1] == ".").any()
        if not is_day_first:
            problem = "the date could be day-first or month-first; say which with --date-order"
            check_cells(abs(first - second) > 0, problem)

    # Rewriting as ISO 8601 keeps pandas from swapping day and month row by row.
    def format_iso_date(match: re.Match[str]) -> str:
        day, month = (match[1], match[3]) if is_day_first else (match[3], match[1])
        year = match[4] if len(match[4]) == 4 else f"20{match[4]}"
        return f"{year}-{int(month):02}-{int(day):02}"

    if parts[0].notna().any():
        texts = texts.str.replace(_DAY_AND_MONTH, format_iso_date, regex=True)
        check_cells((second if is_day_first else first) > 12, "the month must be at most 12")
    with warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
        for spelling in (None, "mixed"):  # The first infers one format, which is much faster.
            if times.isna().any():
                others = pd.to_datetime(
                    texts[times.isna()], format=spelling, errors="coerce", utc=True
                )
                times = times.fillna(others)
    check_cells(times.isna().to_numpy(), "the value must be a date and time")
    seconds = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    return seconds.reshape(len(positions), -1), False
