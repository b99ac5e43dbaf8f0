"""A graph neural network policy on the coverage graph, for any city and any units."""
