"""The lexicographic objective: most users served, then fewest moves, then least rent."""

from typing import NamedTuple

import numpy as np

from agents.solvers.schedules import LinearCoefficients
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import compute_active_mask
from eua_gym.core.rules import CLOUD

# In the linearization, rents are relative to this quantile, and are clipped at a multiple of it.
REFERENCE_RENT_QUANTILE = 0.9
MAX_RELATIVE_RENT = 2


class Rank(NamedTuple):
    """The lexicographic value of an allocation. Higher is better."""

    served_count: int
    kept_count: int  # The users who are on their previous server.
    negative_rent: float


class Priorities:
    """The lexicographic objective on one instance.

    Args:
        instance: The users and servers. Without server_costs, each server's rent is 1.
        previous: (n_users,) earlier servers, negative for none.
    """

    def __init__(self, instance: Instance, previous: np.ndarray | None = None) -> None:
        self.instance = instance
        costs = instance.server_costs
        self.rents = np.ones(instance.n_servers) if costs is None else costs
        self.previous = np.full(instance.n_users, CLOUD) if previous is None else previous
        pair_users = instance.coverage.get_user_indices()
        self.is_previous_pair = self.previous[pair_users] == instance.coverage.server_indices

    def evaluate(self, allocation: np.ndarray) -> Rank:
        """Return the rank of allocation (n_users,)."""
        is_served = allocation != CLOUD
        is_kept = is_served & (allocation == self.previous)
        is_active = compute_active_mask(allocation[None], len(self.rents))[0]
        return Rank(
            served_count=int(np.count_nonzero(is_served)),
            kept_count=int(np.count_nonzero(is_kept)),
            negative_rent=-float(self.rents[is_active].sum()),
        )

    def compute_coefficients(self, *, stay_bonus: float, rent_weight: float) -> LinearCoefficients:
        """Return a linear approximation, in which a served user is worth 1.

        Args:
            stay_bonus: The further value of a user on its previous server.
            rent_weight: The cost of a server with the reference rent. Most servers cost less.
        """
        reference_rent = np.quantile(self.rents, REFERENCE_RENT_QUANTILE) or self.rents.max() or 1
        relative_rents = (self.rents / reference_rent).clip(max=MAX_RELATIVE_RENT)
        return LinearCoefficients(
            pair_values=1 + stay_bonus * self.is_previous_pair,
            server_costs=rent_weight * relative_rents,
        )


class LinearizedPriorities:
    """Priorities as an AnnealingObjective, whose approximation is the same in every round."""

    def __init__(
        self, priorities: Priorities, *, rent_weight: float, stay_bonus: float = 0
    ) -> None:
        self.priorities = priorities
        self.coefficients = priorities.compute_coefficients(
            stay_bonus=stay_bonus, rent_weight=rent_weight
        )

    def evaluate(self, allocation: np.ndarray) -> tuple[float, ...]:
        return self.priorities.evaluate(allocation)

    def linearize(self, allocation: np.ndarray) -> LinearCoefficients:
        return self.coefficients
