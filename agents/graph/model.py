"""The graph policy: an encoder that runs once, and a small scorer that runs for every user."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from agents.graph import rollout
from agents.graph.encoder import (
    FORCED_GATE_LOGIT,
    INITIAL_WEIGHT_SCALE,
    BipartiteGNNEncoder,
    GraphEncoding,
)
from agents.graph.features import N_FEATURES
from agents.graph.inputs import GraphBatch, get_utilization_weight
from agents.reinforce.batch import InstanceView
from agents.reinforce.policy import (
    NO_SAMPLES,
    FusedPolicy,
    Rollout,
    compute_segment_log_softmax,
    to_numpy,
)
from agents.training.devices import enable_mixed_precision
from edgegym.threads import map_in_threads
from edgegym.validation import check_choice, check_count, check_number
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import Objective
from eua_gym.core.rules import CLOUD

FEATURE_VERSION = 2


@dataclass(frozen=True)
class GraphModelConfig:
    """The size and parts of the network."""

    rounds: int = 6
    """The number of message-passing rounds."""
    planner_width: int = 48
    """The width of the encoder."""
    scorer_width: int = 32
    gates: bool = True
    """Sample a Bernoulli mask over servers before decoding."""
    forecast_weight: float = 0.1
    """The weight of the loss that trains the edge logits to forecast the policy's actions."""
    order: Literal["largest", "smallest"] = "largest"
    """Which users are decoded first. Ties go to users with fewer servers."""

    def __post_init__(self) -> None:
        check_choice("order", self.order, ("largest", "smallest"))
        check_number("forecast_weight", self.forecast_weight)
        check_count("rounds", self.rounds, 0, 100)
        check_count("planner_width", self.planner_width, 1, 1024)
        check_count("scorer_width", self.scorer_width, 1, 1024)


class GraphPolicy(FusedPolicy[GraphBatch, GraphEncoding]):
    def __init__(self, config: GraphModelConfig, feature_version: int = FEATURE_VERSION) -> None:
        super().__init__()
        check_choice("feature_version", feature_version, (1, 2))
        self.config = config
        width = config.scorer_width
        self.encoder = BipartiteGNNEncoder(
            config.planner_width, config.rounds, width, feature_version
        )
        self.input_layer = nn.Linear(N_FEATURES, width, bias=False)
        self.hidden_layer = nn.Linear(width, width)
        self.output = nn.Parameter(torch.randn(width) * INITIAL_WEIGHT_SCALE)

    def score_edges(self, features: Tensor, embeddings: Tensor) -> Tensor:
        """Return (n,) scores from features (n, N_FEATURES) and embeddings (n, scorer_width)."""
        hidden = torch.addmm(embeddings, features, self.input_layer.weight.T).relu_()
        return self.hidden_layer(hidden).relu_() @ self.output

    def prepare_batch(
        self, instances: Sequence[Instance], objectives: Sequence[Objective]
    ) -> GraphBatch:
        return GraphBatch(instances, objectives, self.config.order, self.device)

    def encode_batch(self, batch: GraphBatch) -> GraphEncoding:
        # The encoder requires float32.
        with enable_mixed_precision(batch.capacities.device, False):
            encoding = self.encoder(batch)
        if self.config.gates:
            return encoding
        open_logits = torch.full_like(encoding.gate_logits, FORCED_GATE_LOGIT)
        return encoding._replace(gate_logits=open_logits)

    def run_rollouts(
        self,
        batch: GraphBatch,
        encoding: GraphEncoding,
        uniform_samples: Sequence[np.ndarray] | None = None,
        record: bool = False,
    ) -> list[Rollout]:
        edge_logits, logit_bias, gate_logits, server_embeddings = map(to_numpy, encoding)
        hidden = torch.column_stack([self.hidden_layer.weight, self.hidden_layer.bias, self.output])
        weights = rollout.ScorerWeights(to_numpy(self.input_layer.weight), to_numpy(hidden))

        def run_instance(index: int) -> Rollout:
            view = batch.views[index]
            instance_encoding = rollout.InstanceEncoding(
                edge_logits=edge_logits[view.pairs],
                logit_bias=logit_bias[view.pairs],
                gate_logits=gate_logits[view.servers],
                server_embeddings=server_embeddings[view.servers],
            )
            actions, decisions = rollout.run_rollouts(
                uniform_samples=uniform_samples[index] if uniform_samples else NO_SAMPLES,
                record=record,
                encoding=instance_encoding,
                weights=weights,
                normalized=batch.normalized[index],
                problem=view.get_kernel_arguments(),
                utilization_weight=get_utilization_weight(view.objective),
            )
            return Rollout(actions, decisions)

        return map_in_threads(run_instance, len(batch.views))

    def compute_log_probabilities(
        self, batch: GraphBatch, encoding: GraphEncoding, rollouts: Sequence[Rollout]
    ) -> list[Tensor]:
        pair_counts = [len(view.coverage.server_indices) for view in batch.views]
        server_counts = [len(view.capacities) for view in batch.views]
        logit_biases = encoding.logit_bias.split(pair_counts)
        gate_logits = encoding.gate_logits.split(server_counts)
        embeddings = encoding.server_embeddings.split(server_counts)
        return [
            self._score_decisions(
                view,
                rollouts[index].decisions,
                logit_biases[index],
                gate_logits[index],
                embeddings[index],
            )
            for index, view in enumerate(batch.views)
        ]

    def _score_decisions(
        self,
        view: InstanceView,
        decisions: rollout.DecisionBuffer,
        logit_bias: Tensor,
        gate_logits: Tensor,
        server_embeddings: Tensor,
    ) -> Tensor:
        """Return the (n_episodes, n_users + n_servers) log-probabilities of one instance.

        The tensors are the instance's rows of a GraphEncoding.
        """
        servers = self.to_tensor(view.coverage.server_indices[decisions.pairs]).long()
        features = self.to_tensor(decisions.features)
        scores = self.score_edges(features, server_embeddings.index_select(0, servers))
        logits = logit_bias.index_select(0, self.to_tensor(decisions.pairs)) + scores
        user_log_probs = compute_segment_log_softmax(
            logits,
            self.to_tensor(decisions.decision_indices),
            self.to_tensor(decisions.chosen_rows),
            has_null_option=True,
        )
        signed_logits = torch.where(self.to_tensor(decisions.gate_mask), gate_logits, -gate_logits)
        gate_log_probs = functional.logsigmoid(signed_logits)
        table = functional.pad(gate_log_probs, (len(view.order), 0))
        positions = self.to_tensor(decisions.positions)
        return table.view(-1).index_copy(0, positions, user_log_probs).view_as(table)

    def compute_auxiliary_loss(
        self, batch: GraphBatch, encoding: GraphEncoding, rollouts: Sequence[Rollout]
    ) -> Tensor:
        """Return the cross-entropy of the actions under the edge logits, given the gate mask.

        The scorer's features depend on the edge logits outside autograd. A policy gradient for
        them would miss that path, and learning would stall.
        """
        pair_users = batch.users.nodes
        pair_servers = batch.servers.nodes
        gate_masks = []
        batch_actions = []
        for view, (actions, decisions) in zip(batch.views, rollouts, strict=True):
            gate_masks.append(decisions.gate_mask)
            batch_actions.append(np.where(actions == CLOUD, CLOUD, actions + view.servers.start))

        # These three are (n_episodes, n_pairs).
        is_open = self.to_tensor(np.hstack(gate_masks))[:, pair_servers]
        is_chosen = self.to_tensor(np.hstack(batch_actions))[:, pair_users] == pair_servers
        exp_logits = is_open * (encoding.edge_logits.exp() * batch.is_feasible)

        cloud_terms = exp_logits.new_ones(len(exp_logits), batch.n_users)
        log_divisors = cloud_terms.index_add(1, pair_users, exp_logits).log().mean(dim=0)
        frequencies = is_chosen.float().mean(dim=0)
        user_losses = log_divisors.index_add(0, pair_users, -frequencies * encoding.edge_logits)
        user_counts = [len(view.order) for view in batch.views]
        instance_losses = [losses.mean() for losses in user_losses.split(user_counts)]
        return self.config.forecast_weight * torch.stack(instance_losses).mean()
