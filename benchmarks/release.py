"""Prints the time of each workload here, over its time in a checkout of an earlier release.

The two alternate, so that both see the same load. Each one's fastest run counts.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import release_worker
from benchmarks.harness import print_result

REPEATS = 8


def start_worker(checkout: Path) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [sys.executable, "-P", release_worker.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
    )


def time_workload(worker: subprocess.Popen[str], name: str) -> float:
    assert worker.stdout is not None
    print(name, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="the directory of the earlier release")
    checkout = parser.parse_args().checkout
    if not (checkout / "eua_gym").is_dir():
        parser.error(f"{checkout} is not a checkout of this project")
    with start_worker(checkout) as earlier, start_worker(Path(__file__).parents[1]) as current:
        for name in release_worker.WORKLOADS:
            earlier_times = []
            current_times = []
            for _ in range(REPEATS):
                earlier_times.append(time_workload(earlier, name))
                current_times.append(time_workload(current, name))
            print_result(name, f"{min(current_times) / min(earlier_times):.2f}")


if __name__ == "__main__":
    main()
