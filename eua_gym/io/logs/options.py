"""The options that say how to read a log's times."""

from dataclasses import dataclass
from datetime import tzinfo

from edgegym.validation import check_choice, check_number
from eua_gym.io.logs import dates, zones
from eua_gym.io.logs.numeric_times import NUMERIC_FORMATS

MIN_SLOT_SECONDS = 1e-3
MAX_SLOT_SECONDS = 1e9
REPEATED_HOUR_CHOICES = ("first", "second", "in-order")


@dataclass(frozen=True)
class TimeOptions:
    """The options of read_log with these names."""

    slot_seconds: float | None = None
    time_format: str | None = None
    date_order: str | None = None
    time_zone: str | None = None
    repeated_hour: str | None = None

    def __post_init__(self) -> None:
        check_choice("date_order", self.date_order, (None, *dates.DATE_ORDERS))
        check_choice("repeated_hour", self.repeated_hour, (None, *REPEATED_HOUR_CHOICES))
        if self.slot_seconds is not None:
            check_number("slot_seconds", self.slot_seconds, MIN_SLOT_SECONDS, MAX_SLOT_SECONDS)
        if self.time_format is not None and "%" not in self.time_format:
            if self.time_format not in NUMERIC_FORMATS:
                raise ValueError(
                    "--time-format must be a format of strptime, such as '%d/%m/%Y %H:%M', or one "
                    f"of {', '.join(NUMERIC_FORMATS)}; got {self.time_format!r}"
                )
        elif self.time_format is not None:
            dates.check_time_format(self.time_format)
        if self.date_order and self.pattern and dates.has_date_directive(self.pattern):
            raise ValueError("--date-order has no effect beside --time-format")
        if self.zone is None and self.repeated_hour:
            raise ValueError("--repeated-hour has no effect without --time-zone")

    @property
    def pattern(self) -> str | None:
        """time_format, if it is a format of strptime."""
        return None if self.time_format in NUMERIC_FORMATS else self.time_format

    @property
    def zone(self) -> tzinfo | None:
        return None if self.time_zone is None else zones.parse_time_zone(self.time_zone)
