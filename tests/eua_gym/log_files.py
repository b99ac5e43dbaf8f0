"""Runs `edgegym trace` on inline files, and follows the advice of its errors."""

import re
import shlex
from contextlib import chdir

import pytest

from agents.cli import main
from eua_gym import Trace

SITES = "id,latitude,longitude,radius\nn1,50.1,8.6,900\nn2,50.11,8.61,900\n"
_ADVICE = re.compile(r"--[a-z-]+ (?:'[^']*'|[^\s,;]+)")


def run_trace(directory, log, options="", servers=None, kind="sessions"):
    """Return the trace of a log's text. options is a command line."""
    arguments = ["trace", f"--{kind}", "log.csv", "--out", "trace.npz", *shlex.split(options)]
    with chdir(directory):
        (directory / "log.csv").write_text(log)
        if servers is not None:
            (directory / "servers.csv").write_text(servers)
            arguments += ["--servers", "servers.csv"]
        main(arguments)
    return Trace.load(directory / "trace.npz")


def get_advice(directory, log, message, options="", **keywords):
    """Return the options that the expected error offers. It must name a file, row and column."""
    with pytest.raises(SystemExit, match=message) as error:
        run_trace(directory, log, options, **keywords)
    assert re.match(r"error: \w+\.csv, row \d+, column ", str(error.value))
    return _ADVICE.findall(str(error.value))


def list_sessions(trace):
    """Return each session's arrival and duration."""
    return list(zip(trace.arrivals.tolist(), trace.durations.tolist(), strict=True))
