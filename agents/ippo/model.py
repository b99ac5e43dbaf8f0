"""IPPO's actor and critic. Both see only one client's observation.

Inputs are (n_policies, n_samples, size): rows of compute_inputs, followed by the raw observation
and mask if the actor is a user's module.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from agents.ippo.distribution import (
    LOG_PROB,
    EvaluateActions,
    compute_statistics,
    launch_on_tensors,
)
from agents.ippo.inputs import MASKED_LOGIT, N_FEATURES, compute_inputs, get_input_size
from agents.reinforce.rollout import call_module
from agents.training.modules import build_module
from edgegym.validation import check_count
from station_gym.observation import N_FIELDS


@dataclass(frozen=True)
class ActorCriticConfig:
    """The size of the networks."""

    shared: bool = True
    """One policy for all clients, or else one per client, as in the slides' Algorithm 1."""
    width: int = 64
    """The width of the two hidden layers."""

    def __post_init__(self) -> None:
        check_count("width", self.width, 1, 4096)


class BatchedMLP(nn.Module):
    """Independent multilayer perceptrons, evaluated together."""

    def __init__(self, count: int, width: int, n_outputs: int, output_gain: float) -> None:
        super().__init__()
        shapes = list(pairwise((N_FEATURES, width, width, n_outputs)))
        self.weights = nn.ParameterList(
            torch.randn(count, fan_out, fan_in) * gain / fan_in**0.5
            for (fan_in, fan_out), gain in zip(shapes, (2**0.5, 2**0.5, output_gain), strict=True)
        )
        self.biases = nn.ParameterList(torch.zeros(count, fan_out, 1) for _, fan_out in shapes)

    def forward(self, inputs: Tensor, policy_indices: Tensor | None = None) -> Tensor:
        """Return (n_policies, n_samples, n_outputs). policy_indices selects each row's network."""
        x = inputs[..., :N_FEATURES]
        layers = zip(self.weights.parameters(), self.biases.parameters(), strict=True)
        for index, (weight, bias) in enumerate(layers):
            if policy_indices is not None:
                weight, bias = weight[policy_indices], bias[policy_indices]  # type: ignore[assignment]
            x = x.relu_() if index else x
            if len(weight) == 1:
                x = torch.addmm(bias.view(-1), x.flatten(0, -2), weight.squeeze(0).T)
            else:
                x = torch.baddbmm(bias.mT, x, weight.mT.contiguous())
        return x.view(*inputs.shape[:2], -1)


class ActorCritic(nn.Module):
    def __init__(self, config: ActorCriticConfig, n_clients: int, feature_version: int) -> None:
        super().__init__()
        self.shared, self.feature_version = config.shared, feature_version
        self.n_policies = 1 if config.shared else n_clients
        self.actor: nn.Module = BatchedMLP(self.n_policies, config.width, 3, 0.01)
        self.critic = BatchedMLP(self.n_policies, config.width, 1, 0.5)

    def group_by_policy(self, x: Tensor) -> Tensor:
        """Reshape (n, n_clients, ...) to (n_policies, n_samples, ...)."""
        return x.flatten(0, 1)[None] if self.shared else x.transpose(0, 1)

    def group_by_client(self, x: Tensor, n_clients: int) -> Tensor:
        """Invert group_by_policy for x (n_policies, n_samples)."""
        return x.view(-1, n_clients) if self.shared else x.T

    def prepare_inputs(self, observations: Tensor, masks: Tensor) -> Tensor:
        """Return (..., size) from observations (..., 16 + 2m) and int8 masks (..., m + 1)."""
        inputs = observations.new_empty(*masks.shape[:-1], get_input_size(masks.shape[-1] - 1))
        rows = (observations.flatten(0, -2), masks.flatten(0, -2))
        launch_on_tensors(
            compute_inputs, len(rows[0]), *rows, self.feature_version, inputs.flatten(0, -2)
        )
        return inputs

    def sample_actions(
        self, inputs: Tensor, uniform_samples: Tensor, policy_indices: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return legal actions and their log-probabilities, both shaped as uniform_samples."""
        outputs, shape = self.actor(inputs, policy_indices).flatten(0, 1), uniform_samples.shape
        actions = outputs.new_empty(len(outputs), dtype=torch.int64)
        uniforms = uniform_samples.flatten().contiguous()
        statistics = compute_statistics(outputs, inputs.flatten(0, 1), actions, uniforms)
        return actions.view(shape), statistics[:, LOG_PROB].view(shape)

    def evaluate_actions(self, inputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities and entropies, both shaped as actions."""
        outputs = self.actor(inputs).flatten(0, 1).float()
        results = EvaluateActions.apply(outputs, inputs.flatten(0, 1), actions.flatten())
        return results[0].view_as(actions), results[1].view_as(actions)

    def compute_values(self, inputs: Tensor) -> Tensor:
        """Return (n_policies, n_samples) values, in the learner's scaled units."""
        return self.critic(inputs)[..., 0].float()


class CustomActorCritic(ActorCritic):
    """A user's shared actor, from "observation", "features" and "action_mask" to logits."""

    def __init__(
        self, config: ActorCriticConfig, feature_version: int, policy: Any, n_stations: int
    ) -> None:
        if not config.shared:
            raise ValueError("your own policy is shared by all clients: drop --model.no-shared")
        super().__init__(config, 1, feature_version)
        sizes = {"observation": N_FIELDS + 2 * n_stations, "features": N_FEATURES}
        fields: dict[str, Any] = {k: spaces.Box(-np.inf, np.inf, (n,)) for k, n in sizes.items()}
        fields["action_mask"] = spaces.MultiBinary(n_stations + 1)
        self.actor = build_module(policy, spaces.Dict(fields)).eval()

    def prepare_inputs(self, observations: Tensor, masks: Tensor) -> Tensor:
        features = super().prepare_inputs(observations, masks)[..., :N_FEATURES]
        return torch.cat([features, observations, masks], dim=-1)

    def _compute_log_probs(self, inputs: Tensor) -> Tensor:
        m = (inputs.shape[2] - N_FEATURES - N_FIELDS) // 3
        features, observations, masks = inputs[0].split([N_FEATURES, N_FIELDS + 2 * m, m + 1], 1)
        observation = {"features": features, "observation": observations, "action_mask": masks > 0}
        logits = call_module(self.actor, observation).float()
        return logits.masked_fill(masks == 0, MASKED_LOGIT).log_softmax(dim=1)

    def sample_actions(
        self, inputs: Tensor, uniform_samples: Tensor, policy_indices: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        log_probs = self._compute_log_probs(inputs)
        cumulative = log_probs.exp().cumsum(dim=1)
        actions = (cumulative < (1 - uniform_samples.T) * cumulative[:, -1:]).sum(1, keepdim=True)
        return actions.T, log_probs.gather(1, actions).T

    def evaluate_actions(self, inputs: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = self._compute_log_probs(inputs)
        return log_probs.gather(1, actions.T).T, -(log_probs.exp() * log_probs).sum(dim=1)[None]
