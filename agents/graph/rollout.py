"""The graph policy's fused rollout."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from agents.graph import features as columns
from agents.graph.encoder import FORCED_GATE_LOGIT
from agents.graph.features import N_FEATURES, compute_edge_features, update_demand_forecast
from agents.graph.inputs import NormalizedInstance
from agents.reinforce.fast_math import sample_categorical
from edgegym.jit import inline, jit, simd
from eua_gym.core import rules

FORECAST_REFRESHES = 6


class ScorerWeights(NamedTuple):
    input_layer: np.ndarray  # (width, N_FEATURES)
    hidden_layer: np.ndarray  # (width, width + 2): the weight, then the bias and the output vector


class DecisionBuffer(NamedTuple):
    """The gates, and the steps that had a feasible server with an open gate."""

    gate_mask: Any  # (n_episodes, n_servers)
    positions: Any  # (n_decisions,) episode × (n_users + n_servers) + step
    chosen_rows: Any  # (n_decisions,) into the option rows; -1 is the cloud
    decision_indices: Any  # (n_options,)
    pairs: Any  # (n_options,)
    features: Any  # (n_options, N_FEATURES)


@simd
def _score_edge(
    features: np.ndarray, embedding: np.ndarray, weights: ScorerWeights, hidden: np.ndarray
) -> np.float32:
    """Return GraphPolicy.score_edges for one row. hidden (width,) is scratch."""
    input_layer, hidden_layer = weights
    width = len(input_layer)
    for unit in range(width):
        total = embedding[unit]
        for k in range(N_FEATURES):
            total += features[k] * input_layer[unit, k]
        hidden[unit] = max(total, float32(0))
    logit = float32(0)
    for unit in range(width):
        total = hidden_layer[unit, width]
        for k in range(width):
            total += hidden[k] * hidden_layer[unit, k]
        logit += max(total, float32(0)) * hidden_layer[unit, width + 1]
    return logit


@inline
def _list_open_pairs(
    problem: tuple, user: int, load: np.ndarray, gate_mask: np.ndarray, pairs: np.ndarray
) -> int:
    """Write the user's feasible pairs with an open gate to pairs, and return their count."""
    demands, capacities, indptr, server_indices = problem
    count = 0
    for index in range(
        rules.list_feasible_pairs(
            demands, user, capacities, load, indptr, server_indices, True, pairs
        )
    ):
        pairs[count] = pairs[index]
        count += gate_mask[server_indices[pairs[index]]]
    return count


@jit
def run_rollouts(
    uniform_samples: np.ndarray,
    record: bool,
    encoding: Any,
    weights: ScorerWeights,
    normalized: NormalizedInstance,
    problem: tuple,
    utilization_weight: float,
) -> tuple[np.ndarray, DecisionBuffer]:
    """Return the fields of a Rollout. uniform_samples is NO_SAMPLES for greedy decoding.

    encoding is one instance's GraphEncoding as arrays, and problem its view's kernel arguments.
    A greedy episode could reject every user, for a reward of 0. So until it has served one, a user
    that fits on the server with the forced gate is assigned to it.
    """
    demands, capacities, indptr, server_indices = problem
    n_episodes, n_users, n_servers = len(uniform_samples), len(demands), len(capacities)
    actions, greedy = np.full((n_episodes, n_users), rules.CLOUD), uniform_samples.size == 0
    max_decisions = record * n_episodes * n_users
    positions, chosen_rows = np.empty(max_decisions, np.int64), np.empty(max_decisions, np.int64)
    n_rows = record * n_episodes * len(server_indices) + n_servers
    decision_indices, pairs = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    features = np.empty((n_rows, N_FEATURES), float32)
    gate_masks = np.empty((n_episodes, n_servers), np.bool_)
    logits, hidden = np.empty(n_servers + 1, float32), np.empty(len(weights.input_layer), float32)
    exp_logits, probs = np.exp(encoding.edge_logits), np.empty(len(server_indices), float32)
    forecast, options = np.empty((n_servers, columns.FORECAST_DIM)), np.empty(n_servers, np.int64)
    scaled, size_classes = normalized.demands, normalized.size_classes
    n_decisions = first_row = 0

    for episode in range(n_episodes):
        load, user_counts = np.zeros(capacities.shape), np.zeros(n_servers, np.int64)
        residual, gate_mask = normalized.capacities.astype(np.float64), gate_masks[episode]
        has_served = False
        for server in range(n_servers):
            logits[0], logits[1] = 0, encoding.gate_logits[server]
            uniform = 0.0 if greedy else uniform_samples[episode, n_users + server]
            gate_mask[server] = sample_categorical(logits, 2, uniform, greedy)

        for user in range(n_users):
            if user % (n_users // FORECAST_REFRESHES + 1) == 0:
                # Distribute the remaining users over the servers that are still feasible.
                forecast.fill(0)
                probs[indptr[user] :].fill(0)
                for later in range(user, n_users):
                    count, total = _list_open_pairs(problem, later, load, gate_mask, options), 1.0
                    for pair in options[:count]:
                        total += exp_logits[pair]
                    for pair in options[:count]:
                        probs[pair], server = exp_logits[pair] / total, server_indices[pair]
                        update_demand_forecast(
                            forecast, server, scaled, later, size_classes[later], probs[pair], 1
                        )
            for pair in range(indptr[user], indptr[user + 1]):
                if probs[pair] > 0:
                    server = server_indices[pair]
                    update_demand_forecast(
                        forecast, server, scaled, user, size_classes[user], probs[pair], -1
                    )
            count, total = _list_open_pairs(problem, user, load, gate_mask, options), 1.0
            if count == 0:
                continue
            for pair in options[:count]:
                total += exp_logits[pair]

            logits[0], forced = 0, -1  # Logit 0 is the cloud's.
            for option in range(count):
                pair, row = options[option], first_row + option
                server, class_means = server_indices[pair], normalized.class_mean_demands
                compute_edge_features(
                    features, row, user, server, scaled, residual, class_means, forecast
                )
                features[row, columns.IS_IDLE] = user_counts[server] == 0
                features[row, columns.UTILIZATION_WEIGHT] = 2 * utilization_weight - 1
                features[row, columns.EDGE_PROBABILITY] = 2 * exp_logits[pair] / total
                features[row, columns.OPTION_COUNT] = 2 / count
                features[row, columns.CLOUD_PROBABILITY] = 2 / total
                features[row, columns.PROGRESS] = 2 * user / n_users - 1
                score = _score_edge(
                    features[row], encoding.server_embeddings[server], weights, hidden
                )
                logits[1 + option] = encoding.logit_bias[pair] + score
                decision_indices[row], pairs[row] = n_decisions, pair
                if greedy and not has_served and encoding.gate_logits[server] == FORCED_GATE_LOGIT:
                    forced = option
            uniform = 0.0 if greedy else uniform_samples[episode, user]
            option = (
                forced
                if forced >= 0
                else sample_categorical(logits, count + 1, uniform, greedy) - 1
            )
            if option >= 0:
                server = actions[episode, user] = server_indices[options[option]]
                rules.assign_user(demands, user, load, user_counts, server)
                rules.add_scaled(residual[server], scaled[user], -1.0)
                has_served = True
            if record and forced < 0:
                positions[n_decisions] = episode * (n_users + n_servers) + user
                chosen_rows[n_decisions] = first_row + option if option >= 0 else -1
                n_decisions += 1
                first_row += count
    return actions, DecisionBuffer(
        gate_masks,
        positions[:n_decisions],
        chosen_rows[:n_decisions],
        decision_indices[:first_row],
        pairs[:first_row],
        features[:first_row],
    )
