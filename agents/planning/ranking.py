"""The lexicographic objective: the most users by class, then the fewest moves, then the rent."""

import math
from typing import NamedTuple

import numpy as np

from agents.planning.problem import Problem
from eua_gym.core.rules import CLOUD


class Rank(NamedTuple):
    """The value of an allocation. Higher is better."""

    served_counts: tuple[int, ...]  # By class, from the highest.
    kept_count: int  # The users who are on their previous server.
    negative_rent: float


def count_served_users(problem: Problem, allocation: np.ndarray) -> np.ndarray:
    """Return how many users of each class (n_classes,) allocation (n_users,) serves."""
    return np.bincount(problem.classes[allocation != CLOUD], minlength=problem.classes.max() + 1)


def count_kept_users(problem: Problem, allocation: np.ndarray) -> int:
    """Return how many users of allocation (n_users,) are on their previous server."""
    return int(np.count_nonzero((allocation == problem.previous) & (allocation != CLOUD)))


def compute_rent(problem: Problem, allocation: np.ndarray) -> float:
    """Return the rent of allocation (n_users,). It is rounded once, so equal sums are equal."""
    user_counts = np.bincount(allocation[allocation != CLOUD], minlength=len(problem.rents))
    return math.fsum(problem.rents[user_counts > 0])


def rank_allocation(problem: Problem, allocation: np.ndarray) -> Rank:
    """allocation is (n_users,)."""
    return Rank(
        served_counts=tuple(count_served_users(problem, allocation)[::-1].tolist()),
        kept_count=count_kept_users(problem, allocation),
        negative_rent=-compute_rent(problem, allocation),
    )
