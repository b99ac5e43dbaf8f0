"""A bipartite graph neural network (GNN) that computes a soft allocation before decoding.

In each round, servers emit a logit for each kind of user, users take a softmax over their servers
and the cloud, and servers aggregate the demand that they would receive.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from agents.graph.inputs import N_CLASSES, N_RESOURCES, GraphBatch
from agents.graph.sparse import sddmm, spmm

USER_FEATURE_DIM = N_RESOURCES + N_CLASSES + 1  # Demands, class flags, and 1.
COUNT_FEATURE = USER_FEATURE_DIM - 1
MESSAGE_DIM = 8
STATIC_FEATURE_DIM = 19
OBJECTIVE_FEATURE_DIM = 9
ROUND_FEATURE_DIM = 3 * USER_FEATURE_DIM + 2 * MESSAGE_DIM + 8
MAX_EDGE_LOGIT = 20.0
MAX_GATE_LOGIT = 5.0
FORCED_GATE_LOGIT = 50.0
INITIAL_WEIGHT_SCALE = 0.3  # For the layers whose outputs start small.
# Each round uses these. An operation would otherwise convert a Python number to a tensor first.
with torch.inference_mode(False):  # Autograd rejects a tensor that was created in inference mode.
    ONE = torch.tensor(1, dtype=torch.float32, device="cpu")
    TWO = 2 * ONE
    THREE = 3 * ONE


class GraphEncoding(NamedTuple):
    edge_logits: Tensor  # (n_pairs,) forecast where users will go; the cloud's logit is 0
    logit_bias: Tensor  # (n_pairs,) added to the scorer's logits
    gate_logits: Tensor  # (n_servers,) of a Bernoulli mask over servers, sampled before decoding
    server_embeddings: Tensor  # (n_servers, embedding_dim) added to the scorer's first layer


class _ServerConstants(NamedTuple):
    """What every round reads. A server sees the user features with its tightest resource first.

    That order makes the encoding invariant to a permutation of the resources.
    """

    to_server_order: Tensor  # (n_servers, USER_FEATURE_DIM) column indices
    to_input_order: Tensor  # (n_servers, USER_FEATURE_DIM) the inverse permutation
    max_user_count: Tensor  # (n_servers, 1) how many mean users fit, plus 0.5
    inverse_capacity: Tensor  # (n_servers, USER_FEATURE_DIM) in server order
    covered_demand: Tensor  # (n_servers, USER_FEATURE_DIM) of the feasible users, in server order
    inverse_degree: Tensor  # (n_servers, 1)


class BipartiteGNNEncoder(nn.Module):
    """From feature_version 2 on, every second round also sees the linearized reward."""

    def __init__(self, width: int, rounds: int, embedding_dim: int, feature_version: int) -> None:
        super().__init__()
        self.rounds = rounds
        self.input_layer = nn.Linear(STATIC_FEATURE_DIM, width)
        self.message_layer = nn.Linear(width, USER_FEATURE_DIM + MESSAGE_DIM)
        self.update_mlp = nn.Sequential(
            nn.Linear(2 * width + ROUND_FEATURE_DIM, 2 * width),
            nn.ReLU(inplace=True),
            nn.Linear(2 * width, width),
        )
        self.readout = nn.Linear(width, 1 + embedding_dim)
        self.logit_bias_head = nn.Linear(width, USER_FEATURE_DIM)
        self.objective_layer = None
        with torch.no_grad():
            if feature_version > 1:
                self.objective_layer = nn.Linear(OBJECTIVE_FEATURE_DIM, width, bias=False)
                self.objective_layer.weight *= INITIAL_WEIGHT_SCALE
            for layer in (self.message_layer, self.logit_bias_head):
                layer.weight[:USER_FEATURE_DIM] *= INITIAL_WEIGHT_SCALE
                layer.bias[COUNT_FEATURE] = 1
            self.readout.weight *= INITIAL_WEIGHT_SCALE
            self.readout.bias[0] = 1

    def forward(self, batch: GraphBatch) -> GraphEncoding:
        constants = _compute_server_constants(batch)
        initial_state = self.input_layer(_compute_static_features(batch, constants))
        state = initial_state
        for round_index in range(self.rounds):
            normalized_state = functional.layer_norm(state, state.shape[1:])
            edge_logits, messages = self._emit_messages(batch, constants, normalized_state)
            round_features, expected_demand = _pass_messages(
                batch, constants, edge_logits, messages
            )
            if self.objective_layer is not None and round_index % 2 == 0:
                objective_features = _compute_objective_features(batch, expected_demand.detach())
                state = state + self.objective_layer(objective_features)
            update_inputs = torch.cat([normalized_state, initial_state, *round_features], dim=1)
            state = state + self.update_mlp(update_inputs)

        normalized_state = functional.layer_norm(state, state.shape[1:])
        edge_logits, _ = self._emit_messages(batch, constants, normalized_state)
        readout = self.readout(normalized_state)
        gate_logits = _compute_gate_logits(batch, constants, readout[:, 0])
        logit_bias = _score_pairs(batch, constants, self.logit_bias_head(normalized_state))
        return GraphEncoding(edge_logits, logit_bias, gate_logits, server_embeddings=readout[:, 1:])

    def _emit_messages(
        self, batch: GraphBatch, constants: _ServerConstants, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Map state (n_servers, width) to edge logits (n_pairs,) and messages (n_servers, 8)."""
        keys, messages = self.message_layer(state).split_with_sizes(
            [USER_FEATURE_DIM, MESSAGE_DIM], dim=1
        )
        edge_logits = _score_pairs(batch, constants, keys)
        return edge_logits.clamp(-MAX_EDGE_LOGIT, MAX_EDGE_LOGIT), messages


def _compute_server_constants(batch: GraphBatch) -> _ServerConstants:
    count_columns = torch.arange(N_RESOURCES, USER_FEATURE_DIM, device=batch.capacities.device)
    to_server_order = torch.cat(
        [batch.resource_order, count_columns.expand(batch.n_servers, -1)], dim=1
    )
    capacities = batch.sorted_capacities + 0.5
    max_user_count = capacities[:, :1]
    count_capacities = max_user_count.expand(-1, len(count_columns))
    covered_demand = spmm(batch.servers, batch.users, batch.is_feasible, batch.user_features)
    covered_demand = covered_demand.gather(1, to_server_order)
    return _ServerConstants(
        to_server_order=to_server_order,
        to_input_order=to_server_order.argsort(dim=1),
        max_user_count=max_user_count.contiguous(),
        inverse_capacity=torch.cat([capacities, count_capacities], dim=1).reciprocal(),
        covered_demand=covered_demand,
        inverse_degree=(covered_demand[:, COUNT_FEATURE:] + 1).reciprocal(),
    )


def _compute_static_features(batch: GraphBatch, constants: _ServerConstants) -> Tensor:
    """Return the (n_servers, STATIC_FEATURE_DIM) inputs of the first round."""
    features = [
        (constants.covered_demand * constants.inverse_capacity).log1p(),
        batch.relative_capacities.log1p(),
        constants.max_user_count * constants.inverse_capacity[:, :N_RESOURCES],
        constants.max_user_count.rsqrt(),
        constants.inverse_degree.sqrt(),
        2 * batch.utilization_weights - 1,
    ]
    return torch.cat(features, dim=1)


def _score_pairs(batch: GraphBatch, constants: _ServerConstants, keys: Tensor) -> Tensor:
    """Return the (n_pairs,) products of user features and keys (n_servers, 8) in server order."""
    keys = keys.gather(1, constants.to_input_order)
    return sddmm(batch.users, batch.servers, batch.user_features, keys)


def _pass_messages(
    batch: GraphBatch, constants: _ServerConstants, edge_logits: Tensor, messages: Tensor
) -> tuple[list[Tensor], Tensor]:
    """Spread the users by edge_logits (n_pairs,), and send messages (n_servers, 8) through them.

    Return the features, which have ROUND_FEATURE_DIM columns in all, and each server's expected
    sum of user features, (n_servers, USER_FEATURE_DIM).
    """
    users = batch.users
    servers = batch.servers
    user_features = batch.user_features

    # Users take a softmax over their servers and the cloud. The column of ones gives its divisor.
    exp_logits = edge_logits.exp() * batch.is_feasible
    sums = spmm(users, servers, exp_logits, functional.pad(messages, (1, 0), value=1))
    cloud_probs = (sums[:, :1] + ONE).reciprocal()
    user_messages = sums[:, 1:] * cloud_probs
    probs = exp_logits * cloud_probs[:, 0].index_select(0, users.nodes)

    # Servers sum over their users.
    weighted_sums = spmm(servers, users, probs, torch.cat([user_features, user_messages], dim=1))
    expected_demand, expected_messages = weighted_sums.chunk(2, dim=1)
    squared_prob_demand = spmm(servers, users, probs * probs, user_features)
    unweighted_inputs = torch.cat([user_features * cloud_probs, user_messages], dim=1)
    unweighted_sums = spmm(servers, users, None, unweighted_inputs)
    unserved_demand, all_messages = unweighted_sums.chunk(2, dim=1)

    # loads is (n_servers, 3, USER_FEATURE_DIM): the three demands over the capacity.
    demands = torch.stack([expected_demand, squared_prob_demand, unserved_demand], dim=1)
    demands = demands.gather(2, constants.to_server_order[:, None].expand_as(demands))
    loads = demands * constants.inverse_capacity[:, None]
    peak_loads = loads[:, :, :N_RESOURCES].amax(dim=2)
    expected_peak = peak_loads[:, :1]
    unserved_peak = peak_loads[:, 2:]
    loosest_resource_load = loads[:, 0, N_RESOURCES - 1 : N_RESOURCES]
    summary = [
        expected_peak.clamp(max=1),
        unserved_peak.log1p(),
        loosest_resource_load.log1p(),
        constants.inverse_degree,
    ]
    load_features = TWO * torch.cat([loads.flatten(1), peak_loads], dim=1).log1p()
    overload = THREE * (expected_peak - ONE).clamp(-1, 1)
    weighted_mean_message = expected_messages / (expected_demand[:, COUNT_FEATURE:] + ONE)
    mean_message = all_messages * constants.inverse_degree
    mean_summary = _sum_per_instance(batch, torch.cat(summary, dim=1) * batch.server_shares)
    features = [load_features, overload, weighted_mean_message, mean_message, mean_summary]
    return features, expected_demand


def _compute_gate_logits(batch: GraphBatch, constants: _ServerConstants, scores: Tensor) -> Tensor:
    """Return (n_servers,) logits from unbounded scores (n_servers,)."""
    # The logits are bounded, so that training keeps exploring both values of each gate.
    gate_logits = MAX_GATE_LOGIT * (scores / (MAX_GATE_LOGIT / 2)).tanh()
    # Each instance's likeliest usable server is forced open: an empty mask would earn 0.
    is_usable = constants.covered_demand[:, COUNT_FEATURE] > 0
    usable_scores = torch.where(is_usable, scores.detach(), -torch.inf)
    max_scores = usable_scores.new_full((len(batch.views),), -torch.inf)
    max_scores = max_scores.scatter_reduce(0, batch.server_instances, usable_scores, "amax")
    is_forced = usable_scores == max_scores[batch.server_instances]
    return gate_logits.masked_fill(is_forced, FORCED_GATE_LOGIT)


def _sum_per_instance(batch: GraphBatch, values: Tensor) -> Tensor:
    """Replace each row of values (n_servers, width) by the sum over its instance's servers."""
    if len(batch.views) == 1:
        return values.sum(dim=0).expand_as(values)
    totals = values.new_zeros(len(batch.views), values.shape[1])
    totals = totals.index_add(0, batch.server_instances, values)
    return totals.index_select(0, batch.server_instances)


def _compute_objective_features(batch: GraphBatch, expected_demand: Tensor) -> Tensor:
    """Return (n_servers, 9): each server's value and cost under the linearized reward.

    expected_demand is (n_servers, USER_FEATURE_DIM), in the instance's order of resources.
    """
    demand = expected_demand[:, :N_RESOURCES]
    user_count = expected_demand[:, COUNT_FEATURE:]
    active_probability = ONE - (-user_count).exp()
    server_terms = [demand, active_probability * batch.capacities, user_count, active_probability]
    totals = _sum_per_instance(batch, torch.cat(server_terms, dim=1)) + 1e-3
    served_demand, active_capacity, served_count, active_count = totals.split_with_sizes(
        [N_RESOURCES, N_RESOURCES, 1, 1], dim=1
    )
    utilization = (served_demand / active_capacity).clamp(max=1)
    capacity_share = batch.capacities / active_capacity
    ratios = [capacity_share * utilization, demand / active_capacity, capacity_share, utilization]
    mean_ratios = torch.stack(ratios, dim=1).mean(dim=2)
    utilization_loss, utilization_gain, share_and_utilization = mean_ratios.split_with_sizes(
        [1, 1, 2], dim=1
    )

    # The cost and the value are in units of 1 / n_users of reward.
    scale = batch.utilization_weights * batch.user_counts
    cost = scale * utilization_loss
    value = (ONE - batch.utilization_weights) * user_count + scale * utilization_gain
    magnitudes = [cost, value, 10 * share_and_utilization, active_count, user_count]
    logarithms = (torch.cat(magnitudes, dim=1) + 0.1).log()
    log_cost = logarithms[:, :1]
    log_value = logarithms[:, 1:2]
    profit = TWO * (log_value - log_cost).tanh()
    served_share = served_count / batch.user_counts
    return torch.cat([0.5 * logarithms, profit, active_probability, served_share], dim=1)
