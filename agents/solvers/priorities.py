"""The lexicographic objective: most users served, then fewest moves, then least rent."""

import numpy as np

from eua_gym.core.instance import Instance
from eua_gym.core.objectives import compute_active_mask
from eua_gym.core.rules import CLOUD


class Priorities:
    """previous is (n_users,) earlier servers, negative for none. Without costs, a rent is 1."""

    def __init__(self, instance: Instance, previous: np.ndarray | None = None) -> None:
        self.instance, costs = instance, instance.server_costs
        self.rents = np.ones(instance.n_servers) if costs is None else costs
        self.previous = np.full(instance.n_users, CLOUD) if previous is None else previous
        coverage = instance.coverage
        self.is_previous_pair = (
            self.previous[coverage.get_user_indices()] == coverage.server_indices
        )

    def evaluate(self, allocation: np.ndarray) -> tuple[int, int, float]:
        """Return served users, unmoved users and the negated rent of allocation (n_users,)."""
        is_served = allocation != CLOUD
        rent = self.rents[compute_active_mask(allocation[None], len(self.rents))[0]].sum()
        kept_count = np.count_nonzero(is_served & (allocation == self.previous))
        return int(is_served.sum()), int(kept_count), -float(rent)

    def linearize(self, stay_bonus: float, max_cost: float) -> tuple[np.ndarray, np.ndarray]:
        """Return pair values around 1, and server costs scaled so that most are below max_cost."""
        unit = np.quantile(self.rents, 0.9) or self.rents.max() or 1
        return 1 + stay_bonus * self.is_previous_pair, max_cost * (self.rents / unit).clip(max=2)
