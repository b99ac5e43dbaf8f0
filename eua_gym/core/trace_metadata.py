"""A trace's ids, resource names and clock, which the dynamics do not read."""

import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TypedDict
from zoneinfo import ZoneInfo

from eua_gym.core.clock import ClockTime, add_seconds, validate_start_time

MICROSECOND = timedelta(microseconds=1)


class TraceMetadata(TypedDict, total=False):
    """The keyword arguments of Trace by these names."""

    user_ids: Sequence[str] | None
    server_ids: Sequence[str] | None
    resource_names: Sequence[str] | None
    slot_seconds: float | None
    start_time: ClockTime | None


METADATA_NAMES = tuple(TraceMetadata.__annotations__)


def validate_names(argument: str, values: Iterable[str], count: int) -> tuple[str, ...]:
    """Return values as a tuple of count plain strings, or raise ValueError."""
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise ValueError(f"{argument} must be a sequence of strings, got {values!r:.80}")
    names = tuple(values)
    if len(names) != count:
        raise ValueError(f"{argument} must have {count:,} entries, got {len(names):,}")
    if set(map(type, names)) == {str}:
        return names
    for index, name in enumerate(names):
        if not isinstance(name, str):
            raise ValueError(f"{argument}[{index}] must be a string, got {name!r:.80}")
    return tuple(map(str, names))


def validate_clock(start_time: object, slot_seconds: float | None, n_slots: int) -> ClockTime:
    """Return the validated start_time, or raise ValueError unless every slot has a clock time."""
    time = validate_start_time(start_time)
    if slot_seconds is None:
        raise ValueError("start_time needs slot_seconds")
    try:
        add_seconds(time, n_slots * slot_seconds)
    except OverflowError:
        raise ValueError(
            f"start_time {time} plus {n_slots:,} slots of slot_seconds={slot_seconds:g} is "
            "outside the range of dates"
        ) from None
    return time


def serialize_metadata(metadata: TraceMetadata) -> bytes:
    """Return the entries that are not None as JSON. Equal metadata gives equal bytes."""
    document = {name: value for name, value in metadata.items() if value is not None}
    time = metadata.get("start_time")
    if isinstance(time, datetime):
        zone = time.tzinfo.key if isinstance(time.tzinfo, ZoneInfo) else None
        # A named zone stores its wall time, and a fixed zone its offset.
        text = (time.replace(tzinfo=None) if zone else time).isoformat()
        document["start_time"] = {"datetime": text, "zone": zone, "fold": time.fold}
    elif isinstance(time, timedelta):
        document["start_time"] = {"microseconds": time // MICROSECOND}
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def parse_metadata(content: bytes) -> TraceMetadata:
    """Invert serialize_metadata. Trace validates the values."""
    document = json.loads(content)
    if not isinstance(document, dict) or not document.keys() <= set(METADATA_NAMES):
        raise ValueError(f"the metadata must be an object with keys from {METADATA_NAMES}")
    match document.get("start_time"):
        case {"datetime": str(text), "zone": None, "fold": int(fold)}:
            document["start_time"] = datetime.fromisoformat(text).replace(fold=fold)
        case {"datetime": str(text), "zone": str(zone), "fold": int(fold)}:
            wall_time = datetime.fromisoformat(text)
            document["start_time"] = wall_time.replace(tzinfo=ZoneInfo(zone), fold=fold)
        case {"microseconds": int(microseconds)}:
            document["start_time"] = microseconds * MICROSECOND
    return TraceMetadata(**document)
