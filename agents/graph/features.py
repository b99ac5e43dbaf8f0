"""The scorer's features for assigning one user to one server.

Shapes: demands (n_users, 4), residual_capacity (n_servers, 4) and class_mean_demands (3, 4) are
normalized; demand_forecast is (n_servers, FORECAST_DIM); features is (n_rows, N_FEATURES).
"""

import numpy as np

from agents.graph.inputs import N_CLASSES, N_RESOURCES
from edgegym.jit import inline_nonnegative, simd

# The feature columns. compute_edge_features writes the first 26.
FULLNESS = 0
MAX_DEMAND_RATIO = 1
SLACK = 2  # A slack is the least residual capacity after this user and the forecast demand.
RELATIVE_SLACK = 3
SLACK_DECREASE = 4
USER_SIZE = 5
CLASS_FEATURE_OFFSET = 6  # Each size class has FEATURES_PER_CLASS columns from here.
SQUARED_PROB_SLACK = 24
CANDIDATE_SLACK = 25
# The rollout writes the rest.
IS_IDLE = 26
UTILIZATION_WEIGHT = 27
EDGE_PROBABILITY = 28
OPTION_COUNT = 29
CLOUD_PROBABILITY = 30
PROGRESS = 31
N_FEATURES = 32

# The columns within a size class. A fit count is how many of its mean users fit after this user.
FIT_COUNT = 0
FIT_COUNT_DECREASE = 1
EXPECTED_COUNT = 2
SQUARED_PROB_COUNT = 3
CANDIDATE_COUNT = 4
FORECAST_FIT_COUNT = 5
FEATURES_PER_CLASS = 6

# The forecast's columns: four expected demands, then three counts per size class of later users,
# weighted by their assignment probabilities, by those squared, and unweighted.
CLASS_PROB_OFFSET = N_RESOURCES
SQUARED_PROB_OFFSET = CLASS_PROB_OFFSET + N_CLASSES
CANDIDATE_COUNT_OFFSET = SQUARED_PROB_OFFSET + N_CLASSES
FORECAST_DIM = CANDIDATE_COUNT_OFFSET + N_CLASSES

# The initial values of minima, which also bound them.
MAX_SLACK = 1e9
MAX_FIT_COUNT = 1e6
FIT_TOLERANCE = 1e-3


@inline_nonnegative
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
    for k in range(N_RESOURCES):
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
    min_residual = MAX_SLACK
    slack = MAX_SLACK
    slack_before = MAX_SLACK
    max_demand_ratio = 0.0
    user_size = 0.0
    for k in range(N_RESOURCES):
        residual_before = residual_capacity[server, k]
        residual = residual_before - demands[user, k]
        min_residual = min(min_residual, residual)
        slack = min(slack, residual - demand_forecast[server, k])
        slack_before = min(slack_before, residual_before - demand_forecast[server, k])
        max_demand_ratio = max(max_demand_ratio, demands[user, k] / (residual_before + 1e-6))
        user_size += demands[user, k] / N_RESOURCES
    scale = 1 / (1 + max(min_residual, 0.0))
    features[row, FULLNESS] = 2 * scale
    features[row, MAX_DEMAND_RATIO] = min(max_demand_ratio, 1.0)
    features[row, SLACK] = _apply_softsign(2 * slack)
    features[row, RELATIVE_SLACK] = _apply_softsign(2 * slack * scale)
    features[row, SLACK_DECREASE] = _apply_softsign(slack_before - slack)
    features[row, USER_SIZE] = 2 * _apply_softsign(user_size) - 2

    demand = demands[user]
    capacity = residual_capacity[server]
    forecast = demand_forecast[server]
    for size_class in range(N_CLASSES):
        _write_class_features(
            features[row], size_class, demand, capacity, class_mean_demands, forecast, scale
        )
    squared_prob_slack = _compute_slack(
        demand, capacity, class_mean_demands, forecast, SQUARED_PROB_OFFSET
    )
    candidate_slack = _compute_slack(
        demand, capacity, class_mean_demands, forecast, CANDIDATE_COUNT_OFFSET
    )
    features[row, SQUARED_PROB_SLACK] = _apply_softsign(2 * squared_prob_slack)
    features[row, CANDIDATE_SLACK] = _apply_softsign(candidate_slack)


@simd
def _write_class_features(
    features: np.ndarray,
    size_class: int,
    demand: np.ndarray,
    capacity: np.ndarray,
    class_mean_demands: np.ndarray,
    forecast: np.ndarray,
    scale: float,
) -> None:
    """Write one size class's columns of features (N_FEATURES,).

    demand (4,) is the user's; capacity (4,) and forecast (FORECAST_DIM,) are the server's.
    """
    # How many users of this class fit: before this user, after it, and after the forecast too.
    count_before = MAX_FIT_COUNT
    count_after = MAX_FIT_COUNT
    count_after_forecast = MAX_FIT_COUNT
    for k in range(N_RESOURCES):
        inverse_demand = 1 / class_mean_demands[size_class, k]
        residual = capacity[k] - demand[k]
        count_before = min(count_before, capacity[k] * inverse_demand)
        count_after = min(count_after, residual * inverse_demand)
        count_after_forecast = min(count_after_forecast, (residual - forecast[k]) * inverse_demand)
    fit_count = max(np.floor(count_after + FIT_TOLERANCE), 0.0)
    fit_count_before = np.floor(count_before + FIT_TOLERANCE)
    expected_count = forecast[CLASS_PROB_OFFSET + size_class]
    squared_prob_count = forecast[SQUARED_PROB_OFFSET + size_class]
    candidate_count = forecast[CANDIDATE_COUNT_OFFSET + size_class]
    forecast_fit_count = count_after_forecast + expected_count - squared_prob_count

    offset = CLASS_FEATURE_OFFSET + FEATURES_PER_CLASS * size_class
    features[offset + FIT_COUNT] = 2 * min(fit_count * scale * 0.3 + min(fit_count, 1.0) * 0.3, 1.5)
    features[offset + FIT_COUNT_DECREASE] = _apply_softsign(fit_count_before - fit_count)
    features[offset + EXPECTED_COUNT] = _apply_softsign(2 * expected_count * scale)
    features[offset + SQUARED_PROB_COUNT] = _apply_softsign(2 * squared_prob_count * scale)
    features[offset + CANDIDATE_COUNT] = _apply_softsign(candidate_count * scale)
    features[offset + FORECAST_FIT_COUNT] = _apply_softsign(forecast_fit_count)


@simd
def _compute_slack(
    demand: np.ndarray,
    capacity: np.ndarray,
    class_mean_demands: np.ndarray,
    forecast: np.ndarray,
    count_offset: int,
) -> float:
    """Return the least of capacity (4,) left after demand (4,) and the later users.

    Those are mean users of each class, counted by forecast (FORECAST_DIM,) from count_offset on.
    """
    slack = MAX_SLACK
    for k in range(N_RESOURCES):
        later_demand = 0.0
        for size_class in range(N_CLASSES):
            later_demand += forecast[count_offset + size_class] * class_mean_demands[size_class, k]
        slack = min(slack, capacity[k] - demand[k] - later_demand)
    return slack
