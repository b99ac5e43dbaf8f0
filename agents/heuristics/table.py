"""The heuristics. Each is one scoring function and one row of HEURISTICS.

A scoring function writes scores[option] for each of the choice's options. The user goes to the
server with the highest score, and to the cloud only if no server is feasible.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from agents.heuristics.choice import Choice, compute_server_utilization
from edgegym.jit import inline
from eua_gym.core import rules
from eua_gym.online.movement import compute_dwell_time

EXTENSION_FACTOR = 1.5  # The penalty for keeping a server active beyond its last departure.
# DRoEUA's weight on its first term: rows by the servers' mean utilization, and columns by its
# standard deviation, each split at two thresholds.
FUZZY_WEIGHTS = np.array([[0, 1, 1], [3, 2, 1], [6, 5, 4]]) / 6
MEAN_THRESHOLDS = (0.09, 0.22)
DEVIATION_THRESHOLDS = (0.03, 0.12)


@inline
def score_randomly(choice: Choice, scores: np.ndarray) -> None:
    for option in range(choice.option_count):
        scores[option] = choice.noise[option]


@inline
def score_residual_capacity(choice: Choice, scores: np.ndarray) -> None:
    for option in range(choice.option_count):
        server = choice.options[option]
        total = 0.0
        for k in range(choice.load.shape[1]):
            total += choice.capacities[server, k] - choice.load[server, k]
        scores[option] = total


@inline
def score_proximity(choice: Choice, scores: np.ndarray) -> None:
    for option in range(choice.option_count):
        server = choice.options[option]
        scores[option] = -rules.compute_squared_distance(choice.servers, server, choice.x, choice.y)


@inline
def score_low_utilization(choice: Choice, scores: np.ndarray) -> None:
    for option in range(choice.option_count):
        scores[option] = -compute_server_utilization(choice, choice.options[option])


@inline
def score_dwell_time(choice: Choice, scores: np.ndarray) -> None:
    for option in range(choice.option_count):
        server = choice.servers[choice.options[option]]
        scores[option] = compute_dwell_time(server, choice.x, choice.y, choice.velocity)


@inline
def _compute_mismatch(busy_until: int, departure: int) -> float:
    """Return the cost of the slots between a server's last departure and the user's."""
    gap = busy_until - departure
    return 1.0 * gap if gap >= 0 else -EXTENSION_FACTOR * gap


@inline
def score_duration_match(choice: Choice, scores: np.ndarray) -> None:
    for option in range(choice.option_count):
        server = choice.options[option]
        is_active = choice.user_counts[server] > 0
        busy_until = choice.last_departures[server] if is_active else choice.slot
        scores[option] = -_compute_mismatch(busy_until, choice.departure)


@inline
def _scale_to_range(value: float, low: float, high: float) -> float:
    return (value - low) / (high - low) if high > low else 0.0


@inline
def score_fuzzy_cost(choice: Choice, scores: np.ndarray) -> None:
    """DRoEUA: mix a consolidation cost and the utilization, both min-max scaled over the options.

    The cost is the mismatch of departures if the problem has time, else 1 for an idle server.
    """
    min_cost = np.inf
    max_cost = -np.inf
    min_utilization = np.inf
    max_utilization = -np.inf
    for option in range(choice.option_count):
        server = choice.options[option]
        cost = 1.0 * (choice.user_counts[server] == 0)
        if choice.has_time:
            cost = _compute_mismatch(choice.last_departures[server], choice.departure)
        utilization = compute_server_utilization(choice, server)
        scores[option] = cost
        choice.scratch[option] = utilization
        min_cost = min(min_cost, cost)
        max_cost = max(max_cost, cost)
        min_utilization = min(min_utilization, utilization)
        max_utilization = max(max_utilization, utilization)
    mean = choice.mean_utilization
    deviation = max(choice.mean_square_utilization - mean * mean, 0.0) ** 0.5
    row = int(mean > MEAN_THRESHOLDS[0]) + int(mean > MEAN_THRESHOLDS[1])
    column = int(deviation > DEVIATION_THRESHOLDS[0]) + int(deviation > DEVIATION_THRESHOLDS[1])
    weight = FUZZY_WEIGHTS[row, column]
    for option in range(choice.option_count):
        cost = _scale_to_range(scores[option], min_cost, max_cost)
        utilization = _scale_to_range(choice.scratch[option], min_utilization, max_utilization)
        scores[option] = -(weight * cost + (1 - weight) * utilization)


class Heuristic(NamedTuple):
    score_options: Callable[[Choice, np.ndarray], None]
    prefers_active: bool = False  # Whether any active server beats any idle one.
    sorts_users: bool = False  # Whether a static instance's users go in ascending order of demand.
    requires_time: bool = False  # Whether it applies to online problems alone.
    reads_durations: bool = False  # Whether it reads departures, which a table then notes.
    reads_noise: bool = False  # These two fields of a Choice are computed only on demand.
    reads_moments: bool = False


HEURISTICS = {
    "random": Heuristic(score_randomly, reads_noise=True),
    "greedy": Heuristic(score_residual_capacity),
    "mcf": Heuristic(score_residual_capacity, prefers_active=True, sorts_users=True),
    "droeua": Heuristic(score_fuzzy_cost, reads_durations=True, reads_moments=True),
    "nearest": Heuristic(score_proximity),
    "nearest-active": Heuristic(score_proximity, prefers_active=True),
    "least-loaded": Heuristic(score_low_utilization),
    "longest-dwell": Heuristic(score_dwell_time, prefers_active=True, requires_time=True),
    "duration-match": Heuristic(score_duration_match, requires_time=True, reads_durations=True),
}
STATIC_HEURISTICS = tuple(name for name, row in HEURISTICS.items() if not row.requires_time)
