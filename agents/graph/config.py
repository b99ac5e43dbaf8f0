"""The graph policy's training settings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np
import torch

from agents.graph.model import FEATURE_VERSION, GraphModelConfig, GraphPolicy
from agents.reinforce.config import ReinforceConfig
from agents.reinforce.fused_learner import (
    FusedLearner,
    TaskGenerator,
    create_env_tasks,
    make_static_simulator,
)
from agents.reinforce.policy import PolicyAgent, load_policy_agent
from agents.training.checkpoints import Checkpoint
from agents.training.config import Hidden
from eua_gym import Instance, RandomCityGenerator, UtilizationObjective
from eua_gym.core.objectives import DEFAULT_UTILIZATION_WEIGHT, Objective

GENERATOR_VERSION = 3
# Greedy decoding improves little until the argmax changes, which a lower rate delays.
DEFAULT_LEARNING_RATE = 6e-3
MIN_USER_COUNT = 100  # Smaller instances would otherwise dominate the gradient.
# For each generator version, the share of tasks with the paper's weight.
PAPER_WEIGHT_PROBABILITIES = {1: 0.65, 2: 0.65, 3: 0.75}


@dataclass(frozen=True, kw_only=True)
class GraphTraining(ReinforceConfig):
    """Train the graph policy on random cities and reward weights, and also validate on EUA-v0.

    An option that selects instances replaces the random cities. A utilization weight or an
    objective replaces the random weights.
    """

    kind = "graph"
    automatic_fields = (
        *ReinforceConfig.automatic_fields,
        "feature_version",
        "generator_version",
        "learning_rate",
    )

    model: GraphModelConfig = field(default_factory=GraphModelConfig)
    """The settings of the network."""
    feature_version: Hidden = None
    """The version of the network's inputs. A resumed run keeps its own."""
    generator_version: Hidden = None
    """The version of the random cities and weights. A resumed run keeps its own."""
    steps: int = 800
    learning_rate: float | None = None  # type: ignore[assignment]
    """The peak learning rate. The default is 0.006, and a resumed run keeps its own."""
    max_gradient_norm: float = 0.1
    entropy: float = 0.005
    standardize: bool = True
    warmup_steps: int = 20
    batch_size: int = 8
    samples: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mixed_precision and not self.resume:
            raise ValueError("mixed_precision has no effect on graph, which requires float32")

    def get_run_name(self) -> str:
        return "graph"

    def resolve_defaults(self, device: torch.device) -> Self:
        defaults = {
            "feature_version": FEATURE_VERSION,
            "generator_version": GENERATOR_VERSION,
            "learning_rate": DEFAULT_LEARNING_RATE,
        }
        return ReinforceConfig.resolve_defaults(self.fill_unset(defaults), device)

    def build_learner(self, device: torch.device) -> FusedLearner:
        tasks = self._create_tasks()
        model = GraphPolicy(self.model, self.feature_version)
        min_user_count = MIN_USER_COUNT if self.generator_version > 1 else 1
        return FusedLearner(self, model, device, tasks, min_user_count)

    def _create_tasks(self) -> TaskGenerator:
        env_tasks = create_env_tasks(self)
        cities = RandomCityGenerator(self.generator_version)
        uses_env_instances = False
        fixed_objective = None
        # Version 1 applied the options to validation only, and a resumed run must continue so.
        if self.generator_version > 1:
            options = set(self.get_env_options())
            objective_options = options & {"objective", "utilization_weight"}
            instance_options = options - objective_options
            uses_env_instances = bool(instance_options) or self.env != GraphTraining.env
            if objective_options:
                fixed_objective = make_static_simulator(self).objective

        def sample_task(rng: np.random.Generator) -> tuple[Instance, Objective]:
            instance = env_tasks(rng)[0] if uses_env_instances else cities(rng)
            weight = _sample_utilization_weight(rng, self.generator_version)
            return instance, fixed_objective or UtilizationObjective(weight)

        return sample_task


def _sample_utilization_weight(rng: np.random.Generator, generator_version: int) -> float:
    if rng.random() < PAPER_WEIGHT_PROBABILITIES[generator_version]:
        return DEFAULT_UTILIZATION_WEIGHT
    # Clipping gives exactly 0 and exactly 1 a positive probability.
    return float(np.clip(rng.uniform(-0.1, 1.05), 0, 1))


def build_agent(checkpoint: Checkpoint) -> Callable[..., PolicyAgent]:
    model_config = GraphModelConfig(**checkpoint.config["model"])
    version = checkpoint.config["feature_version"]
    return load_policy_agent(checkpoint, partial(GraphPolicy, model_config, version))


PRESETS = {"quick": GraphTraining()}
