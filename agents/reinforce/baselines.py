"""REINFORCE baselines, which turn episode rewards into advantages."""

from typing import Literal, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from agents.training import distributed

BaselineName = Literal["scst", "ema", "shared", "local"]
STANDARDIZATION_EPSILON = 1e-4


class SampledEpisodes[Array: (np.ndarray, Tensor)](Protocol):
    """Sampled episodes on a batch of problems."""

    rewards: Array  # (batch_size, samples)

    def compute_greedy_rewards(self) -> Array:
        """Return the (batch_size, 1) rewards of greedy episodes on the same problems."""

    def compute_local_rewards(self) -> Array | list[Array]:
        """Return (samples, n_positions) local credit for each problem."""


class Baseline:
    """scst subtracts the greedy episode's reward, and ema a moving average of rewards.

    shared subtracts the mean of the problem's other samples, and local does so with local credit.
    """

    def __init__(
        self, name: BaselineName, ema_decay: float, device: torch.device | str = "cpu"
    ) -> None:
        self.name = name
        self.ema_decay = ema_decay
        self.average_reward = torch.full((), torch.nan, dtype=torch.float64, device=device)

    def compute_advantages[Array: (np.ndarray, Tensor)](
        self, episodes: SampledEpisodes[Array]
    ) -> Array:
        """Return each problem's advantages: (samples, n_positions) if local, else (samples, 1).

        If the local credit is a list, because the problems differ in size, so is the result.
        """
        rewards = episodes.rewards
        if self.name == "scst":
            return (rewards - episodes.compute_greedy_rewards())[..., None]
        if self.name == "ema":
            average = self._update_average(torch.as_tensor(rewards.mean()))
            if isinstance(rewards, np.ndarray):
                return (rewards - average.item())[..., None]
            return (rewards - average.float())[..., None]
        if self.name == "shared":
            return _subtract_other_samples(rewards[..., None])
        credit = episodes.compute_local_rewards()
        if isinstance(credit, list):
            return cast(Array, [_subtract_other_samples(values) for values in credit])
        return _subtract_other_samples(credit)

    def _update_average(self, mean_reward: Tensor) -> Tensor:
        """Add this process's mean_reward to the moving average, and return the previous average."""
        mean_reward = mean_reward.to(self.average_reward)
        distributed.all_reduce_mean([mean_reward])
        previous = torch.where(self.average_reward.isnan(), mean_reward, self.average_reward)
        self.average_reward.copy_(previous.lerp(mean_reward, 1 - self.ema_decay))
        return previous


def _subtract_other_samples[Array: (np.ndarray, Tensor)](values: Array) -> Array:
    """Subtract the leave-one-out mean from values (..., samples, n_positions)."""
    sample_count = values.shape[-2]
    centered = values - values.mean(-2)[..., None, :]
    return centered * (sample_count / (sample_count - 1))


def standardize_advantages(advantages: np.ndarray) -> np.ndarray:
    """Divide one problem's advantages by their root mean square, which keeps equal ones small."""
    root_mean_square = np.sqrt(np.mean(advantages**2))
    return advantages / (root_mean_square + STANDARDIZATION_EPSILON)
