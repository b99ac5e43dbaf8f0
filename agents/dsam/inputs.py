"""The scaling of DSAM's inputs, shared by the model, its kernel and its SB3 policy."""

from typing import Any

import numba
from numba.extending import overload_method

from edgegym.jit import inline

N_RESOURCES = 4
N_USER_FEATURES = 6  # x, y and the demands
N_SERVER_FEATURES = 8  # x, y, radius, the residual capacities and the active flag
RESIDUAL_OFFSET, ACTIVE_FEATURE = 3, 7
MAX_FEATURE = 1e6  # Keeps float32 arithmetic finite in any units.
# Rows of the folded decoder's stacked weights.
SERVER_WEIGHT_OFFSET, BIAS_ROW, OUTPUT_ROW = 8, 16, 17


@overload_method(numba.types.Float, "clip", strict=False)  # type: ignore[call-arg]
def _clip_scalar(value: Any, low: Any, high: Any) -> Any:
    """Give Numba's scalars the method that NumPy's have, for scale_features."""
    return lambda value, low, high: min(max(value, low), high)


@inline
def scale_features(values: Any, units: Any) -> Any:
    """Divide values by units and clip them. Both are scalars, arrays or tensors."""
    return (values / units).clip(-MAX_FEATURE, MAX_FEATURE)
