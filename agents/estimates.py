"""Confidence intervals and paired tests over instances and training seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

UPPER_QUANTILE = 0.975  # The upper end of a two-sided 95% confidence interval.
ROUNDING_TOLERANCE = 1e-14  # A standard error below this fraction of the mean counts as 0.
SIGNIFICANT_DIGITS = 3  # Of the largest mean, in a column that is too small for its default.


class Estimate(NamedTuple):
    mean: float
    half_width: float  # Of the 95% confidence interval.
    p_value: float  # Two-sided, for a true mean of 0.


def estimate_mean(values: pd.Series, seed_means: Sequence[pd.Series] = ()) -> Estimate:
    """Return Student's t estimate of a mean. A field is NaN where it is undefined.

    Args:
        values: (n_instances,) one value per instance. NaN values are ignored.
        seed_means: For each agent involved, its (n_seeds,) mean for each training seed. Their
            variances are added, with the Welch–Satterthwaite degrees of freedom.
    """
    values = values.dropna().astype(float)
    mean = float(values.mean())
    seed_samples = [means.dropna() for means in seed_means if means.count() > 1]
    samples = [values, *seed_samples] if len(values) > 1 else seed_samples
    if not samples:
        return Estimate(mean, half_width=np.nan, p_value=np.nan)

    variances = np.array([sample.sem() ** 2 for sample in samples])
    total_variance = variances.sum()
    if total_variance <= (ROUNDING_TOLERANCE * mean) ** 2:
        return Estimate(mean, half_width=0.0, p_value=float(mean == 0))
    if not seed_samples:
        test = stats.ttest_1samp(values, popmean=0)
        half_width = test.confidence_interval().high - mean
        return Estimate(mean, float(half_width), float(test.pvalue))

    sample_sizes = np.array([len(sample) for sample in samples])
    degrees_of_freedom = total_variance**2 / (variances**2 / (sample_sizes - 1)).sum()
    distribution = stats.t(degrees_of_freedom, scale=total_variance**0.5)
    half_width = distribution.ppf(UPPER_QUANTILE)
    p_value = 2 * distribution.sf(abs(mean))
    return Estimate(mean, float(half_width), float(p_value))


def compute_ci_half_width(values: pd.Series) -> float:
    """Return the half-width of the mean's 95% confidence interval; NaN for under two values."""
    return estimate_mean(values).half_width


def select_digits(means: np.ndarray, default_digits: int) -> int:
    """Return the decimals for a column of means (n_rows,), which may have NaN.

    They exceed default_digits only if those leave every mean at most one significant digit, and
    also round a nonzero mean to 0, or different means to one value.
    """
    values = np.unique(np.append(means[np.isfinite(means)], 0.0))
    largest = abs(values).max()
    is_small = largest < 10.0 ** (1 - default_digits)
    has_collision = len(np.unique(values.round(default_digits))) < len(values)
    if not (is_small and has_collision):
        return default_digits
    return SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(largest))


def format_interval(mean: float, half_width: float, digits: int = 2) -> str:
    """Return "mean ± half_width", only the mean if half_width is NaN, or "n/a" if mean is NaN."""
    if np.isnan(mean):
        return "n/a"
    if np.isnan(half_width):
        return f"{mean:.{digits}f}"
    return f"{mean:.{digits}f} ± {half_width:.{digits}f}"


def format_share(share: float) -> str:
    """Return a fraction as a whole percentage, or an empty string if it is NaN."""
    return "" if np.isnan(share) else f"{share:.0%}"
