"""Random streams that keep training, validation and test data disjoint for every seed."""

import zlib
from enum import IntEnum

import numpy as np

from edgegym.pools import POOL_STREAM


class Stream(IntEnum):
    TRAINING = 1
    VALIDATION = 2
    TEST = 3
    DECISIONS = 4
    TORCH = 5
    PROBE = 6
    POOL = POOL_STREAM


def make_rng(stream: Stream, seed: int, *indices: int) -> np.random.Generator:
    """The spawn key also separates these streams from that of every env.reset(seed=int)."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *indices)))


def derive_episode_seed(stream: Stream, seed: int, *indices: int) -> int:
    """Return an integer seed from make_rng's stream, for an env's reset."""
    return int(make_rng(stream, seed, *indices).integers(2**62))


def make_rng_from_data(seed: int, data: np.ndarray) -> np.random.Generator:
    """Return a stream that depends on data, so that an agent's result is independent of history."""
    return make_rng(Stream.DECISIONS, seed, zlib.crc32(data.data))
