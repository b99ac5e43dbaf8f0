"""The scorer's features for assigning one user to one server.

Shapes: demands (n_users, 4), residual_capacity (n_servers, 4) and class_mean_demands (3, 4) are
normalized; demand_forecast is (n_servers, FORECAST_DIM); features is (n_rows, N_FEATURES).
"""

import numpy as np

from agents.graph.inputs import N_CLASSES
from edgegym.jit import inline, simd

N_FEATURES = 32
# The columns that the rollout writes, after those of compute_edge_features.
IS_IDLE, UTILIZATION_WEIGHT, EDGE_PROBABILITY, OPTION_COUNT, CLOUD_PROBABILITY, PROGRESS = range(
    26, 32
)
# The forecast's columns: four expected demands, then three counts per size class of later users,
# weighted by their assignment probabilities, by those squared, and unweighted.
CLASS_PROB_OFFSET, SQUARED_PROB_OFFSET, CANDIDATE_COUNT_OFFSET, FORECAST_DIM = 4, 7, 10, 13


@inline
def update_demand_forecast(
    demand_forecast: np.ndarray,
    server: int,
    demands: np.ndarray,
    user: int,
    size_class: int,
    probability: float,
    sign: float,
) -> None:
    """Add (sign 1) or remove (sign -1) a user that goes to the server with that probability."""
    for k in range(4):
        demand_forecast[server, k] += sign * probability * demands[user, k]
    demand_forecast[server, CLASS_PROB_OFFSET + size_class] += sign * probability
    demand_forecast[server, SQUARED_PROB_OFFSET + size_class] += sign * probability * probability
    demand_forecast[server, CANDIDATE_COUNT_OFFSET + size_class] += sign


@simd
def _apply_softsign(x: float) -> float:
    return 3 * x / (2 + abs(x))


@simd
def compute_edge_features(
    features: np.ndarray,
    row: int,
    user: int,
    server: int,
    demands: np.ndarray,
    residual_capacity: np.ndarray,
    class_mean_demands: np.ndarray,
    demand_forecast: np.ndarray,
) -> None:
    """Write columns 0 to 25, which compare the residual capacity with the forecast demand."""
    min_residual = slack = slack_before = 1e9
    max_demand_ratio = size = 0.0
    for k in range(4):
        after = residual_capacity[server, k] - demands[user, k]
        min_residual = min(min_residual, after)
        slack = min(slack, after - demand_forecast[server, k])
        slack_before = min(slack_before, residual_capacity[server, k] - demand_forecast[server, k])
        max_demand_ratio = max(
            max_demand_ratio, demands[user, k] / (residual_capacity[server, k] + 1e-6)
        )
        size += demands[user, k] / 4
    scale = 1 / (1 + max(min_residual, 0.0))
    features[row, 0], features[row, 1] = 2 * scale, min(max_demand_ratio, 1.0)
    features[row, 2], features[row, 3] = (
        _apply_softsign(2 * slack),
        _apply_softsign(2 * slack * scale),
    )
    features[row, 4] = _apply_softsign(slack_before - slack)
    features[row, 5] = 2 * _apply_softsign(size) - 2
    for size_class in range(N_CLASSES):
        # How many users of this class fit: before, after, and after the forecast demand too.
        before = after = forecast_user_count = 1e6
        expected = demand_forecast[server, CLASS_PROB_OFFSET + size_class]
        for k in range(4):
            inverse_demand = 1 / class_mean_demands[size_class, k]
            before = min(before, residual_capacity[server, k] * inverse_demand)
            after = min(after, (residual_capacity[server, k] - demands[user, k]) * inverse_demand)
            forecast_user_count = min(
                forecast_user_count,
                (residual_capacity[server, k] - demands[user, k] - demand_forecast[server, k])
                * inverse_demand,
            )
        max_user_count = max(np.floor(after + 1e-3), 0.0)
        column = 6 + 6 * size_class
        features[row, column] = 2 * min(
            max_user_count * scale * 0.3 + min(max_user_count, 1.0) * 0.3, 1.5
        )
        features[row, column + 1] = _apply_softsign(np.floor(before + 1e-3) - max_user_count)
        features[row, column + 2] = _apply_softsign(2 * expected * scale)
        features[row, column + 3] = _apply_softsign(
            2 * demand_forecast[server, SQUARED_PROB_OFFSET + size_class] * scale
        )
        features[row, column + 4] = _apply_softsign(
            demand_forecast[server, CANDIDATE_COUNT_OFFSET + size_class] * scale
        )
        features[row, column + 5] = _apply_softsign(
            forecast_user_count
            + expected
            - demand_forecast[server, SQUARED_PROB_OFFSET + size_class]
        )
    squared_prob_slack = candidate_slack = 1e9
    for k in range(4):
        squared_prob_demand = candidate_demand = 0.0
        for size_class in range(N_CLASSES):
            squared_prob_demand += (
                demand_forecast[server, SQUARED_PROB_OFFSET + size_class]
                * class_mean_demands[size_class, k]
            )
            candidate_demand += (
                demand_forecast[server, CANDIDATE_COUNT_OFFSET + size_class]
                * class_mean_demands[size_class, k]
            )
        squared_prob_slack = min(
            squared_prob_slack,
            residual_capacity[server, k] - demands[user, k] - squared_prob_demand,
        )
        candidate_slack = min(
            candidate_slack, residual_capacity[server, k] - demands[user, k] - candidate_demand
        )
    features[row, 24], features[row, 25] = (
        _apply_softsign(2 * squared_prob_slack),
        _apply_softsign(candidate_slack),
    )
