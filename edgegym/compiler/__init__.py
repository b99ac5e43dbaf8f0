"""Changes to Numba's CPU compiler that shorten compilation. edgegym.jit applies them."""
