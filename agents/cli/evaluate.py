"""Compare agents on the same test instances."""

import argparse
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from agents.cli.values import (
    parse_labeled_agents,
    parse_options,
    parse_value,
    split_assignments,
    split_list,
)
from edgegym.files import check_output_directory, lock_directory
from edgegym.user_code import import_object

if TYPE_CHECKING:
    from agents.evaluation.results import Results

RESUME_DIRECTORY_NAME = ".edgegym-pending"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "agents",
        nargs="*",
        metavar="AGENT",
        help="a name, a checkpoint or module:object, with options after commas; "
        "repeat LABEL=AGENT for training seeds; tests compare with the first "
        "(default: cloud, marginal-gain and the heuristics)",
    )
    parser.add_argument(
        "--env", default="EUA-v0", help="a registered EUA id (default: EUA-v0), or station"
    )
    parser.add_argument(
        "--instances", type=int, help="default: 1000, 100 for an online env, 20 for station"
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="an env option"
    )
    parser.add_argument(
        "--sweep", action="append", default=[], metavar="NAME=A,B", help="an env option to vary"
    )
    parser.add_argument(
        "--metric",
        action="append",
        default=[],
        metavar="NAME=module:function",
        help="a further metric",
    )
    parser.add_argument(
        "--slot-metric",
        action="append",
        default=[],
        metavar="NAME=module:function",
        help="a further metric of an online env, summed over its slots",
    )
    parser.add_argument("--seed", type=int, default=0, help="selects another test suite")
    parser.add_argument(
        "--jobs", type=int, default=-1, help="parallel processes (default: all cores)"
    )
    parser.add_argument("--out", type=Path, help="a directory for CSV and LaTeX tables and a plot")


def _import_functions(assignments: list[str]) -> dict[str, Callable[..., float]] | None:
    paths = split_assignments(assignments)
    return {name: import_object(path) for name, path in paths.items()} or None


def run_command(args: argparse.Namespace) -> None:
    from agents.evaluation.sweep import evaluate

    sweep = {
        name: [parse_value(name, value) for value in split_list(values)]
        for name, values in split_assignments(args.sweep).items()
    }
    agents = parse_labeled_agents(args.agents)
    resume_directory = (args.out or Path()) / RESUME_DIRECTORY_NAME
    settings = {
        "agents": agents or None,
        "env": args.env,
        "instances": args.instances,
        "metrics": _import_functions(args.metric),
        "slot_metrics": _import_functions(args.slot_metric),
        "sweep": sweep,
        "seed": args.seed,
        "jobs": args.jobs,
        "resume_dir": resume_directory,
    }
    env_options = parse_options(args.set)
    if reserved_names := env_options.keys() & settings.keys():
        raise ValueError(
            f"{min(reserved_names)} is not an env option: use its own flag instead of --set"
        )

    with ExitStack() as stack:
        if args.out:
            check_output_directory(args.out)
            stack.enter_context(lock_directory(args.out))
            check_output_directory(args.out)  # Another evaluation may have just finished.
        results = evaluate(**settings, **env_options)
        print(results)
        labels = results.rows["agent"].unique()
        if len(labels) > 1:
            _print_paired_tests(results, baseline_label=labels[0])
        if args.out:
            results.save(args.out)
            results.plot(args.out / "plot.pdf")
            print(f"\nWrote CSV and LaTeX tables and plot.pdf to {args.out}")
    with suppress(OSError):  # Another evaluation may have pending chunks there.
        resume_directory.rmdir()


def _print_paired_tests(results: Results, baseline_label: str) -> None:
    tests = results.compare(against=baseline_label).drop(columns="metric")
    title = f"Paired t-tests of {results.main_metric}"
    if results.main_metric in results.fractions:
        tests[["difference", "difference_ci"]] *= 100
        title += ", with differences in percentage points"
    print(f"\n{title}:")
    print(tests.to_string(index=False, float_format="{:.3g}".format))
