"""α, β and γ: channels, reallocations and energy against their bounds."""

from dataclasses import dataclass, field

import numpy as np

from station_gym.rules import TOLERANCE
from station_gym.state import RoundLog


@dataclass(frozen=True)
class Metrics:
    """An episode's ratios to their lower bounds. A ratio without a denominator is NaN.

    Args:
        alpha: The peak over rounds of channels used over the channel bound.
        beta: The peak of reallocation cost over the departed clients' weight.
        gamma: The peak of energy used over the energy bound.
        alpha_total: α as a ratio of totals over the rounds.
        beta_total: The same for β.
        gamma_total: The same for γ.
        deadline_misses: The number of forced uploads.
        mean_reward: The mean over clients and rounds.
        series: (n_rounds,) values by name.
    """

    alpha: float
    beta: float
    gamma: float
    alpha_total: float
    beta_total: float
    gamma_total: float
    deadline_misses: int
    mean_reward: float
    series: dict[str, np.ndarray] = field(repr=False, compare=False)


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    quotient = np.full(np.shape(numerator), np.nan)
    return np.divide(numerator, denominator, out=quotient, where=denominator > 0)


def compute_peak(series: np.ndarray) -> float:
    """Return the maximum of the values that are not NaN, or NaN if there are none."""
    return float(np.fmax.reduce(series, initial=np.nan))


def compute_reallocation_ratios(costs: np.ndarray, departed_weights: np.ndarray) -> np.ndarray:
    """Return costs over the weight that departed since the last reallocation; all (n_rounds,)."""
    rounds = np.flatnonzero(costs > 0)
    weights_since_last = np.diff(departed_weights.cumsum()[rounds], prepend=0)
    ratios = np.full(len(costs), np.nan)
    ratios[rounds] = divide_or_nan(costs[rounds], weights_since_last)
    return ratios


def compute_metrics(log: RoundLog, first_round: int = 0) -> Metrics:
    """Summarize a log of (n_rounds,) totals, from first_round on."""
    series = {name: totals.copy() for name, totals in log._asdict().items()}
    series["channel_bound"] = np.ceil(log.load * (1 - TOLERANCE))
    series["alpha"] = divide_or_nan(log.channels, series["channel_bound"])
    series["beta"] = compute_reallocation_ratios(log.reallocation_cost, log.departed_weight)
    series["gamma"] = divide_or_nan(log.energy, log.energy_bound)
    series = {name: values[first_round:] for name, values in series.items()}

    def divide_totals(numerator: str, denominator: str) -> float:
        return float(divide_or_nan(series[numerator].sum(), series[denominator].sum()))

    return Metrics(
        alpha=compute_peak(series["alpha"]),
        beta=compute_peak(series["beta"]),
        gamma=compute_peak(series["gamma"]),
        alpha_total=divide_totals("channels", "channel_bound"),
        beta_total=divide_totals("reallocation_cost", "departed_weight"),
        gamma_total=divide_totals("energy", "energy_bound"),
        deadline_misses=int(series["deadline_misses"].sum()),
        mean_reward=divide_totals("reward", "clients"),
        series=series,
    )
