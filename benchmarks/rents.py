"""Measures the rent, the bounds, the time and the outages of `edgegym allocate`, at every size."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd

import agents
from agents.planning.outages import simulate_outages
from agents.planning.planner import Planner, get_default_steps
from agents.seeds import Stream, make_rng
from benchmarks.cities import DEMAND_SIZES, sample_rental_city
from benchmarks.harness import format_mean, print_result, run_sections
from benchmarks.oracles import planning as oracle
from edgegym.progress import enable_progress
from edgegym.tables import write_table
from eua_gym import CLOUD, Instance
from eua_gym.core.instance import SERVER_COLUMNS, USER_COLUMNS

LOADS = (0.3, 0.6, 0.9)
FIRST_SEED = 100  # The search was tuned on lower seeds.
SERVER_COUNTS = {100: 12, 500: 40, 3_000: 100, 10_000: 200}  # By the number of users.
CP_SAT_TIME_FACTOR = 20


class CommandResult(NamedTuple):
    summary: dict[str, float]
    seconds: float
    peak_gigabytes: float


def _iterate_cities(n_users: int, count_per_load: int) -> Iterator[Instance]:
    for load in LOADS:
        for seed in range(FIRST_SEED, FIRST_SEED + count_per_load):
            yield sample_rental_city(n_users, SERVER_COUNTS[n_users], load, seed)


def _run_command(instance: Instance, *flags: str) -> CommandResult:
    """Run `edgegym allocate` on CSV files of an instance with four resources and with costs."""
    assert instance.server_costs is not None
    with tempfile.TemporaryDirectory() as directory:
        servers = np.column_stack([instance.servers, instance.server_costs])
        write_table(Path(directory, "servers.csv"), (*SERVER_COLUMNS, "cost"), servers.tolist())
        write_table(Path(directory, "users.csv"), USER_COLUMNS, instance.users.tolist())
        command = [sys.executable, "-m", "agents.cli", "allocate", "--json", *flags]
        command += ["--servers", "servers.csv", "--users", "users.csv", "--out", "out.csv"]
        start_time = time.perf_counter()
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            summary = json.load(process.stdout)
            _, _, usage = os.wait4(process.pid, 0)
        return CommandResult(summary, time.perf_counter() - start_time, usage.ru_maxrss / 2**20)


def _measure_city(instance: Instance) -> dict[str, float]:
    assert instance.server_costs is not None
    with enable_progress(False):
        solution = agents.load("serve-most").solve(instance)
    servers = solution.allocation[solution.allocation != CLOUD]
    lp_rent = oracle.solve_rent_lp(instance, len(servers))
    return {
        "excess": instance.server_costs[np.unique(servers)].sum() / lp_rent - 1,
        "bound": solution.rent_bound / lp_rent,
        "user_gap": 1 - len(servers) / instance.n_users / solution.bound,
    }


def evaluate_cities() -> None:
    """cities at loads of 30, 60 and 90%, against the LP that HiGHS solves, in percent"""
    for n_users, count_per_load in ((500, 10), (3_000, 3), (10_000, 2)):
        calls = map(joblib.delayed(_measure_city), _iterate_cities(n_users, count_per_load))
        rows = pd.DataFrame(joblib.Parallel(-1)(calls))
        by_load = 100 * rows.excess.to_numpy().reshape(len(LOADS), -1).mean(axis=1)
        label = f"{len(rows)} of {n_users:,} users"
        print_result(
            f"{label}: rent above the LP", f"{format_mean(rows.excess)} {by_load.round(1)}"
        )
        print_result("  the least ratio of the reported bound to the LP", f"{rows.bound.min():.1%}")
        print_result("  users served below their bound", format_mean(rows.user_gap))


def _sample_dense_instance(n_users: int, n_servers: int, load: float) -> Instance:
    """Return an instance in which every server covers every user, and no two users are equal."""
    city = sample_rental_city(n_users, n_servers, load, FIRST_SEED)
    servers = city.servers.copy()
    servers[:, 2] = 1e6
    users = city.users.copy()
    users[:, 2:] *= make_rng(Stream.TEST, 6).uniform(0.7, 1.3, (n_users, DEMAND_SIZES.shape[1]))
    return Instance(users, servers, city.server_costs)


def _print_command(label: str, instance: Instance, *flags: str) -> None:
    summary, seconds, gigabytes = _run_command(instance, *flags)
    gap = summary["rent_gap_percent"]
    print_result(label, f"{seconds:.1f} s, {gigabytes:.2f} GB, rent {gap:.1f}% above its bound")


def time_commands() -> None:
    """the whole command with warm caches: time, peak memory and the reported gap"""
    _run_command(sample_rental_city(500, 40, 0.9, 0), "--outages-out", "outages.csv")
    for n_users, n_servers in ((500, 40), (10_000, 200), (100_000, 1_500)):
        for load in LOADS:
            instance = sample_rental_city(n_users, n_servers, load, FIRST_SEED)
            _print_command(f"{n_users:,} users, {n_servers:,} sites, load {load:.0%}", instance)
    for load in (0.2, 0.9):
        instance = _sample_dense_instance(5_000, 3_000, load)
        _print_command(f"5,000 users that 3,000 sites all cover, load {load:.0%}", instance)
    for load in LOADS[1:]:
        instance = sample_rental_city(20_000, 1_400, load, FIRST_SEED)
        label = f"--outages-out: 20,000 users, 1,400 sites, load {load:.0%}"
        _print_command(label, instance, "--outages-out", "outages.csv")


def time_million_users() -> None:
    """the same for 1,000,000 users"""
    instance = sample_rental_city(1_000_000, 10_000, 0.6, FIRST_SEED)
    _print_command("1,000,000 users, 10,000 sites, load 60%", instance)


def _run_cp_sat(instance: Instance, seconds: float) -> float:
    """Return CP-SAT's rent for as many users, from our allocation before the rent search."""
    start = Planner(instance, None, steps=get_default_steps(instance), seed=0).serve_users()
    pairs = np.column_stack(
        [instance.coverage.get_user_indices(), instance.coverage.server_indices]
    )
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "problem.npz")
        np.savez(
            path,
            pairs=pairs,
            demands=instance.demands,
            capacities=instance.capacities,
            rents=np.asarray(instance.server_costs, int),
            start=start,
        )
        script = Path(__file__).with_name("cp_sat.py")
        command = [os.environ["ORTOOLS_PYTHON"], "-I", str(script), str(path), str(seconds)]
        return float(subprocess.check_output(command))


def _print_cp_sat_excess(label: str, instances: Iterable[Instance]) -> None:
    excesses = []
    for instance in instances:
        summary, seconds, _ = _run_command(instance)
        excesses.append(summary["rent"] / _run_cp_sat(instance, CP_SAT_TIME_FACTOR * seconds) - 1)
    print_result(label, ", ".join(f"{excess:.1%}" for excess in excesses))


def compare_with_cp_sat() -> None:
    """our rent above CP-SAT's with 20 times our command's time; ORTOOLS_PYTHON must have ortools"""
    _print_cp_sat_excess("500 users", _iterate_cities(500, count_per_load=2))
    _print_cp_sat_excess("3,000 users", _iterate_cities(3_000, count_per_load=1))


def compare_large_city_with_cp_sat() -> None:
    """the same for one city of 10,000 users at a load of 60%"""
    _print_cp_sat_excess("10,000 users", [sample_rental_city(10_000, 200, 0.6, FIRST_SEED)])


def _count_bins(path: Path, server_count: int) -> int:
    """Pack a .vbp file: the dimension count, the capacities, the row count, and the rows."""
    numbers = np.array(path.read_text().split(), int)
    dimension_count = numbers[0]
    capacities = numbers[1 : 1 + dimension_count]
    rows = numbers[2 + dimension_count :].reshape(-1, dimension_count + 1)
    demands = rows[:, :-1].repeat(rows[:, -1], axis=0)
    users = np.column_stack([np.zeros((len(demands), 2)), demands])
    servers = np.tile([0, 0, 1, *capacities], (server_count, 1))
    allocation = agents.load("serve-most").allocate(Instance(users, servers))
    return len(np.unique(allocation[allocation != CLOUD])) + int((allocation == CLOUD).sum())


def evaluate_bin_packing() -> None:
    """vector bin packing in EUA_DATA_DIR/vbp, against the best of the published heuristics"""
    directory = Path(os.environ["EUA_DATA_DIR"], "vbp")
    rows = pd.read_csv(directory / "published.csv")
    rows["ours"] = joblib.Parallel(-1)(
        joblib.delayed(_count_bins)(directory / f"{name}.vbp", int(1.25 * bin_count) + 1)
        for name, bin_count in zip(rows.instance, rows.best_heuristic, strict=True)
    )
    signs = np.sign(rows.ours - rows.best_heuristic)
    counts = ", ".join(str((signs == sign).sum()) for sign in (-1, 0, 1))
    print_result("fewer bins, as many, and more", counts)
    known = rows.dropna(subset="optimum")
    for name in ("ours", "best_heuristic"):
        excesses = known[name] / known.optimum - 1
        print_result(f"{name}, % above the {len(known)} known optima", format_mean(excesses))


def _compare_outages(instance: Instance) -> list[tuple[int, int]]:
    allocation = agents.load("serve-most").allocate(instance)
    return [
        (outage.lost_count, oracle.count_lost_users(instance, allocation, outage.server))
        for outage in simulate_outages(instance, allocation)
    ]


def _compare_prioritized_outages(seed: int) -> list[tuple[int, int]]:
    """The full solve is serve-most with the server down, on the users that were served."""
    city = sample_rental_city(40, 6, LOADS[seed % len(LOADS)], seed)
    priorities = make_rng(Stream.TEST, 7, seed).integers(3, size=city.n_users)
    instance = Instance(city.users, city.servers, city.server_costs, priorities=priorities)
    agent = agents.load("serve-most")
    allocation = agent.allocate(instance)
    is_served = allocation != CLOUD
    counts = []
    for outage in simulate_outages(instance, allocation):
        is_down = np.arange(city.n_servers) == outage.server
        failed = Instance(
            city.users[is_served], city.servers, priorities=priorities[is_served], is_down=is_down
        )
        repaired = agent.solve(failed, allocation[is_served]).allocation
        counts.append((outage.lost_count, int((repaired == CLOUD).sum())))
    return counts


def evaluate_outages() -> None:
    """the users lost in each outage of 30 small cities, against a full solve"""
    cities = _iterate_cities(100, count_per_load=10)
    seeds = range(FIRST_SEED, FIRST_SEED + 30)
    for label, calls in (
        ("100 users", map(joblib.delayed(_compare_outages), cities)),
        ("40 users of three priorities", map(joblib.delayed(_compare_prioritized_outages), seeds)),
    ):
        ours, exact = np.concatenate(joblib.Parallel(-1)(calls)).T
        print_result(f"{label}: equal counts", f"{(ours == exact).sum()} of {len(ours)}")
        print_result("  outages in which users are lost", str((exact > 0).sum()))
        errors = ours - exact
        print_result("  the least and the largest error", f"{errors.min()}, {errors.max()}")


if __name__ == "__main__":
    run_sections(
        __doc__,
        evaluate_cities,
        time_commands,
        evaluate_bin_packing,
        evaluate_outages,
        optional=(time_million_users, compare_with_cp_sat, compare_large_city_with_cp_sat),
    )
