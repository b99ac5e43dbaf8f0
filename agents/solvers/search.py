"""An anytime local search, from any agent's allocation."""

import time
from typing import Any

import numpy as np

from agents.registry import load_for_problem
from agents.seeds import make_rng_from_data
from agents.solvers.heuristics import run_all_heuristics
from agents.solvers.priorities import Priorities
from agents.solvers.schedules import Schedule, run_annealing
from edgegym.validation import check_count, check_positive
from eua_gym.core.explanation import compute_server_loads
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import (
    ObjectiveTerms,
    compute_active_mask,
    compute_pair_values,
    evaluate_allocations,
    linearize_terms,
    resolve_compiled_objective,
)
from eua_gym.core.rules import CLOUD
from eua_gym.core.score import score

STEPS_PER_USER, DEFAULT_STEP_RANGE = 1_200, (100_000, 40_000_000)
# Distance costs vary continuously, so they require a lower final temperature.
DISTANCE_SCHEDULE = Schedule(0.25, 0.02)


def parse_objective(agent_name: str, objective: Any, utilization_weight: float | None) -> Any:
    """Return a CompiledObjective, or None for "lexicographic". "reward" is the paper's R."""
    if isinstance(objective, str) and objective not in ("reward", "lexicographic"):
        raise ValueError(
            f"objective must be 'reward', 'lexicographic' or a LinearObjective, got {objective!r}"
        )
    if objective == "lexicographic":
        return None
    objective = None if objective == "reward" else objective
    return resolve_compiled_objective(agent_name, objective, utilization_weight)


def _close_emptiest_servers(
    instance: Instance, allocation: np.ndarray, terms: ObjectiveTerms
) -> np.ndarray:
    """Keep the best number of the fullest servers of allocation (n_users,), by the exact R.

    The linearized R misses the gain from closing a server that has most of the capacity.
    """
    load, user_counts, shares = compute_server_loads(instance, allocation)
    order = np.argsort(-shares.sum(axis=1), kind="stable")
    capacities = (instance.capacities * (user_counts > 0)[:, None])[order].cumsum(axis=0)
    ratios = (load[order].cumsum(axis=0) / np.where(capacities > 0, capacities, 1)).sum(axis=1)
    rewards = terms.utilization_weight / instance.n_provided_resources * ratios
    rewards += terms.user_values[0] * user_counts[order].cumsum()
    return np.where(np.isin(allocation, order[: rewards.argmax() + 1]), allocation, CLOUD)


class SimulatedAnnealingAgent:
    """Anneals from the best allocation of `start` and the heuristics, and never returns a worse.

    Args:
        start: An agent, or anything that agents.load takes.
        steps: The number of attempted moves, which makes the result repeatable. The default is
            1,200 per user, from 10⁵ to 4 × 10⁷.
        seconds: A time budget instead of steps. It includes the time of `start`.
        objective: "reward" for the paper's R; "lexicographic" for the most users, then the least
            rent; or a LinearObjective.
        utilization_weight: The weight in R. The default is 0.5.
        seed: Seeds the moves.
    """

    def __init__(
        self,
        *,
        start: Any = "graph",
        steps: int | None = None,
        seconds: float | None = None,
        objective: Any = "reward",
        utilization_weight: float | None = None,
        seed: int = 0,
    ) -> None:
        check_count("seed", seed, 0)
        if steps is not None and seconds is not None:
            raise ValueError("give search either steps or seconds, not both")
        if steps is not None:
            check_count("steps", steps, 0)
        if seconds is not None:
            check_positive("seconds", seconds)
        self.objective = parse_objective("search", objective, utilization_weight)
        weight = getattr(self.objective, "utilization_weight", 0.5 if self.objective else 0.1)
        self.start = load_for_problem(start, "static", {"utilization_weight": weight}, {})
        self.steps, self.seconds, self.seed = steps, seconds, seed

    def allocate(self, instance: Instance) -> np.ndarray:
        """Return the (n_users,) server of each user; -1 is the cloud.

        Args:
            instance: The users and servers.
        """
        start_time = time.perf_counter()
        allocations = [self.start.allocate(instance), *run_all_heuristics(instance)]
        return self._search_from(instance, allocations, start_time)

    def improve(self, instance: Instance, allocation: Any) -> np.ndarray:
        """Search from your own allocation, and return one that is at least as good.

        Args:
            instance: The users and servers.
            allocation: (n_users,) a feasible server index per user; -1 is the cloud.
        """
        return self._search_from(instance, [allocation], time.perf_counter())

    def _search_from(
        self, instance: Instance, allocations: list[Any], start_time: float
    ) -> np.ndarray:
        score(instance, allocations[0])
        rng, schedule = make_rng_from_data(self.seed, instance.users), Schedule()
        evaluate: Any
        if self.objective is None:
            priorities = Priorities(instance)
            evaluate, coefficients = priorities.evaluate, priorities.linearize(0, 0.3)
        else:
            terms, demands, capacities = (
                self.objective.get_terms(instance),
                instance.demands,
                instance.capacities,
            )
            coefficients = (
                compute_pair_values(instance, terms.user_values, terms.distance_cost),
                terms.server_costs,
            )
            schedule = DISTANCE_SCHEDULE if terms.distance_cost else schedule
            pair_users = instance.coverage.get_user_indices()

            def evaluate(allocation: np.ndarray) -> float:
                return evaluate_allocations(self.objective, instance, allocation[None])[0]

        def linearize(allocation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            if self.objective is None or not terms.utilization_weight:
                return coefficients
            values, costs = linearize_terms(terms, demands, capacities, allocation[None])
            # With few active servers the linearization is poor. Noise varies its bias.
            deviation = 0.5 / max(compute_active_mask(allocation[None], len(costs)).sum(), 1)
            values = coefficients[0] + (values - terms.user_values)[pair_users]
            return values, costs * rng.lognormal(0, deviation, len(costs))

        steps = int(np.clip(STEPS_PER_USER * instance.n_users, *DEFAULT_STEP_RANGE))
        steps = steps if self.steps is None else self.steps
        deadline = None if self.seconds is None else start_time + self.seconds
        allocations = list(map(np.asarray, allocations))
        if len(allocations) > 1 and self.objective is not None and terms.utilization_weight:
            allocations += [
                _close_emptiest_servers(instance, one, terms) for one in allocations[:4]
            ]
        best = max(allocations, key=evaluate)
        return run_annealing(instance, best, linearize, evaluate, schedule, rng, steps, deadline)
