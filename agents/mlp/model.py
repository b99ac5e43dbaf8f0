"""A multilayer perceptron that scores each candidate server."""

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from eua_gym.feature_observation import FEATURE_KEYS

INPUT_WEIGHT = "network.0.weight"


class FeatureScaler(nn.Module):
    """Standardizes features, which may have any unit, by constants that a checkpoint stores."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(count))
        self.register_buffer("deviation", torch.ones(count))

    def fit_sample(self, values: np.ndarray) -> None:
        """values is (n_rows, count). A constant feature is scaled by its size."""
        is_constant = values.min(axis=0) == values.max(axis=0)
        sizes = np.where(values[0] == 0, 1, abs(values[0]))
        self.mean.copy_(torch.from_numpy(values.mean(axis=0)))
        self.deviation.copy_(torch.from_numpy(np.where(is_constant, sizes, values.std(axis=0))))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.deviation


class MLPPolicy(nn.Module):
    """Scores each candidate from its own row and the context. The cloud's logit is 0.

    It also reads user_features and server_features, if the observation has them.

    Args:
        observation_space: The space of an env made with observation="candidates".
        width: The size of the two hidden layers.
    """

    def __init__(self, observation_space: spaces.Dict, width: int = 32) -> None:
        super().__init__()
        _, self.column_count = observation_space["candidates"].shape or ()
        (self.context_size,) = observation_space["context"].shape or ()
        shapes = {key: space.shape or () for key, space in observation_space.items()}
        counts = {key: shapes[key][-1] for key in FEATURE_KEYS if key in shapes}
        self.scalers = nn.ModuleDict({key: FeatureScaler(count) for key, count in counts.items()})
        self.network = nn.Sequential(
            nn.Linear(self.column_count + self.context_size + sum(counts.values()), width),
            nn.ReLU(inplace=True),
            nn.Linear(width, width),
            nn.ReLU(inplace=True),
            nn.Linear(width, 1),
        )

    def pad_weights(self, weights: dict[str, Tensor], column_count: int) -> dict[str, Tensor]:
        """Return another mlp's state_dict, with zero weights for the inputs that it lacks.

        That mlp reads column_count columns of a candidate. It may lack either kind of feature.
        """
        own_weights = self.state_dict()
        padded_weights = dict(weights)
        weight = weights[INPUT_WEIGHT]
        parts = [weight[:, :column_count]]
        parts.append(weight.new_zeros(len(weight), max(self.column_count - column_count, 0)))
        end = column_count + self.context_size
        parts.append(weight[:, column_count:end])
        for key in FEATURE_KEYS:
            names = (f"scalers.{key}.mean", f"scalers.{key}.deviation")
            actual_count = len(weights.get(names[0], ()))
            expected_count = len(own_weights.get(names[0], ()))
            if actual_count not in (0, expected_count):
                raise ValueError(
                    f"init was trained with {actual_count} {key}, and the env has {expected_count}"
                )
            if actual_count:
                parts.append(weight[:, end : end + actual_count])
                end += actual_count
            elif expected_count:
                parts.append(weight.new_zeros(len(weight), expected_count))
                padded_weights |= {name: own_weights[name] for name in names}
        return padded_weights | {INPUT_WEIGHT: torch.cat(parts, dim=1)}

    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        candidates = observation["candidates"]
        context = observation["context"]
        if "user_features" in self.scalers:
            user_features = self.scalers["user_features"](observation["user_features"])
            context = torch.cat([context, user_features], 1)
        server_features = None
        if "server_features" in self.scalers:
            server_features = self.scalers["server_features"](observation["server_features"])
        if not candidates.is_cpu:  # Static shapes, which a CUDA graph requires.
            inputs = [candidates, context[:, None].expand(-1, candidates.shape[1], -1)]
            if server_features is not None:
                inputs.append(server_features)
            return nn.functional.pad(self.network(torch.cat(inputs, 2))[..., 0], (0, 1))
        # Most rows are masked, so the CPU scores only the legal ones.
        envs, rows = observation["action_mask"][:, :-1].nonzero(as_tuple=True)
        indices = rows.add(envs, alpha=candidates.shape[1])
        inputs = [candidates.flatten(0, 1).index_select(0, indices), context.index_select(0, envs)]
        if server_features is not None:
            inputs.append(server_features.flatten(0, 1).index_select(0, indices))
        scores = self.network(torch.cat(inputs, 1))[:, 0].float()
        return context.new_zeros(observation["action_mask"].shape).index_put_((envs, rows), scores)
