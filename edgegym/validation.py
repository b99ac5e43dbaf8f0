"""Argument checks whose errors name the argument."""

import math
from collections.abc import Collection
from numbers import Integral, Real

import numpy as np

MAX_VALUE = 1e15


def check_count(name: str, value: object, low: int = 1, high: float = math.inf) -> None:
    """Raise ValueError unless value is an integer in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        expected_range = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise ValueError(f"{name} must be an integer {expected_range}, got {value!r}")


def check_number(name: str, value: object, low: float = 0, high: float = MAX_VALUE) -> None:
    """Raise ValueError unless value is a number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, got {value!r}")


def check_positive(name: str, value: object, high: float = MAX_VALUE) -> None:
    """Raise ValueError unless value is a number in (0, high]."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) <= high:
        raise ValueError(f"{name} must be a number above 0 and at most {high:g}, got {value!r}")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise ValueError unless value is one of choices."""
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def copy_as_floats(name: str, values: object) -> np.ndarray:
    try:
        return np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of numbers: {error}") from None


def validate_table(
    name: str, values: object, columns: tuple[str, ...], max_rows: int
) -> np.ndarray:
    """Return a read-only (rows, len(columns)) float copy. Only x and y may be negative."""
    table = copy_as_floats(name, values)
    if table.ndim != 2 or table.shape[1] != len(columns) or len(table) == 0:
        raise ValueError(
            f"{name} must have shape (rows, {len(columns)}) with at least one row and the columns "
            f"{', '.join(columns)}; got shape {table.shape}"
        )
    if len(table) > max_rows:
        raise ValueError(f"{name} has {len(table):,} rows; the limit is {max_rows:,}")
    lower_bounds = np.array([-MAX_VALUE if column in ("x", "y") else 0 for column in columns])
    is_valid = (table >= lower_bounds) & (table <= MAX_VALUE)
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0]
        raise ValueError(
            f"{name}[{row}] has {columns[column]} = {table[row, column]}; it must be a finite "
            f"number from {lower_bounds[column]:g} to {MAX_VALUE:g}"
        )
    table.flags.writeable = False
    return table


def validate_actions(actions: object, shape: tuple[int, ...], max_action: int) -> np.ndarray:
    """Return the actions as int64 of the given shape, each in [0, max_action]."""
    array = np.asarray(actions)
    if array.shape != shape or array.dtype.kind not in "iu":
        raise ValueError(
            f"actions must be integers of shape {shape}, got {array.dtype} of shape {array.shape}"
        )
    converted = np.ascontiguousarray(array, dtype=np.int64)
    if array.size and converted.view(np.uint64).max() > max_action:  # Negatives wrap around.
        invalid_action = array[(array < 0) | (array > max_action)][0]
        raise ValueError(f"action {invalid_action} is outside the action space, 0 to {max_action}")
    return converted


def validate_vector(name: str, values: object, length: int, low: float = 0) -> np.ndarray:
    """Return a read-only (length,) float copy of values, each in [low, MAX_VALUE]."""
    vector = copy_as_floats(name, values)
    if vector.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},), got {vector.shape}")
    is_valid = (vector >= low) & (vector <= MAX_VALUE)
    if not is_valid.all():
        index = np.flatnonzero(~is_valid)[0]
        raise ValueError(
            f"{name}[{index}] must be a number from {low:g} to {MAX_VALUE:g}, got {vector[index]}"
        )
    vector.flags.writeable = False
    return vector


def reject_options(reason: str, **options: object) -> None:
    """Raise ValueError if an option that would have no effect is not None."""
    if names := [name for name, value in options.items() if value is not None]:
        raise ValueError(f"{', '.join(names)} cannot be used {reason}")
