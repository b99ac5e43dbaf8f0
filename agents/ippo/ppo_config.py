"""The settings that the IPPO learner reads."""

from dataclasses import dataclass

import torch

from agents.training.config import RunConfig
from edgegym.pools import check_pool_size
from edgegym.validation import check_count, check_number, check_positive
from station_gym import StationVectorEnv


@dataclass(frozen=True, kw_only=True)
class PPOConfig(RunConfig):
    """The hyperparameters of PPO. A subclass defines the envs and the model."""

    peak_penalty: float = 0.0
    """An additional training cost of an upload, per channel beyond the lower bound plus one."""
    station_bias_penalty: float = 0.0
    """The weight of an L2 penalty on the built-in actor's logit bias for the last station."""
    num_envs: int | None = None
    """Envs per scenario, over all processes. The default is 8, or up to 1,024 on a GPU."""
    rounds: int | None = None
    """Rounds collected per step. The default is 128, or 32 with envs on a GPU."""
    problem_pool: int | None = None
    """Sample this many episodes' stations and clients once per scenario, and pick from them."""
    epochs: int = 1
    """Passes over each step's samples."""
    minibatches: int = 16
    """Updates per pass."""
    steps: int = 600
    validate_every: int = 50
    learning_rate: float = 2e-3
    """It falls linearly to 0, as does the entropy bonus."""
    discount: float = 0.99
    """The discount per round."""
    gae_lambda: float = 0.9
    """The λ of generalized advantage estimation."""
    clip: float = 0.2
    """PPO's clip range."""
    entropy: float = 0.003
    """The weight of the entropy bonus."""
    value_weight: float = 0.5
    """The weight of the value loss."""
    mixed_precision: bool = True
    """Run the networks in bfloat16 where the hardware supports it."""
    validation_episodes: int = 8
    """Episodes per scenario in each validation."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("num_envs", "rounds", "epochs", "minibatches", "validation_episodes"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        check_pool_size(self.problem_pool)
        for name in ("discount", "gae_lambda", "entropy"):
            check_number(name, getattr(self, name), 0, 1)
        check_number("peak_penalty", self.peak_penalty)
        check_number("station_bias_penalty", self.station_bias_penalty)
        check_positive("clip", self.clip, 1)
        check_positive("value_weight", self.value_weight)

    def make_envs(
        self, num_envs: int, device: torch.device | None, problem_pool: int | None = None
    ) -> list[StationVectorEnv]:
        """Return a vector env for each scenario."""
        raise NotImplementedError
