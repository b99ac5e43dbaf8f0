"""The graph policy: an encoder that runs once, and a small scorer that runs for every user."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from agents.graph import rollout
from agents.graph.encoder import FORCED_GATE_LOGIT, BipartiteGNNEncoder, GraphEncoding
from agents.graph.features import N_FEATURES
from agents.graph.inputs import GraphBatch, get_utilization_weight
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


class GraphPolicy(FusedPolicy):
    def __init__(self, config: GraphModelConfig, feature_version: int = FEATURE_VERSION) -> None:
        super().__init__()
        check_choice("feature_version", feature_version, (1, 2))
        self.config, width = config, config.scorer_width
        self.encoder = BipartiteGNNEncoder(
            config.planner_width, config.rounds, width, feature_version
        )
        self.input_layer = nn.Linear(N_FEATURES, width, bias=False)
        self.hidden_layer = nn.Linear(width, width)
        self.output = nn.Parameter(torch.randn(width) * 0.3)

    def score_edges(self, features: Tensor, embeddings: Tensor) -> Tensor:
        """Return (n,) scores from features (n, N_FEATURES) and embeddings (n, scorer_width)."""
        hidden = torch.addmm(embeddings, features, self.input_layer.weight.T).relu_()
        return self.hidden_layer(hidden).relu_() @ self.output

    def prepare_batch(
        self, instances: Sequence[Instance], objectives: Sequence[Objective]
    ) -> GraphBatch:
        return GraphBatch(instances, objectives, self.config.order, self.device)

    def encode_batch(self, batch: GraphBatch) -> GraphEncoding:
        with enable_mixed_precision(self.device, False):  # The encoder requires float32.
            encoding = self.encoder(batch)
        if self.config.gates:
            return encoding
        return encoding._replace(
            gate_logits=torch.full_like(encoding.gate_logits, FORCED_GATE_LOGIT)
        )

    def run_rollouts(
        self,
        batch: GraphBatch,
        encoding: GraphEncoding,
        uniform_samples: Sequence[np.ndarray] | None = None,
        record: bool = False,
    ) -> list[Rollout]:
        arrays = list(map(to_numpy, encoding))
        hidden = torch.column_stack([self.hidden_layer.weight, self.hidden_layer.bias, self.output])
        weights = rollout.ScorerWeights(to_numpy(self.input_layer.weight), to_numpy(hidden))

        def run_instance(index: int) -> Rollout:
            view = batch.views[index]
            slices = (view.pairs, view.pairs, view.servers, view.servers)
            actions, decisions = rollout.run_rollouts(
                uniform_samples[index] if uniform_samples else NO_SAMPLES,
                record,
                GraphEncoding._make(
                    array[rows] for array, rows in zip(arrays, slices, strict=True)
                ),
                weights,
                batch.normalized[index],
                view.get_kernel_arguments(),
                get_utilization_weight(view.objective),
            )
            return Rollout(actions, decisions)

        return map_in_threads(run_instance, len(batch.views))

    def compute_log_probabilities(
        self, batch: GraphBatch, encoding: GraphEncoding, rollouts: Sequence[Rollout]
    ) -> list[Tensor]:
        n_servers = [len(view.capacities) for view in batch.views]
        rows = zip(
            batch.views,
            rollouts,
            encoding.logit_bias.split([len(view.coverage.server_indices) for view in batch.views]),
            encoding.gate_logits.split(n_servers),
            encoding.server_embeddings.split(n_servers),
            strict=True,
        )
        tables = []
        for view, (_, decisions), logit_bias, gate_logits, embeddings in rows:
            buffer = decisions._make(map(self.to_tensor, decisions))
            servers = self.to_tensor(view.coverage.server_indices[decisions.pairs]).long()
            scores = self.score_edges(buffer.features, embeddings.index_select(0, servers))
            logits = logit_bias.index_select(0, buffer.pairs) + scores
            log_probs = compute_segment_log_softmax(
                logits, buffer.decision_indices, buffer.chosen_rows, has_null_option=True
            )
            signed_logits = torch.where(buffer.gate_mask, gate_logits, -gate_logits)
            table = functional.pad(functional.logsigmoid(signed_logits), (len(view.order), 0))
            tables.append(table.view(-1).index_copy(0, buffer.positions, log_probs).view_as(table))
        return tables

    def compute_auxiliary_loss(
        self, batch: GraphBatch, encoding: GraphEncoding, rollouts: Sequence[Rollout]
    ) -> Tensor:
        """Return the cross-entropy of the actions under the edge logits, given the gate mask.

        The scorer's features depend on the edge logits outside autograd. A policy gradient for
        them would miss that path, and learning would stall.
        """
        users, servers = batch.users.nodes, batch.servers.nodes
        gate_mask = self.to_tensor(np.hstack([one.decisions.gate_mask for one in rollouts]))
        actions = [
            np.where(one.actions < 0, -1, one.actions + view.servers.start)
            for view, one in zip(batch.views, rollouts, strict=True)
        ]
        frequencies = (self.to_tensor(np.hstack(actions))[:, users] == servers).float().mean(dim=0)
        exp_logits = gate_mask[:, servers] * (encoding.edge_logits.exp() * batch.is_feasible)
        totals = exp_logits.new_ones(len(exp_logits), batch.n_users).index_add(1, users, exp_logits)
        cross_entropy = (
            totals.log().mean(0).index_add(0, users, -frequencies * encoding.edge_logits)
        )
        parts = cross_entropy.split([len(view.order) for view in batch.views])
        return self.config.forecast_weight * torch.stack([part.mean() for part in parts]).mean()
