"""Local credit in the online problem: the discounted later rewards of the servers near a server."""

import math

import numpy as np

from edgegym.jit import get_thread_count, get_thread_index, jit_without_allocation
from edgegym.structs import Array
from eua_gym.core.instance import RADIUS_COLUMN
from eua_gym.online.state import OnlineData, OnlineState


@jit_without_allocation
def discount_rewards(
    first: int,
    end: int,
    data: OnlineData,
    state: OnlineState,
    discount: float,
    discount_durations: float,
    returns: np.ndarray,
) -> None:
    """Replace each reward in returns (num_envs, n_slots, n_servers) with its discounted return.

    If discount_durations is positive, the discount is 1/e over that many mean durations.
    """
    for env in range(first + get_thread_index(), end, get_thread_count()):
        index = state.problem_index[env]
        factor = np.float32(discount)
        if discount_durations > 0:
            factor = np.float32(math.exp(-1 / (discount_durations * data.mean_duration[index])))
        for slot in range(returns.shape[1] - 2, -1, -1):
            for server in range(returns.shape[2]):
                returns[env, slot, server] += factor * returns[env, slot + 1, server]


def find_overlaps(servers: Array) -> Array:
    """Return (B, m, m) bools: whether the ranges of two of servers (B, m, 3) overlap."""
    x_offsets = servers[:, :, None, 0] - servers[:, None, :, 0]
    y_offsets = servers[:, :, None, 1] - servers[:, None, :, 1]
    radii = servers[:, :, RADIUS_COLUMN]
    return x_offsets**2 + y_offsets**2 <= (radii[:, :, None] + radii[:, None, :]) ** 2
