"""The Dual-sequence Attention Model of Chang et al. (2024)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from agents.dsam import rollout
from agents.dsam.decoder import Decoder, FoldedWeights, compute_glimpse, compute_pointer_logits
from agents.dsam.encoders import build_user_encoder
from agents.dsam.inputs import N_RESOURCES, N_SERVER_FEATURES, N_USER_FEATURES, scale_features
from agents.reinforce.batch import InstanceBatch
from agents.reinforce.policy import (
    NO_SAMPLES,
    FusedPolicy,
    Rollout,
    compute_segment_log_softmax,
    to_numpy,
)
from agents.training.devices import enable_mixed_precision
from edgegym.threads import map_in_threads
from edgegym.validation import check_choice, check_count, check_positive
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import Objective

# The encoder is quadratic in users, and every step attends over all servers.
MAX_USERS = 20_000
MAX_SERVERS = 5_000
MAX_MODEL_SIZE = 8192  # The limit of every width and count in DSAMModelConfig.


@dataclass(frozen=True)
class DSAMModelConfig:
    """The size and inputs of the network."""

    encoder: Literal["transformer", "linear", "lstm"] = "transformer"
    user_width: int = 32
    layers: int = 1
    heads: int = 2
    feed_forward: int = 64
    width: int = 64
    """The width of the server embeddings, the glimpse and the pointer."""
    temperature: float = 10
    """The paper's C, which scales the pointer's logits."""
    alpha: float = 1 / 16
    mask: Literal["feasible", "coverage"] = "feasible"
    length_unit: float = 100
    """Inputs are divided by these three units."""
    demand_unit: float = 3
    capacity_unit: float = 25

    def __post_init__(self) -> None:
        check_choice("encoder", self.encoder, ("transformer", "linear", "lstm"))
        check_choice("mask", self.mask, ("feasible", "coverage"))
        for name in ("user_width", "layers", "heads", "feed_forward", "width"):
            check_count(name, getattr(self, name), 1, MAX_MODEL_SIZE)
        for name in ("temperature", "alpha", "length_unit", "demand_unit", "capacity_unit"):
            check_positive(name, getattr(self, name))
        if self.user_width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide user_width ({self.user_width})")

    def get_units(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (6,) and (8,) divisors of a user's and a server's features."""
        position_units = [self.length_unit, self.length_unit]
        demand_units = [self.demand_unit] * N_RESOURCES
        capacity_units = [self.capacity_unit] * N_RESOURCES
        user_units = [*position_units, *demand_units]
        server_units = [*position_units, self.length_unit, *capacity_units, 1]
        return np.array(user_units), np.array(server_units)


class Encoding(NamedTuple):
    queries: Sequence[Tensor]  # (n_users, 8) each
    folded: FoldedWeights
    server_features: list[np.ndarray]  # (8, n_servers) each, before the first step


class DSAM(FusedPolicy):
    decodings = ("greedy", "sample", "beam")

    def __init__(self, config: DSAMModelConfig) -> None:
        super().__init__()
        self.config = config
        self.encoder = build_user_encoder(
            config.encoder, config.user_width, config.layers, config.heads, config.feed_forward
        )
        self.decoder = Decoder(config.user_width, config.width, config.temperature, config.alpha)

    def prepare_batch(
        self, instances: Sequence[Instance], objectives: Sequence[Objective]
    ) -> InstanceBatch:
        for instance in instances:
            is_too_large = instance.n_users > MAX_USERS or instance.n_servers > MAX_SERVERS
            if is_too_large or instance.n_resources > N_RESOURCES:
                raise ValueError(
                    f"DSAM's limit is {MAX_USERS:,} users, {MAX_SERVERS:,} servers and "
                    f"{N_RESOURCES} resources, got {instance!r} with {instance.n_resources} "
                    "resources; the agents graph and search take any size"
                )
        orders = [instance.compute_ascending_order() for instance in instances]
        return InstanceBatch(instances, objectives, orders)

    def compute_features(
        self, instance: Instance, order: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return scaled users (n_users, 6) and servers (n_servers, 8), centered on the servers.

        order (n_users,) is the instance's row for each step.
        """
        users = np.zeros((len(order), N_USER_FEATURES))
        servers = np.zeros((instance.n_servers, N_SERVER_FEATURES))
        users[:, : instance.users.shape[1]] = instance.users[order]
        servers[:, : instance.servers.shape[1]] = instance.servers
        center = servers[:, :2].mean(axis=0)
        users[:, :2] -= center
        servers[:, :2] -= center
        user_units, server_units = self.config.get_units()
        return (
            scale_features(users, user_units).astype(np.float32),
            scale_features(servers, server_units).astype(np.float32),
        )

    def compute_queries(self, users: Tensor) -> Tensor:
        """Map scaled users (n_instances, n_users, 6) to queries (n_instances, n_users, 8)."""
        embeddings = self.encoder(users)
        with enable_mixed_precision(self.device, False):
            return self.decoder.compute_queries(embeddings.float())

    def encode_batch(self, batch: InstanceBatch) -> Encoding:
        features = [self.compute_features(view.instance, view.order) for view in batch.views]
        users, servers = zip(*features, strict=True)
        # Instances share a forward pass only if they have the same number of users.
        has_equal_sizes = len(set(map(len, users))) == 1
        groups = [users] if has_equal_sizes else [[table] for table in users]
        queries: list[Tensor] = []
        for group in groups:
            queries += self.compute_queries(self.to_tensor(np.stack(group))).unbind()
        with enable_mixed_precision(self.device, False):
            folded = self.decoder.fold_weights()
        return Encoding(queries, folded, [table.T.copy() for table in servers])

    def _get_decoder_inputs(
        self, batch: InstanceBatch, encoding: Encoding
    ) -> list[rollout.DecoderInputs]:
        weights = to_numpy(torch.vstack(encoding.folded))
        queries = to_numpy(torch.cat(list(encoding.queries)))
        return [
            rollout.DecoderInputs(
                queries=queries[view.users],
                initial_features=features,
                weights=weights,
                demands=view.demands,
                capacities=view.capacities,
                indptr=view.coverage.indptr,
                server_indices=view.coverage.server_indices,
                check_capacity=self.config.mask == "feasible",
                capacity_unit=float(self.config.capacity_unit),
            )
            for view, features in zip(batch.views, encoding.server_features, strict=True)
        ]

    def run_rollouts(
        self,
        batch: InstanceBatch,
        encoding: Encoding,
        uniform_samples: Sequence[np.ndarray] | None = None,
        record: bool = False,
    ) -> list[Rollout]:
        inputs = self._get_decoder_inputs(batch, encoding)
        samples = uniform_samples or [NO_SAMPLES] * len(inputs)

        def run_instance(index: int) -> Rollout:
            actions, decisions = rollout.run_rollouts(inputs[index], samples[index], record)
            return Rollout(actions, decisions)

        return map_in_threads(run_instance, len(inputs))

    def run_beam_search(
        self, batch: InstanceBatch, encoding: Encoding, width: int
    ) -> list[Rollout]:
        return [
            Rollout(rollout.run_beam_search(inputs, width))
            for inputs in self._get_decoder_inputs(batch, encoding)
        ]

    def compute_log_probabilities(
        self, batch: InstanceBatch, encoding: Encoding, rollouts: Sequence[Rollout]
    ) -> list[Tensor]:
        return [
            self._score_decisions(queries, encoding.folded, episodes)
            for queries, episodes in zip(encoding.queries, rollouts, strict=True)
        ]

    def _score_decisions(self, queries: Tensor, folded: FoldedWeights, episodes: Rollout) -> Tensor:
        """Return one instance's (n_episodes, n_users + n_servers) log-probabilities.

        queries is (n_users, 8), and episodes must have been recorded.
        """
        decisions = episodes.decisions
        positions = self.to_tensor(decisions.positions)
        chosen_rows = self.to_tensor(decisions.chosen_rows)
        server_features = self.to_tensor(decisions.server_features)
        decision_indices = self.to_tensor(decisions.decision_indices)
        option_features = self.to_tensor(decisions.option_features)

        n_positions = len(queries) + server_features.shape[2]
        decision_queries = queries.index_select(0, positions % n_positions)
        glimpses = compute_glimpse(decision_queries, server_features)
        option_glimpses = glimpses.index_select(0, decision_indices)
        logits = compute_pointer_logits(folded, option_glimpses, option_features)
        log_probs = compute_segment_log_softmax(logits, decision_indices, chosen_rows)
        table = log_probs.new_zeros(len(episodes.actions) * n_positions)
        return table.index_copy(0, positions, log_probs).view(-1, n_positions)
