import numpy as np

from agents.solvers import genetic
from eua_gym import Scenario, UtilizationObjective


def test_a_copy_inherits_the_fitness_that_an_evaluation_would_give():
    instance = Scenario(n_users=30).sample(0)
    alleles = instance.coverage
    settings = genetic.EvolutionSettings(40, 10, 0.5, 0.05)
    genes = genetic._sample_population(0, settings.population, alleles)
    parents = genetic.Population(genes, np.full(len(genes), genetic.UNKNOWN_FITNESS))
    update_fitness = genetic._bind_fitness(UtilizationObjective(), instance, parents)
    update_fitness(parents)

    children = genetic.Population(np.empty_like(genes), np.empty(len(genes)))
    genetic._breed_generation(0, settings, 0, parents, alleles, children)
    is_inherited = children.fitness != genetic.UNKNOWN_FITNESS
    assert 1 < is_inherited.sum() < len(genes)

    expected = genetic.Population(children.genes, np.full(len(genes), genetic.UNKNOWN_FITNESS))
    update_fitness(expected)
    update_fitness(children)
    np.testing.assert_array_equal(children.fitness, expected.fitness)
