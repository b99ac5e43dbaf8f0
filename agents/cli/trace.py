"""Convert a session log or a GPS log to a trace for the online envs."""

import argparse
from pathlib import Path

from agents.cli.file_options import add_file_arguments, check_output_path, get_file_options
from agents.cli.output import format_labeled_lines

LABEL_WIDTH = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--sessions", type=Path, help="a row per session: start, end and position")
    source.add_argument("--gps", type=Path, help="a row per fix: id, time and position")
    parser.add_argument(
        "--servers", type=Path, help="default: a server at each distinct position of the sessions"
    )
    parser.add_argument("--out", type=Path, required=True, help="the trace, as .npz")
    parser.add_argument("--slot-seconds", type=float, help="the length of a slot (default: 60)")
    parser.add_argument(
        "--max-gap", type=float, help="seconds without a fix that end a GPS session (default: 1800)"
    )
    parser.add_argument(
        "--date-order", choices=("day-first", "month-first"), help="if the dates leave it ambiguous"
    )
    add_file_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    from eua_gym.io.logs import read_log

    input_paths = [args.sessions, args.gps, args.servers]
    check_output_path("--out", args.out, (".npz",), input_paths)
    trace, tables = read_log(
        args.servers,
        sessions=args.sessions,
        gps=args.gps,
        slot_seconds=args.slot_seconds,
        max_gap=args.max_gap,
        date_order=args.date_order,
        **get_file_options(args),
    )
    trace.save(args.out)
    lines = {
        "Trace": repr(trace),
        "Assumed": "; ".join(tables.defaults_applied),
        "Not read": ", ".join(tables.unread_columns),
        "Wrote": str(args.out),
    }
    print(format_labeled_lines(lines, LABEL_WIDTH))
