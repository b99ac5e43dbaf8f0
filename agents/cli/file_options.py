"""The flags that describe input files, shared by allocate and trace."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from agents.cli.values import split_assignments


class FileOptions(TypedDict):
    """The options that read_tables and read_log share."""

    radius: float | None
    capacity: list[float] | None
    demand: list[float] | None
    decimal: str | None
    coordinates: str | None
    columns: dict[str, str]


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--radius", type=float, help="meters, if the file has none (default: 150)")
    parser.add_argument(
        "--capacity", type=float, nargs="+", help="one value or four, likewise (default: 35)"
    )
    parser.add_argument(
        "--demand", type=float, nargs="+", help="one value or four, likewise (default: 2 3 3 4)"
    )
    parser.add_argument(
        "--decimal", choices=(".", ","), help="the decimal mark, if a file leaves it ambiguous"
    )
    parser.add_argument(
        "--coordinates", choices=("degrees", "meters"), help="what columns named x and y hold"
    )
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="TITLE=NAME",
        help="the meaning of a column, such as cores=cpu, or TITLE=ignore",
    )


def get_file_options(args: argparse.Namespace) -> FileOptions:
    return FileOptions(
        radius=args.radius,
        capacity=args.capacity,
        demand=args.demand,
        decimal=args.decimal,
        coordinates=args.coordinates,
        columns=split_assignments(args.column),
    )


def _is_same_file(path: Path, other_path: Path) -> bool:
    is_linked = path.exists() and other_path.exists() and path.samefile(other_path)
    return is_linked or path.resolve() == other_path.resolve()


def check_output_path(
    flag: str, path: Path, suffixes: tuple[str, ...], other_paths: Iterable[Path | None]
) -> None:
    """Raise unless path has one of suffixes and differs from the other files of the command."""
    if any(other is not None and _is_same_file(path, other) for other in other_paths):
        raise ValueError(f"{path} is an input file or another output, and must not be overwritten")
    if path.is_dir():
        raise ValueError(f"{flag} must be a file, but {path} is a directory")
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{flag} must end in {' or '.join(suffixes)}, got {path}")
