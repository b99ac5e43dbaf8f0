"""Compare agents on the same test instances."""

import argparse
from contextlib import ExitStack, suppress
from pathlib import Path

from agents.cli.values import (
    parse_labeled_agents,
    parse_options,
    parse_value,
    split_assignments,
    split_list,
)
from edgegym.files import check_output_directory, lock_directory
from edgegym.user_code import import_object


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("agents", nargs="+", metavar="AGENT", help="a name, a checkpoint or module:object, with "
        "options after commas; repeat LABEL=AGENT for training seeds; "
        "tests compare with the first")  # fmt: skip
    add("--env", default="EUA-v0", help="a registered EUA id (default: EUA-v0), or station")
    add("--instances", type=int, help="default: 1000, 100 for an online env, 20 for station")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="an env option")
    add("--sweep", action="append", default=[], metavar="NAME=A,B", help="an env option to vary")
    add(
        "--metric",
        action="append",
        default=[],
        metavar="NAME=module:function",
        help="a further metric",
    )
    add("--seed", type=int, default=0, help="selects another test suite")
    add("--jobs", type=int, default=-1, help="parallel processes (default: all cores)")
    add("--out", type=Path, help="a directory for CSV and LaTeX tables and a plot")


def run_command(args: argparse.Namespace) -> None:
    from agents.evaluation.sweep import evaluate

    sweep = {
        name: [parse_value(name, value) for value in split_list(values)]
        for name, values in split_assignments(args.sweep).items()
    }
    metrics = {name: import_object(path) for name, path in split_assignments(args.metric).items()}
    agents, pending = parse_labeled_agents(args.agents), (args.out or Path()) / ".edgegym-pending"
    settings = {"sweep": sweep, "seed": args.seed, "jobs": args.jobs, "resume_dir": pending}
    settings |= {
        "metrics": metrics or None,
        "agents": agents,
        "env": args.env,
        "instances": args.instances,
    }
    options = parse_options(args.set)
    for name in options.keys() & settings.keys():
        raise ValueError(f"{name} is not an env option: use its own flag instead of --set")
    with ExitStack() as stack:
        if args.out:
            check_output_directory(args.out)
            stack.enter_context(lock_directory(args.out))
            check_output_directory(args.out)  # Another evaluation may have just finished.
        results = evaluate(**settings, **options)
        print(results)
        if len(agents) > 1:
            tests = results.compare(against=next(iter(agents))).drop(columns="metric")
            unit = ""
            if results.main_metric in results.fractions:
                tests[["difference", "difference_ci"]] *= 100
                unit = ", with differences in percentage points"
            print(f"\nPaired t-tests of {results.main_metric}{unit}:")
            print(tests.to_string(index=False, float_format="{:.3g}".format))
        if args.out:
            results.save(args.out)
            results.plot(args.out / "plot.pdf")
            print(f"\nWrote CSV and LaTeX tables and plot.pdf to {args.out}")
    with suppress(OSError):  # Another evaluation may have pending chunks there.
        pending.rmdir()
