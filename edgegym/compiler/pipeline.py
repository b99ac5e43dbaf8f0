"""Numba's nopython pipeline, with the changes of this package."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import CodeType, FunctionType

from numba.core.compiler import CompilerBase, CompileResult, DefaultPassBuilder
from numba.core.compiler_machinery import PassManager, register_pass
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

from edgegym.compiler.arrays import ArrayLowering, NonnegativeIndexLowering
from edgegym.compiler.library import DeferredLibrary
from edgegym.compiler.operators import INDEX_OPERATORS, NUMBER_OPERATORS, get_resolver
from edgegym.gc_utils import disable_gc

# These rewrite only closures, and array comprehensions and expressions, which allocate.
OPTIONAL_PASSES = (InlineClosureLikes, NopythonRewrites)


@register_pass(mutates_CFG=True, analysis_only=False)
class _ArrayLoweringPass(NativeLowering):
    _name = "edgegym_lowering"
    lowering_class = ArrayLowering


@register_pass(mutates_CFG=True, analysis_only=False)
class _NonnegativeIndexLoweringPass(NativeLowering):
    _name = "edgegym_nonnegative_index_lowering"
    lowering_class = NonnegativeIndexLowering


@contextmanager
def _replace_attribute(target: object, name: str, value: object) -> Iterator[None]:
    """Shadow an attribute of target's class, unless an enclosing compilation has done so."""
    if name in vars(target):
        yield
        return
    setattr(target, name, value)
    try:
        yield
    finally:
        delattr(target, name)


class KernelCompiler(CompilerBase):
    """Compiles a kernel or a helper. Numba holds its global compiler lock meanwhile."""

    lowering_pass: type[NativeLowering] = _ArrayLoweringPass

    def define_pipelines(self) -> list[PassManager]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        constants = self.state.func_id.code.co_consts
        has_closures = any(isinstance(constant, CodeType) for constant in constants)
        needs_all_passes = self.state.flags.nrt or has_closures
        passes = []
        for compiler_pass, description in manager.passes:
            if compiler_pass is NativeLowering:
                passes.append((self.lowering_pass, description))
            elif needs_all_passes or compiler_pass not in OPTIONAL_PASSES:
                passes.append((compiler_pass, description))
        manager.passes = passes
        manager.finalize()
        return [manager]

    @disable_gc
    def compile_extra(self, func: FunctionType) -> CompileResult:
        with ExitStack() as stack:
            # The class also applies to the implementations of min, np.empty and so on.
            codegen = self.state.targetctx.codegen()
            stack.enter_context(_replace_attribute(codegen, "_library_class", DeferredLibrary))
            for function in (*INDEX_OPERATORS, *NUMBER_OPERATORS):
                function_type = self.state.typingctx.resolve_value_type(function)
                resolver = get_resolver(function_type)
                stack.enter_context(_replace_attribute(function_type, "get_call_type", resolver))
            return super().compile_extra(func)


class VectorizingCompiler(KernelCompiler):
    """Compiles a helper whose loops are vectorized before it is inlined."""

    def compile_extra(self, func: FunctionType) -> CompileResult:
        library = DeferredLibrary(self.state.targetctx.codegen(), func.__qualname__)
        library.needs_optimization = True
        self.state.library = library
        return super().compile_extra(func)


class NonnegativeIndexCompiler(KernelCompiler):
    """Compiles a helper that never uses a negative index."""

    lowering_pass = _NonnegativeIndexLoweringPass
