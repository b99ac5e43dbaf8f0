"""Wrote fixtures/0.2.0, with the packages of commit 06072f6. Never run it with other code."""

import itertools
import json
import signal
from contextlib import suppress
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pandas as pd

from tests.golden.recordings_0_2 import (
    EPISODES,
    NETWORKS,
    RELEASE_FIXTURES,
    REWARDS,
    TRACE_FILES,
    TRAININGS,
    sample_road_trace,
)

INTERRUPTED_STEP = 3


def write_json(filename, values):
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in values.items()]
    (RELEASE_FIXTURES / filename).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_interrupted_run(kind):
    steps = itertools.count(1)

    def interrupt_training(progress_bar):
        if next(steps) == INTERRUPTED_STEP:
            signal.raise_signal(signal.SIGINT)

    # The training loop updates its progress bar once after each step.
    with (
        mock.patch("tqdm.tqdm.update", interrupt_training),
        suppress(KeyboardInterrupt, SystemExit),
    ):
        TRAININGS[kind](RELEASE_FIXTURES / f"{kind}-run", resume=False)


def record_final_log_row(kind):
    """Return the last row of an uninterrupted run's log, without its time."""
    with TemporaryDirectory() as run_directory:
        TRAININGS[kind](run_directory, resume=False)
        log = pd.read_csv(f"{run_directory}/log.csv")
    return log.iloc[-1].drop("seconds").to_dict()


def write_fixtures():
    for filename, options in TRACE_FILES.items():
        sample_road_trace(np.random.default_rng(0), **options).save(RELEASE_FIXTURES / filename)
    for kind in TRAININGS:
        write_interrupted_run(kind)
    write_json("runs.json", {kind: record_final_log_row(kind) for kind in TRAININGS})
    write_json("episodes.json", {name: record() for name, record in EPISODES.items()})
    write_json("rewards.json", {name: record() for name, record in REWARDS.items()})
    write_json("networks.json", {name: record() for name, record in NETWORKS.items()})


if __name__ == "__main__":
    write_fixtures()
