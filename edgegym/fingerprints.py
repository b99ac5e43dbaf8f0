"""Content digests that decide whether saved work can be reused."""

import hashlib
import inspect
import os
import types
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

_CONSTANT_TYPES = (bool, int, float, str, bytes, types.NoneType, np.generic)
_DATA_TYPES = (*_CONSTANT_TYPES, tuple, list, dict, np.ndarray, os.PathLike)


def compute_fingerprint(value: Any) -> str:
    """Hash a value by content: arrays, the files that strings name, code and objects."""
    digest = hashlib.sha256()
    for part in _iterate_parts(value, {}):
        digest.update(len(part).to_bytes(8) + part)
    return digest.hexdigest()[:32]


def _is_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike) and os.path.isfile(value)


def _iterate_parts(value: Any, visited: dict[int, Any]) -> Iterator[bytes]:
    if _is_file(value):
        yield hashlib.sha256(Path(value).read_bytes()).digest()
    elif isinstance(value, (*_CONSTANT_TYPES, os.PathLike)):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield from (f"{value.dtype}{value.shape}".encode(), value.tobytes())
    elif isinstance(value, types.ModuleType):
        yield value.__name__.encode()
    elif id(value) in visited:  # A cycle.
        yield b"cycle"
    else:
        visited[id(value)] = value
        yield type(value).__qualname__.encode()
        for child in _list_children(value):
            yield from _iterate_parts(child, visited)
        del visited[id(value)]


def _list_children(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.FunctionType):
        variables = inspect.getclosurevars(value)
        dependencies = {
            name: item
            for name, item in variables.globals.items()
            if isinstance(item, _DATA_TYPES) or getattr(item, "__module__", "") == value.__module__
        }
        defaults = (value.__defaults__, value.__kwdefaults__)
        return [value.__code__, defaults, variables.nonlocals, dependencies]
    if isinstance(value, type):
        if value.__module__.partition(".")[0] in ("eua_gym", "station_gym", "agents", "torch"):
            return [value.__qualname__]  # An upgrade of a library must not prevent resuming.
        methods = [item for item in vars(value).values() if isinstance(item, types.FunctionType)]
        return [value.__qualname__, *(method.__code__ for method in methods)]
    if hasattr(value, "detach"):  # A tensor.
        return [value.detach().cpu().double().numpy()]
    reduced = value.__reduce_ex__(4)  # What pickling stores. It raises TypeError if unsupported.
    return [reduced] if isinstance(reduced, str) else [type(value), *reduced[1:3]]
