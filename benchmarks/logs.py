"""Times `edgegym trace` on logs in several layouts, beside pandas reading the same file."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from agents.seeds import Stream, make_rng
from benchmarks.harness import measure_command, measure_seconds, print_result, run_sections

ROW_COUNTS = (2000, 200_000, 2_000_000)
SERVER_COUNT = 3000
LOG_DAYS = 30
ROWS_PER_USER = 200


class Layout(NamedTuple):
    flags: list[str]
    format_columns: Callable[[pd.DataFrame], pd.DataFrame]


def _format_times(rows: pd.DataFrame, time_format: str, zone: str | None = None) -> pd.DataFrame:
    times = {
        name: rows[name].dt.tz_convert(zone).dt.strftime(time_format) for name in ("start", "end")
    }
    return rows.assign(**times)


def _format_fixes(rows: pd.DataFrame) -> pd.DataFrame:
    times = rows["start"].dt.strftime("%Y-%m-%d %H:%M:%S")
    return rows.drop(columns=["start", "end"]).assign(time=times)


def _format_wkt_fixes(rows: pd.DataFrame) -> pd.DataFrame:
    points = "POINT(" + rows["longitude"].astype(str) + " " + rows["latitude"].astype(str) + ")"
    times = rows["start"].dt.strftime("%Y-%m-%d %H:%M:%S.%f+00")
    return pd.DataFrame({"user": rows["user"], "time": times, "geom": points})


def _format_unix_times(rows: pd.DataFrame) -> pd.DataFrame:
    starts = rows["start"].dt.as_unit("ms").astype("int64")
    durations = (pd.Timestamp(0) + (rows["end"] - rows["start"])).dt.strftime("%H:%M:%S")
    return rows.drop(columns="end").assign(start=starts, duration=durations)


LAYOUTS = {
    "sessions, ISO": Layout(["--sessions"], lambda rows: _format_times(rows, "%Y-%m-%d %H:%M:%S")),
    "sessions, offsets": Layout(
        ["--sessions"], lambda rows: _format_times(rows, "%Y-%m-%dT%H:%M:%S%z", "Europe/Vienna")
    ),
    "sessions, month-first and a zone": Layout(
        ["--time-zone=America/New_York", "--sessions"],
        lambda rows: _format_times(rows, "%m/%d/%Y %I:%M:%S %p", "America/New_York"),
    ),
    "sessions, Unix times and durations": Layout(["--sessions"], _format_unix_times),
    "GPS, ISO": Layout(["--gps"], _format_fixes),
    "GPS, offsets and WKT": Layout(["--gps"], _format_wkt_fixes),
}


def _sample_positions(rng: np.random.Generator, count: int) -> dict[str, np.ndarray]:
    return {
        "latitude": rng.uniform(48.1, 48.3, count).round(6),
        "longitude": rng.uniform(16.2, 16.5, count).round(6),
    }


def _sample_rows(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    seconds = np.sort(rng.integers(0, LOG_DAYS * 86_400, row_count))
    starts = pd.Timestamp("2026-03-01", tz="UTC") + pd.to_timedelta(seconds, "s")
    user_numbers = rng.integers(0, row_count // ROWS_PER_USER, row_count)
    return pd.DataFrame(
        {
            "user": [f"user-{number:032x}" for number in user_numbers],
            "start": starts,
            "end": starts + pd.to_timedelta(rng.integers(60, 7200, row_count), "s"),
            **_sample_positions(rng, row_count),
            "cpu": rng.integers(1, 5, row_count),
        }
    )


def time_command() -> None:
    """the whole command: seconds, peak memory, and the seconds of pandas.read_csv alone"""
    rng = make_rng(Stream.TEST, 7)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        log_path = directory / "log.csv"
        servers_path = directory / "servers.csv"
        servers = pd.DataFrame(_sample_positions(rng, SERVER_COUNT)).assign(radius=500, cpu=64)
        servers.to_csv(servers_path, index_label="id")
        for row_count in ROW_COUNTS:
            rows = _sample_rows(rng, row_count)
            for label, layout in LAYOUTS.items():
                layout.format_columns(rows).to_csv(log_path, index=False)
                files = ["--servers", servers_path, "--out", directory / "trace.npz"]
                seconds, megabytes = measure_command("trace", *files, *layout.flags, log_path)
                pandas_seconds = measure_seconds(lambda: pd.read_csv(log_path), 1, warm=False)
                print_result(
                    f"{row_count:,} rows, {label}",
                    f"{seconds:.1f} s, {megabytes} MB, {pandas_seconds:.2f} s",
                )


if __name__ == "__main__":
    run_sections(__doc__, time_command)
