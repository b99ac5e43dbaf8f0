"""The test episodes of the station env."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from agents.evaluation.suites import Row, Suite
from agents.players.base import is_built_in
from agents.station.episodes import load_station_agent, play_station_episode
from edgegym.validation import check_count
from station_gym import Config, Metrics, StationEnv


class StationSuite(Suite):
    """Ratios cover the second half of each episode. Deadline misses cover all of it."""

    default_size = 20
    max_chunk_size = 5

    def __init__(self, options: Mapping[str, Any] | None = None, seed: int = 0) -> None:
        check_count("seed", seed, 0)
        self.options = dict(options or {})
        self.seed = seed
        if unknown := sorted(self.options.keys() - {field.name for field in fields(Config)}):
            raise ValueError(f"bad option for station: an evaluation has no option {unknown[0]!r}")
        self.config = Config(**self.options)

    def make_env(self) -> StationEnv:
        return StationEnv(**self.options)

    def get_shown_metrics(self) -> tuple[str, ...]:
        return "alpha", "alpha_total", "beta_total", "gamma_total", "deadline_misses", "mean_reward"

    def get_result_columns(self) -> set[str]:
        return {field.name for field in fields(Metrics)} | {"seconds"}

    def get_fractions(self) -> tuple[str, ...]:
        return ()

    def get_cache_key(self) -> object:
        return "station", self.seed, self.options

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
            episode = play_station_episode(station_agent, env, self.get_episode_seed(index))
            rows.append(_measure_episode(env, agent) | {"seconds": episode.seconds})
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
