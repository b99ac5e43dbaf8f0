"""Imports user code by name, and reports its errors."""

import importlib
import inspect
import math
import os
import re
import sys
import traceback
from collections.abc import Sequence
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


def check_signature(name: str, function: object, parameters: Sequence[str], hint: str = "") -> None:
    """Raise ValueError unless function takes an argument for each of parameters.

    name is the option that holds function, and hint is appended to the message.
    """
    expected = f"{name} must be a function of ({', '.join(parameters)})"
    if not callable(function):
        raise ValueError(f"{expected}, got {function!r:.80}")
    try:
        # A decorator may supply some arguments of the function that it wraps.
        signature = inspect.signature(function, follow_wrapped=False)
    except TypeError, ValueError:  # It has no signature.
        return
    try:
        signature.bind(*parameters)
    except TypeError as error:
        raise ValueError(
            f"{expected}, but calling {get_callable_name(function)} so fails: {error}{hint}"
        ) from None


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
        raise ValueError(f"cannot load {path}: {error}") from error
    return value


def is_raised_in_user_code(error: BaseException) -> bool:
    """Return whether error or its cause may come from user code, so that its traceback matters."""
    frames = traceback.walk_tb(error.__traceback__)
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames}
    if packages & _user_packages:
        return True
    cause = error.__cause__
    if "Traceback" in type(cause).__name__:  # joblib attaches a worker's traceback as text.
        return not isinstance(error, UserCodeError)
    return cause is not None and is_raised_in_user_code(cause)
