"""Confidence intervals and paired tests over instances and training seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats


class Estimate(NamedTuple):
    mean: float
    half_width: float  # Of the 95% confidence interval.
    p_value: float  # Two-sided, for a true mean of 0.


def estimate_mean(values: pd.Series, seed_means: Sequence[pd.Series] = ()) -> Estimate:
    """Return Student's t estimate from values, one per instance. NaN where it is undefined.

    Each series of seed_means has an agent's mean for each training seed. Its variance is added,
    with the Welch–Satterthwaite degrees of freedom.
    """
    values = values.dropna().astype(float)
    samples = [values, *(means.dropna() for means in seed_means if means.count() > 1)]
    samples = [sample for sample in samples if len(sample) > 1]
    mean, variances = float(values.mean()), np.array([sample.sem() ** 2 for sample in samples])
    if not samples:
        return Estimate(mean, np.nan, np.nan)
    if variances.sum() <= (1e-14 * mean) ** 2:
        return Estimate(mean, 0.0, float(mean == 0))
    if len(samples) == 1 and samples[0] is values:
        test = stats.ttest_1samp(values, 0)
        return Estimate(mean, float(test.confidence_interval().high - mean), float(test.pvalue))
    freedom = variances.sum() ** 2 / (variances**2 / [len(s) - 1 for s in samples]).sum()
    distribution = stats.t(freedom, scale=variances.sum() ** 0.5)
    return Estimate(mean, float(distribution.ppf(0.975)), float(2 * distribution.sf(abs(mean))))


def compute_ci_half_width(values: pd.Series) -> float:
    """Return the half-width of the mean's 95% confidence interval; NaN for under two values."""
    return estimate_mean(values).half_width


def format_interval(mean: float, half_width: float, digits: int = 2) -> str:
    if np.isnan(mean):
        return "n/a"
    return f"{mean:.{digits}f}" + ("" if np.isnan(half_width) else f" ± {half_width:.{digits}f}")
