"""Logs with random times, written by datetime and zoneinfo alone, are never misread."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from eua_gym.io import TableError, read_trace
from eua_gym.io.logs.dates import DATE_FORMATS

CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S%p", "%H:%M:%S,%f")
TEMPLATES = ("{date} {clock}", "{date}T{clock}", "{date}, {clock}", "{clock} {date}")
LAYOUTS = ("end", "duration", "shared date", "own dates", "gps", "gps date")
ZONE_STYLES = ("none", "option", "offset", "compact offset", "UTC offset", "abbreviation", "Z")
# Each zone with a time in UTC shortly before its clocks go forward, and one before they go back.
CLOCK_CHANGES = {
    "Europe/Vienna": ("2026-03-28T23:00", "2026-10-24T23:00"),
    "America/New_York": ("2026-03-08T05:00", "2026-11-01T04:00"),
    "Australia/Adelaide": ("2026-10-03T14:30", "2026-04-04T14:30"),
    "Asia/Kolkata": ("2026-01-01T00:00", "2025-12-31T17:00"),
}
UNIX_FACTORS = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}


def draw_sessions(rng, zone_name, step):
    """Return sorted (start, end) pairs in UTC, whose times are multiples of step seconds."""
    origin = datetime(1995, 1, 1) + timedelta(hours=rng.randrange(40 * 8760))
    if rng.random() < 0.4:
        origin = datetime.fromisoformat(rng.choice(CLOCK_CHANGES[zone_name]))
    origin = origin.replace(tzinfo=UTC)
    span = rng.choice([4 * 3600, 40 * 86400])
    offsets = rng.sample(range(0, span, step), rng.randint(1, 4))
    starts = [origin + timedelta(seconds=offset) for offset in sorted(offsets)]
    return [(start, start + timedelta(seconds=rng.randrange(step, 9000, step))) for start in starts]


def format_zone(time, style):
    offset = time.strftime("%:z")
    short_offset = offset.removesuffix(":00").replace("+0", "+").replace("-0", "-")
    return {
        "offset": offset,
        "compact offset": time.strftime(" %z"),
        "UTC offset": f" UTC{short_offset}",
        "abbreviation": time.strftime(" %Z"),
        "Z": "Z",
    }.get(style, "")


def format_duration(style_index, duration):
    seconds = int(duration.total_seconds())
    return [
        ("duration", str(duration)),
        ("duration_ms", seconds * 1000),
        ("Duration (s)", seconds),
        ("duration", f"PT{seconds // 60}M{seconds % 60}S"),
    ][style_index]


def write_log(path, rng, layout, sessions, format_time, format_date, format_clock):
    duration_style = rng.randrange(4)
    rows = []
    for start, end in sessions:
        title, duration = format_duration(duration_style, end - start)
        if layout == "end":
            row = {"start": format_time(start), "end": format_time(end)}
        elif layout == "duration":
            row = {"start": format_time(start), title: duration}
        elif layout == "shared date":
            row = {"date": format_date(start), "start": format_clock(start)}
            row["end"] = format_clock(end)
        elif layout == "own dates":
            row = {"start date": format_date(start), "start time": format_clock(start)}
            row |= {"end date": format_date(end), "end time": format_clock(end)}
        elif layout == "gps":
            row = {"timestamp": format_time(start)}
        else:
            row = {"date": format_date(start), "time": format_clock(start)}
        rows.append({"user": f"u{len(rows)}", "x": 0, "y": 0, **row})
    rng.shuffle(rows)
    lines = [rows[0].keys(), *(row.values() for row in rows)]
    path.write_text("\n".join(";".join(map(str, line)) for line in lines))


def read_and_check(path, layout, sessions, is_absolute, **options):
    """Assert that the log is read as sessions, to the second. Refusals propagate."""
    servers = path.with_name("servers.csv")
    servers.write_text("x,y\n0,0\n")
    source = {"gps" if layout.startswith("gps") else "sessions": path}
    trace = read_trace(servers, slot_seconds=1, **source, **options)
    origin = trace.start_time
    assert (origin.tzinfo is not None) == is_absolute
    origin = origin.astimezone(UTC) if is_absolute else origin.replace(tzinfo=UTC)
    starts = [origin + timedelta(seconds=int(slot)) for slot in trace.arrivals]
    assert starts == [start for start, _ in sessions], path.read_text()
    assert trace.user_ids == tuple(f"u{index}" for index in range(len(sessions)))
    if "sessions" in source:
        expected = [(end - start).total_seconds() for start, end in sessions]
        assert trace.durations.tolist() == expected, path.read_text()


def check_random_log(path, rng, date_format):
    """Write one log. Return "read", "read with the format", or "refused"."""
    is_compact = date_format.clock is not None
    is_whole = is_compact or "{}" in date_format.pattern
    layout = rng.choice(("end", "duration", "gps") if is_whole else LAYOUTS)
    clock = "" if is_compact else rng.choice(CLOCKS)
    template = rng.choice(TEMPLATES) if layout in ("end", "duration", "gps") else TEMPLATES[0]
    style = rng.choice(ZONE_STYLES[:2] if is_compact else ZONE_STYLES)
    if "{}" in date_format.pattern:
        template = date_format.pattern.replace("{}", "{clock}")
    elif is_compact:
        template = "{date}"
    zone_name = rng.choice(list(CLOCK_CHANGES))
    pattern = template.format(date=date_format.pattern, clock=clock)
    step = 1 if "%S" in pattern else 60 if "%M" in pattern else 3600
    if step == 3600:
        zone_name = rng.choice(["Europe/Vienna", "America/New_York"])
    zone = UTC if style in ("none", "Z") else ZoneInfo(zone_name)
    sessions = draw_sessions(rng, zone_name, step)

    def format_clock(time):
        local = time.astimezone(zone)
        return local.strftime(clock) + format_zone(local, style)

    def format_date(time):
        return time.astimezone(zone).strftime(date_format.pattern)

    def format_time(time):
        text = template.format(date=format_date(time), clock=format_clock(time))
        return time.astimezone(zone).strftime(text)

    write_log(path, rng, layout, sessions, format_time, format_date, format_clock)
    options = {"time_zone": zone_name} if style in ("option", "abbreviation") else {}
    if date_format.is_rare:  # This format is in the list only with the option.
        options["date_order"] = date_format.order
    try:
        read_and_check(path, layout, sessions, style != "none", **options)
        return "read"
    except TableError as error:
        if "--repeated-hour" in str(error):
            assert style == "option"
            return "refused"
        assert "could be" in str(error) and "--time-format" in str(error), path.read_text()
    options.pop("date_order", None)
    try:
        read_and_check(path, layout, sessions, style != "none", time_format=pattern, **options)
    except TableError as error:
        assert style == "option" and "--repeated-hour" in str(error), path.read_text()
        return "refused"
    return "read with the format"


@pytest.mark.parametrize("date_format", DATE_FORMATS, ids=lambda format: format.pattern)
def test_dates_are_read_exactly_or_refused(date_format, tmp_path):
    rng = random.Random(date_format.pattern)
    outcomes = Counter(check_random_log(tmp_path / "log.csv", rng, date_format) for _ in range(12))
    assert outcomes["refused"] <= 3
    if date_format.order is None and date_format.pattern != "%Y%m%d%H":
        assert outcomes["read with the format"] == 0


@pytest.mark.parametrize("unit", UNIX_FACTORS)
@pytest.mark.parametrize("layout", ["end", "duration", "gps"])
def test_unix_times_are_read_exactly(unit, layout, tmp_path):
    rng = random.Random(unit + layout)
    path = tmp_path / "log.csv"

    def format_time(time):
        return int(time.timestamp()) * UNIX_FACTORS[unit]

    for _ in range(4):
        sessions = draw_sessions(rng, "Europe/Vienna", step=1)
        write_log(path, rng, layout, sessions, format_time, None, None)
        try:
            read_and_check(path, layout, sessions, is_absolute=True)
        except TableError as error:
            assert "could be a date or a Unix time" in str(error)
            read_and_check(path, layout, sessions, is_absolute=True, time_format=unit)
