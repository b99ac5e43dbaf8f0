"""The kernel that resets the envs of a problem pool. It runs before each step of the simulator."""

from typing import Annotated, NamedTuple

import numpy as np

from edgegym.jit import get_thread_count, get_thread_index, jit_without_allocation
from edgegym.rng import random_int
from edgegym.structs import Array
from eua_gym.core.actions import RESET, SKIP

RESET_IF_ENDED = RESET - 1  # A value of state.actions that the kernel replaces with RESET or SKIP.


class PoolState(NamedTuple):
    rows: Annotated[Array, "int64[pool]"]  # The rows of data that a reset picks from.
    keys: Annotated[Array, "int64[envs]"]
    episode_counts: Annotated[Array, "int64[envs]"]  # Since the key was set.
    step_counts: Annotated[Array, "int64[envs]"]
    truncated: Annotated[Array, "bool[envs]"]


@jit_without_allocation
def prepare_actions(
    first: int,
    end: int,
    pool: PoolState,
    actions: np.ndarray,
    terminated: np.ndarray,
    problem_indices: np.ndarray,
    action_after_end: int,
    max_episode_steps: int,
) -> None:
    """Replace the action of each ended env, pick a problem at each RESET, and count the steps.

    actions, terminated and problem_indices are the (num_envs,) fields of the simulator's state.
    """
    for env in range(first + get_thread_index(), end, get_thread_count()):
        action = actions[env]
        has_ended = terminated[env] or pool.truncated[env]
        if action == RESET_IF_ENDED:
            action = RESET if has_ended else SKIP
        elif action >= 0 and has_ended:
            action = action_after_end
        actions[env] = action
        if action == RESET:
            entry = random_int(pool.keys[env], pool.episode_counts[env], 0, pool.rows.shape[0])
            problem_indices[env] = pool.rows[entry]
            pool.episode_counts[env] += 1
            pool.step_counts[env] = 0
        elif action != SKIP:
            pool.step_counts[env] += 1
        pool.truncated[env] = pool.step_counts[env] >= max_episode_steps
