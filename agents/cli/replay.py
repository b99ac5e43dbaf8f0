"""Play a log or a trace with an online agent, and write who was put where and when."""

import argparse
import os
from pathlib import Path

from agents.cli.file_options import check_output_path
from agents.cli.log_options import (
    add_log_arguments,
    describe_log,
    list_given_log_flags,
    read_log_arguments,
)
from agents.cli.values import parse_agent, parse_options
from edgegym.tables import TABLE_SUFFIXES

DEFAULT_AGENT = "mcf"
DEFAULT_BASELINE = "nearest"
PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--trace", type=Path, help="a file that `edgegym trace` wrote")
    add_log_arguments(parser, source)
    parser.add_argument("--out", type=Path, required=True, help="the schedule, as .csv or .xlsx")
    parser.add_argument("--servers-out", type=Path, help="also write each server's load over time")
    parser.add_argument(
        "--unserved-out", type=Path, help="also write who was not served, when and why"
    )
    parser.add_argument(
        "--plot", type=Path, help="also draw the served share and the cost, as .png, .svg or .pdf"
    )
    parser.add_argument("--json", action="store_true", help="print the summary as JSON")
    parser.add_argument(
        "--agent",
        default=DEFAULT_AGENT,
        help="a name, a checkpoint or module:object, with options after commas "
        "(default: %(default)s)",
    )
    parser.add_argument(
        "--baseline",
        default=DEFAULT_BASELINE,
        help="the agent to compare with, likewise (default: %(default)s)",
    )
    parser.add_argument(
        "--allow-rejection",
        action="store_true",
        help="let the agents leave a user in the cloud although a server has room",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a cost of the online env, such as migration_cost=10",
    )


def run_command(args: argparse.Namespace) -> None:
    if args.trace and (flags := list_given_log_flags(args)):
        raise ValueError(f"{', '.join(flags)} cannot be used with --trace: they describe a log")
    _check_output_paths(args)

    from agents.cli.replay_summary import summarize_replays
    from agents.registry import load
    from agents.replay.playback import Playback, check_env_options
    from agents.replay.plots import plot_replays
    from edgegym.files import save_figure
    from eua_gym import Trace

    _check_workbooks(args)
    options = parse_options(args.set)
    check_env_options(options)
    agents = {}  # By specification, so that an agent that is its own baseline plays once.
    for specification in dict.fromkeys([args.agent, args.baseline]):
        source, agent_options = parse_agent(specification)
        agents[specification] = load(source, **agent_options)
    if args.trace:
        trace = Trace.load(args.trace)
        log_lines = {}
    else:
        trace, tables = read_log_arguments(args)
        log_lines = describe_log(tables)

    playbacks = {
        name: Playback(trace, agent, args.allow_rejection, options)
        for name, agent in agents.items()
    }
    # Each simulator is released as soon as it has played.
    replays = {name: playbacks.pop(name).play_trace(name) for name in agents}

    replay = replays[args.agent]
    if args.servers_out:  # The longest table is the first to fail in a workbook.
        replay.write_server_loads(args.servers_out)
    replay.write_schedule(args.out)
    if args.unserved_out:
        replay.write_unserved(args.unserved_out)
    if args.plot:
        save_figure(plot_replays(replays), args.plot)
    paths = [path for path in (args.out, args.servers_out, args.unserved_out, args.plot) if path]
    summary = summarize_replays(replays, args.agent, args.baseline, log_lines, paths)
    print(summary.format_json() if args.json else summary.format_text())


def _check_output_paths(args: argparse.Namespace) -> None:
    used_paths = [args.sessions, args.gps, args.servers, args.trace]
    for flag, path, suffixes in (
        ("--out", args.out, TABLE_SUFFIXES),
        ("--servers-out", args.servers_out, TABLE_SUFFIXES),
        ("--unserved-out", args.unserved_out, TABLE_SUFFIXES),
        ("--plot", args.plot, PLOT_SUFFIXES),
    ):
        if path is None:
            continue
        check_output_path(flag, path, suffixes, used_paths)
        used_paths.append(path)
        ancestor = next(parent for parent in path.absolute().parents if parent.exists())
        if not (ancestor.is_dir() and os.access(ancestor, os.W_OK)):
            raise ValueError(f"{flag} {path}: {ancestor} is not a writable directory")


def _check_workbooks(args: argparse.Namespace) -> None:
    from eua_gym.io import report_headers

    for path, header in (
        (args.out, report_headers.SCHEDULE_HEADER),
        (args.servers_out, report_headers.LOAD_HEADER),
        (args.unserved_out, report_headers.UNSERVED_HEADER),
    ):
        if path:
            report_headers.check_workbook(path, header)
