"""The training settings of the shipped online policy."""

from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Self

import torch

from agents.mlp.config import PolicyTraining, build_agent
from agents.online.random_traces import sample_mixed_trace, sample_random_trace
from agents.training.config import Hidden
from eua_gym.online.objective import OnlineObjective
from eua_gym.online.scenario import TraceConfig

__all__ = ["PRESETS", "OnlineTraining", "build_agent"]

GENERATOR_VERSION = 2
OBJECTIVE_OPTIONS = frozenset(["objective", *OnlineObjective._fields])


@dataclass(frozen=True, kw_only=True)
class OnlineTraining(PolicyTraining):
    """Train mlp for both online envs, on random cities and costs, with and without movement.

    An option that selects traces, or another env id, replaces the random cities. An option of the
    objective replaces the random migration, distance and rejection costs.
    """

    kind = "online"
    automatic_fields = (*PolicyTraining.automatic_fields, "generator_version")

    generator_version: Hidden = None
    """The version of the random cities and costs. A resumed run keeps its own."""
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

    def resolve_defaults(self, device: torch.device) -> Self:
        config = self.fill_unset({"generator_version": GENERATOR_VERSION})
        return PolicyTraining.resolve_defaults(config, device)

    def get_env_options(self) -> dict[str, Any]:
        options = super().get_env_options()
        trace_options = options.keys() & {field.name for field in fields(TraceConfig)}
        if trace_options or self.env != OnlineTraining.env:
            return options
        if self.generator_version == 1:
            return options | {"generator": sample_random_trace}
        has_own_costs = OBJECTIVE_OPTIONS.isdisjoint(options)
        generator = partial(sample_mixed_trace, has_own_costs=has_own_costs)
        return options | {"generator": generator}


PRESETS = {"quick": OnlineTraining()}
