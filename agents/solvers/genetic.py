"""The genetic algorithm of the DSAM paper's section V-C."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from agents.seeds import make_rng_from_data
from agents.solvers.objective_option import ObjectiveSolver
from edgegym.jit import inline, jit, jit_without_allocation, specialize_kernel
from edgegym.progress import show_progress
from edgegym.rng import random_int, random_uniform
from edgegym.struct_pointers import point_to_struct
from edgegym.structs import Array
from edgegym.validation import check_count, check_number
from eua_gym.core import rules
from eua_gym.core.coverage import Coverage
from eua_gym.core.instance import Instance
from eua_gym.core.objectives import (
    CompiledObjective,
    Objective,
    ObjectiveTerms,
    call_scalar_function,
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
UNKNOWN_FITNESS = -np.inf


class Population(NamedTuple):
    genes: np.ndarray  # (population, n_users)
    fitness: np.ndarray  # (population,)


class _Workspace(NamedTuple):
    """What one fitness evaluation reads and overwrites. Its pointer makes R a constant."""

    demands: Annotated[Array, "float64[users, R]"]
    capacities: Annotated[Array, "float64[servers, R]"]
    allocation: Annotated[Array, "int64[users]"]
    load: Annotated[Array, "float64[servers, R]"]
    user_counts: Annotated[Array, "int64[servers]"]
    totals: Annotated[Array, "float64[rows, R]"]


class EvolutionSettings(NamedTuple):
    population: int
    generations: int
    initial_crossover_rate: float
    initial_mutation_rate: float


@inline
def _sample_gene(alleles: Coverage, user: int, uniform_sample: float) -> int:
    """Return a random one of the user's alleles, or CLOUD if it has none."""
    first_pair = alleles.indptr[user]
    pair_count = alleles.indptr[user + 1] - first_pair
    if pair_count == 0:
        return rules.CLOUD
    return alleles.server_indices[first_pair + int(uniform_sample * pair_count)]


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
    alleles: Coverage,
    crossover_rate: float,
    mutation_rate: float,
    key: int,
    child_counter: int,
) -> int:
    """Fill child (n_users,) from genes (population, n_users), by two-point crossover.

    Return the first parent.
    """
    n_users = len(child)
    uniform_sample = random_uniform(key, child_counter, FIRST_PARENT_DRAW)
    first_parent = _select_parent(cumulative_fitness, uniform_sample)
    _copy_genes(genes[first_parent], child)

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
        child[user] = _sample_gene(alleles, user, uniform_sample)
    return first_parent


@inline
def _are_genes_equal(first: np.ndarray, second: np.ndarray) -> bool:
    """Compare two (n_users,) arrays. Without an early exit, the loop uses SIMD instructions."""
    different_bits = 0
    for user in range(len(first)):
        different_bits |= first[user] ^ second[user]
    return different_bits == 0


@jit_without_allocation
def _update_fitness(
    terms: ObjectiveTerms,
    users: np.ndarray,
    servers: np.ndarray,
    workspace: _Workspace,
    population: Population,
) -> None:
    """Write each fitness that is UNKNOWN_FITNESS: the genes' value after repair by the rules."""
    genes, fitness = population
    capacities = workspace.capacities
    allocation = workspace.allocation
    load = workspace.load
    user_counts = workspace.user_counts
    for individual in range(len(genes)):
        if fitness[individual] != UNKNOWN_FITNESS:
            continue
        load.fill(0)
        user_counts.fill(0)
        workspace.totals.fill(0)
        rules.write_allocation(
            workspace.demands, capacities, genes[individual], allocation, load, user_counts
        )
        utilization = rules.compute_total_utilization(
            capacities, load, user_counts, workspace.totals
        )
        fitness[individual] = evaluate_terms(
            terms, users, servers, allocation, utilization, user_counts
        )


def _call_fitness_function(function: Objective, instance: Instance, population: Population) -> None:
    """Write every fitness as the value of a plain function, less its minimum.

    Roulette selection would otherwise depend on the function's constant term.
    """
    demands = instance.demands
    capacities = instance.capacities
    allocations = (rules.apply_actions(demands, capacities, row)[0] for row in population.genes)
    values = np.array([call_scalar_function(function, instance, row) for row in allocations])
    population.fitness[:] = values - values.min()


@jit
def _sample_population(key: int, population: int, alleles: Coverage) -> np.ndarray:
    """Return random genes (population, n_users)."""
    genes = np.empty((population, len(alleles.indptr) - 1), np.int64)
    for individual in range(population):
        for user in range(genes.shape[1]):
            uniform_sample = random_uniform(key + 1, individual, user)
            genes[individual, user] = _sample_gene(alleles, user, uniform_sample)
    return genes


@jit
def _breed_generation(
    key: int,
    settings: EvolutionSettings,
    generation: int,
    parents: Population,
    alleles: Coverage,
    children: Population,
) -> None:
    """Fill children. One that equals its parent inherits the fitness; the others' is unknown."""
    genes, fitness = parents
    fittest = fitness.argmax()  # It survives unchanged.
    _copy_genes(genes[fittest], children.genes[0])
    children.fitness[0] = fitness[fittest]
    # Roulette selection requires nonnegative fitness.
    cumulative_fitness = (fitness - min(fitness.min(), 0.0)).cumsum()
    progress = generation / settings.generations
    for individual in range(1, settings.population):
        child = children.genes[individual]
        parent = _breed_child(
            child,
            genes,
            cumulative_fitness,
            alleles,
            crossover_rate=_compute_rate(settings.initial_crossover_rate, progress),
            mutation_rate=_compute_rate(settings.initial_mutation_rate, progress),
            key=key,
            child_counter=generation * settings.population + individual,
        )
        is_copy = _are_genes_equal(child, genes[parent])
        children.fitness[individual] = fitness[parent] if is_copy else UNKNOWN_FITNESS


def _bind_fitness(
    objective: Objective, instance: Instance, population: Population
) -> Callable[[Population], None]:
    """Return a function that completes the fitness of a population such as this one."""
    if not isinstance(objective, CompiledObjective):
        return partial(_call_fitness_function, objective, instance)
    workspace = _Workspace(
        demands=instance.demands,
        capacities=instance.capacities,
        allocation=np.empty(instance.n_users, np.int64),
        load=np.empty((instance.n_servers, instance.n_resources)),
        user_counts=np.empty(instance.n_servers, np.int64),
        totals=np.empty((rules.N_TOTAL_ROWS, instance.n_resources)),
    )
    arguments = (
        objective.get_terms(instance),
        instance.users,
        instance.servers,
        point_to_struct(workspace),
    )
    return partial(specialize_kernel(_update_fitness, *arguments, population), *arguments)


def _evolve_population(
    key: int, settings: EvolutionSettings, objective: Objective, instance: Instance
) -> np.ndarray:
    """Return the (n_users,) genes of the last generation's fittest individual."""
    alleles = instance.coverage  # The possible values of each user's gene.
    if not isinstance(objective, CompiledObjective):
        alleles = _add_cloud_alleles(alleles)
    genes = _sample_population(key, settings.population, alleles)
    parents = Population(genes, np.full(len(genes), UNKNOWN_FITNESS))
    children = Population(np.empty_like(genes), np.empty(len(genes)))
    update_fitness = _bind_fitness(objective, instance, parents)
    update_fitness(parents)
    breed_generation = specialize_kernel(
        _breed_generation, key, settings, 0, parents, alleles, children
    )
    with show_progress("ga") as report_progress:
        for generation in range(settings.generations):
            breed_generation(key, settings, generation, parents, alleles, children)
            parents, children = children, parents
            update_fitness(parents)
            report_progress(generation / settings.generations)
    return parents.genes[parents.fitness.argmax()]


def _add_cloud_alleles(coverage: Coverage) -> Coverage:
    """Return a copy of coverage that lists CLOUD before each user's servers."""
    indptr = coverage.indptr + np.arange(len(coverage.indptr))
    return Coverage(indptr, np.insert(coverage.server_indices, coverage.indptr[:-1], rules.CLOUD))


class GeneticAgent(ObjectiveSolver):
    """A gene is a covering server. Crossover and mutation rates rise linearly to 1.

    Args:
        objective: A LinearObjective, or any function (instance, allocation) -> float, under which
            a gene may also be the cloud. The default is the env's objective, or the paper's R.
        utilization_weight: The weight in R. The default is the env's, or 0.5.
        population: The number of individuals.
        generations: The number of generations.
        crossover: The initial crossover rate.
        mutation: The initial mutation rate.
        seed: Seeds the evolution.
    """

    name = "ga"
    accepts_functions = True
    accepts_lexicographic = False
    objective: Objective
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
        genes = _evolve_population(key, self.settings, self.objective, instance)
        allocation, _, _ = rules.apply_actions(instance.demands, instance.capacities, genes)
        return allocation
