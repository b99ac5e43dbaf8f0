"""The graph policy's fused rollout."""

import math
from typing import NamedTuple

import numpy as np
from numpy import float32

from agents.graph import features as columns
from agents.graph.encoder import FORCED_GATE_LOGIT
from agents.graph.features import N_FEATURES, compute_edge_features, update_demand_forecast
from agents.graph.inputs import NormalizedInstance
from agents.reinforce.fast_math import sample_categorical
from edgegym.jit import inline_nonnegative, jit_without_allocation, simd
from eua_gym.core import rules

FORECAST_REFRESHES = 6  # per episode
NO_OPTION = -1  # Selects the cloud.

# An InstanceView's kernel arguments: demands, capacities, indptr and server_indices.
type ProblemArrays = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


class InstanceEncoding(NamedTuple):
    """One instance's rows of a GraphEncoding."""

    edge_logits: np.ndarray  # (n_pairs,)
    logit_bias: np.ndarray  # (n_pairs,)
    gate_logits: np.ndarray  # (n_servers,)
    server_embeddings: np.ndarray  # (n_servers, width)


class ScorerWeights(NamedTuple):
    input_layer: np.ndarray  # (width, N_FEATURES)
    hidden_layer: np.ndarray  # (width, width + 2): the weight, then the bias and the output vector


class DecisionBuffer(NamedTuple):
    """The gates, and the steps that had a feasible server with an open gate."""

    gate_mask: np.ndarray  # (n_episodes, n_servers)
    positions: np.ndarray  # (n_decisions,) episode × (n_users + n_servers) + step
    chosen_rows: np.ndarray  # (n_decisions,) into the option rows; -1 is the cloud
    decision_indices: np.ndarray  # (n_options,)
    pairs: np.ndarray  # (n_options,)
    features: np.ndarray  # (n_options, N_FEATURES)


class _RolloutInputs(NamedTuple):
    """The arguments of run_rollouts, and what it derives from them once."""

    uniform_samples: np.ndarray
    greedy: bool
    record: bool
    encoding: InstanceEncoding
    exp_logits: np.ndarray  # (n_pairs,)
    weights: ScorerWeights
    normalized: NormalizedInstance
    problem: ProblemArrays
    utilization_weight: float


class _Scratch(NamedTuple):
    open_pairs: np.ndarray  # (n_servers,)
    logits: np.ndarray  # (1 + n_servers,) the first is the cloud's
    hidden: np.ndarray  # (width,)


class _EpisodeState(NamedTuple):
    gate_mask: np.ndarray  # (n_servers,) whether each gate is open
    load: np.ndarray  # (n_servers, R) in the instance's units
    user_counts: np.ndarray  # (n_servers,)
    residual_capacity: np.ndarray  # (n_servers, 4) normalized
    demand_forecast: np.ndarray  # (n_servers, FORECAST_DIM) of the users after the current one
    forecast_probs: np.ndarray  # (n_pairs,) the probability with which each pair is in the forecast


@simd
def _score_edge(
    features: np.ndarray, embedding: np.ndarray, weights: ScorerWeights, hidden: np.ndarray
) -> np.float32:
    """Return GraphPolicy.score_edges for features (N_FEATURES,) and embedding (width,).

    hidden (width,) is scratch.
    """
    input_layer, hidden_layer = weights
    width = len(input_layer)
    bias_column = width
    output_column = width + 1
    for unit in range(width):
        total = embedding[unit]
        for k in range(N_FEATURES):
            total += features[k] * input_layer[unit, k]
        hidden[unit] = max(total, float32(0))
    logit = float32(0)
    for unit in range(width):
        total = hidden_layer[unit, bias_column]
        for k in range(width):
            total += hidden[k] * hidden_layer[unit, k]
        logit += max(total, float32(0)) * hidden_layer[unit, output_column]
    return logit


@inline_nonnegative
def _list_open_pairs(
    problem: ProblemArrays, user: int, state: _EpisodeState, pairs: np.ndarray
) -> int:
    """Write the user's feasible pairs with an open gate to pairs (n_servers,); return the count."""
    demands, capacities, indptr, server_indices = problem
    feasible_count = rules.list_feasible_pairs(
        demands, user, capacities, state.load, indptr, server_indices, True, pairs
    )
    open_count = 0
    for index in range(feasible_count):
        pairs[open_count] = pairs[index]
        open_count += state.gate_mask[server_indices[pairs[index]]]
    return open_count


@inline_nonnegative
def _compute_softmax_divisor(exp_logits: np.ndarray, pairs: np.ndarray, pair_count: int) -> float:
    """Return the sum of exp_logits (n_pairs,) at pairs[:pair_count], plus the cloud's 1."""
    total = 1.0
    for index in range(pair_count):
        total += exp_logits[pairs[index]]
    return total


@inline_nonnegative
def _sample_gates(
    gate_logits: np.ndarray,
    uniform_samples: np.ndarray,
    greedy: bool,
    logits: np.ndarray,
    gate_mask: np.ndarray,
) -> None:
    """Write gate_mask. Arrays are (n_servers,), except the scratch logits, of size 2 or more."""
    logits[0] = 0
    for server in range(len(gate_mask)):
        logits[1] = gate_logits[server]
        uniform = 0.0 if greedy else uniform_samples[server]
        gate_mask[server] = sample_categorical(logits, 2, uniform, greedy)


@inline_nonnegative
def _reset_servers(normalized: NormalizedInstance, state: _EpisodeState) -> None:
    for server in range(len(state.user_counts)):
        state.user_counts[server] = 0
        for k in range(state.load.shape[1]):
            state.load[server, k] = 0
        for k in range(state.residual_capacity.shape[1]):
            state.residual_capacity[server, k] = normalized.capacities[server, k]


@inline_nonnegative
def _refresh_forecast(
    problem: ProblemArrays,
    normalized: NormalizedInstance,
    exp_logits: np.ndarray,
    first_user: int,
    state: _EpisodeState,
    pairs: np.ndarray,
) -> None:
    """Distribute the users from first_user on over their open pairs, by exp_logits (n_pairs,).

    pairs (n_servers,) is scratch.
    """
    demands, _, indptr, server_indices = problem
    state.demand_forecast.fill(0)
    state.forecast_probs[indptr[first_user] :].fill(0)
    for user in range(first_user, len(demands)):
        pair_count = _list_open_pairs(problem, user, state, pairs)
        divisor = _compute_softmax_divisor(exp_logits, pairs, pair_count)
        size_class = normalized.size_classes[user]
        for index in range(pair_count):
            pair = pairs[index]
            state.forecast_probs[pair] = exp_logits[pair] / divisor
            probability = state.forecast_probs[pair]
            server = server_indices[pair]
            update_demand_forecast(
                state.demand_forecast, server, normalized.demands, user, size_class, probability, 1
            )


@inline_nonnegative
def _remove_from_forecast(
    problem: ProblemArrays, normalized: NormalizedInstance, user: int, state: _EpisodeState
) -> None:
    _, _, indptr, server_indices = problem
    size_class = normalized.size_classes[user]
    for pair in range(indptr[user], indptr[user + 1]):
        probability = state.forecast_probs[pair]
        if probability > 0:
            server = server_indices[pair]
            update_demand_forecast(
                state.demand_forecast, server, normalized.demands, user, size_class, probability, -1
            )


@inline_nonnegative
def _find_forced_option(
    gate_logits: np.ndarray, server_indices: np.ndarray, pairs: np.ndarray, pair_count: int
) -> int:
    """Return the last index in pairs[:pair_count] whose server has a forced gate, or NO_OPTION."""
    for option in range(pair_count - 1, -1, -1):
        if gate_logits[server_indices[pairs[option]]] == FORCED_GATE_LOGIT:
            return option
    return NO_OPTION


# As a helper, its loop does not count the references to the tuples that it passes on.
@inline_nonnegative
def _assign_users(
    inputs: _RolloutInputs,
    scratch: _Scratch,
    state: _EpisodeState,
    episode: int,
    actions: np.ndarray,
    decisions: DecisionBuffer,
    n_decisions: int,
    n_rows: int,
) -> tuple[int, int]:
    """Write row episode of actions (n_episodes, n_users). Return n_decisions and n_rows."""
    uniform_samples = inputs.uniform_samples
    encoding = inputs.encoding
    normalized = inputs.normalized
    problem = inputs.problem
    exp_logits = inputs.exp_logits
    features = decisions.features
    demands, capacities, _, server_indices = problem
    open_pairs, logits, hidden = scratch
    n_users = len(demands)
    n_servers = len(capacities)
    greedy = inputs.greedy
    refresh_interval = n_users // FORECAST_REFRESHES + 1
    has_served = False

    for user in range(n_users):
        if user % refresh_interval == 0:
            _refresh_forecast(problem, normalized, exp_logits, user, state, open_pairs)
        _remove_from_forecast(problem, normalized, user, state)
        option_count = _list_open_pairs(problem, user, state, open_pairs)
        if option_count == 0:
            continue

        divisor = _compute_softmax_divisor(exp_logits, open_pairs, option_count)
        logits[0] = 0
        for option in range(option_count):
            pair = open_pairs[option]
            server = server_indices[pair]
            row = n_rows + option
            compute_edge_features(
                features,
                row,
                user,
                server,
                normalized.demands,
                state.residual_capacity,
                normalized.class_mean_demands,
                state.demand_forecast,
            )
            features[row, columns.IS_IDLE] = state.user_counts[server] == 0
            features[row, columns.UTILIZATION_WEIGHT] = 2 * inputs.utilization_weight - 1
            features[row, columns.EDGE_PROBABILITY] = 2 * exp_logits[pair] / divisor
            features[row, columns.OPTION_COUNT] = 2 / option_count
            features[row, columns.CLOUD_PROBABILITY] = 2 / divisor
            features[row, columns.PROGRESS] = 2 * user / n_users - 1
            embedding = encoding.server_embeddings[server]
            score = _score_edge(features[row], embedding, inputs.weights, hidden)
            logits[1 + option] = encoding.logit_bias[pair] + score
            decisions.decision_indices[row] = n_decisions
            decisions.pairs[row] = pair

        option = NO_OPTION
        if greedy and not has_served:
            option = _find_forced_option(
                encoding.gate_logits, server_indices, open_pairs, option_count
            )
        is_forced = option != NO_OPTION
        if not is_forced:
            uniform = 0.0 if greedy else uniform_samples[episode, user]
            option = sample_categorical(logits, 1 + option_count, uniform, greedy) - 1

        if option != NO_OPTION:
            server = server_indices[open_pairs[option]]
            actions[episode, user] = server
            rules.assign_user(demands, user, state.load, state.user_counts, server)
            rules.add_scaled(state.residual_capacity[server], normalized.demands[user], -1.0)
            has_served = True
        if inputs.record and not is_forced:
            decisions.positions[n_decisions] = episode * (n_users + n_servers) + user
            chosen_row = NO_OPTION if option == NO_OPTION else n_rows + option
            decisions.chosen_rows[n_decisions] = chosen_row
            n_decisions += 1
            n_rows += option_count
    return n_decisions, n_rows


@jit_without_allocation
def _run_episodes(
    inputs: _RolloutInputs,
    scratch: _Scratch,
    state: _EpisodeState,
    actions: np.ndarray,
    decisions: DecisionBuffer,
) -> tuple[int, int]:
    """Write actions (n_episodes, n_users) and decisions. Return n_decisions and n_rows."""
    n_episodes, n_users = actions.shape
    for pair in range(len(inputs.exp_logits)):
        inputs.exp_logits[pair] = math.exp(inputs.encoding.edge_logits[pair])
    n_decisions = 0
    n_rows = 0
    for episode in range(n_episodes):
        _reset_servers(inputs.normalized, state)
        gate_logits = inputs.encoding.gate_logits
        gate_samples = inputs.uniform_samples[episode, n_users:]
        _sample_gates(gate_logits, gate_samples, inputs.greedy, scratch.logits, state.gate_mask)
        for server in range(len(gate_logits)):
            decisions.gate_mask[episode, server] = state.gate_mask[server]
        n_decisions, n_rows = _assign_users(
            inputs, scratch, state, episode, actions, decisions, n_decisions, n_rows
        )
    return n_decisions, n_rows


def run_rollouts(
    uniform_samples: np.ndarray,
    record: bool,
    encoding: InstanceEncoding,
    weights: ScorerWeights,
    normalized: NormalizedInstance,
    problem: ProblemArrays,
    utilization_weight: float,
) -> tuple[np.ndarray, DecisionBuffer]:
    """Return the fields of a Rollout.

    uniform_samples is (n_episodes, n_users + n_servers), or NO_SAMPLES for greedy decoding.
    A greedy episode could reject every user, for a reward of 0. So until it has served one, a user
    that fits on the server with the forced gate is assigned to it.
    """
    demands, capacities, _, server_indices = problem
    n_episodes = len(uniform_samples)
    n_users = len(demands)
    n_servers = len(capacities)
    n_pairs = len(server_indices)
    inputs = _RolloutInputs(
        uniform_samples=uniform_samples,
        greedy=uniform_samples.size == 0,
        record=record,
        encoding=encoding,
        exp_logits=np.empty_like(encoding.edge_logits),
        weights=weights,
        normalized=normalized,
        problem=problem,
        utilization_weight=utilization_weight,
    )
    scratch = _Scratch(
        open_pairs=np.empty(n_servers, np.int64),
        logits=np.empty(1 + n_servers, float32),
        hidden=np.empty(len(weights.input_layer), float32),
    )

    # Without record, every step overwrites the same option rows.
    recorded_episodes = n_episodes if record else 0
    max_decisions = recorded_episodes * n_users
    max_rows = recorded_episodes * n_pairs + n_servers
    actions = np.full((n_episodes, n_users), rules.CLOUD)
    decisions = DecisionBuffer(
        gate_mask=np.empty((n_episodes, n_servers), np.bool_),
        positions=np.empty(max_decisions, np.int64),
        chosen_rows=np.empty(max_decisions, np.int64),
        decision_indices=np.empty(max_rows, np.int64),
        pairs=np.empty(max_rows, np.int64),
        features=np.empty((max_rows, N_FEATURES), float32),
    )
    state = _EpisodeState(
        gate_mask=np.empty(n_servers, np.bool_),
        load=np.empty(capacities.shape),
        user_counts=np.empty(n_servers, np.int64),
        residual_capacity=np.empty(normalized.capacities.shape),
        demand_forecast=np.empty((n_servers, columns.FORECAST_DIM)),
        forecast_probs=np.empty(n_pairs, float32),
    )
    n_decisions, n_rows = _run_episodes(inputs, scratch, state, actions, decisions)
    return actions, DecisionBuffer(
        gate_mask=decisions.gate_mask,
        positions=decisions.positions[:n_decisions],
        chosen_rows=decisions.chosen_rows[:n_decisions],
        decision_indices=decisions.decision_indices[:n_rows],
        pairs=decisions.pairs[:n_rows],
        features=decisions.features[:n_rows],
    )
