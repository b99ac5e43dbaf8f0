"""An anytime local search, from any agent's allocation."""

import os
import time
from collections.abc import Mapping
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from agents.heuristics.static import run_all_heuristics
from agents.planning.problem import build_problem
from agents.planning.ranking import rank_allocation
from agents.planning.steps import StepBudget
from agents.protocols import Agent, Optimizer
from agents.registry import load
from agents.seeds import make_rng_from_data
from agents.solvers.function_annealing import FUNCTION_BUDGET, anneal_function
from agents.solvers.marginal_gain import allocate_by_marginal_gain
from agents.solvers.objective_option import ObjectiveSolver
from agents.solvers.schedules import AnnealingObjective, LinearCoefficients, Schedule, run_annealing
from edgegym.validation import check_count, check_positive
from eua_gym.core.explanation import compute_server_loads
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import (
    CompiledObjective,
    Objective,
    UtilizationObjective,
    call_scalar_function,
    compute_active_mask,
    compute_pair_values,
    evaluate_terms_per_allocation,
    linearize_terms,
)
from eua_gym.core.rules import CLOUD
from eua_gym.core.score import score

DEFAULT_BUDGET = StepBudget(steps_per_user=1_200, min_steps=100_000, max_steps=40_000_000)
# Distance costs vary continuously, so they require a lower final temperature.
DISTANCE_SCHEDULE = Schedule(initial_temperature=0.25, final_temperature=0.02)
# In the lexicographic objective, a server at this quantile of the rents costs this share of a user.
REFERENCE_RENT_QUANTILE = 0.9
LEXICOGRAPHIC_RENT_WEIGHT = 0.3
MAX_RELATIVE_RENT = 2
# The deviation of the log-normal noise on linearized server costs, with one active server.
COST_NOISE = 0.5
# Under R, these agents' allocations are also tried without their emptiest servers.
TRIMMED_STARTS = ("start", "random", "greedy", "mcf")
# The utilization weight of the start agent, for objectives that have none.
LEXICOGRAPHIC_START_WEIGHT = 0.1
LINEAR_START_WEIGHT = 0.5


class SearchObjective(AnnealingObjective, Protocol):
    """What the search requires of an objective on one instance."""

    schedule: Schedule

    def list_extra_starts(self, starts: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Return further candidates, from the (n_users,) allocations of "start" and heuristics."""


class LexicographicSearchObjective:
    """The most users, then the least rent. In its linearization a served user is worth 1."""

    def __init__(self, instance: Instance) -> None:
        self.problem = build_problem(instance)
        self.schedule = Schedule()
        rents = self.problem.rents
        reference_rent = np.quantile(rents, REFERENCE_RENT_QUANTILE) or rents.max() or 1
        relative_rents = (rents / reference_rent).clip(max=MAX_RELATIVE_RENT)
        self.coefficients = LinearCoefficients(
            pair_values=np.ones(len(instance.coverage.server_indices)),
            server_costs=LEXICOGRAPHIC_RENT_WEIGHT * relative_rents,
        )

    def evaluate(self, allocation: np.ndarray) -> tuple[float, ...]:
        rank = rank_allocation(self.problem, allocation)
        return (*rank.served_counts, rank.negative_rent)

    def linearize(self, allocation: np.ndarray) -> LinearCoefficients:
        return self.coefficients

    def list_extra_starts(self, starts: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return []


class CompiledSearchObjective:
    """The paper's R or a LinearObjective. Only the utilization term has to be linearized."""

    def __init__(
        self, instance: Instance, objective: CompiledObjective, rng: np.random.Generator
    ) -> None:
        self.instance = instance
        self.rng = rng
        self.terms = objective.get_terms(instance)
        self.schedule = DISTANCE_SCHEDULE if self.terms.distance_cost else Schedule()
        self.demands = instance.demands
        self.capacities = instance.capacities
        self.pair_users = instance.coverage.get_user_indices()
        self.pair_values = compute_pair_values(
            instance, self.terms.user_values, self.terms.distance_cost
        )

    def evaluate(self, allocation: np.ndarray) -> tuple[float, ...]:
        users = self.instance.users
        servers = self.instance.servers
        return (evaluate_terms_per_allocation(self.terms, users, servers, allocation[None])[0],)

    def linearize(self, allocation: np.ndarray) -> LinearCoefficients:
        terms = self.terms
        if not terms.utilization_weight:
            return LinearCoefficients(self.pair_values, terms.server_costs)
        allocations = allocation[None]
        user_values, costs = linearize_terms(terms, self.demands, self.capacities, allocations)
        utilization_values = user_values - terms.user_values
        # With few active servers the linearization is poor. Noise varies its bias.
        active_count = int(np.count_nonzero(compute_active_mask(allocations, len(costs))))
        noise = self.rng.lognormal(0, COST_NOISE / max(active_count, 1), len(costs))
        return LinearCoefficients(
            pair_values=self.pair_values + utilization_values.take(self.pair_users),
            server_costs=costs * noise,
        )

    def list_extra_starts(self, starts: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        if not self.terms.utilization_weight:
            return []
        return [self._close_emptiest_servers(starts[name]) for name in TRIMMED_STARTS]

    def _close_emptiest_servers(self, allocation: np.ndarray) -> np.ndarray:
        """Keep the best number of the fullest servers of allocation (n_users,), by the exact R.

        The linearized R misses the gain from closing a server that has most of the capacity.
        """
        load, user_counts, shares = compute_server_loads(self.instance, allocation)
        fullest_first = np.argsort(-shares.sum(axis=1), kind="stable")
        active_capacities = self.capacities * (user_counts > 0)[:, None]
        # Row k of each total is for the k + 1 fullest servers.
        total_capacities = active_capacities[fullest_first].cumsum(axis=0)
        total_loads = load[fullest_first].cumsum(axis=0)
        served_counts = user_counts[fullest_first].cumsum()
        utilizations = total_loads / np.where(total_capacities > 0, total_capacities, 1)
        resource_weight = self.terms.utilization_weight / self.instance.n_provided_resources
        rewards = resource_weight * utilizations.sum(axis=1)
        rewards += self.terms.user_values[0] * served_counts
        is_kept = np.zeros(len(load), bool)
        is_kept[fullest_first[: rewards.argmax() + 1]] = True
        return np.where(is_kept[allocation], allocation, CLOUD)


def _get_start_weight(objective: Objective | None) -> float:
    """Return the utilization weight at which the start agent best approximates the objective."""
    if objective is None:
        return LEXICOGRAPHIC_START_WEIGHT
    if isinstance(objective, UtilizationObjective):
        return objective.utilization_weight
    return LINEAR_START_WEIGHT


class SimulatedAnnealingAgent(ObjectiveSolver):
    """Anneals from the best allocation of `start` and the heuristics, and never returns a worse.

    Args:
        start: An agent, or anything that agents.load takes.
        steps: The number of attempted moves, which makes the result repeatable. The default is
            1,200 per user, from 10⁵ to 4 × 10⁷. A plain function is called once per move, and its
            default is 60 per user, from 8,000 to 200,000.
        seconds: A time budget instead of steps. It includes the time of `start`.
        objective: "reward" for the paper's R; "lexicographic" for the most users, then the least
            rent; a LinearObjective; or any function (instance, allocation) -> float. The default
            is the env's objective, or R without an env.
        utilization_weight: The weight in R. The default is the env's, or 0.5.
        seed: Seeds the moves.
    """

    name = "search"
    accepts_functions = True

    def __init__(
        self,
        *,
        start: Agent | str | os.PathLike = "graph",
        steps: int | None = None,
        seconds: float | None = None,
        objective: Objective | str | None = None,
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
        super().__init__(objective, utilization_weight)
        self.start: Agent = load(start) if isinstance(start, str | os.PathLike) else start
        if not isinstance(self.start, Agent):
            raise ValueError(f"start must be an agent with allocate(instance), got {start!r}")
        self.steps = steps
        self.seconds = seconds
        self.seed = seed

    def allocate(self, instance: Instance) -> np.ndarray:
        """Return the (n_users,) server of each user; -1 is the cloud.

        Args:
            instance: The users and servers.
        """
        deadline = self._compute_deadline()
        start_allocation = _validate_allocation(instance, self._adapt_start().allocate(instance))
        rng = make_rng_from_data(self.seed, instance.users)
        starts = {"start": start_allocation} | run_all_heuristics(instance)
        if (function := self._get_function()) is not None:
            candidates = [
                *starts.values(),
                *self._list_function_starts(function, instance, deadline),
            ]
            best = max(candidates, key=partial(call_scalar_function, function, instance))
            return self._search_function(function, instance, best, rng, deadline)
        objective = self._bind_objective(instance, rng)
        candidates = [*starts.values(), *objective.list_extra_starts(starts)]
        best = max(candidates, key=objective.evaluate)
        return self._search_from(instance, best, objective, rng, deadline)

    def improve(self, instance: Instance, allocation: ArrayLike) -> np.ndarray:
        """Search from your own allocation, and return one that is at least as good.

        Args:
            instance: The users and servers.
            allocation: (n_users,) a feasible server index per user; -1 is the cloud.
        """
        deadline = self._compute_deadline()
        start_allocation = _validate_allocation(instance, allocation)
        rng = make_rng_from_data(self.seed, instance.users)
        if (function := self._get_function()) is not None:
            return self._search_function(function, instance, start_allocation, rng, deadline)
        objective = self._bind_objective(instance, rng)
        return self._search_from(instance, start_allocation, objective, rng, deadline)

    def _adapt_start(self) -> Agent:
        if not isinstance(self.start, Optimizer):
            return self.start
        objective = UtilizationObjective(_get_start_weight(self.objective))
        return self.start.adapt_to_objective(objective, is_explicit=False)

    def _compute_deadline(self) -> float | None:
        return None if self.seconds is None else time.perf_counter() + self.seconds

    def _get_function(self) -> Objective | None:
        """Return the objective if it is a plain function, which no kernel can evaluate."""
        return None if isinstance(self.objective, CompiledObjective) else self.objective

    def _list_function_starts(
        self, function: Objective, instance: Instance, deadline: float | None
    ) -> list[np.ndarray]:
        """Return the (n_users,) allocations of cloud and, in both orders, of marginal-gain.

        The latter calls function once per covering pair, so it is omitted if there are too many.
        """
        starts = [np.full(instance.n_users, CLOUD)]
        if len(instance.coverage.server_indices) <= max(self.steps or 0, FUNCTION_BUDGET.max_steps):
            starts += [
                allocate_by_marginal_gain(
                    function, instance, is_ascending=is_ascending, deadline=deadline
                )
                for is_ascending in (True, False)
            ]
        return starts

    def _search_function(
        self,
        function: Objective,
        instance: Instance,
        allocation: np.ndarray,
        rng: np.random.Generator,
        deadline: float | None,
    ) -> np.ndarray:
        steps = (
            FUNCTION_BUDGET.compute_steps(instance.n_users) if self.steps is None else self.steps
        )
        return anneal_function(
            function, instance, allocation, rng=rng, steps=steps, deadline=deadline
        )

    def _bind_objective(self, instance: Instance, rng: np.random.Generator) -> SearchObjective:
        if isinstance(self.objective, CompiledObjective):
            return CompiledSearchObjective(instance, self.objective, rng)
        return LexicographicSearchObjective(instance)

    def _search_from(
        self,
        instance: Instance,
        allocation: np.ndarray,
        objective: SearchObjective,
        rng: np.random.Generator,
        deadline: float | None,
    ) -> np.ndarray:
        steps = DEFAULT_BUDGET.compute_steps(instance.n_users) if self.steps is None else self.steps
        return run_annealing(
            instance,
            allocation,
            objective=objective,
            schedule=objective.schedule,
            rng=rng,
            steps=steps,
            deadline=deadline,
        )


def _validate_allocation(instance: Instance, allocation: ArrayLike) -> np.ndarray:
    """Return allocation (n_users,) as an array, or raise InfeasibleAllocation."""
    score(instance, allocation)
    return np.array(allocation, np.int64)
