"""Rerun the DSAM paper's experiments."""

import argparse
from pathlib import Path

from edgegym.files import lock_directory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--full", action="store_true", help="the paper's sample sizes, model and training")
    add("--out", type=Path, default=Path("results/reproduce"), help="default: results/reproduce")
    add("--env", default="EUA-Melbourne-v0", help="EUA-v0 needs no download")
    add("--jobs", type=int, default=-1, help="parallel processes (default: all cores)")
    add("--device", default="auto", help="for training")


def run_command(args: argparse.Namespace) -> None:
    from agents.reproduce.experiments import DEFAULT, FULL, reproduce

    with lock_directory(args.out):
        reproduce(args.out, FULL if args.full else DEFAULT, args.env, args.jobs, args.device)
