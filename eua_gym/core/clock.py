"""The clock times of a trace's slots."""

from datetime import UTC, datetime, timedelta, timezone
from numbers import Real
from zoneinfo import ZoneInfo

from edgegym.validation import MAX_VALUE, check_number

type ClockTime = datetime | timedelta | float

SECONDS_DECIMALS = 6


def validate_start_time(start_time: object) -> ClockTime:
    """Return start_time as a plain datetime, timedelta or float, or raise ValueError."""
    if isinstance(start_time, datetime):
        zone = start_time.tzinfo
        is_named_zone = isinstance(zone, ZoneInfo) and zone.key is not None
        if not (zone is None or is_named_zone or isinstance(zone, timezone)):
            raise ValueError(
                "the tzinfo of start_time must be None, a datetime.timezone or a "
                f"zoneinfo.ZoneInfo with a key, got {zone!r}"
            )
        return datetime.combine(start_time.date(), start_time.timetz())
    if isinstance(start_time, timedelta):
        return timedelta(start_time.days, start_time.seconds, start_time.microseconds)
    if not isinstance(start_time, Real):
        raise ValueError(
            f"start_time must be a datetime, a timedelta or seconds, got {start_time!r:.80}"
        )
    check_number("start_time", start_time, -MAX_VALUE)
    return float(start_time)


def add_seconds(time: ClockTime, seconds: float) -> ClockTime:
    """Return the time after the elapsed seconds, which is right across clock changes."""
    if isinstance(time, datetime) and time.tzinfo is not None:
        return (time.astimezone(UTC) + timedelta(seconds=seconds)).astimezone(time.tzinfo)
    if isinstance(time, datetime | timedelta):
        return time + timedelta(seconds=seconds)
    return time + seconds


def format_time(time: ClockTime) -> str | float:
    """Return a datetime in ISO 8601, a timedelta as HH:MM:SS, and seconds as a number."""
    if isinstance(time, datetime):
        return time.isoformat()
    if isinstance(time, timedelta):
        sign = "-" if time < timedelta(0) else ""
        hours, remainder = divmod(abs(time), timedelta(hours=1))
        minutes, seconds = divmod(remainder.seconds, 60)
        fraction = f".{remainder.microseconds:06}" if remainder.microseconds else ""
        return f"{sign}{hours:02}:{minutes:02}:{seconds:02}{fraction}"
    rounded = round(time, SECONDS_DECIMALS)
    return int(rounded) if rounded.is_integer() else rounded
