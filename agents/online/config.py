"""The training settings of the shipped online policy."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from agents.envs import PROBLEM_OPTIONS
from agents.mlp.config import PolicyTraining, build_agent
from agents.training.config import Hidden
from eua_gym import Trace, TraceGenerator
from eua_gym.generators.random_cities import sample_log_uniform

__all__ = ["PRESETS", "OnlineTraining", "build_agent", "sample_random_trace"]
MEAN_RADIUS = 125.0
DECISIONS_PER_TRACE = 2500  # Similar episode lengths keep a batched rollout busy.


def sample_random_trace(rng: np.random.Generator) -> Trace:
    """Sample a small city with a random density, load, cost and, for half of them, movement."""
    spread = (
        1.0 if rng.random() < 0.35 else 0.3
    )  # How far parameters stray from the envs' defaults.

    def vary(value: float, factor: float) -> float:
        return value * sample_log_uniform(rng, 1 / factor, factor) ** spread

    mean_duration, speed = vary(60, 3), vary(14, 3) * (rng.random() < 0.5)
    n_slots = int(np.clip(mean_duration * (2.5 if speed else 4), 60, 400))
    # Of EUA-v0's 30.8 sessions per server in four mean durations.
    sessions_per_server = vary(7.7, 3) * n_slots / mean_duration
    decisions_per_server = sessions_per_server * (1 + 0.65 * mean_duration * speed / MEAN_RADIUS)
    n_servers = int(np.clip(DECISIONS_PER_TRACE / decisions_per_server, 8, 90))
    sites = rng.uniform(
        0, MEAN_RADIUS * np.sqrt(n_servers * np.pi / vary(3.6, 2.5)), (n_servers, 2)
    )
    clustered = int(n_servers * rng.uniform(0.1, 0.45))
    sites[:clustered] = rng.choice(sites[clustered:], clustered) + rng.normal(0, 35, (clustered, 2))
    radii = MEAN_RADIUS * rng.uniform(0.8, 1.2, n_servers)
    capacities = vary(35, 2.5) * rng.normal(1, 0.29, (n_servers, 4)).clip(min=0)
    sizes = rng.lognormal(0, 0.6 * (spread == 1) * rng.random(), n_servers)
    costs = vary(2, 4) * sizes ** rng.random() * (rng.random() > 0.1 * spread)
    trace = TraceGenerator(
        np.column_stack([sites, radii, capacities * sizes[:, None]]),
        min(int(sessions_per_server * n_servers), DECISIONS_PER_TRACE),
        n_slots,
        mean_duration,
        (0.5 * speed, 1.5 * speed) if speed else None,
        rng.uniform(-0.8, 0.8) if spread == 1 else 0.6,
        costs,
    )(rng)
    if rng.random() < 0.15:  # A log's end is unknown to the agent.
        trace.horizon = None
    return trace


@dataclass(frozen=True, kw_only=True)
class OnlineTraining(PolicyTraining):
    """Train mlp for both online envs, on random cities with and without movement.

    An option that selects traces, or another env id, replaces the random cities.
    """

    kind = "online"
    env: str = "EUA-Online-v0"
    width: int | None = 64
    steps: int = 300
    validate_every: int = 25
    learning_rate: float = 5e-3
    entropy: float = 0.03
    standardize: bool = True
    env_options: Hidden = field(default_factory=lambda: {"max_candidates": 8})

    def get_run_name(self) -> str:
        return "online"

    def get_env_options(self) -> dict[str, Any]:
        options = super().get_env_options()
        selects_traces = options.keys() & PROBLEM_OPTIONS or self.env != OnlineTraining.env
        return options if selects_traces else options | {"generator": sample_random_trace}


PRESETS = {"quick": OnlineTraining()}
