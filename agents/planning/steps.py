"""Step budgets that scale with the number of users."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class StepBudget:
    steps_per_user: int
    min_steps: int
    max_steps: int

    def compute_steps(self, n_users: int) -> int:
        """Return steps_per_user × n_users, clamped to [min_steps, max_steps]."""
        return min(max(self.steps_per_user * n_users, self.min_steps), self.max_steps)
