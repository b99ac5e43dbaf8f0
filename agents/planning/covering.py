"""A weighted local search for a cheaper set of servers under linear covering constraints."""

import numpy as np
from numpy import float32

from agents.planning.cuts import Cut
from edgegym.jit import jit_without_allocation, simd
from edgegym.rng import random_int

MAX_CUTS = 256
MAX_ITERATIONS = 1_000
MAX_TABU_TENURE = 3  # A server that was toggled stays so for 1 to this many iterations.
TABU_SCORE = 1e300
VIOLATION_OFFSET = float32(0.1)  # Makes a small deficit count.
COEFFICIENTS_PER_STEP = 64  # Evaluating these takes about as long as evaluating one move.
MIN_RELATIVE_SAVING = 1e-9  # Relative to the least rent.
NONE = -1


@simd
def _compute_violation(
    slacks: np.ndarray, weights: np.ndarray, column: np.ndarray, sign: np.float32
) -> np.float32:
    """Return the weighted deficit of slacks (n_cuts,) after sign × column is added."""
    total = float32(0)
    for cut in range(len(slacks)):
        deficit = -(slacks[cut] + sign * column[cut])
        total += weights[cut] * (max(deficit, float32(0)) + VIOLATION_OFFSET * float32(deficit > 0))
    return total


@jit_without_allocation
def _search_selection(
    matrix: np.ndarray,
    rents: np.ndarray,
    min_saving: float,
    key: int,
    is_open: np.ndarray,
    slacks: np.ndarray,
    weights: np.ndarray,
    toggle_iterations: np.ndarray,
) -> tuple[bool, int]:
    """Change is_open (n_servers,). Return whether it is a solution, and the iteration count.

    It closes servers until the rent is low enough, and then opens one for a violated cut. matrix is
    (n_servers, MAX_CUTS), slacks and weights are (n_cuts,), and the other arrays are (n_servers,).
    """
    n_servers = len(rents)
    saving = 0.0
    for iteration in range(MAX_ITERATIONS):
        is_closing = saving < min_saving
        selected_cut = NONE
        if not is_closing:
            violated_count = 0
            for cut in range(len(slacks)):
                if slacks[cut] < 0:
                    weights[cut] += 1
                    violated_count += 1
                    if random_int(key, iteration, cut, violated_count) == 0:
                        selected_cut = cut
            if selected_cut == NONE:
                return True, iteration

        sign = float32(-1 if is_closing else 1)
        violation = _compute_violation(slacks, weights, matrix[0], float32(0))
        start = random_int(key, iteration, MAX_CUTS, n_servers)
        tenure = 1 + random_int(key, iteration, MAX_CUTS + 1, MAX_TABU_TENURE)
        best_server = NONE
        best_score = np.inf
        for offset in range(n_servers):
            server = (start + offset) % n_servers
            is_useful = is_closing or matrix[server, selected_cut] > 0
            if is_open[server] != is_closing or not is_useful:
                continue
            change = _compute_violation(slacks, weights, matrix[server], sign) - violation
            is_tabu = iteration - toggle_iterations[server] <= tenure
            score = TABU_SCORE if is_tabu else change / rents[server]
            if score < best_score:
                best_server = server
                best_score = score
        if best_server == NONE:
            return False, iteration

        is_open[best_server] = not is_closing
        toggle_iterations[best_server] = iteration
        saving -= sign * rents[best_server]
        for cut in range(len(slacks)):
            slacks[cut] += sign * matrix[best_server, cut]
    return False, MAX_ITERATIONS


class CoveringProblem:
    """Up to MAX_CUTS constraints, coefficients @ is_open ≥ limit. Rents must be positive."""

    def __init__(self, rents: np.ndarray) -> None:
        self.rents = rents  # (n_servers,)
        self.matrix = np.zeros((len(rents), MAX_CUTS), float32)
        self.limits = np.zeros(MAX_CUTS, float32)
        self.is_certain = np.zeros(MAX_CUTS, bool)
        self.cut_count = 0

    def add_cut(self, cut: Cut) -> None:
        scale = cut.coefficients.max()
        self.matrix[:, self.cut_count] = cut.coefficients / scale
        self.limits[self.cut_count] = cut.limit / scale
        self.is_certain[self.cut_count] = cut.is_certain
        self.cut_count += 1

    def remove_uncertain_cuts(self) -> None:
        """Also remove the oldest certain cuts, if they fill more than half of the rows."""
        kept_cuts = np.flatnonzero(self.is_certain[: self.cut_count])[-MAX_CUTS // 2 :]
        self.cut_count = len(kept_cuts)
        self.matrix[:, : self.cut_count] = self.matrix[:, kept_cuts]
        self.limits[: self.cut_count] = self.limits[kept_cuts]
        self.is_certain[: self.cut_count] = True

    def find_cheaper_selection(
        self, is_open: np.ndarray, key: int
    ) -> tuple[np.ndarray | None, int]:
        """Return a solution (n_servers,) that costs less than is_open, or None, and the steps."""
        selection = is_open.copy()
        slacks = (is_open @ self.matrix - self.limits)[: self.cut_count]
        is_found, iteration_count = _search_selection(
            self.matrix,
            self.rents,
            MIN_RELATIVE_SAVING * self.rents.min(),
            key,
            selection,
            slacks,
            np.ones_like(slacks),
            np.full(len(selection), -MAX_ITERATIONS),
        )
        steps = iteration_count * len(selection) * (1 + self.cut_count) // COEFFICIENTS_PER_STEP
        # The search's running sum of rents has rounding errors.
        is_cheaper = self.rents[selection & ~is_open].sum() < self.rents[is_open & ~selection].sum()
        return (selection if is_found and is_cheaper else None), steps
