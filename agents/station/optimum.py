"""The exact optimum of the paper's reward for static clients with b = B."""

import numpy as np

from station_gym import Config


def compute_min_cost(config: Config, laxities: np.ndarray, distances: np.ndarray) -> float:
    """Return the lowest mean cost per client and round, by dynamic programming over w_left.

    laxities and distances, to the nearest station, are (n_clients,). The reward does not couple
    such clients, and none gains by changing its station.
    """
    energies = config.energy_cost * distances.astype(float) ** config.path_loss
    upload_costs = config.channel_cost + energies
    rounds_left = np.arange(1, laxities.max() + 1)
    is_early = rounds_left * config.idle_threshold > laxities[:, None]
    idle_costs = config.idle_cost * np.where(is_early, rounds_left, 1 / rounds_left)

    clients = np.arange(len(laxities))
    cost_to_go = np.zeros(idle_costs.shape)  # The column is w_left - 1.
    for _ in range(config.max_cycles):
        cost_if_uploading = (upload_costs + cost_to_go[clients, laxities - 1])[:, None]
        cost_if_idling = idle_costs[:, 1:] + cost_to_go[:, :-1]  # Idling requires w_left > 1.
        cost_to_go = np.hstack([cost_if_uploading, np.minimum(cost_if_uploading, cost_if_idling)])
    episode_cost = cost_to_go[clients, laxities - 1].mean()
    return float(episode_cost / config.max_cycles - config.base_reward)
