"""A multilayer perceptron that scores each candidate server. It uses only the public interface."""

import torch
from gymnasium import spaces
from torch import Tensor, nn

INPUT_WEIGHT = "network.0.weight"


class MLPPolicy(nn.Module):
    """Scores each candidate from its own row and the context. The cloud's logit is 0.

    Args:
        observation_space: The space of an env made with observation="candidates".
        width: The size of the two hidden layers.
    """

    def __init__(self, observation_space: spaces.Dict, width: int = 32) -> None:
        super().__init__()
        _, self.n_features = observation_space["candidates"].shape or ()
        (n_context,) = observation_space["context"].shape or ()
        self.network = nn.Sequential(
            nn.Linear(self.n_features + n_context, width),
            nn.ReLU(inplace=True),
            nn.Linear(width, width),
            nn.ReLU(inplace=True),
            nn.Linear(width, 1),
        )

    def pad_weights(self, weights: dict[str, Tensor], column_count: int) -> dict[str, Tensor]:
        """Return the state_dict of a policy that reads only column_count columns of a candidate,
        with zero weights for the further columns of this one.
        """
        weight = weights[INPUT_WEIGHT]
        padding = weight.new_zeros(len(weight), max(self.n_features - column_count, 0))
        parts = [weight[:, :column_count], padding, weight[:, column_count:]]
        return weights | {INPUT_WEIGHT: torch.cat(parts, dim=1)}

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        candidates = observation["candidates"]
        context = observation["context"]
        if not candidates.is_cpu:  # Static shapes, which a CUDA graph requires.
            inputs = torch.cat(
                [candidates, context[:, None].expand(-1, candidates.shape[1], -1)], 2
            )
            return nn.functional.pad(self.network(inputs)[..., 0], (0, 1))
        # Most rows are masked, so the CPU scores only the legal ones.
        envs, rows = observation["action_mask"][:, :-1].nonzero(as_tuple=True)
        legal = candidates.flatten(0, 1).index_select(0, rows.add(envs, alpha=candidates.shape[1]))
        scores = self.network(torch.cat([legal, context.index_select(0, envs)], 1))[:, 0].float()
        return context.new_zeros(observation["action_mask"].shape).index_put_((envs, rows), scores)
