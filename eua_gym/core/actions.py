"""What an action means, for the kernels of every problem.

Shapes: mask (n_actions,), whose last element is the cloud's; candidate_servers (K,).
"""

import numpy as np

from edgegym.jit import inline
from eua_gym.core.rules import CLOUD

# Values of state.actions that a step kernel treats as commands.
SKIP = -1
RESET = -2


@inline
def is_legal_action(mask: np.ndarray, action: int) -> bool:
    return action < len(mask) and mask[action] != 0


@inline
def decode_action(
    mask: np.ndarray, candidate_servers: np.ndarray, has_candidates: int, action: int
) -> int:
    """Return the server of an action. A masked action means CLOUD."""
    if action == len(mask) - 1 or not is_legal_action(mask, action):
        return CLOUD
    return candidate_servers[action] if has_candidates else action


@inline
def write_cloud_mask(mask: np.ndarray, feasible_count: int, cloud_is_last_resort: int) -> bool:
    """Write and return whether the cloud is legal."""
    is_legal = feasible_count == 0 or cloud_is_last_resort == 0
    mask[len(mask) - 1] = is_legal
    return is_legal


@inline
def write_candidate_mask(mask: np.ndarray, legal_count: int) -> None:
    """Mark the first legal_count candidate rows as legal, and the others as masked."""
    for row in range(len(mask) - 1):
        mask[row] = row < legal_count
