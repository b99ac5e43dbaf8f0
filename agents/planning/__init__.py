"""The local search and the bounds behind `edgegym allocate`: users served, moves and rent."""
