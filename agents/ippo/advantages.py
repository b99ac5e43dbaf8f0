"""Generalized advantage estimation (GAE)."""

import torch
from torch import Tensor


def compute_gae(
    rewards: Tensor, values: Tensor, departed: Tensor, discount: float, gae_lambda: float
) -> Tensor:
    """Return (n_rounds, n) from rewards and departed (n_rounds, n) and values (n_rounds + 1, n).

    A departure ends the return. The last row of values bootstraps it, also at a truncation.
    """
    discounts = discount * ~departed
    advantages = torch.addcmul(rewards - values[:-1], discounts, values[1:])
    rows = advantages.unbind()  # These are views, so the loop updates advantages in place.
    decays = (gae_lambda * discounts).unbind()
    for index in range(len(rewards) - 2, -1, -1):
        rows[index].addcmul_(decays[index], rows[index + 1])
    return advantages
