"""Counter-based random numbers for kernels: each is a function of a key and two counters."""

import numpy as np

from edgegym.jit import inline


@inline
def splitmix64(key: int, first_counter: int, second_counter: int) -> int:
    """Return 63 random bits from the SplitMix64 mixing function."""
    bits = np.uint64(key) + np.uint64(first_counter) * np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(second_counter) * np.uint64(0xD1B54A32D192ED03)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@inline
def random_uniform(key: int, first_counter: int, second_counter: int) -> float:
    """Return a uniform sample from [0, 1)."""
    return (splitmix64(key, first_counter, second_counter) >> 10) / 2.0**53


@inline
def random_int(key: int, first_counter: int, second_counter: int, count: int) -> int:
    """Return a uniform sample from range(count), for count < 2**31."""
    return ((splitmix64(key, first_counter, second_counter) >> 32) * count) >> 31
