"""Convert a session log or a GPS log to a trace for the online envs."""

import argparse
from pathlib import Path

from agents.cli.file_options import check_output_path
from agents.cli.log_options import add_log_arguments, describe_log, read_log_arguments
from agents.cli.output import format_labeled_lines

LABEL_WIDTH = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_log_arguments(parser, parser.add_mutually_exclusive_group(required=True))
    parser.add_argument("--out", type=Path, required=True, help="the trace, as .npz")


def run_command(args: argparse.Namespace) -> None:
    check_output_path("--out", args.out, (".npz",), [args.sessions, args.gps, args.servers])
    trace, tables = read_log_arguments(args)
    trace.save(args.out)
    lines = {"Trace": repr(trace), **describe_log(tables), "Wrote": str(args.out)}
    print(format_labeled_lines(lines, LABEL_WIDTH))
