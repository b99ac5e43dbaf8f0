"""The genetic algorithm of the DSAM paper's section V-C."""

from typing import Any

import numpy as np

from agents.seeds import make_rng_from_data
from edgegym.jit import inline, jit
from edgegym.rng import random_int, random_uniform
from edgegym.validation import check_count, check_number
from eua_gym.core import rules
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import ObjectiveTerms, evaluate_terms, resolve_compiled_objective


@inline
def _sample_gene(
    indptr: np.ndarray, server_indices: np.ndarray, user: int, uniform_sample: float
) -> int:
    count = indptr[user + 1] - indptr[user]
    return server_indices[indptr[user] + int(uniform_sample * count)] if count else rules.CLOUD


@jit
def _evolve_population(
    key: int,
    size: int,
    generations: int,
    crossover: float,
    mutation: float,
    terms: ObjectiveTerms,
    users: np.ndarray,
    servers: np.ndarray,
    indptr: np.ndarray,
    server_indices: np.ndarray,
) -> np.ndarray:
    n_users, demands, capacities = len(users), users[:, 2:].copy(), servers[:, 3:].copy()
    genes = np.empty((size, n_users), np.int64)
    children, fitness = np.empty_like(genes), np.empty(size)
    for individual in range(size):
        for user in range(n_users):
            genes[individual, user] = _sample_gene(
                indptr, server_indices, user, random_uniform(key + 1, individual, user)
            )

    for generation in range(generations + 1):
        for individual in range(size):
            allocation, load, counts = rules.apply_actions(demands, capacities, genes[individual])
            totals = np.zeros((3, demands.shape[1]))
            utilization = rules.compute_total_utilization(capacities, load, counts, totals)
            fitness[individual] = evaluate_terms(
                terms, users, servers, allocation, utilization, counts
            )
        elite = fitness.argmax()
        if generation == generations:
            break
        fitness -= min(fitness.min(), 0.0)  # Roulette selection requires nonnegative fitness.
        cumulative_fitness, progress = fitness.cumsum(), generation / generations
        for individual in range(size):
            child_counter = generation * size + individual
            parent = (
                np.searchsorted(
                    cumulative_fitness,
                    random_uniform(key, child_counter, 0) * cumulative_fitness[-1],
                )
                if individual
                else elite
            )
            for user in range(n_users):
                children[individual, user] = genes[parent, user]
            if (
                individual
                and random_uniform(key, child_counter, 1) < crossover + (1 - crossover) * progress
            ):
                second_parent = np.searchsorted(
                    cumulative_fitness,
                    random_uniform(key, child_counter, 2) * cumulative_fitness[-1],
                )
                one, other = (
                    random_int(key, child_counter, 3, n_users),
                    random_int(key, child_counter, 4, n_users),
                )
                for user in range(min(one, other), max(one, other) + 1):
                    children[individual, user] = genes[second_parent, user]
            if (
                individual
                and random_uniform(key, child_counter, 5) < mutation + (1 - mutation) * progress
            ):
                user = random_int(key, child_counter, 6, n_users)
                children[individual, user] = _sample_gene(
                    indptr, server_indices, user, random_uniform(key, child_counter, 7)
                )
        genes, children = children, genes
    return rules.apply_actions(demands, capacities, genes[elite])[0]


class GeneticAgent:
    """A gene is a covering server. Crossover and mutation rates rise linearly to 1.

    Args:
        objective: A LinearObjective. The default is the paper's R.
        utilization_weight: The weight in R. The default is 0.5.
        population: The number of individuals.
        generations: The number of generations.
        crossover: The initial crossover rate.
        mutation: The initial mutation rate.
        seed: Seeds the evolution.
    """

    MAX_GENES = 100_000_000

    def __init__(
        self,
        *,
        objective: Any = None,
        utilization_weight: float | None = None,
        population: int = 100,
        generations: int = 2000,
        crossover: float = 0.5,
        mutation: float = 0.05,
        seed: int = 0,
    ) -> None:
        self.objective = resolve_compiled_objective("ga", objective, utilization_weight)
        check_count("population", population)
        check_count("generations", generations, 0)
        check_number("crossover", crossover, 0, 1)
        check_number("mutation", mutation, 0, 1)
        check_count("seed", seed, 0)
        self.seed, self.population = seed, population
        self.settings = (generations, float(crossover), float(mutation))

    def allocate(self, instance: Instance) -> np.ndarray:
        """Return the (n_users,) server of each user; -1 is the cloud.

        Args:
            instance: The users and servers.
        """
        check_count("population × users", self.population * instance.n_users, 1, self.MAX_GENES)
        key = int(make_rng_from_data(self.seed, instance.users).integers(2**62))
        problem: tuple[Any, ...] = (
            self.objective.get_terms(instance),
            instance.users,
            instance.servers,
            *instance.coverage,
        )
        return _evolve_population(key, self.population, *self.settings, *problem)
