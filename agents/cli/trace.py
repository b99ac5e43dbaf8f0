"""Convert a session log or a GPS log to a trace for the online envs."""

import argparse
from pathlib import Path

from agents.cli.file_options import add_file_arguments, check_output_path, get_file_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, source = parser.add_argument, parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--sessions", type=Path, help="a row per session: start, end and position")
    source.add_argument("--gps", type=Path, help="a row per fix: id, time and position")
    add("--servers", type=Path, help="default: a server at each distinct position of the sessions")
    add("--out", type=Path, required=True, help="the trace, as .npz")
    add("--slot-seconds", type=float, help="the length of a slot (default: 60)")
    add(
        "--max-gap", type=float, help="seconds without a fix that end a GPS session (default: 1800)"
    )
    add(
        "--date-order", choices=("day-first", "month-first"), help="if the dates leave it ambiguous"
    )
    add_file_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    from eua_gym.io.logs import read_log

    check_output_path("--out", args.out, (".npz",), (args.sessions, args.gps, args.servers))
    names = ("sessions", "gps", "slot_seconds", "max_gap", "date_order")
    options = {name: getattr(args, name) for name in names} | get_file_options(args)
    trace, tables = read_log(args.servers, **options)
    trace.save(args.out)
    lines = {"Trace": repr(trace), "Assumed": "; ".join(tables.defaults_applied)}
    lines |= {"Not read": ", ".join(tables.unread_columns), "Wrote": str(args.out)}
    print("\n".join(f"{label:<10}{text}" for label, text in lines.items() if text))
