"""DSAM's training settings and presets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from agents.dsam.config import DSAMLearnerConfig
from agents.dsam.device_learner import DeviceLearner, is_supported
from agents.dsam.model import DSAM, DSAMModelConfig
from agents.reinforce.fused_learner import FusedLearner
from agents.reinforce.policy import PolicyAgent, load_policy_agent
from agents.training.checkpoints import Checkpoint


@dataclass(frozen=True, kw_only=True)
class DSAMTraining(DSAMLearnerConfig):
    """Train DSAM on one scenario. The defaults are the quick preset."""

    kind = "dsam"
    steps: int = 2400
    validate_every: int = 200
    entropy: float = 0.06
    learning_rate: float = 3e-3
    warmup_steps: int = 20
    batch_size: int = 4
    samples: int = 8

    def get_run_name(self) -> str:
        return f"dsam-{self.env.removeprefix('eua_gym:')}"

    def build_learner(self, device: torch.device) -> FusedLearner:
        if device.type == "cuda" and self.device_step and is_supported(self):
            return DeviceLearner(self, DSAM(self.model), device)
        return FusedLearner(self, DSAM(self.model), device)


def build_agent(checkpoint: Checkpoint) -> Callable[..., PolicyAgent]:
    model_config = DSAMModelConfig(**checkpoint.config["model"])
    return load_policy_agent(checkpoint, partial(DSAM, model_config))


PRESETS = {
    "quick": DSAMTraining(),
    "paper": DSAMTraining(
        model=DSAMModelConfig(
            user_width=256,
            layers=3,
            heads=8,
            feed_forward=512,
            width=256,
            mask="coverage",
            length_unit=100,
            demand_unit=1,
            capacity_unit=1,
        ),
        baseline="scst",
        optimizer="adam",
        entropy=0.0,
        batch_size=100,
        samples=1,
        steps=100_000,
        learning_rate=1e-4,
        warmup_steps=0,
        epoch_steps=1000,
        max_gradient_norm=1e9,  # The paper does not clip.
        mixed_precision=True,
        compile=True,
        validate_every=2000,
    ),
    "gpu": DSAMTraining(
        batch_size=32, samples=16, steps=1200, learning_rate=6e-3, validate_every=1200
    ),
}
