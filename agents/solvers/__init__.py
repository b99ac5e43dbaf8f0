"""Static EUA without learning: heuristics, a genetic algorithm, annealing and a MILP."""
