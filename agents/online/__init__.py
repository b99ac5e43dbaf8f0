"""Online EUA: heuristics, offline references, and the training of the shipped policy."""
