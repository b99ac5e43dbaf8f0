"""Content digests that decide whether saved work can be reused.

They cover data, and never code: no hash of a function can see all that it reads. Callers compare
what a function returns on fixed inputs instead.
"""

import hashlib
import os
import types
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np

_SCALAR_TYPES = (bool, int, float, str, bytes, types.NoneType, np.generic, os.PathLike)
KEPT_MANTISSA_BITS = 32


def compute_fingerprint(value: object) -> str:
    """Hash a value by content: arrays, the files that strings name, and objects' attributes."""
    return _hash_parts(_iterate_parts(value, set(), is_rounded=False))


def compute_rounded_fingerprint(value: object) -> str:
    """Hash computed results, without the last bits of float arrays, which differ by processor."""
    return _hash_parts(_iterate_parts(value, set(), is_rounded=True))


def _hash_parts(parts: Iterator[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.hexdigest()[:32]


def _round_mantissas(array: np.ndarray) -> np.ndarray:
    mantissas, exponents = np.frexp(array)
    return np.ldexp(np.rint(mantissas * 2.0**KEPT_MANTISSA_BITS), exponents - KEPT_MANTISSA_BITS)


def _iterate_parts(value: object, ancestor_ids: set[int], is_rounded: bool) -> Iterator[bytes]:
    if isinstance(value, str | os.PathLike) and os.path.isfile(value):
        yield hashlib.sha256(Path(value).read_bytes()).digest()
    elif isinstance(value, _SCALAR_TYPES):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield f"{value.dtype}{value.shape}".encode()
        yield (_round_mantissas(value) if is_rounded and value.dtype == float else value).tobytes()
    elif id(value) in ancestor_ids:
        yield b"cycle"
    else:
        yield type(value).__qualname__.encode()
        for child in _list_children(value):
            yield from _iterate_parts(child, ancestor_ids | {id(value)}, is_rounded)


def _list_children(value: object) -> list[object]:
    if isinstance(value, Mapping):
        return [(key, value[key]) for key in sorted(value, key=str)]
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, np.ndarray):
        return list(value.ravel())
    if is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in fields(value)]
    if callable(value) or isinstance(value, types.ModuleType):
        return []
    if hasattr(value, "__array__"):  # A tensor or a data frame.
        return [np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)]
    try:
        reduced = value.__reduce_ex__(4)  # What pickling stores.
    except TypeError:  # A lock or an open file.
        return []
    return [reduced] if isinstance(reduced, str) else list(reduced[1:3])
