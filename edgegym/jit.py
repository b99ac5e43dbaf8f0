"""Numba decorators, with a disk cache that is keyed on every module that a kernel depends on."""

import ast
import functools
import hashlib
import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.registry import CPUDispatcher
from numba.core.typing import Signature
from numba.core.typing.templates import infer_global
from numba.extending import intrinsic

from edgegym.compiler.pipeline import KernelCompiler, NonnegativeIndexCompiler, VectorizingCompiler

PROJECT_PACKAGES = ("edgegym", "eua_gym", "station_gym", "agents")
type Kernel = Callable[..., Any]  # A function that one of the jit decorators has compiled.


def _iterate_imports(node: ast.AST, package: str) -> Iterator[str]:
    """Yield every name that a module-scope import statement may load as a module."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield module
        yield from (f"{module}.{alias.name}" for alias in node.names)
    elif not isinstance(node, ast.FunctionDef | ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _iterate_imports(child, package)


@functools.cache
def _read_module(name: str) -> tuple[bytes, tuple[str, ...]]:
    """Return a module's source and imports, without importing it. Both are empty for no module."""
    root, *parts = name.split(".")
    root_module = sys.modules.get(root)
    directories = getattr(root_module, "__path__", None)
    if directories is None:
        file = None if parts else getattr(root_module, "__file__", None)
        candidates = [Path(file)] if file else []
    else:
        stems = [Path(directory, *parts) for directory in directories]
        candidates = [
            path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py"))
        ]
    for path in filter(Path.is_file, candidates):
        source = path.read_bytes()
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        return source, tuple(_iterate_imports(ast.parse(source), package))
    return b"", ()


@functools.cache
def compute_source_digest(module_name: str) -> str:
    """Hash a module's source and that of the project modules that it imports, transitively."""
    packages = {*PROJECT_PACKAGES, module_name.partition(".")[0]}
    sources: dict[str, bytes] = {}
    pending = [module_name]
    while pending:
        name = pending.pop()
        if name not in sources and name.partition(".")[0] in packages:
            sources[name], imports = _read_module(name)
            pending += imports
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()


class _ImportAwareCache(FunctionCache):
    """Numba's own key covers only the kernel's file, so it misses a change in a callee's file."""

    def __init__(self, function: FunctionType) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = compute_source_digest(function.__module__)

    def load_overload(
        self, signature: Signature, target_context: BaseContext
    ) -> CompileResult | None:
        try:
            return super().load_overload(signature, target_context)
        except Exception:  # Unpickling a corrupt file can raise any type. Reset and recompile.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Signature, compiled: CompileResult) -> None:
        try:
            super().save_overload(signature, compiled)
        except Exception:  # The disk is full, or the index is corrupt and read-only.
            self.disable()


def _generalize_type(argument_type: numba.types.Type) -> numba.types.Type:
    """Return int64 for int32, as arithmetic does, and the plain type for a constant's literal."""
    if argument_type == numba.int32:
        return numba.int64
    return numba.types.unliteral(argument_type)


class _Dispatcher(CPUDispatcher):
    """Compiles a function once per signature. register_jitable does so for each caller's flags."""

    def get_call_template(  # type: ignore[override]
        self, args: Sequence[numba.types.Type], kws: Mapping[str, numba.types.Type]
    ) -> tuple[object, ...]:
        """Generalize the types, so that a constant or an int32 causes no further compilation."""
        positional_types = tuple(map(_generalize_type, args))
        keyword_types = {name: _generalize_type(value) for name, value in dict(kws).items()}
        return super().get_call_template(positional_types, keyword_types)


def _make_kernel_decorator[F: Callable[..., Any]](**options: bool) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        common_options = {
            "nopython": True,
            "nogil": True,
            "error_model": "numpy",
            "no_cfunc_wrapper": True,
        }
        dispatcher: Any = _Dispatcher(
            function, targetoptions=common_options | options, pipeline_class=KernelCompiler
        )
        with suppress(RuntimeError):  # No cache directory is writable.
            dispatcher._cache = _ImportAwareCache(function)  # type: ignore[arg-type]
        return dispatcher

    return decorate


def _make_helper_decorator[F: Callable[..., Any]](
    fastmath: bool | set[str], compiler: type[KernelCompiler]
) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        options = {
            "nopython": True,
            "fastmath": fastmath,
            "error_model": "numpy",
            "forceinline": True,
            "no_cpython_wrapper": True,
            "no_cfunc_wrapper": True,
            "_nrt": False,
        }
        dispatcher = _Dispatcher(function, targetoptions=options, pipeline_class=compiler)
        infer_global(function, numba.types.Dispatcher(dispatcher))
        vars(function)["is_kernel_helper"] = True
        vars(function)["dispatcher"] = dispatcher  # Numba's type holds only a weak reference.
        return function

    return decorate


# fastmath is always set, because a callee would otherwise inherit it from its first caller.
jit = _make_kernel_decorator(fastmath=False)
# _nrt=False forbids allocation and removes the atomic reference counting of array arguments,
# which can cost ten times a small function's own work.
jit_without_allocation = _make_kernel_decorator(fastmath=False, _nrt=False)
# An allocation-free helper of kernels. A call from Python runs it uncompiled.
inline = _make_helper_decorator(fastmath=False, compiler=KernelCompiler)
# The same, vectorized before it is inlined. Otherwise a loop of constant length is unrolled.
inline_vectorized = _make_helper_decorator(fastmath=False, compiler=VectorizingCompiler)
# The same for a helper whose indices are never negative. It omits the test at each array access.
inline_nonnegative = _make_helper_decorator(fastmath=False, compiler=NonnegativeIndexCompiler)
# The same for network arithmetic: sums may be reordered, so that loops use SIMD instructions.
simd = _make_helper_decorator(
    fastmath={"reassoc", "contract", "nsz", "arcp", "nnan"}, compiler=VectorizingCompiler
)


def specialize_kernel(kernel: Kernel, *arguments: object) -> Kernel:
    """Return the kernel compiled for the types of arguments. Later calls must use the same types.

    The result skips Numba's type dispatch, which takes longer than a small kernel.
    """
    return kernel.compile(tuple(map(numba.typeof, arguments)))  # type: ignore[attr-defined]


@inline_nonnegative
def read_index(indices: np.ndarray, entry: int) -> int:
    """Return the int32 indices[entry] as int64. entry must not be negative."""
    return np.int64(indices[entry])  # type: ignore[return-value]


@inline
def get_thread_index() -> int:
    """Return 0. The CUDA build of a kernel replaces this with the index in the grid."""
    return 0


@inline
def get_thread_count() -> int:
    """Return 1. The CUDA build of a kernel replaces this with the size of the grid."""
    return 1


@intrinsic
def _emit_prefetch(
    typing_context: object, array_type: numba.types.Array
) -> tuple[Signature, Callable[..., None]]:
    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: list[ir.Value]
    ) -> None:
        pointer_type = ir.IntType(8).as_pointer()
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer_type, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer_type], function_type)
        data = context.make_array(array_type)(context, builder, arguments[0]).data
        # A read of data, into all cache levels.
        builder.call(function, [builder.bitcast(data, pointer_type), int32(0), int32(3), int32(1)])

    return numba.void(array_type), generate_code


@inline
def prefetch(array: np.ndarray, index: int) -> None:
    """Start loading array[index] into the CPU's cache. The CUDA build does nothing."""
    _emit_prefetch(array[index:])  # type: ignore[call-arg]
