"""DSAM's rollout as a Triton kernel: one program plays one episode, with its state in registers.

Shapes: B instances, S sampled episodes each, T users, M servers, P padded covering pairs and W
the decoder's width. The kernel checks capacity in float32, so it serves only for training.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from agents.dsam import inputs
from agents.dsam.device_sampler import DeviceBatch
from eua_gym.core.instance import DEMAND_OFFSET

MASKED_LOGIT = -1e4

# A Triton kernel can read a global only if it is a constexpr.
_N_FEATURES = tl.constexpr(inputs.N_SERVER_FEATURES)
_N_USER_FEATURES = tl.constexpr(inputs.N_USER_FEATURES)
_RESIDUAL_OFFSET = tl.constexpr(inputs.RESIDUAL_OFFSET)
_ACTIVE_FEATURE = tl.constexpr(inputs.ACTIVE_FEATURE)
_SERVER_WEIGHT_OFFSET = tl.constexpr(inputs.SERVER_WEIGHT_OFFSET)
_BIAS_ROW = tl.constexpr(inputs.BIAS_ROW)
_OUTPUT_ROW = tl.constexpr(inputs.OUTPUT_ROW)
# A resource's index in a server's features minus its index in a user's.
_DEMAND_SHIFT = tl.constexpr(inputs.RESIDUAL_OFFSET - DEMAND_OFFSET)


class DeviceRollout(NamedTuple):
    """The last two fields also have the greedy episode, if there is one, after the S others."""

    glimpses: Tensor  # (B, S, T, 8)
    covariances: Tensor  # (B, S, T, 8, 8) the derivative of the glimpse in the query
    option_features: Tensor  # (B, S, P, 8)
    is_legal: Tensor  # (B, S, P) int8
    chosen_pairs: Tensor  # (B, S, T) int32; -1 if no pair was legal
    actions: Tensor  # (B, S or S + 1, T) int32; -1 is the cloud
    final_features: Tensor  # (B, S or S + 1, 8, M), unscaled


@triton.jit
def rollout_kernel(  # type: ignore[no-untyped-def]
    # Inputs, in the shapes that run_device_rollouts and DeviceBatch state.
    features_ptr,
    units_ptr,
    weights_ptr,
    queries_ptr,
    users_ptr,
    indptr_ptr,
    servers_ptr,
    noise_ptr,
    # Outputs: the fields of a DeviceRollout.
    glimpses_ptr,
    covariances_ptr,
    options_ptr,
    legal_ptr,
    pairs_ptr,
    actions_ptr,
    final_ptr,
    S: tl.constexpr,
    EPISODES: tl.constexpr,  # S, or S + 1 with a greedy episode
    T: tl.constexpr,
    M: tl.constexpr,
    P: tl.constexpr,
    W: tl.constexpr,
    M_BLOCK: tl.constexpr,  # M and W, rounded up to powers of 2
    W_BLOCK: tl.constexpr,
    CHECK_CAPACITY: tl.constexpr,
):
    episode = tl.program_id(0).to(tl.int64)
    instance = episode // EPISODES
    is_sampled = episode % EPISODES < S
    record = instance * S + episode % EPISODES  # The index into the (B, S) sampled episodes.
    row = tl.arange(0, _N_FEATURES)
    column = tl.arange(0, M_BLOCK)
    unit = tl.arange(0, W_BLOCK)
    is_server = column < M
    is_unit = unit < W
    is_resource = (row >= _RESIDUAL_OFFSET) & (row < _ACTIVE_FEATURE)

    # (8, M_BLOCK), unscaled: x, y, radius, four residual capacities and the active flag.
    state = tl.load(features_ptr + row[:, None] * M + column[None, :], is_server[None, :], 0.0)
    scale = 1 / tl.load(units_ptr + row)
    weight_offsets = row[:, None] * W + unit[None, :]
    context_weights = tl.load(weights_ptr + weight_offsets, is_unit[None, :], 0.0)
    server_weights_ptr = weights_ptr + _SERVER_WEIGHT_OFFSET * W
    server_weights = tl.load(server_weights_ptr + weight_offsets, is_unit[None, :], 0.0)
    bias = tl.load(weights_ptr + _BIAS_ROW * W + unit, is_unit, 0.0)
    output = tl.load(weights_ptr + _OUTPUT_ROW * W + unit, is_unit, 0.0)

    pair = tl.load(indptr_ptr + instance * (T + 1))
    # Each pair's inputs are loaded one iteration early, which hides their latency.
    next_server = tl.load(servers_ptr + instance * P)
    next_noise = tl.load(noise_ptr + record * P, is_sampled, 0.0)
    for user in range(T):
        step = record * T + user
        end = tl.load(indptr_ptr + instance * (T + 1) + user + 1)
        query = tl.load(queries_ptr + (instance * T + user) * _N_FEATURES + row)
        user_ptr = users_ptr + (instance * T + user) * _N_USER_FEATURES
        demand = tl.load(user_ptr + row - _DEMAND_SHIFT, is_resource, 0.0)

        # The glimpse: the query's attention over all servers.
        scaled = state * scale[:, None]
        scores = tl.where(is_server, tl.sum(scaled * query[:, None], 0), -float("inf"))
        attention = tl.exp(scores - tl.max(scores, 0))
        attention = attention / tl.sum(attention, 0)
        glimpse = tl.sum(scaled * attention[None, :], 1)
        if is_sampled:
            centered = scaled - glimpse[:, None]
            weighted = centered * attention[None, :]
            covariance = tl.sum(weighted[:, None, :] * centered[None, :, :], 2)
            matrix_ptr = covariances_ptr + step * (_N_FEATURES * _N_FEATURES)
            tl.store(matrix_ptr + row[:, None] * _N_FEATURES + row[None, :], covariance)
            tl.store(glimpses_ptr + step * _N_FEATURES + row, glimpse)

        # The pointer: Gumbel-max sampling among the user's legal pairs.
        context = bias + tl.sum(context_weights * glimpse[:, None], 0)
        best_value = -float("inf")
        best_pair = -1
        best_server = -1
        while pair < end:
            server = next_server
            noise = next_noise
            next_pair = tl.minimum(pair + 1, P - 1)
            next_server = tl.load(servers_ptr + instance * P + next_pair)
            next_noise = tl.load(noise_ptr + record * P + next_pair, is_sampled, 0.0)
            option = tl.sum(tl.where(column[None, :] == server, state, 0.0), 1)
            fits = tl.min(tl.where(is_resource, option - demand, 0.0), 0) >= 0
            if fits | (not CHECK_CAPACITY):
                hidden = context + tl.sum(server_weights * (option * scale)[:, None], 0)
                # tanh(x) = 2·sigmoid(2x) − 1.
                value = tl.sum((2 * tl.sigmoid(2 * hidden) - 1) * output, 0) + noise
                if is_sampled:
                    tl.store(options_ptr + (record * P + pair) * _N_FEATURES + row, option * scale)
                    tl.store(legal_ptr + record * P + pair, 1)
                if value > best_value:
                    best_value = value
                    best_pair = pair
                    best_server = tl.where(fits, server, -1)
            pair += 1

        tl.store(pairs_ptr + step, best_pair, is_sampled)
        tl.store(actions_ptr + episode * T + user, best_server)
        updated = tl.where(row[:, None] == _ACTIVE_FEATURE, 1.0, state - demand[:, None])
        state = tl.where(column[None, :] == best_server, updated, state)

    final_offsets = (episode * _N_FEATURES + row[:, None]) * M + column[None, :]
    tl.store(final_ptr + final_offsets, state, is_server[None, :])


def run_device_rollouts(
    batch: DeviceBatch,
    features: Tensor,
    units: Tensor,
    weights: Tensor,
    queries: Tensor,
    gumbel_noise: Tensor,
    check_capacity: bool,
    add_greedy: bool,
    num_warps: int = 1,
) -> DeviceRollout:
    """Play an episode per row of gumbel_noise (B, S, P), and one more greedily if add_greedy.

    features is (8, M), units (8,), weights (18, W) and queries (B, T, 8).
    """
    n_instances, n_samples, n_pairs = gumbel_noise.shape
    n_features, n_servers = features.shape
    n_users = queries.shape[1]
    width = weights.shape[1]
    n_episodes = n_samples + 1 if add_greedy else n_samples
    step_shape = (n_instances, n_samples, n_users)
    pair_shape = (n_instances, n_samples, n_pairs)
    rollout = DeviceRollout(
        glimpses=queries.new_empty((*step_shape, n_features)),
        covariances=queries.new_empty((*step_shape, n_features, n_features)),
        option_features=queries.new_zeros((*pair_shape, n_features)),
        is_legal=queries.new_zeros(pair_shape, dtype=torch.int8),
        chosen_pairs=queries.new_empty(step_shape, dtype=torch.int32),
        actions=queries.new_empty((n_instances, n_episodes, n_users), dtype=torch.int32),
        final_features=queries.new_empty((n_instances, n_episodes, n_features, n_servers)),
    )
    if queries.is_meta:
        return rollout
    rollout_kernel[(n_instances * n_episodes,)](
        features_ptr=features.contiguous(),
        units_ptr=units.contiguous(),
        weights_ptr=weights.detach().contiguous(),
        queries_ptr=queries.detach().contiguous(),
        users_ptr=batch.users.contiguous(),
        indptr_ptr=batch.indptr.contiguous(),
        servers_ptr=batch.server_indices.contiguous(),
        noise_ptr=gumbel_noise.contiguous(),
        glimpses_ptr=rollout.glimpses,
        covariances_ptr=rollout.covariances,
        options_ptr=rollout.option_features,
        legal_ptr=rollout.is_legal,
        pairs_ptr=rollout.chosen_pairs,
        actions_ptr=rollout.actions,
        final_ptr=rollout.final_features,
        S=n_samples,
        EPISODES=n_episodes,
        T=n_users,
        M=n_servers,
        P=n_pairs,
        W=width,
        M_BLOCK=triton.next_power_of_2(n_servers),
        W_BLOCK=triton.next_power_of_2(width),
        CHECK_CAPACITY=check_capacity,
        num_warps=num_warps,
    )
    return rollout


def compute_log_probabilities(
    queries: Tensor, weights: Tensor, user_indices: Tensor, rollout: DeviceRollout
) -> Tensor:
    """Return the (B, S, T) log-probabilities of the chosen pairs; 0 where none was legal.

    queries is (B, T, 8), weights (18, W) and user_indices (B, P).
    """
    # delta is 0, so the recorded glimpse keeps its value and gains its exact gradient.
    delta = (queries - queries.detach())[:, None, :, None]
    glimpses = rollout.glimpses + (rollout.covariances * delta).sum(4)

    pair_users = user_indices[:, None].expand_as(rollout.is_legal)
    pair_glimpses = glimpses.gather(2, pair_users[..., None].expand_as(rollout.option_features))
    pair_features = torch.cat([pair_glimpses, rollout.option_features], dim=3)
    hidden = (pair_features @ weights[: inputs.BIAS_ROW] + weights[inputs.BIAS_ROW]).tanh()
    logits = (hidden * weights[inputs.OUTPUT_ROW]).sum(3)

    # log p = −log Σ exp(logit − chosen logit). The sum starts at 1 for a user with no legal pair.
    chosen_pairs = rollout.chosen_pairs.long()
    chosen_logits = logits.gather(2, chosen_pairs.clamp(min=0))
    differences = logits - chosen_logits.gather(2, pair_users)
    differences = differences.masked_fill(rollout.is_legal == 0, MASKED_LOGIT)
    totals = (chosen_pairs < 0).float().scatter_add(2, pair_users, differences.exp())
    return -totals.log()
