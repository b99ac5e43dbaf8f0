"""Timing helpers, and the command line that each benchmark module shares."""

import argparse
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import pandas as pd

from agents.estimates import compute_ci_half_width, format_interval
from eua_gym import Instance

MELBOURNE = "EUA-Melbourne-v0"
# A process inherits its parent's peak memory, so a small one starts the command.
_COMMAND_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run([sys.executable, "-m", "agents.cli", *sys.argv[1:]], check=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_MAXRSS_PER_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10


def measure_seconds(function: Callable[[], Any], repeats: int = 5, warm: bool = True) -> float:
    """Return the minimum time of a call, because other load can only increase it."""
    if warm:
        function()
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_time)
    return min(times)


def time_interleaved(functions: dict[str, Callable[[], Any]], repeats: int = 9) -> dict[str, float]:
    """Return each function's minimum time. They alternate, so that all see the same load."""
    timings = [
        [measure_seconds(function, 1, warm=False) for function in functions.values()]
        for _ in range(repeats)
    ]
    return dict(zip(functions, map(min, zip(*timings, strict=True)), strict=True))


def allocate_from_arrays(agent: Any, instances: list[Instance]) -> list[Any]:
    """Allocate copies of the instances, so that validation and coverage are timed too."""
    return [agent.allocate(Instance(one.users, one.servers)) for one in instances]


def run_python(*arguments: Any, **environment: str) -> str:
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def measure_command(*arguments: object) -> tuple[float, int]:
    """Run `edgegym` in a new process. Return its seconds, and its peak memory in MB."""
    *_, seconds, maxrss = run_python("-c", _COMMAND_SCRIPT, *arguments).split()
    return float(seconds), int(maxrss) // _MAXRSS_PER_MEGABYTE


def format_mean(values: Any, scale: float = 100, digits: int = 2) -> str:
    series = scale * pd.Series(values)
    return format_interval(series.mean(), compute_ci_half_width(series), digits)


def print_result(label: str, result: str) -> None:
    print(f"  {label:<62}{result}", flush=True)


def run_sections(
    description: str | None, *sections: Callable[[], None], optional: Any = ()
) -> None:
    by_name = {section.__name__: section for section in (*sections, *optional)}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "sections", nargs="*", help=f"of {', '.join(by_name)} (default: the first {len(sections)})"
    )
    chosen = parser.parse_args().sections or list(by_name)[: len(sections)]
    if unknown := set(chosen) - set(by_name):
        parser.error(f"there is no section {unknown.pop()}")
    print(f"{platform.platform()}, {os.cpu_count()} cores")
    for name in chosen:
        print(f"{name}: {by_name[name].__doc__}", flush=True)
        by_name[name]()
