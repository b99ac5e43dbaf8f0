"""The test episodes of the station env."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from agents.evaluation.suites import Row, Suite
from agents.players.base import is_built_in
from agents.station.episodes import load_station_agent, play_station_episode
from agents.station.recording import StationMetric, StepRecorder, compute_station_metrics
from agents.station.schedulers import REPORT_COLUMNS
from edgegym.validation import check_count
from station_gym import Config, Metrics, StationEnv


class StationSuite(Suite):
    """Ratios cover the second half of each episode. Deadline misses cover all of it."""

    default_size = 20
    max_chunk_size = 5

    def __init__(
        self,
        options: Mapping[str, Any] | None = None,
        seed: int = 0,
        metrics: Mapping[str, StationMetric] | None = None,
    ) -> None:
        check_count("seed", seed, 0)
        self.options = dict(options or {})
        self.seed = seed
        self.metrics = dict(metrics or {})
        if unknown := sorted(self.options.keys() - {field.name for field in fields(Config)}):
            raise ValueError(f"bad option for station: an evaluation has no option {unknown[0]!r}")
        self.config = Config(**self.options)

    @property
    def has_unprobed_code(self) -> bool:
        return bool(self.metrics)

    def make_env(self) -> StationEnv:
        return StationEnv(**self.options)

    def get_shown_metrics(self) -> tuple[str, ...]:
        ratios = ("alpha", "alpha_total", "beta_total", "gamma_total")
        return (*ratios, "deadline_misses", "mean_reward", *self.metrics)

    def get_result_columns(self) -> set[str]:
        return {field.name for field in fields(Metrics)} | {"seconds", *REPORT_COLUMNS}

    def get_fractions(self) -> tuple[str, ...]:
        return ()

    def get_cache_key(self) -> object:
        return "station", self.seed, self.options, list(self.metrics)

    def compute_digest(self, indices: range) -> str:
        return ""  # The cache key determines the episodes.

    def load_agent(self, source: object, options: Mapping[str, object]) -> object:
        return load_station_agent(source, options, self.config)

    def describe_agent(self, agent: object, is_named: bool) -> list[str]:
        return list(getattr(agent, "notes", ()))

    def evaluate_agent(self, agent: object, indices: range) -> list[Row]:
        station_agent = load_station_agent(agent, {}, self.config)
        env = self.make_env()
        if is_built_in(agent):  # Load its compiled code before the timing starts.
            station_agent.act(env.reset(seed=0)[0])
        rows = []
        for index in indices:
            recorder = StepRecorder(env)
            played_env = recorder if self.metrics else env
            episode = play_station_episode(station_agent, played_env, self.get_episode_seed(index))
            row = _measure_episode(env, agent) | compute_station_metrics(self.metrics, recorder)
            rows.append(row | {"seconds": episode.seconds})
        return rows


def _measure_episode(env: StationEnv, agent: object) -> Row:
    whole = env.metrics()
    second_half = env.metrics(len(whole.series["alpha"]) // 2)
    row = {name: value for name, value in vars(second_half).items() if name != "series"}
    row |= {"deadline_misses": whole.deadline_misses, "mean_reward": whole.mean_reward}
    if hasattr(agent, "compute_report"):
        series = second_half.series
        row |= agent.compute_report(series["channel_bound"][series["clients"] > 0])
    return row
