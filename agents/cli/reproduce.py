"""Rerun the DSAM paper's experiments."""

import argparse
from pathlib import Path

from edgegym.files import lock_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--full", action="store_true", help="the paper's sample sizes, model and training"
    )
    parser.add_argument(
        "--out", type=Path, default=Path("results/reproduce"), help="default: results/reproduce"
    )
    parser.add_argument("--env", default="EUA-Melbourne-v0", help="EUA-v0 needs no download")
    parser.add_argument(
        "--jobs", type=int, default=-1, help="parallel processes (default: all cores)"
    )
    parser.add_argument("--device", default="auto", help="for training")


def run_command(args: argparse.Namespace) -> None:
    from agents.reproduce.experiments import DEFAULT, FULL, reproduce

    budget = FULL if args.full else DEFAULT
    with lock_directory(args.out):
        try:
            reproduce(args.out, budget, args.env, args.jobs, args.device)
        except KeyboardInterrupt:  # The trainer's message names --resume, an option of train.
            raise KeyboardInterrupt(
                f"Progress is saved in {args.out}. Repeat the command to continue."
            ) from None
