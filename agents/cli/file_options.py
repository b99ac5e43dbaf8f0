"""The flags that describe input files, shared by allocate and trace."""

import argparse
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from agents.cli.values import split_assignments

_SELECTED_HEADER = re.compile(r"([^,(]+):(.*)")


class FileOptions(TypedDict):
    """The options that read_tables and read_log share."""

    radius: float | None
    capacity: list[float] | None
    demand: list[float] | None
    decimal: str | None
    coordinates: str | None
    columns: dict[str, str]
    header: dict[str, str] | None


def add_file_arguments(parser: argparse.ArgumentParser, users_label: str) -> None:
    """users_label is the name by which --column and --header select the file of the users."""
    parser.add_argument("--radius", type=float, help="meters, if the file has none (default: 150)")
    parser.add_argument(
        "--capacity",
        type=float,
        nargs="+",
        help="one value or four, for the cpu, memory, storage and bandwidth that the servers lack",
    )
    parser.add_argument("--demand", type=float, nargs="+", help="the same for the users")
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
        metavar="[FILE:]TITLE=NAME",
        help="the meaning of a column, such as cores=cpu, or TITLE=ignore; FILE is servers or "
        f"{users_label}",
    )
    parser.add_argument(
        "--header",
        action="append",
        default=[],
        metavar="[FILE:]TITLES",
        help="the titles of a file without a header, such as id,latitude,longitude",
    )


def _split_headers(texts: Iterable[str]) -> dict[str, str] | None:
    """Return the titles by file. The key of those without a FILE: is ""."""
    headers: dict[str, str] = {}
    for text in texts:
        match = _SELECTED_HEADER.fullmatch(text)
        file, titles = match.groups() if match else ("", text)
        if file in headers:
            raise ValueError(f"--header is given twice for one file, got {text!r}")
        headers[file] = titles
    return headers or None


def get_file_options(args: argparse.Namespace) -> FileOptions:
    return FileOptions(
        radius=args.radius,
        capacity=args.capacity,
        demand=args.demand,
        decimal=args.decimal,
        coordinates=args.coordinates,
        columns=split_assignments(args.column),
        header=_split_headers(args.header),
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
