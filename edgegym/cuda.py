"""Compiles allocation-free Numba kernels for CUDA. It requires the `cuda` extra."""

import functools
import types
from enum import EnumType
from typing import Any

import numpy as np
from numba_cuda_mlir import cuda

from edgegym import jit


def _get_thread_index() -> int:
    return cuda.grid(1)  # type: ignore[attr-defined]


def _get_thread_count() -> int:
    return cuda.gridsize(1)  # type: ignore[attr-defined]


def _skip_prefetch(array: np.ndarray, index: int) -> None:
    pass


_REPLACEMENTS: dict[jit.Kernel, jit.Kernel] = {
    jit.get_thread_index: _get_thread_index,
    jit.get_thread_count: _get_thread_count,
    jit.prefetch: _skip_prefetch,
}


def _convert_globals(namespace: dict[str, Any], names: set[str]) -> dict[str, Any]:
    """Copy namespace, with a CUDA device function in place of each helper among names."""
    converted = dict(namespace)
    for name in names & namespace.keys():
        value = namespace[name]
        if isinstance(value, types.FunctionType) and hasattr(value, "is_kernel_helper"):
            converted[name] = _compile_helper(value)
        elif isinstance(value, EnumType):  # The CUDA compiler cannot index with an IntEnum.
            converted[name] = types.ModuleType(name)
            for member_name in value.__members__:
                setattr(converted[name], member_name, getattr(value, member_name).value)
        elif isinstance(value, types.ModuleType) and (
            value.__name__.partition(".")[0] in jit.PROJECT_PACKAGES
        ):
            converted[name] = types.ModuleType(value.__name__)
            vars(converted[name]).update(_convert_globals(vars(value), names - {name}))
    return converted


def convert_function(function: jit.Kernel) -> jit.Kernel:
    """Return a copy of a Python function that calls the CUDA builds of its helpers."""
    namespace = _convert_globals(function.__globals__, set(function.__code__.co_names))
    return types.FunctionType(function.__code__, namespace)


@functools.cache
def _compile_helper(helper: jit.Kernel) -> jit.Kernel:
    return cuda.jit(convert_function(_REPLACEMENTS.get(helper, helper)), device=True)


@functools.cache
def compile_kernel(kernel: jit.Kernel) -> Any:
    """Return the CUDA build of a kernel that loops from get_thread_index by get_thread_count."""
    return cuda.jit(convert_function(kernel.py_func))  # type: ignore[attr-defined]
