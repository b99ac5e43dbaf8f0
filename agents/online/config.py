"""The training settings of the shipped online policy."""

from dataclasses import dataclass, field, fields
from typing import Any

from agents.mlp.config import PolicyTraining, build_agent
from agents.online.random_traces import sample_random_trace
from agents.training.config import Hidden
from eua_gym.online.scenario import TraceConfig

__all__ = ["PRESETS", "OnlineTraining", "build_agent"]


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
        trace_options = options.keys() & {field.name for field in fields(TraceConfig)}
        selects_traces = trace_options or self.env != OnlineTraining.env
        return options if selects_traces else options | {"generator": sample_random_trace}


PRESETS = {"quick": OnlineTraining()}
