"""α, β and γ: channels, reallocations and energy against their bounds."""

from dataclasses import dataclass, field

import numpy as np

from station_gym.rules import TOLERANCE
from station_gym.state import LOG_NAMES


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
    return np.divide(
        numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator > 0
    )


def compute_peak(series: np.ndarray) -> float:
    return float(np.fmax.reduce(series, initial=np.nan))


def compute_reallocation_ratios(costs: np.ndarray, departed: np.ndarray) -> np.ndarray:
    """Return (n_rounds,) costs over the weight that departed since the last reallocation."""
    rounds = np.flatnonzero(costs > 0)
    departed_weight = np.diff(departed.cumsum()[rounds], prepend=0)
    ratios = np.full(len(costs), np.nan)
    ratios[rounds] = divide_or_nan(costs[rounds], departed_weight)
    return ratios


def compute_metrics(log: np.ndarray, first_round: int = 0) -> Metrics:
    """Summarize log (n_rounds, len(LOG_NAMES)), from first_round on."""
    series = dict(zip(LOG_NAMES, log.T.copy(), strict=True))
    series["channel_bound"] = np.ceil(series["load"] * (1 - TOLERANCE))
    series["alpha"] = divide_or_nan(series["channels"], series["channel_bound"])
    series["beta"] = compute_reallocation_ratios(
        series["reallocation_cost"], series["departed_weight"]
    )
    series["gamma"] = divide_or_nan(series["energy"], series["energy_bound"])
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
