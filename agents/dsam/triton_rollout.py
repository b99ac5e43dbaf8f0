"""DSAM's rollout as a Triton kernel: one program plays one episode, with its state in registers.

Shapes: B instances, S sampled episodes each, T users, M servers, P padded covering pairs and W
the decoder's width. The kernel checks capacity in float32, so it serves only for training.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor


class DeviceBatch(NamedTuple):
    users: Tensor  # (B, T, 6) in ascending order of demand, relative to the servers' center
    indptr: Tensor  # (B, T + 1) int32, capped at P
    server_indices: Tensor  # (B, P) int32
    user_indices: Tensor  # (B, P)
    covered: Tensor  # (B, T, M) bool
    has_overflow: Tensor  # Whether a padded buffer was too small.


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
    features_ptr, units_ptr, weights_ptr, queries_ptr, users_ptr, indptr_ptr, servers_ptr,
    noise_ptr, glimpses_ptr, covariances_ptr, options_ptr, legal_ptr, pairs_ptr, actions_ptr,
    final_ptr, S: tl.constexpr, EPISODES: tl.constexpr, T: tl.constexpr, M: tl.constexpr,
    P: tl.constexpr, W: tl.constexpr, M_BLOCK: tl.constexpr, W_BLOCK: tl.constexpr,
    CHECK_CAPACITY: tl.constexpr,
):  # fmt: skip
    episode = tl.program_id(0).to(tl.int64)
    instance, is_sampled = episode // EPISODES, episode % EPISODES < S
    record = instance * S + episode % EPISODES
    row, column, unit = tl.arange(0, 8), tl.arange(0, M_BLOCK), tl.arange(0, W_BLOCK)
    is_server, is_unit, is_resource = column < M, unit < W, (row >= 3) & (row < 7)
    # (8, M_BLOCK), unscaled: x, y, radius, four residual capacities and the active flag.
    state = tl.load(features_ptr + row[:, None] * M + column[None, :], is_server[None, :], 0.0)
    scale = 1 / tl.load(units_ptr + row)
    weight_offsets = row[:, None] * W + unit[None, :]
    context_weights = tl.load(weights_ptr + weight_offsets, is_unit[None, :], 0.0)
    server_weights = tl.load(weights_ptr + 8 * W + weight_offsets, is_unit[None, :], 0.0)
    bias = tl.load(weights_ptr + 16 * W + unit, is_unit, 0.0)
    output = tl.load(weights_ptr + 17 * W + unit, is_unit, 0.0)
    pair = tl.load(indptr_ptr + instance * (T + 1))
    # Each pair's inputs are loaded one iteration early, which hides their latency.
    next_server = tl.load(servers_ptr + instance * P)
    next_noise = tl.load(noise_ptr + record * P, is_sampled, 0.0)
    for user in range(T):
        step = record * T + user
        end = tl.load(indptr_ptr + instance * (T + 1) + user + 1)
        query = tl.load(queries_ptr + (instance * T + user) * 8 + row)
        demand = tl.load(users_ptr + (instance * T + user) * 6 + row - 1, is_resource, 0.0)
        scaled = state * scale[:, None]
        scores = tl.where(is_server, tl.sum(scaled * query[:, None], 0), -float("inf"))
        attention = tl.exp(scores - tl.max(scores, 0))
        attention = attention / tl.sum(attention, 0)
        glimpse = tl.sum(scaled * attention[None, :], 1)
        if is_sampled:
            centered = scaled - glimpse[:, None]
            weighted = centered * attention[None, :]
            covariance = tl.sum(weighted[:, None, :] * centered[None, :, :], 2)
            tl.store(covariances_ptr + step * 64 + row[:, None] * 8 + row[None, :], covariance)
            tl.store(glimpses_ptr + step * 8 + row, glimpse)
        context = bias + tl.sum(context_weights * glimpse[:, None], 0)
        best_value, best_pair, best_server = -float("inf"), -1, -1
        while pair < end:
            server, noise = next_server, next_noise
            next_pair = tl.minimum(pair + 1, P - 1)
            next_server = tl.load(servers_ptr + instance * P + next_pair)
            next_noise = tl.load(noise_ptr + record * P + next_pair, is_sampled, 0.0)
            option = tl.sum(tl.where(column[None, :] == server, state, 0.0), 1)
            fits = tl.min(tl.where(is_resource, option - demand, 0.0), 0) >= 0
            if fits | (not CHECK_CAPACITY):
                hidden = context + tl.sum(server_weights * (option * scale)[:, None], 0)
                # Gumbel-max sampling, with tanh(x) = 2·sigmoid(2x) − 1.
                value = tl.sum((2 * tl.sigmoid(2 * hidden) - 1) * output, 0) + noise
                if is_sampled:
                    tl.store(options_ptr + (record * P + pair) * 8 + row, option * scale)
                    tl.store(legal_ptr + record * P + pair, 1)
                if value > best_value:
                    best_value, best_pair = value, pair
                    best_server = tl.where(fits, server, -1)
            pair += 1
        tl.store(pairs_ptr + step, best_pair, is_sampled)
        tl.store(actions_ptr + episode * T + user, best_server)
        updated = tl.where(row[:, None] == 7, 1.0, state - demand[:, None])
        state = tl.where(column[None, :] == best_server, updated, state)
    final_offsets = (episode * 8 + row[:, None]) * M + column[None, :]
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
    (n_instances, samples, n_pairs), n_users = gumbel_noise.shape, queries.shape[1]
    n_servers, width, n_episodes = features.shape[1], weights.shape[1], samples + add_greedy
    result = DeviceRollout(
        queries.new_empty(n_instances, samples, n_users, 8),
        queries.new_empty(n_instances, samples, n_users, 8, 8),
        queries.new_zeros(n_instances, samples, n_pairs, 8),
        queries.new_zeros(n_instances, samples, n_pairs, dtype=torch.int8),
        queries.new_empty(n_instances, samples, n_users, dtype=torch.int32),
        queries.new_empty(n_instances, n_episodes, n_users, dtype=torch.int32),
        queries.new_empty(n_instances, n_episodes, 8, n_servers),
    )
    inputs = (features, units, weights, queries, *batch[:3], gumbel_noise)
    if not queries.is_meta:
        rollout_kernel[(n_instances * n_episodes,)](
            *(tensor.detach().contiguous() for tensor in inputs),
            *result,
            *(samples, n_episodes, n_users, n_servers, n_pairs, width),
            *(triton.next_power_of_2(n_servers), triton.next_power_of_2(width), check_capacity),
            num_warps=num_warps,
        )
    return result


def compute_log_probabilities(
    queries: Tensor, weights: Tensor, user_indices: Tensor, rollout: DeviceRollout
) -> Tensor:
    """Return the (B, S, T) log-probabilities of the chosen pairs; 0 where none was legal."""
    # delta is 0, so the recorded glimpse keeps its value and gains its exact gradient.
    delta = (queries - queries.detach())[:, None, :, None]
    glimpses = rollout.glimpses + (rollout.covariances * delta).sum(4)
    users, chosen = user_indices[:, None].expand_as(rollout.is_legal), rollout.chosen_pairs.long()
    glimpses = glimpses.gather(2, users[..., None].expand(-1, -1, -1, 8))
    inputs = torch.cat([glimpses, rollout.option_features], dim=3)
    logits = ((inputs @ weights[:16] + weights[16]).tanh() * weights[17]).sum(3)
    differences = logits - logits.gather(2, chosen.clamp(min=0)).gather(2, users)
    differences = differences.masked_fill(rollout.is_legal == 0, -1e4)
    return -(chosen < 0).float().scatter_add(2, users, differences.exp()).log()
