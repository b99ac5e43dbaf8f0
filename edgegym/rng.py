"""Counter-based random numbers for kernels: each is a function of a key and two counters."""

import numpy as np

from edgegym.jit import inline

_RANDOM_BITS = 63  # The result of splitmix64 is a non-negative int64.
_FLOAT_BITS = 53  # The precision of a float64.
_FLOAT_RANGE = 2.0**_FLOAT_BITS
_INT_BITS = 31  # A product of two such numbers fits an int64.


@inline
def splitmix64(key: int, first_counter: int, second_counter: int) -> int:
    """Return 63 random bits from the SplitMix64 mixing function."""
    # Odd multipliers spread consecutive counters over all 64 bits.
    bits = np.uint64(key) + np.uint64(first_counter) * np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(second_counter) * np.uint64(0xD1B54A32D192ED03)
    # SplitMix64's finalizer, with its published shifts and multipliers.
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits = bits ^ (bits >> np.uint64(31))
    return np.int64(bits >> np.uint64(1))  # type: ignore[return-value]


@inline
def random_uniform(key: int, first_counter: int, second_counter: int) -> float:
    """Return a uniform sample from [0, 1)."""
    bits = splitmix64(key, first_counter, second_counter) >> (_RANDOM_BITS - _FLOAT_BITS)
    return bits / _FLOAT_RANGE


@inline
def random_int(key: int, first_counter: int, second_counter: int, count: int) -> int:
    """Return a uniform sample from range(count), for count < 2**31."""
    bits = splitmix64(key, first_counter, second_counter) >> (_RANDOM_BITS - _INT_BITS)
    return (bits * count) >> _INT_BITS
