"""IPPO's actor and critic. Both see only one client's observation.

Inputs are (n_policies, n_samples, size): rows of compute_inputs, followed by the raw observation
and mask if the actor is a user's module.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from agents.ippo.distribution import (
    LAST_STATION_BIAS,
    LOG_PROB,
    N_OUTPUTS,
    EvaluateActions,
    compute_statistics,
    launch_on_tensors,
)
from agents.ippo.inputs import (
    LAST_STATION_EXCESS,
    MASKED_LOGIT,
    N_FEATURES,
    compute_inputs,
    get_input_size,
)
from agents.reinforce.rollout import call_module, check_log_probabilities, make_state_error
from agents.training.modules import build_module
from edgegym.validation import check_count
from station_gym.observation import N_FIELDS, get_observation_size

type ActorFactory = Callable[[spaces.Dict], nn.Module]

RELU_GAIN = 2**0.5


@dataclass(frozen=True)
class ActorCriticConfig:
    """The size of the networks."""

    shared: bool = True
    """One policy for all clients, or else one per client, as in the slides' Algorithm 1."""
    width: int = 64
    """The width of the two hidden layers."""

    def __post_init__(self) -> None:
        check_count("width", self.width, 1, 4096)


class ActionEvaluation(NamedTuple):
    """Each field is (n_policies, n_samples)."""

    log_probs: Tensor
    entropies: Tensor
    last_station_biases: Tensor | None  # None for a user's actor, which has no such output


class BatchedMLP(nn.Module):
    """Independent multilayer perceptrons, evaluated together. They ignore masked_features."""

    feature_mask: Tensor | None

    def __init__(
        self,
        count: int,
        width: int,
        n_outputs: int,
        output_gain: float,
        masked_features: Sequence[int] = (),
    ) -> None:
        super().__init__()
        feature_mask = None
        if masked_features:
            feature_mask = torch.ones(N_FEATURES)
            feature_mask[list(masked_features)] = 0
        self.register_buffer("feature_mask", feature_mask, persistent=False)
        shapes = list(pairwise((N_FEATURES, width, width, n_outputs)))
        gains = (RELU_GAIN, RELU_GAIN, output_gain)
        self.weights = nn.ParameterList(
            torch.randn(count, fan_out, fan_in) * gain / fan_in**0.5
            for (fan_in, fan_out), gain in zip(shapes, gains, strict=True)
        )
        self.biases = nn.ParameterList(torch.zeros(count, fan_out, 1) for _, fan_out in shapes)

    def forward(self, inputs: Tensor, policy_indices: Tensor | None = None) -> Tensor:
        """Return (n_policies, n_samples, n_outputs). policy_indices selects each row's network."""
        x = inputs[..., :N_FEATURES]
        layers: Iterable[tuple[Tensor, Tensor]] = zip(
            self.weights.parameters(), self.biases.parameters(), strict=True
        )
        for index, (weight, bias) in enumerate(layers):
            if policy_indices is not None:
                weight = weight[policy_indices]
                bias = bias[policy_indices]
            if index > 0:
                x = x.relu_()
            elif self.feature_mask is not None:
                weight = weight * self.feature_mask
            if len(weight) == 1:
                x = torch.addmm(bias.view(-1), x.flatten(0, -2), weight.squeeze(0).T)
            else:
                x = torch.baddbmm(bias.mT, x, weight.mT.contiguous())
        return x.view(*inputs.shape[:2], -1)


class ActorCritic(nn.Module):
    """The built-in actor and the critic: one pair for all clients, or one pair per slot."""

    def __init__(self, config: ActorCriticConfig, n_clients: int, feature_version: int) -> None:
        super().__init__()
        self.shared = config.shared
        self.feature_version = feature_version
        self.n_policies = 1 if config.shared else n_clients
        self.actor: nn.Module = BatchedMLP(
            self.n_policies, config.width, N_OUTPUTS, output_gain=0.01
        )
        # The choice of station changes only LAST_STATION_EXCESS. The critic's error in that feature
        # exceeds the energy at stake, and would teach clients to stay with a distant station.
        self.critic = BatchedMLP(
            self.n_policies,
            config.width,
            n_outputs=1,
            output_gain=0.5,
            masked_features=[LAST_STATION_EXCESS] if feature_version >= 3 else [],
        )

    def group_by_policy(self, x: Tensor) -> Tensor:
        """Reshape (n, n_clients, ...) to (n_policies, n_samples, ...)."""
        return x.flatten(0, 1)[None] if self.shared else x.transpose(0, 1)

    def group_by_client(self, x: Tensor, n_clients: int) -> Tensor:
        """Invert group_by_policy for x (n_policies, n_samples)."""
        return x.view(-1, n_clients) if self.shared else x.T

    def prepare_inputs(self, observations: Tensor, masks: Tensor) -> Tensor:
        """Return (..., size) from observations (..., 16 + 2m) and int8 masks (..., m + 1)."""
        n_stations = masks.shape[-1] - 1
        inputs = observations.new_empty(*masks.shape[:-1], get_input_size(n_stations))
        input_rows = inputs.flatten(0, -2)
        launch_on_tensors(
            compute_inputs,
            len(input_rows),
            observations.flatten(0, -2),
            masks.flatten(0, -2),
            self.feature_version,
            input_rows,
        )
        return inputs

    def sample_actions(
        self, inputs: Tensor, uniform_samples: Tensor, policy_indices: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return legal actions and their log-probabilities, both shaped as uniform_samples."""
        outputs = self.actor(inputs, policy_indices).flatten(0, 1)
        actions = outputs.new_empty(len(outputs), dtype=torch.int64)
        statistics = compute_statistics(
            outputs, inputs.flatten(0, 1), actions, uniform_samples.flatten().contiguous()
        )
        return actions.view_as(uniform_samples), statistics[:, LOG_PROB].view_as(uniform_samples)

    def evaluate_actions(self, inputs: Tensor, actions: Tensor) -> ActionEvaluation:
        """Evaluate actions (n_policies, n_samples) under the current weights."""
        outputs = self.actor(inputs).flatten(0, 1).float()
        log_probs, entropies = EvaluateActions.apply(
            outputs, inputs.flatten(0, 1), actions.flatten()
        )
        return ActionEvaluation(
            log_probs=log_probs.view_as(actions),
            entropies=entropies.view_as(actions),
            last_station_biases=outputs[:, LAST_STATION_BIAS].view_as(actions),
        )

    def compute_values(self, inputs: Tensor) -> Tensor:
        """Return (n_policies, n_samples) values, in the learner's scaled units."""
        return self.critic(inputs)[..., 0].float()


class CustomActorCritic(ActorCritic):
    """A user's shared actor, from "observation", "features" and "action_mask" to logits."""

    def __init__(
        self, config: ActorCriticConfig, feature_version: int, policy: ActorFactory, n_stations: int
    ) -> None:
        if not config.shared:
            raise ValueError("your own policy is shared by all clients: drop --model.no-shared")
        super().__init__(config, n_clients=1, feature_version=feature_version)
        observation_space = spaces.Dict(
            {
                "observation": spaces.Box(-np.inf, np.inf, (get_observation_size(n_stations),)),
                "features": spaces.Box(-np.inf, np.inf, (N_FEATURES,)),
                "action_mask": spaces.MultiBinary(n_stations + 1),
            }
        )
        self.actor = build_module(policy, observation_space).eval()

    def prepare_inputs(self, observations: Tensor, masks: Tensor) -> Tensor:
        features = super().prepare_inputs(observations, masks)[..., :N_FEATURES]
        return torch.cat([features, observations, masks], dim=-1)

    def _compute_logits(self, inputs: Tensor) -> Tensor:
        """Return the (n_samples, m + 1) logits, with MASKED_LOGIT for an illegal action."""
        n_stations = (inputs.shape[2] - N_FEATURES - N_FIELDS) // 3
        sizes = [N_FEATURES, get_observation_size(n_stations), n_stations + 1]
        features, observations, masks = inputs[0].split(sizes, dim=1)
        observation = {"features": features, "observation": observations, "action_mask": masks > 0}
        logits = call_module(self.actor, observation).float()
        return logits.masked_fill(masks == 0, MASKED_LOGIT)

    @torch.no_grad()
    def check_actor_is_stateless(self, inputs: Tensor, actions: Tensor, log_probs: Tensor) -> None:
        """Raise UserCodeError unless actions (1, n) still have the rollout's log_probs (1, n)."""
        try:
            logits = self._compute_logits(inputs)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            raise make_state_error(self.actor, "fails on another batch size") from error
        actual = logits.log_softmax(dim=1).gather(1, actions.T).ravel()
        max_logit = logits.masked_fill(logits <= MASKED_LOGIT, 0).abs().max().item()
        check_log_probabilities(self.actor, log_probs.ravel(), actual, max_logit)

    def sample_actions(
        self, inputs: Tensor, uniform_samples: Tensor, policy_indices: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        log_probs = self._compute_logits(inputs).log_softmax(dim=1)
        cumulative = log_probs.exp().cumsum(dim=1)
        thresholds = (1 - uniform_samples.T) * cumulative[:, -1:]
        actions = (cumulative < thresholds).sum(dim=1, keepdim=True)
        return actions.T, log_probs.gather(1, actions).T

    def evaluate_actions(self, inputs: Tensor, actions: Tensor) -> ActionEvaluation:
        log_probs = self._compute_logits(inputs).log_softmax(dim=1)
        entropies = -(log_probs.exp() * log_probs).sum(dim=1)
        return ActionEvaluation(
            log_probs=log_probs.gather(1, actions.T).T,
            entropies=entropies[None],
            last_station_biases=None,
        )
