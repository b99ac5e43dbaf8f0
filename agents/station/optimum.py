"""The exact optimum of the paper's reward for static clients with b = B."""

import numpy as np

from station_gym import Config


def compute_min_cost(config: Config, laxities: np.ndarray, distances: np.ndarray) -> float:
    """Return the lowest mean cost per client and round, by dynamic programming over w_left.

    laxities and distances, to the nearest station, are (n_clients,). The reward does not couple
    such clients, and none gains by changing its station.
    """
    upload = config.channel_cost + config.energy_cost * distances.astype(float) ** config.path_loss
    left = np.arange(1, laxities.max() + 1)
    is_early = left * config.idle_threshold > laxities[:, None]
    idle = config.idle_cost * np.where(is_early, left, 1 / left)
    cost_to_go = np.zeros(idle.shape)  # (n_clients, w_left - 1)
    for _ in range(config.max_cycles):
        uploading = (upload + cost_to_go[np.arange(len(laxities)), laxities - 1])[:, None]
        cost_to_go = np.hstack([uploading, np.minimum(uploading, idle[:, 1:] + cost_to_go[:, :-1])])
    total = cost_to_go[np.arange(len(laxities)), laxities - 1].mean()
    return float(total / config.max_cycles - config.base_reward)
