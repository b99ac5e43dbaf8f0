"""The layout and scaling of DSAM's inputs, shared by the model, its kernels and its SB3 policy."""

from collections.abc import Callable

import numba
import numpy as np
from numba.extending import overload_method
from torch import Tensor

from edgegym.jit import inline

N_RESOURCES = 4
N_USER_FEATURES = 6  # x, y and the demands
N_SERVER_FEATURES = 8  # x, y, radius, the residual capacities and the active flag
RESIDUAL_OFFSET = 3
ACTIVE_FEATURE = 7
RESIDUAL_FEATURES = slice(RESIDUAL_OFFSET, ACTIVE_FEATURE)
MAX_FEATURE = 1e6  # Keeps float32 arithmetic finite in any units.

# Rows of the folded decoder's stacked weights. The context weights come first.
SERVER_WEIGHT_OFFSET = 8
BIAS_ROW = 16
OUTPUT_ROW = 17


@overload_method(numba.types.Float, "clip", strict=False)  # type: ignore[call-arg]
def _clip_scalar(value: object, low: object, high: object) -> Callable[..., float]:
    """Give Numba's scalars the method that NumPy's have, for scale_features."""
    return lambda value, low, high: min(max(value, low), high)


@inline
def scale_features[Values: (float, np.ndarray, Tensor)](values: Values, units: Values) -> Values:
    """Divide values by units and clip them. Only a kernel can pass floats."""
    return (values / units).clip(-MAX_FEATURE, MAX_FEATURE)  # type: ignore[attr-defined]
