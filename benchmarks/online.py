"""Measures the online agents on test traces, and times large traces."""

import resource
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy.stats import binomtest
from tqdm import tqdm

import agents
from benchmarks.cities import make_uniform_servers
from benchmarks.harness import format_mean, measure_command, print_result, run_sections
from eua_gym import Scenario, TraceGenerator
from eua_gym.generators.random_cities import sample_log_uniform
from eua_gym.io import read_trace

# Serving nobody, and the heuristics that read no durations.
SIMPLE_RULES = (
    "cloud",
    "random",
    "greedy",
    "mcf",
    "nearest",
    "nearest-active",
    "longest-dwell",
    "least-loaded",
)
SETTING_COUNT = 200
SETTING_SEED = 21  # The design of the observation used the settings of seed 20.
TRACES_PER_SETTING = 8
MAX_SESSIONS = 1500
LOSS_MARGIN = 0.01  # One point of the score.


def evaluate_online_agents() -> None:
    """200 test traces of each env; the first agent is the best heuristic"""
    names = ["cloud", "greedy", "nearest-active", "online"]
    for env, best in (("EUA-Online-v0", "mcf"), ("EUA-Mobile-v0", "longest-dwell")):
        others = [name for name in ("mcf", "longest-dwell") if name != best]
        results = agents.evaluate([best, *others, *names], env, 200, jobs=-1)
        print(env, results, results.compare(against=best).iloc[-1:].to_string(), sep="\n")


def sample_servers(rng: np.random.Generator) -> np.ndarray:
    """Return (n_servers, 7) servers: a share of the built-in city's, or uniform in a square."""
    capacity_mean = sample_log_uniform(rng, 15, 80)
    if rng.random() < 0.5:
        scenario = Scenario(server_fraction=rng.uniform(0.15, 0.6), capacity_mean=capacity_mean)
        return scenario.sample(0).servers
    n_servers = rng.integers(15, 65)
    radii = rng.uniform(100, 150, n_servers)
    side = np.sqrt(np.pi * np.square(radii).sum() / sample_log_uniform(rng, 0.7, 9))
    capacities = capacity_mean * rng.uniform(0.5, 1.5, (n_servers, 4))
    return np.column_stack([rng.uniform(0, side, (n_servers, 2)), radii, capacities])


def sample_setting(rng: np.random.Generator) -> dict[str, object]:
    """Return options of EUA-Online-v0 within the range that `online` is documented for."""
    servers = sample_servers(rng)
    mean_duration = sample_log_uniform(rng, 2, 200)
    arrival_rate = len(servers) * sample_log_uniform(rng, 0.2, 25) / mean_duration
    n_slots = int(np.clip(MAX_SESSIONS / arrival_rate, 20, 240))
    return {
        "servers": servers,
        "mobile": bool(rng.integers(2)),
        "mean_duration": mean_duration,
        "n_slots": n_slots,
        "n_users": int(np.clip(arrival_rate * n_slots, 1, MAX_SESSIONS)),
        "server_cost": sample_log_uniform(rng, 0.4, 10),
        "migration_cost": sample_log_uniform(rng, 0.5, 40),
        "distance_cost": rng.integers(2) * sample_log_uniform(rng, 0.001, 0.015),
        "rejection_cost": rng.integers(2) * sample_log_uniform(rng, 1, 200),
    }


def _compute_gain(agent: str, index: int) -> float:
    """Return the agent's mean score in setting index, minus that of the best simple rule."""
    options = sample_setting(np.random.default_rng([SETTING_SEED, index]))
    entries = {name: name for name in SIMPLE_RULES} | {"agent": agent}
    results = agents.evaluate(
        entries, "EUA-Online-v0", TRACES_PER_SETTING, seed=index, progress=False, **options
    )
    rewards = results.summary()["reward"]
    return rewards["agent"] - rewards.drop("agent").max()


def evaluate_random_settings(agent: str = "online") -> None:
    """the gain of online over each setting's best simple rule, on 200 random settings"""
    jobs = [joblib.delayed(_compute_gain)(agent, index) for index in range(SETTING_COUNT)]
    results = joblib.Parallel(n_jobs=-1, return_as="generator")(jobs)
    gains = pd.Series(list(tqdm(results, total=SETTING_COUNT, leave=False)))
    losses = gains[gains < -LOSS_MARGIN]
    interval = binomtest(len(losses), SETTING_COUNT).proportion_ci()
    print_result("mean gain, points", format_mean(gains))
    print_result("median and least gain", f"{100 * gains.median():.2f}, {100 * gains.min():.2f}")
    print_result(
        "settings with a loss of over a point",
        f"{len(losses)} (95% interval {interval.low:.1%} to {interval.high:.1%})",
    )
    print_result("their indices", str(losses.index.tolist()))


def write_sparse_log(path: Path) -> None:
    """Write 60 sessions at 12 distant sites. None overlaps another at its site, so none pays."""
    numbers = np.arange(60)
    starts = 5 * numbers
    columns = {"start": starts, "end": starts + 20 + numbers % 5, "x": 1000 * (7 * numbers % 12)}
    pd.DataFrame(columns).assign(y=0).to_csv(path, index=False)


def evaluate_sparse_log() -> None:
    """the score in percent on a log where the cloud is best"""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "sessions.csv"
        write_sparse_log(path)
        trace = read_trace(sessions=path)
    results = agents.evaluate(["cloud", "mcf", "online"], "EUA-Online-v0", [trace], progress=False)
    for name, reward in results.summary()["reward"].items():
        print_result(str(name), f"{100 * reward:.2f}")


def measure_training_memory() -> None:
    """the peak memory of two default steps of `edgegym train mlp`"""
    for env in ("EUA-Online-v0", "EUA-Mobile-v0"):
        with tempfile.TemporaryDirectory() as directory:
            flags = ["--steps", 2, "--device", "cpu", "--out", directory]
            _, megabytes = measure_command("train", "mlp", "--env", env, *flags)
        print_result(env, f"{megabytes:,} MB")


def time_large_traces() -> None:
    """mcf on 1,464 servers at a constant arrival rate"""
    servers = make_uniform_servers(1464)
    for n_users, speed_range in ((10**5, None), (10**5, (7, 21)), (10**6, None)):
        generator = TraceGenerator(servers, n_users, n_users // 190, speed_range=speed_range)
        trace = generator(np.random.default_rng(0))
        results = agents.evaluate(["mcf"], "EUA-Online-v0", [trace] * 2, progress=False)
        seconds = results.rows["seconds"].min()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        label = f"{n_users:,} sessions{', moving' if speed_range else ''}"
        print_result(label, f"{seconds:.2f} s; peak so far {peak:.2f} GB")


if __name__ == "__main__":
    run_sections(
        __doc__,
        evaluate_online_agents,
        evaluate_random_settings,
        evaluate_sparse_log,
        measure_training_memory,
        time_large_traces,
    )
