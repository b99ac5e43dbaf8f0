"""Imports user code by name, and reports its errors."""

import importlib
import os
import re
import sys
import traceback
from typing import Any

_imported_packages: set[str] = set()


class UserCodeError(ValueError):
    """A user's generator, objective, metric or policy returned an invalid value."""


def get_callable_name(function: Any) -> str:
    """Return "module:qualified_name" of a function, a class, or an instance's class."""
    function = getattr(function, "func", function)  # functools.partial
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"


def is_import_path(value: Any) -> bool:
    """Return whether value is a string of the form "module:object"."""
    return isinstance(value, str) and bool(re.fullmatch(r"[^\W\d][\w.]*:[^\W\d][\w.]*", value))


def import_object(path: str) -> Any:
    """Import "module:object". The working directory is searched last."""
    module, _, attributes = path.partition(":")
    if (package := module.partition(".")[0]) not in ("agents", "eua_gym", "station_gym"):
        _imported_packages.add(package)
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
    from_worker = "Traceback" in type(error.__cause__).__name__
    return isinstance(error, UserCodeError) or from_worker or bool(packages & _imported_packages)
