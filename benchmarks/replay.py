"""Compares the agents of `edgegym replay` on several kinds of traces, and times the command."""

import tempfile
import time
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

import agents
from agents.replay import replay_trace
from agents.seeds import Stream, make_rng
from benchmarks.cities import make_uniform_servers
from benchmarks.harness import measure_command, print_result, run_sections
from eua_gym import Trace, TraceGenerator
from eua_gym.core.instance import DEMAND_OFFSET
from eua_gym.online.generator import DEFAULT_SPEED_RANGE

AGENT_NAMES = ("nearest", "mcf", "nearest-active", "longest-dwell", "droeua", "online")
TRACE_COUNT = 3
RENT_DEVIATION = 0.6  # Of the logarithm.
CITY_SERVER_COUNT = 65
# The sessions, servers and slots of the timed traces.
TIMED_SIZES = (
    (2000, CITY_SERVER_COUNT, 240),
    (2000, 3000, 240),
    (200_000, CITY_SERVER_COUNT, 24_000),
    (200_000, 3000, 1440),
)
LARGEST_SIZE = (2_000_000, 3000, 14_400)


def _sample_trace(
    index: int,
    n_users: int,
    is_mobile: bool = False,
    mean_rent: float | None = None,
    has_demands: bool = True,
) -> Trace:
    rng = make_rng(Stream.TEST, 5, index)
    speed_range = DEFAULT_SPEED_RANGE if is_mobile else None
    trace = TraceGenerator(n_users=n_users, speed_range=speed_range)(rng)
    users = trace.users.copy()
    users[:, DEMAND_OFFSET:] *= has_demands
    costs = None
    if mean_rent is not None:
        costs = mean_rent * rng.lognormal(0, RENT_DEVIATION, trace.n_servers)
    return Trace(users, trace.servers, trace.arrivals, trace.durations, costs, paths=trace.paths)


TRACE_KINDS = {
    "sparse": {"n_users": 200},
    "busy": {"n_users": 2000},
    "overloaded": {"n_users": 6000},
    "sparse, moving": {"n_users": 200, "is_mobile": True},
    "busy, moving": {"n_users": 2000, "is_mobile": True},
    "rents near 0.002 a slot": {"n_users": 1000, "mean_rent": 0.002},
    "rents near 2 a slot": {"n_users": 1000, "mean_rent": 2},
    "rents near 200 a slot": {"n_users": 1000, "mean_rent": 200},
    "no demands": {"n_users": 2000, "has_demands": False},
    "no demands, moving": {"n_users": 1000, "has_demands": False, "is_mobile": True},
}


def compare_agents() -> None:
    """means of 3 traces: served %, cost in % of nearest's, migrations per session, CPU ms"""
    loaded_agents = {name: agents.load(name) for name in AGENT_NAMES}
    for agent in loaded_agents.values():
        replay_trace(_sample_trace(0, 10), agent)
    for kind, options in TRACE_KINDS.items():
        traces = [_sample_trace(index, **options) for index in range(TRACE_COUNT)]  # type: ignore[arg-type]
        costs = {}
        for name, agent in loaded_agents.items():
            start_time = time.process_time()
            replays = [replay_trace(trace, agent) for trace in traces]
            milliseconds = 1000 * (time.process_time() - start_time) / TRACE_COUNT
            costs[name] = sum(replay.rent or replay.active_server_slots for replay in replays)
            served = np.mean([replay.served_share for replay in replays])
            migrations = np.mean([replay.migrations / replay.trace.n_users for replay in replays])
            cost = costs[name] / costs["nearest"]
            print_result(
                f"{kind}: {name}",
                f"{100 * served:6.2f} {100 * cost:6.1f} {migrations:5.2f} {milliseconds:6.0f}",
            )


def _save_trace(path: Path, n_users: int, n_servers: int, n_slots: int) -> None:
    servers = None if n_servers == CITY_SERVER_COUNT else make_uniform_servers(n_servers)
    trace = TraceGenerator(servers, n_users, n_slots)(make_rng(Stream.TEST, 6))
    Trace(
        trace.users,
        trace.servers,
        trace.arrivals,
        trace.durations,
        user_ids=[f"user-{row}" for row in range(n_users)],
        server_ids=[f"site-{row}" for row in range(trace.n_servers)],
        slot_seconds=60,
        start_time=datetime(2026, 5, 4, tzinfo=ZoneInfo("Europe/Vienna")),
    ).save(path)


def _time_size(n_users: int, n_servers: int, n_slots: int, repeats: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        _save_trace(directory / "trace.npz", n_users, n_servers, n_slots)
        command = ["replay", "--trace", directory / "trace.npz", "--out", directory / "out.csv"]
        other_outputs = [
            f"--servers-out={directory / 'loads.csv'}",
            f"--unserved-out={directory / 'unserved.csv'}",
            f"--plot={directory / 'plot.png'}",
        ]
        for label, flags in (("the schedule", []), ("all outputs", other_outputs)):
            seconds, megabytes = min(measure_command(*command, *flags) for _ in range(repeats))
            print_result(
                f"{n_users:,} sessions, {n_servers:,} servers, {label}",
                f"{seconds:.1f} s, {megabytes} MB",
            )


def time_command() -> None:
    """the whole command on a trace file, with the default agent and baseline"""
    for size in TIMED_SIZES:
        _time_size(*size, repeats=2)


def time_largest_trace() -> None:
    """the same, once, at the limit of a trace's sessions"""
    _time_size(*LARGEST_SIZE, repeats=1)


if __name__ == "__main__":
    run_sections(__doc__, compare_agents, time_command, optional=[time_largest_trace])
