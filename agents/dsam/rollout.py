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
from edgegym.jit import inline, jit, jit_without_allocation, simd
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


class _Beam(NamedTuple):
    features: np.ndarray  # (8, n_servers)
    load: np.ndarray  # (n_servers, R)
    user_counts: np.ndarray  # (n_servers,)
    log_prob: float


@jit
def _allocate_scratch(n_servers: int, width: int) -> _Scratch:
    return _Scratch(
        options=np.empty(n_servers, np.int64),
        logits=np.zeros(n_servers, float32),
        attention=np.empty(n_servers, float32),
        context=np.empty(width, float32),
    )


@jit
def _allocate_decisions(n_decisions: int, n_options: int, n_servers: int) -> DecisionBuffer:
    return DecisionBuffer(
        positions=np.empty(n_decisions, np.int64),
        chosen_rows=np.empty(n_decisions, np.int64),
        server_features=np.empty((n_decisions, N_SERVER_FEATURES, n_servers), float32),
        decision_indices=np.empty(n_options, np.int64),
        option_features=np.empty((n_options, N_SERVER_FEATURES), float32),
    )


@simd
def _compute_logits(
    query: np.ndarray, features: np.ndarray, weights: np.ndarray, count: int, scratch: _Scratch
) -> None:
    """Compute the glimpse and the pointer's logits for one user's count options."""
    n_servers = features.shape[1]
    width = weights.shape[1]
    options, logits, attention, context = scratch

    # The query's attention over all servers, not yet normalized.
    for server in range(n_servers):
        score = float32(0)
        for k in range(N_SERVER_FEATURES):
            score += query[k] * features[k, server]
        attention[server] = score
    peak = attention[0]
    total = float32(0)
    for server in range(n_servers):
        peak = max(peak, attention[server])
    for server in range(n_servers):
        attention[server] = compute_negative_exp(attention[server] - peak)
        total += attention[server]

    # The glimpse's contribution to the pointer's hidden layer, which all options share.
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
    """Assign the user and update features. Return the server, or CLOUD if the user did not fit."""
    capacities = inputs.capacities
    server = rules.try_assign_user(inputs.demands, user, capacities, load, user_counts, server)
    if server != rules.CLOUD:
        for k in range(capacities.shape[1]):
            residual = max(capacities[server, k] - load[server, k], 0.0)
            features[RESIDUAL_OFFSET + k, server] = scale_features(residual, inputs.capacity_unit)
        features[ACTIVE_FEATURE, server] = 1
    return server


@jit_without_allocation  # Counting the references to decisions would take longer than the copy.
def _record_features(
    decisions: DecisionBuffer,
    decision: int,
    first_row: int,
    features: np.ndarray,
    options: np.ndarray,
    count: int,
) -> None:
    """Record all servers' features, and those of options[:count] in the rows from first_row."""
    for k in range(N_SERVER_FEATURES):
        for server in range(features.shape[1]):
            decisions.server_features[decision, k, server] = features[k, server]
    for option in range(count):
        decisions.decision_indices[first_row + option] = decision
        for k in range(N_SERVER_FEATURES):
            decisions.option_features[first_row + option, k] = features[k, options[option]]


@jit
def run_rollouts(
    inputs: DecoderInputs, uniform_samples: np.ndarray, record: bool
) -> tuple[np.ndarray, DecisionBuffer]:
    """Return the fields of a Rollout.

    uniform_samples is (n_episodes, n_users + n_servers), or NO_SAMPLES for greedy decoding.
    """
    n_episodes = len(uniform_samples)
    n_users = len(inputs.demands)
    n_servers = len(inputs.capacities)
    is_greedy = uniform_samples.size == 0
    actions = np.empty((n_episodes, n_users), np.int64)
    scratch = _allocate_scratch(n_servers, inputs.weights.shape[1])
    n_recorded_episodes = n_episodes if record else 0
    max_decisions = n_recorded_episodes * n_users
    max_options = n_recorded_episodes * len(inputs.server_indices)
    decisions = _allocate_decisions(max_decisions, max_options, n_servers)
    n_decisions = 0
    n_options = 0

    for episode in range(n_episodes):
        features = inputs.initial_features.copy()
        load = np.zeros(inputs.capacities.shape)
        user_counts = np.zeros(n_servers, np.int64)
        for user in range(n_users):
            count = _score_options(inputs, user, features, load, scratch)
            option = 0
            if count > 1:
                uniform = 0.0 if is_greedy else uniform_samples[episode, user]
                option = sample_categorical(scratch.logits, count, uniform, is_greedy)
            if count > 1 and record:
                decisions.positions[n_decisions] = episode * (n_users + n_servers) + user
                decisions.chosen_rows[n_decisions] = n_options + option
                _record_features(
                    decisions, n_decisions, n_options, features, scratch.options, count
                )
                n_decisions += 1
                n_options += count
            server = scratch.options[option]
            actions[episode, user] = _apply_action(
                inputs, user, server, features, load, user_counts
            )
    return actions, DecisionBuffer(
        positions=decisions.positions[:n_decisions],
        chosen_rows=decisions.chosen_rows[:n_decisions],
        server_features=decisions.server_features[:n_decisions],
        decision_indices=decisions.decision_indices[:n_options],
        option_features=decisions.option_features[:n_options],
    )


@jit
def run_beam_search(inputs: DecoderInputs, width: int) -> np.ndarray:
    """Return the (n_beams, n_users) actions of the likeliest episodes, with n_beams ≤ width."""
    n_users = len(inputs.demands)
    n_servers = len(inputs.capacities)
    scratch = _allocate_scratch(n_servers, inputs.weights.shape[1])
    logits = scratch.logits
    # For each user and surviving beam: the beam that it extends, and the user's server.
    parents = np.empty((n_users, width), np.int32)
    servers = np.empty((n_users, width), np.int32)
    # An extension is a beam and one of its options. Its cost is its negative log-probability.
    extension_beams = np.empty(width * n_servers, np.int64)
    extension_servers = np.empty(width * n_servers, np.int64)
    costs = np.empty(width * n_servers)

    load = np.zeros(inputs.capacities.shape)
    user_counts = np.zeros(n_servers, np.int64)
    beams = [_Beam(inputs.initial_features.copy(), load, user_counts, 0.0)]
    for user in range(n_users):
        n_extensions = 0
        for index, beam in enumerate(beams):
            count = _score_options(inputs, user, beam.features, beam.load, scratch)
            peak = logits[sample_categorical(logits, count, 0.0, True)]
            total = 0.0
            for option in range(count):
                total += math.exp(logits[option] - peak)
            for option in range(count):
                costs[n_extensions] = math.log(total) + (peak - logits[option]) - beam.log_prob
                extension_beams[n_extensions] = index
                extension_servers[n_extensions] = scratch.options[option]
                n_extensions += 1

        next_beams = []
        best_extensions = np.argsort(costs[:n_extensions], kind="mergesort")[:width]
        for rank, extension in enumerate(best_extensions):
            parent = beams[extension_beams[extension]]
            features = parent.features.copy()
            load = parent.load.copy()
            user_counts = parent.user_counts.copy()
            server = extension_servers[extension]
            parents[user, rank] = extension_beams[extension]
            servers[user, rank] = _apply_action(inputs, user, server, features, load, user_counts)
            next_beams.append(_Beam(features, load, user_counts, -costs[extension]))
        beams = next_beams
    return _backtrack_beams(parents, servers, len(beams))


@jit
def _backtrack_beams(parents: np.ndarray, servers: np.ndarray, n_beams: int) -> np.ndarray:
    """Return (n_beams, n_users) actions from parents and servers, both (n_users, width)."""
    n_users = len(parents)
    actions = np.empty((n_beams, n_users), np.int64)
    for beam in range(n_beams):
        rank = beam
        for user in range(n_users - 1, -1, -1):
            actions[beam, user] = servers[user, rank]
            rank = parents[user, rank]
    return actions
