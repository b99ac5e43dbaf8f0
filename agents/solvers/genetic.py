"""The genetic algorithm of the DSAM paper's section V-C."""

from typing import NamedTuple

import numpy as np

from agents.seeds import make_rng_from_data
from agents.solvers.objective_option import ObjectiveSolver
from edgegym.jit import inline, jit
from edgegym.rng import random_int, random_uniform
from edgegym.validation import check_count, check_number
from eua_gym.core import rules
from eua_gym.core.coverage import Coverage
from eua_gym.core.instance import CAPACITY_OFFSET, DEMAND_OFFSET, Instance
from eua_gym.core.objectives import (
    CompiledObjective,
    Objective,
    ObjectiveTerms,
    evaluate_terms,
)

# The counter of each random number that breeding one child draws.
FIRST_PARENT_DRAW = 0
CROSSOVER_DRAW = 1
SECOND_PARENT_DRAW = 2
FIRST_CUT_DRAW = 3
SECOND_CUT_DRAW = 4
MUTATION_DRAW = 5
MUTATED_USER_DRAW = 6
MUTATED_GENE_DRAW = 7
UTILIZATION_SCRATCH_ROWS = 3


class EvolutionSettings(NamedTuple):
    population: int
    generations: int
    initial_crossover_rate: float
    initial_mutation_rate: float


@inline
def _sample_gene(coverage: Coverage, user: int, uniform_sample: float) -> int:
    """Return a random server that covers the user, or CLOUD if none does."""
    first_pair = coverage.indptr[user]
    pair_count = coverage.indptr[user + 1] - first_pair
    if pair_count == 0:
        return rules.CLOUD
    return coverage.server_indices[first_pair + int(uniform_sample * pair_count)]


@inline
def _compute_rate(initial_rate: float, progress: float) -> float:
    """Return a rate that rises linearly from initial_rate to 1."""
    return initial_rate + (1 - initial_rate) * progress


@inline
def _select_parent(cumulative_fitness: np.ndarray, uniform_sample: float) -> int:
    """Return an individual with a probability proportional to its fitness (roulette selection)."""
    return int(np.searchsorted(cumulative_fitness, uniform_sample * cumulative_fitness[-1]))


@inline
def _copy_genes(source: np.ndarray, target: np.ndarray) -> None:
    """Copy between two 1-D arrays. A slice assignment would allocate, in case they overlap."""
    for index in range(len(source)):
        target[index] = source[index]


@inline
def _breed_child(
    child: np.ndarray,
    genes: np.ndarray,
    cumulative_fitness: np.ndarray,
    coverage: Coverage,
    crossover_rate: float,
    mutation_rate: float,
    key: int,
    child_counter: int,
) -> None:
    """Fill child (n_users,) from genes (population, n_users), by two-point crossover."""
    n_users = len(child)
    uniform_sample = random_uniform(key, child_counter, FIRST_PARENT_DRAW)
    _copy_genes(genes[_select_parent(cumulative_fitness, uniform_sample)], child)

    if random_uniform(key, child_counter, CROSSOVER_DRAW) < crossover_rate:
        uniform_sample = random_uniform(key, child_counter, SECOND_PARENT_DRAW)
        second_parent = _select_parent(cumulative_fitness, uniform_sample)
        first_cut = random_int(key, child_counter, FIRST_CUT_DRAW, n_users)
        second_cut = random_int(key, child_counter, SECOND_CUT_DRAW, n_users)
        start = min(first_cut, second_cut)
        end = max(first_cut, second_cut) + 1
        _copy_genes(genes[second_parent, start:end], child[start:end])

    if random_uniform(key, child_counter, MUTATION_DRAW) < mutation_rate:
        user = random_int(key, child_counter, MUTATED_USER_DRAW, n_users)
        uniform_sample = random_uniform(key, child_counter, MUTATED_GENE_DRAW)
        child[user] = _sample_gene(coverage, user, uniform_sample)


@jit
def _compute_fitness(
    genes: np.ndarray, terms: ObjectiveTerms, users: np.ndarray, servers: np.ndarray
) -> np.ndarray:
    """Return the (population,) values of genes (population, n_users), after repair by the rules."""
    demands = users[:, DEMAND_OFFSET:].copy()
    capacities = servers[:, CAPACITY_OFFSET:].copy()
    fitness = np.empty(len(genes))
    for individual in range(len(genes)):
        allocation, load, user_counts = rules.apply_actions(demands, capacities, genes[individual])
        scratch = np.zeros((UTILIZATION_SCRATCH_ROWS, demands.shape[1]))
        utilization = rules.compute_total_utilization(capacities, load, user_counts, scratch)
        fitness[individual] = evaluate_terms(
            terms, users, servers, allocation, utilization, user_counts
        )
    return fitness


@jit
def _evolve_population(
    key: int,
    settings: EvolutionSettings,
    terms: ObjectiveTerms,
    users: np.ndarray,
    servers: np.ndarray,
    coverage: Coverage,
) -> np.ndarray:
    """Return the (n_users,) genes of the last generation's fittest individual."""
    genes = np.empty((settings.population, len(users)), np.int64)
    for individual in range(settings.population):
        for user in range(len(users)):
            uniform_sample = random_uniform(key + 1, individual, user)
            genes[individual, user] = _sample_gene(coverage, user, uniform_sample)
    fitness = _compute_fitness(genes, terms, users, servers)

    children = np.empty_like(genes)
    for generation in range(settings.generations):
        _copy_genes(genes[fitness.argmax()], children[0])  # The fittest survives unchanged.
        fitness -= min(fitness.min(), 0.0)  # Roulette selection requires nonnegative fitness.
        cumulative_fitness = fitness.cumsum()
        progress = generation / settings.generations
        for individual in range(1, settings.population):
            _breed_child(
                children[individual],
                genes,
                cumulative_fitness,
                coverage,
                crossover_rate=_compute_rate(settings.initial_crossover_rate, progress),
                mutation_rate=_compute_rate(settings.initial_mutation_rate, progress),
                key=key,
                child_counter=generation * settings.population + individual,
            )
        genes, children = children, genes
        fitness = _compute_fitness(genes, terms, users, servers)
    return genes[fitness.argmax()]


class GeneticAgent(ObjectiveSolver):
    """A gene is a covering server. Crossover and mutation rates rise linearly to 1.

    Args:
        objective: A LinearObjective. The default is the env's objective, or the paper's R.
        utilization_weight: The weight in R. The default is the env's, or 0.5.
        population: The number of individuals.
        generations: The number of generations.
        crossover: The initial crossover rate.
        mutation: The initial mutation rate.
        seed: Seeds the evolution.
    """

    name = "ga"
    objective: CompiledObjective
    MAX_GENES = 100_000_000

    def __init__(
        self,
        *,
        objective: Objective | None = None,
        utilization_weight: float | None = None,
        population: int = 100,
        generations: int = 2000,
        crossover: float = 0.5,
        mutation: float = 0.05,
        seed: int = 0,
    ) -> None:
        if objective == "lexicographic":
            raise ValueError("ga cannot optimize the lexicographic objective")
        super().__init__(objective, utilization_weight)
        check_count("population", population)
        check_count("generations", generations, 0)
        check_number("crossover", crossover, 0, 1)
        check_number("mutation", mutation, 0, 1)
        check_count("seed", seed, 0)
        self.seed = seed
        self.settings = EvolutionSettings(
            population=population,
            generations=generations,
            initial_crossover_rate=float(crossover),
            initial_mutation_rate=float(mutation),
        )

    def allocate(self, instance: Instance) -> np.ndarray:
        """Return the (n_users,) server of each user; -1 is the cloud.

        Args:
            instance: The users and servers.
        """
        gene_count = self.settings.population * instance.n_users
        check_count("population × users", gene_count, 1, self.MAX_GENES)
        key = int(make_rng_from_data(self.seed, instance.users).integers(2**62))
        terms = self.objective.get_terms(instance)
        genes = _evolve_population(
            key, self.settings, terms, instance.users, instance.servers, instance.coverage
        )
        allocation, _, _ = rules.apply_actions(instance.demands, instance.capacities, genes)
        return allocation
