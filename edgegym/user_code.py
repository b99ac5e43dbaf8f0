"""Imports user code by name, and reports its errors."""

import importlib
import math
import os
import re
import sys
import traceback
from numbers import Real
from typing import Any

_OWN_PACKAGES = ("agents", "eua_gym", "station_gym")
_DOTTED_NAME = r"[^\W\d][\w.]*"
_IMPORT_PATH = re.compile(f"{_DOTTED_NAME}:{_DOTTED_NAME}")

# The other top-level packages that import_object has been asked for.
_user_packages: set[str] = set()


class UserCodeError(ValueError):
    """A user's generator, objective, metric or policy returned an invalid value."""


def get_callable_name(function: object) -> str:
    """Return "module:qualified_name" of a function, a class, or an instance's class."""
    function = getattr(function, "func", function)  # functools.partial
    if hasattr(function, "__qualname__"):
        return f"{function.__module__}:{function.__qualname__}"
    return f"{type(function).__module__}:{type(function).__qualname__}"


def convert_finite_number(value: object) -> float | None:
    """Return a user function's result as a float, or None unless it is one finite number."""
    is_array_scalar = getattr(value, "shape", None) == ()  # From NumPy, torch or a similar library.
    scalar = value.item() if is_array_scalar else value  # type: ignore[attr-defined]
    return float(scalar) if isinstance(scalar, Real) and math.isfinite(scalar) else None


def is_import_path(value: object) -> bool:
    """Return whether value is a string of the form "module:object"."""
    return isinstance(value, str) and bool(_IMPORT_PATH.fullmatch(value))


def import_object(path: str) -> Any:
    """Import "module:object". The working directory is searched last."""
    module, _, attributes = path.partition(":")
    package = module.partition(".")[0]
    if package not in _OWN_PACKAGES:
        _user_packages.add(package)
        if os.getcwd() not in sys.path:  # A console script does not add it.
            sys.path.append(os.getcwd())
    try:
        value = importlib.import_module(module)
        for attribute in attributes.split("."):
            value = getattr(value, attribute)
    except (ModuleNotFoundError, AttributeError) as error:
        error_type = UserCodeError if is_user_code_error(error) else ValueError
        raise error_type(f"cannot load {path}: {error}") from error
    return value


def is_user_code_error(error: BaseException) -> bool:
    """Return whether error concerns user code, so that its traceback must be shown."""
    frames = traceback.walk_tb(error.__traceback__)
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames}
    # joblib attaches a worker's traceback as text.
    is_from_worker = "Traceback" in type(error.__cause__).__name__
    return isinstance(error, UserCodeError) or is_from_worker or bool(packages & _user_packages)
