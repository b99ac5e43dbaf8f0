"""The flags that describe a log, shared by trace and replay."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from agents.cli.file_options import add_file_arguments, get_file_options

if TYPE_CHECKING:
    from eua_gym import Trace
    from eua_gym.io import Tables


def add_log_arguments(
    parser: argparse.ArgumentParser, source: argparse._MutuallyExclusiveGroup
) -> None:
    """Add --sessions and --gps to the group source, and the other flags to parser."""
    source.add_argument("--sessions", type=Path, help="a row per session: start, end and position")
    source.add_argument(
        "--gps", type=Path, help="a row per fix: id, time and position; or Geolife's directory"
    )
    parser.add_argument(
        "--servers",
        type=Path,
        help="required with --gps; for --sessions the default is a server at each position",
    )
    parser.add_argument("--slot-seconds", type=float, help="the length of a slot (default: 60)")
    parser.add_argument(
        "--max-gap", type=float, help="seconds without a fix that end a GPS session (default: 1800)"
    )
    parser.add_argument(
        "--time-format",
        help="a format of strptime, such as '%%d/%%m/%%y %%H:%%M'; or for numbers: slots, seconds, "
        "milliseconds, another unit, or spreadsheet (default: the listed format that fits)",
    )
    parser.add_argument(
        "--date-order",
        choices=("day-first", "month-first", "year-first"),
        help="if the dates leave it ambiguous",
    )
    parser.add_argument(
        "--time-zone", help="the zone of times without an offset, such as Europe/Vienna or UTC+2"
    )
    parser.add_argument(
        "--repeated-hour",
        choices=("first", "second", "in-order"),
        help="how to read a time that occurs twice as the clocks go back",
    )
    parser.add_argument(
        "--rent-per",
        choices=("slot", "second", "minute", "hour", "day", "week", "month", "year"),
        help="the period of the servers' rents",
    )
    parser.add_argument(
        "--user-features", nargs="+", metavar="TITLE", help="the log's columns to read as features"
    )
    parser.add_argument(
        "--server-features", nargs="+", metavar="TITLE", help="the same for the servers file"
    )
    add_file_arguments(parser, "log")


def list_given_log_flags(args: argparse.Namespace) -> list[str]:
    """Return the flags of add_log_arguments that args sets."""
    parser = argparse.ArgumentParser()
    add_log_arguments(parser, parser.add_mutually_exclusive_group())
    defaults = vars(parser.parse_args([]))
    names = [name for name, default in defaults.items() if getattr(args, name) != default]
    return [f"--{name.replace('_', '-')}" for name in names]


def read_log_arguments(args: argparse.Namespace) -> tuple[Trace, Tables]:
    from eua_gym.io import read_log

    return read_log(
        args.servers,
        sessions=args.sessions,
        gps=args.gps,
        slot_seconds=args.slot_seconds,
        max_gap=args.max_gap,
        time_format=args.time_format,
        date_order=args.date_order,
        time_zone=args.time_zone,
        repeated_hour=args.repeated_hour,
        rent_per=args.rent_per,
        user_features=args.user_features,
        server_features=args.server_features,
        **get_file_options(args),
    )


def describe_log(tables: Tables) -> dict[str, str]:
    """Return the summary's lines about how a log was read, by label."""
    return {
        "Format": tables.time_format or "",
        "First": tables.first_time or "",
        "Last": tables.last_time or "",
        "Assumed": "; ".join(tables.defaults_applied),
        "Not read": ", ".join(tables.unread_columns),
    }
