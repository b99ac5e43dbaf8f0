"""The argument parser. Each subcommand is a module with add_arguments and run_command."""

import argparse
from collections.abc import Sequence

from agents.cli import allocate, benchmark, evaluate, replay, reproduce, trace, train
from agents.cli.errors import exit_on_error
from agents.cli.output import escape_unencodable_output
from edgegym import __version__

COMMANDS = (allocate, train, evaluate, trace, replay, reproduce, benchmark)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("edgegym", description="Edge resource allocation.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        name = command.__name__.removeprefix("agents.cli.")
        description = command.__doc__
        subparser = subparsers.add_parser(name, help=description, description=description)
        subparser.set_defaults(run_command=command.run_command)
        command.add_arguments(subparser)
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    escape_unencodable_output()
    args = build_parser().parse_args(arguments)
    with exit_on_error():
        args.run_command(args)
