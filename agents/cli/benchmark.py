"""Run an outside online benchmark, with its published figures beside ours."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=("deua", "geam"))
    parser.add_argument(
        "--data", type=Path, required=True, help="deua: its directory; geam: its servers file"
    )
    parser.add_argument(
        "--train", type=Path, metavar="RUN", help="train an agent in RUN instead of using ours"
    )


def run_command(args: argparse.Namespace) -> None:
    from agents.reproduce import deua, geam

    if args.name == "geam" and args.data.is_dir():
        raise IsADirectoryError(
            f"--data must be geam's servers file, got the directory {args.data}"
        )
    benchmark = {"deua": deua, "geam": geam}[args.name]
    agent = benchmark.train_agent(args.data, args.train) if args.train else f"online-{args.name}"
    print(benchmark.run_benchmark(args.data, agent).to_string(index=False))
