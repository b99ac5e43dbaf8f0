"""The limits that a planner adds to an instance."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edgegym.validation import MAX_VALUE, check_positive, validate_vector


class PlanningLimits(NamedTuple):
    """The keyword arguments of Instance. An array is None if it was not given."""

    priorities: np.ndarray | None = None  # (n_users,)
    max_distances: np.ndarray | None = None  # (n_users,)
    is_down: np.ndarray | None = None  # (n_servers,)
    max_load: float = 1.0


def validate_limits(
    n_users: int,
    n_servers: int,
    *,
    priorities: ArrayLike | None,
    max_distances: ArrayLike | None,
    is_down: ArrayLike | None,
    max_load: float,
) -> PlanningLimits:
    """Return the limits with read-only copies of their arrays, or raise ValueError."""
    check_positive("max_load", max_load, 1)
    limits = PlanningLimits(max_load=float(max_load))
    if priorities is not None:
        values = validate_vector("priorities", priorities, n_users, -MAX_VALUE)
        limits = limits._replace(priorities=values)
    if max_distances is not None:
        limits = limits._replace(max_distances=_validate_max_distances(max_distances, n_users))
    if is_down is not None:
        limits = limits._replace(is_down=validate_down_mask(is_down, n_servers))
    return limits


def _validate_max_distances(max_distances: ArrayLike, n_users: int) -> np.ndarray:
    """Return a read-only (n_users,) float copy, in which inf is valid, or raise ValueError."""
    try:
        distances = np.array(max_distances, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"max_distances must be an array of numbers: {error}") from None
    validate_vector("max_distances", np.where(distances == np.inf, 0, distances), n_users)
    distances.flags.writeable = False
    return distances


def validate_down_mask(is_down: ArrayLike, n_servers: int) -> np.ndarray:
    """Return a read-only (n_servers,) boolean copy of is_down, or raise ValueError."""
    mask = np.array(is_down)
    if mask.shape != (n_servers,) or mask.dtype != bool:
        raise ValueError(
            f"is_down must be booleans of shape ({n_servers},), got {mask.dtype} of shape "
            f"{mask.shape}"
        )
    mask.flags.writeable = False
    return mask
