"""Run an outside online benchmark, with its published figures beside ours."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("name", choices=("deua", "geam"))
    add("--data", type=Path, required=True, help="deua: its directory; geam: its servers file")
    add("--train", type=Path, metavar="RUN", help="train an agent in RUN instead of using ours")


def run_command(args: argparse.Namespace) -> None:
    from agents.reproduce import deua, geam

    benchmark = {"deua": deua, "geam": geam}[args.name]
    agent = benchmark.train_agent(args.data, args.train) if args.train else f"online-{args.name}"
    print(benchmark.run_benchmark(args.data, agent).to_string(index=False))
