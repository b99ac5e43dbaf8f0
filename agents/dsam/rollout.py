"""The fused CPU rollout of DSAM's folded decoder.

Shapes: queries (n_users, 8); features (8, n_servers), scaled; weights (18, width), the stacked
FoldedWeights; demands, capacities, indptr and server_indices as in an InstanceView.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32

from agents.dsam.inputs import (
    ACTIVE_FEATURE,
    BIAS_ROW,
    N_SERVER_FEATURES,
    OUTPUT_ROW,
    RESIDUAL_OFFSET,
    SERVER_WEIGHT_OFFSET,
    scale_features,
)
from agents.reinforce.fast_math import compute_negative_exp, compute_tanh, sample_categorical
from edgegym.jit import inline, jit, simd
from eua_gym.core import rules


class DecoderInputs(NamedTuple):
    queries: np.ndarray
    initial_features: np.ndarray
    weights: np.ndarray
    demands: np.ndarray
    capacities: np.ndarray
    indptr: np.ndarray
    server_indices: np.ndarray
    check_capacity: bool
    capacity_unit: float


class DecisionBuffer(NamedTuple):
    """The steps that had at least two options."""

    positions: np.ndarray  # (n_decisions,) episode × (n_users + n_servers) + step
    chosen_rows: np.ndarray  # (n_decisions,) into the option rows
    server_features: np.ndarray  # (n_decisions, 8, n_servers)
    decision_indices: np.ndarray  # (n_options,)
    option_features: np.ndarray  # (n_options, 8)


class _Scratch(NamedTuple):
    options: np.ndarray  # (n_servers,) the legal servers
    logits: np.ndarray  # (n_servers,)
    attention: np.ndarray  # (n_servers,)
    context: np.ndarray  # (width,)


@jit
def _allocate_scratch(n_servers: int, width: int) -> _Scratch:
    logits, attention = np.zeros(n_servers, float32), np.empty(n_servers, float32)
    return _Scratch(np.empty(n_servers, np.int64), logits, attention, np.empty(width, float32))


@simd
def _compute_logits(
    query: np.ndarray, features: np.ndarray, weights: np.ndarray, count: int, scratch: _Scratch
) -> None:
    """Compute the glimpse and the pointer's logits for one user's count options."""
    n_servers, width = features.shape[1], weights.shape[1]
    options, logits, attention, context = scratch
    for server in range(n_servers):
        score = float32(0)
        for k in range(N_SERVER_FEATURES):
            score += query[k] * features[k, server]
        attention[server] = score
    peak, total = attention[0], float32(0)
    for server in range(n_servers):
        peak = max(peak, attention[server])
    for server in range(n_servers):
        attention[server] = compute_negative_exp(attention[server] - peak)
        total += attention[server]
    for unit in range(width):
        context[unit] = weights[BIAS_ROW, unit]
    for k in range(N_SERVER_FEATURES):
        mean = float32(0)
        for server in range(n_servers):
            mean += attention[server] * features[k, server]
        mean /= total
        for unit in range(width):
            context[unit] += mean * weights[k, unit]
    for option in range(count):
        logit = float32(0)
        for unit in range(width):
            hidden = context[unit]
            for k in range(N_SERVER_FEATURES):
                hidden += features[k, options[option]] * weights[SERVER_WEIGHT_OFFSET + k, unit]
            logit += compute_tanh(hidden) * weights[OUTPUT_ROW, unit]
        logits[option] = logit


@inline
def _score_options(
    inputs: DecoderInputs, user: int, features: np.ndarray, load: np.ndarray, scratch: _Scratch
) -> int:
    """Write the legal servers, or the cloud alone, and their logits. Return their count."""
    count = rules.list_feasible_pairs(
        inputs.demands,
        user,
        inputs.capacities,
        load,
        inputs.indptr,
        inputs.server_indices,
        inputs.check_capacity,
        scratch.options,
    )
    for option in range(count):
        scratch.options[option] = inputs.server_indices[scratch.options[option]]
    if count == 0:
        scratch.options[0] = rules.CLOUD
    scratch.logits[0] = 0
    if count > 1:
        _compute_logits(inputs.queries[user], features, inputs.weights, count, scratch)
    return max(count, 1)


@inline
def _apply_action(
    inputs: DecoderInputs,
    user: int,
    server: int,
    features: np.ndarray,
    load: np.ndarray,
    user_counts: np.ndarray,
) -> int:
    capacities = inputs.capacities
    server = rules.try_assign_user(inputs.demands, user, capacities, load, user_counts, server)
    if server != rules.CLOUD:
        for k in range(capacities.shape[1]):
            residual = max(capacities[server, k] - load[server, k], 0.0)
            features[RESIDUAL_OFFSET + k, server] = scale_features(residual, inputs.capacity_unit)
        features[ACTIVE_FEATURE, server] = 1
    return server


@jit
def run_rollouts(
    inputs: DecoderInputs, uniform_samples: np.ndarray, record: bool
) -> tuple[np.ndarray, DecisionBuffer]:
    """Return the fields of a Rollout. uniform_samples is NO_SAMPLES for greedy decoding."""
    n_episodes, n_users, n_servers = (
        len(uniform_samples),
        len(inputs.demands),
        len(inputs.capacities),
    )
    actions, greedy = np.empty((n_episodes, n_users), np.int64), uniform_samples.size == 0
    max_decisions = record * n_episodes * n_users
    max_options = record * n_episodes * len(inputs.server_indices)
    positions, chosen_rows = np.empty(max_decisions, np.int64), np.empty(max_decisions, np.int64)
    server_features = np.empty((max_decisions, N_SERVER_FEATURES, n_servers), float32)
    decision_indices = np.empty(max_options, np.int64)
    option_features = np.empty((max_options, N_SERVER_FEATURES), float32)
    scratch = _allocate_scratch(n_servers, inputs.weights.shape[1])
    n_decisions = n_options = 0

    for episode in range(n_episodes):
        features = inputs.initial_features.copy()
        load, user_counts = np.zeros(inputs.capacities.shape), np.zeros(n_servers, np.int64)
        for user in range(n_users):
            count, option = _score_options(inputs, user, features, load, scratch), 0
            if count > 1:
                uniform = 0.0 if greedy else uniform_samples[episode, user]
                option = sample_categorical(scratch.logits, count, uniform, greedy)
            if count > 1 and record:
                positions[n_decisions] = episode * (n_users + n_servers) + user
                chosen_rows[n_decisions] = n_options + option
                for k in range(N_SERVER_FEATURES):
                    for server in range(n_servers):
                        server_features[n_decisions, k, server] = features[k, server]
                for other in range(count):
                    decision_indices[n_options] = n_decisions
                    for k in range(N_SERVER_FEATURES):
                        option_features[n_options, k] = features[k, scratch.options[other]]
                    n_options += 1
                n_decisions += 1
            server = scratch.options[option]
            actions[episode, user] = _apply_action(
                inputs, user, server, features, load, user_counts
            )
    return actions, DecisionBuffer(
        positions[:n_decisions],
        chosen_rows[:n_decisions],
        server_features[:n_decisions],
        decision_indices[:n_options],
        option_features[:n_options],
    )


@jit
def run_beam_search(inputs: DecoderInputs, width: int) -> np.ndarray:
    """Return the (n_beams, n_users) actions of the likeliest episodes, with n_beams ≤ width."""
    n_users, n_servers = len(inputs.demands), len(inputs.capacities)
    load, user_counts = np.zeros(inputs.capacities.shape), np.zeros(n_servers, np.int64)
    beams = [(inputs.initial_features.copy(), load, user_counts, 0.0)]
    parents, servers = np.empty((n_users, width), np.int32), np.empty((n_users, width), np.int32)
    scratch = _allocate_scratch(n_servers, inputs.weights.shape[1])
    costs, extensions = np.empty(width * n_servers), np.empty((width * n_servers, 2), np.int64)

    for user in range(n_users):
        n_extensions, logits = 0, scratch.logits
        for beam, (features, load, _, log_prob) in enumerate(beams):
            count = _score_options(inputs, user, features, load, scratch)
            peak, total = logits[sample_categorical(logits, count, 0.0, True)], 0.0
            for option in range(count):
                total += math.exp(logits[option] - peak)
            for option in range(count):
                costs[n_extensions] = math.log(total) + (peak - logits[option]) - log_prob
                extensions[n_extensions, 0] = beam
                extensions[n_extensions, 1] = scratch.options[option]
                n_extensions += 1
        next_beams = []
        for rank, best in enumerate(np.argsort(costs[:n_extensions], kind="mergesort")[:width]):
            parents[user, rank], server = extensions[best, 0], extensions[best, 1]
            features, load, user_counts, _ = beams[parents[user, rank]]
            features, load, user_counts = features.copy(), load.copy(), user_counts.copy()
            servers[user, rank] = _apply_action(inputs, user, server, features, load, user_counts)
            next_beams.append((features, load, user_counts, -costs[best]))
        beams = next_beams

    actions = np.empty((len(beams), n_users), np.int64)
    for beam in range(len(beams)):
        rank = beam
        for user in range(n_users - 1, -1, -1):
            actions[beam, user], rank = servers[user, rank], parents[user, rank]
    return actions
