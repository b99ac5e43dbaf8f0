"""The flags that describe input files, shared by allocate and trace."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agents.cli.values import split_assignments


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--radius", type=float, help="meters, if the file has none (default: 150)")
    add("--capacity", type=float, nargs="+", help="one value or four, likewise (default: 35)")
    add("--demand", type=float, nargs="+", help="one value or four, likewise (default: 2 3 3 4)")
    add("--decimal", choices=(".", ","), help="the decimal mark, if a file leaves it ambiguous")
    add("--coordinates", choices=("degrees", "meters"), help="what columns named x and y hold")
    help_text = "the meaning of a column, such as cores=cpu, or TITLE=ignore"
    add("--column", action="append", default=[], metavar="TITLE=NAME", help=help_text)


def get_file_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("radius", "capacity", "demand", "decimal", "coordinates")
    return {name: getattr(args, name) for name in names} | {
        "columns": split_assignments(args.column)
    }


def check_output_path(
    flag: str, path: Path, suffixes: tuple[str, ...], others: Iterable[Any]
) -> None:
    """Raise unless path has one of suffixes and differs from the other files of the command."""
    for other in filter(None, others):
        is_linked = path.exists() and other.exists() and path.samefile(other)
        if is_linked or path.resolve() == other.resolve():
            raise ValueError(
                f"{path} is an input file or another output, and must not be overwritten"
            )
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{flag} must end in {' or '.join(suffixes)}, got {path}")
