"""REINFORCE baselines, which turn episode rewards into advantages."""

from typing import Any, Literal, Protocol

import numpy as np
import torch

from agents.training import distributed

BaselineName = Literal["scst", "ema", "shared", "local"]


class SampledEpisodes(Protocol):
    """Sampled episodes on a batch of problems. Arrays may be NumPy arrays or tensors."""

    rewards: Any  # (batch_size, samples)

    def compute_greedy_rewards(self) -> Any:
        """Return the (batch_size, 1) rewards of greedy episodes on the same problems."""

    def compute_local_rewards(self) -> Any:
        """Return (samples, n_positions) local credit for each problem."""


class Baseline:
    """scst subtracts the greedy episode's reward, and ema a moving average of rewards.

    shared subtracts the mean of the problem's other samples, and local does so with local credit.
    """

    def __init__(self, name: BaselineName, ema_decay: float, device: Any = "cpu") -> None:
        self.name, self.ema_decay = name, ema_decay
        self.average_reward = torch.full((), torch.nan, dtype=torch.float64, device=device)

    def compute_advantages(self, episodes: SampledEpisodes) -> Any:
        """Return each problem's advantages: (samples, n_positions) if local, else (samples, 1)."""
        rewards = episodes.rewards
        if self.name == "scst":
            return (rewards - episodes.compute_greedy_rewards())[..., None]
        if self.name == "ema":
            mean = torch.as_tensor(rewards.mean()).to(self.average_reward)
            distributed.all_reduce_mean([mean])
            average = torch.where(self.average_reward.isnan(), mean, self.average_reward)
            self.average_reward.copy_(average.lerp(mean, 1 - self.ema_decay))
            is_numpy = isinstance(rewards, np.ndarray)
            return (rewards - (average.item() if is_numpy else average.float()))[..., None]
        credit = episodes.compute_local_rewards() if self.name == "local" else rewards[..., None]
        return (
            list(map(_leave_one_out, credit))
            if isinstance(credit, list)
            else _leave_one_out(credit)
        )


def _leave_one_out(values: Any) -> Any:
    """Subtract the mean of the other samples from values (..., samples, n_positions)."""
    samples = values.shape[-2]
    return (values - values.mean(-2)[..., None, :]) * (samples / (samples - 1))


def standardize_advantages(advantages: np.ndarray) -> np.ndarray:
    """Divide one problem's advantages by their root mean square, which keeps equal ones small."""
    return advantages / (np.sqrt(np.mean(advantages**2)) + 1e-4)
