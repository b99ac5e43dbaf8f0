"""What a heuristic's scoring function sees of one decision, in any problem."""

from typing import NamedTuple

import numpy as np

from edgegym.jit import inline
from eua_gym.core import rules


class Choice(NamedTuple):
    """A user and its feasible servers. A scoring function may write to scratch alone."""

    option_count: int  # At least 1.
    options: np.ndarray  # (option_count or more,) the feasible servers.
    noise: np.ndarray  # (option_count or more,) with its maximum at a uniformly random option.
    scratch: np.ndarray  # (option_count or more,)

    x: float
    y: float
    demand: np.ndarray  # (R,)

    servers: np.ndarray  # (n_servers, 3 or more) x, y and radius.
    capacities: np.ndarray  # (n_servers, R)
    load: np.ndarray  # (n_servers, R)
    user_counts: np.ndarray  # (n_servers,)
    n_provided_resources: int
    mean_utilization: float  # Moments of compute_server_utilization over all servers.
    mean_square_utilization: float

    has_time: bool  # If not, the remaining fields are 0.
    slot: int
    departure: int  # The first slot without the user.
    velocity: np.ndarray  # (2,) meters per slot.
    last_departures: np.ndarray  # (n_servers,) of each server's users since its latest activation.


@inline
def compute_server_utilization(choice: Choice, server: int) -> float:
    """Return the mean over the resources of a server's load over its capacity."""
    return rules.compute_utilization(
        choice.load[server], choice.capacities[server], choice.n_provided_resources
    )
