"""float32 arithmetic for compiled rollouts. Calls to libm would prevent SIMD vectorization."""

import math

import numpy as np
from numpy import float32

from edgegym.jit import inline, simd

MAX_TANH_INPUT = 7.7  # Above it, tanh is within 1e-6 of 1.
# exp(x) is exp(x / EXP_RANGE) squared five times, so this must be 2**5. x is clamped at -EXP_RANGE.
EXP_RANGE = 32


def _expand_lambert_fraction(terms: int) -> list[np.ndarray]:
    """Expand tanh(x) / x = 1 / (1 + x² / (3 + x² / (5 + …))) as two polynomials in x²."""
    numerator = np.array([1.0])
    denominator = np.array([2.0 * terms - 1])
    for odd in range(2 * terms - 3, 0, -2):
        numerator_times_square = np.append(numerator, 0)
        numerator = denominator
        denominator = np.polyadd(odd * denominator, numerator_times_square)
    return [(side / denominator[-1]).astype(float32) for side in (numerator, denominator)]


_NUMERATOR, _DENOMINATOR = _expand_lambert_fraction(14)


@simd
def compute_tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction, cut at 14 terms: within 1e-6 of the true value."""
    x = min(max(x, float32(-MAX_TANH_INPUT)), float32(MAX_TANH_INPUT))
    square = x * x
    numerator = float32(0)
    denominator = float32(0)
    for power in range(len(_NUMERATOR)):
        numerator = numerator * square + _NUMERATOR[power]
    for power in range(len(_DENOMINATOR)):
        denominator = denominator * square + _DENOMINATOR[power]
    return x * numerator / denominator


@simd
def compute_negative_exp(x: np.float32) -> np.float32:
    """exp(x) for x <= 0, within 1e-6 of the true value: a series, then five squarings."""
    x = max(x, float32(-EXP_RANGE)) * float32(1 / EXP_RANGE)
    excess = float32(1 / 720) + x * float32(1 / 5040)
    excess = float32(1 / 24) + x * (float32(1 / 120) + x * excess)
    excess = x * (float32(1) + x * (float32(1 / 2) + x * (float32(1 / 6) + x * excess)))
    for _ in range(2):  # Squaring 1 + excess in this form loses no digits near 0.
        excess *= float32(2) + excess
    value = float32(1) + excess
    for _ in range(3):
        value *= value
    return value


@inline
def sample_categorical(logits: np.ndarray, count: int, uniform: float, greedy: bool) -> int:
    """Sample from softmax(logits[:count]), given a uniform sample; if greedy, take the argmax."""
    best = 0
    for option in range(1, count):
        if logits[option] > logits[best]:
            best = option
    if greedy:
        return best
    total = 0.0
    for option in range(count):
        total += math.exp(logits[option] - logits[best])
    remainder = uniform * total
    for option in range(count):
        remainder -= math.exp(logits[option] - logits[best])
        if remainder < 0:
            return option
    return best
