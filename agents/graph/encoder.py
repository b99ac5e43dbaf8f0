"""A bipartite graph neural network (GNN) that computes a soft allocation before decoding.

In each round, servers emit a logit for each kind of user, users take a softmax over their servers
and the cloud, and servers aggregate the demand that they would receive.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from agents.graph.inputs import GraphBatch
from agents.graph.sparse import sddmm, spmm

USER_FEATURE_DIM = 8  # Four demands, three class flags, and 1.
COUNT_FEATURE = USER_FEATURE_DIM - 1
MESSAGE_DIM = 8
STATIC_FEATURE_DIM, OBJECTIVE_FEATURE_DIM = 19, 9
MAX_EDGE_LOGIT = 20.0
FORCED_GATE_LOGIT = 50.0


class GraphEncoding(NamedTuple):
    edge_logits: Tensor  # (n_pairs,) forecast where users will go; the cloud's logit is 0
    logit_bias: Tensor  # (n_pairs,) added to the scorer's logits
    gate_logits: Tensor  # (n_servers,) of a Bernoulli mask over servers, sampled before decoding
    server_embeddings: Tensor  # (n_servers, embedding_dim) added to the scorer's first layer


class BipartiteGNNEncoder(nn.Module):
    """From feature_version 2 on, every second round also sees the linearized reward."""

    def __init__(self, width: int, rounds: int, embedding_dim: int, feature_version: int) -> None:
        super().__init__()
        self.rounds = rounds
        self.input_layer = nn.Linear(STATIC_FEATURE_DIM, width)
        self.message_layer = nn.Linear(width, USER_FEATURE_DIM + MESSAGE_DIM)
        self.update_mlp = nn.Sequential(
            nn.Linear(2 * width + 3 * USER_FEATURE_DIM + 2 * MESSAGE_DIM + 4 + 4, 2 * width),
            nn.ReLU(inplace=True),
            nn.Linear(2 * width, width),
        )
        self.readout = nn.Linear(width, 1 + embedding_dim)
        self.logit_bias_head = nn.Linear(width, USER_FEATURE_DIM)
        self.objective_layer = None
        with torch.no_grad():
            if feature_version > 1:
                self.objective_layer = nn.Linear(OBJECTIVE_FEATURE_DIM, width, bias=False)
                self.objective_layer.weight *= 0.3
            for layer in (self.message_layer, self.logit_bias_head):
                layer.weight[:USER_FEATURE_DIM] *= 0.3
                layer.bias[COUNT_FEATURE] = 1
            self.readout.weight *= 0.3
            self.readout.bias[0] = 1

    def forward(self, batch: GraphBatch) -> GraphEncoding:
        users, servers, user_features = batch.users, batch.servers, batch.user_features
        # Each server reads the resources tightest first, so the result is permutation invariant.
        others = torch.arange(4, USER_FEATURE_DIM, device=user_features.device)
        to_server_order = torch.cat([batch.resource_order, others.expand(batch.n_servers, -1)], 1)
        to_input_order = to_server_order.argsort(dim=1)
        max_count = batch.sorted_capacities[:, :1] + 0.5
        inverse_capacity = 1 / torch.cat(
            [batch.sorted_capacities + 0.5, max_count.expand(-1, 4)], 1
        )

        covered_demand = spmm(servers, users, batch.is_feasible, user_features)
        covered_demand = covered_demand.gather(1, to_server_order)
        inverse_degree = 1 / (covered_demand[:, -1:] + 1)
        static_features = [
            (covered_demand * inverse_capacity).log1p(),
            batch.relative_capacities.log1p(),
            max_count * inverse_capacity[:, :4],
            max_count.rsqrt(),
            inverse_degree.sqrt(),
            2 * batch.utilization_weights - 1,
        ]
        state = initial_state = self.input_layer(torch.cat(static_features, dim=1))

        for round_index in range(self.rounds + 1):
            normalized = functional.layer_norm(state, state.shape[1:])
            keys, messages = self.message_layer(normalized).split(
                [USER_FEATURE_DIM, MESSAGE_DIM], 1
            )
            edge_logits = sddmm(users, servers, user_features, keys.gather(1, to_input_order))
            edge_logits = edge_logits.clamp(-MAX_EDGE_LOGIT, MAX_EDGE_LOGIT)
            if round_index == self.rounds:
                break
            exp_logits = edge_logits.exp() * batch.is_feasible
            sums = spmm(users, servers, exp_logits, functional.pad(messages, (1, 0), value=1))
            cloud_probs = 1 / (1 + sums[:, :1])
            user_messages = sums[:, 1:] * cloud_probs
            probs = exp_logits * cloud_probs[:, 0].index_select(0, users.nodes)

            expected = spmm(servers, users, probs, torch.cat([user_features, user_messages], 1))
            expected_demand, expected_messages = expected.split(USER_FEATURE_DIM, dim=1)
            squared_prob_demand = spmm(servers, users, probs * probs, user_features)
            unserved = torch.cat([user_features * cloud_probs, user_messages], dim=1)
            unserved_demand, all_messages = spmm(servers, users, None, unserved).split(
                USER_FEATURE_DIM, 1
            )
            demand = torch.stack([expected_demand, squared_prob_demand, unserved_demand], dim=1)
            demand = demand.gather(2, to_server_order[:, None].expand_as(demand))
            demand = demand * inverse_capacity[:, None]
            peaks = demand[:, :, :4].amax(dim=2)
            summary = [peaks[:, :1].clamp(max=1), peaks[:, 2:].log1p(), demand[:, 0, 3:4].log1p()]
            update_inputs = [
                2 * torch.cat([demand.flatten(1), peaks], dim=1).log1p(),
                3 * (peaks[:, :1] - 1).clamp(-1, 1),
                expected_messages / (expected_demand[:, COUNT_FEATURE:] + 1),
                all_messages * inverse_degree,
                _sum_per_instance(
                    batch, torch.cat([*summary, inverse_degree], 1) * batch.server_shares
                ),
            ]
            if self.objective_layer is not None and round_index % 2 == 0:
                features = _compute_objective_features(batch, expected_demand.detach())
                state = state + self.objective_layer(features)
            state = state + self.update_mlp(
                torch.cat([normalized, initial_state, *update_inputs], 1)
            )

        readout = self.readout(normalized)
        # The logits are bounded, so that training keeps exploring both values of each gate.
        gate_logits = 5 * (readout[:, 0] / 2.5).tanh()
        # Each instance's likeliest usable server is forced open: an empty mask would earn 0.
        scores = torch.where(covered_demand[:, -1] > 0, readout[:, 0].detach(), -torch.inf)
        max_scores = scores.new_full((len(batch.views),), -torch.inf)
        max_scores = max_scores.scatter_reduce(0, batch.server_instances, scores, "amax")
        is_forced = scores == max_scores[batch.server_instances]
        gate_logits = gate_logits.masked_fill(is_forced, FORCED_GATE_LOGIT)
        bias_keys = self.logit_bias_head(normalized).gather(1, to_input_order)
        logit_bias = sddmm(users, servers, user_features, bias_keys)
        return GraphEncoding(edge_logits, logit_bias, gate_logits, readout[:, 1:])


def _sum_per_instance(batch: GraphBatch, values: Tensor) -> Tensor:
    """Replace each row of values (n_servers, width) by the sum over its instance's servers."""
    if len(batch.views) == 1:
        return values.sum(dim=0).expand_as(values)
    totals = values.new_zeros(len(batch.views), values.shape[1])
    return totals.index_add(0, batch.server_instances, values).index_select(
        0, batch.server_instances
    )


def _compute_objective_features(batch: GraphBatch, expected_demand: Tensor) -> Tensor:
    """Return (n_servers, 9): each server's value and cost under the linearized reward."""
    demand, count = expected_demand[:, :4], expected_demand[:, COUNT_FEATURE:]
    activity = 1 - (-count).exp()
    local = torch.cat([demand, activity * batch.capacities, count, activity], dim=1)
    totals = _sum_per_instance(batch, local) + 1e-3
    served_demand, active_capacity, served_count, active_count = totals.split([4, 4, 1, 1], dim=1)
    utilization, share = (
        (served_demand / active_capacity).clamp(max=1),
        batch.capacities / active_capacity,
    )
    ratios = torch.stack([share * utilization, demand / active_capacity, share, utilization], dim=1)
    cost, value, sizes = ratios.mean(dim=2).split([1, 1, 2], dim=1)
    scale = batch.utilization_weights * batch.user_counts
    value = (1 - batch.utilization_weights) * count + scale * value
    logs = (torch.cat([scale * cost, value, 10 * sizes, active_count, count], dim=1) + 0.1).log()
    profit = 2 * (logs[:, 1:2] - logs[:, :1]).tanh()
    return torch.cat([0.5 * logs, profit, activity, served_count / batch.user_counts], dim=1)
