"""Defers the linking, optimization and machine code of a helper to the kernels that inline it.

Numba does all three for every function, and again within each caller up to the kernel.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import binding as llvm
from llvmlite import ir
from numba.core.codegen import CPUCodeLibrary, JITCodeLibrary, JITCPUCodegen

ENVIRONMENT_PREFIX = "_ZN08NumbaEnv"
REFERENCE_COUNT_FUNCTIONS = {"NRT_incref", "NRT_decref"}
# The basic blocks that LLVM searches for an earlier access to a load's address. No store ends the
# search for a StructPointer's field, so the default doubles the optimization time of a step.
SEARCH_BLOCK_LIMIT = 20
DEFAULT_SEARCH_BLOCK_LIMIT = 200


@contextmanager
def _limit_dependency_search() -> Iterator[None]:
    llvm.set_option("", f"-memdep-block-number-limit={SEARCH_BLOCK_LIMIT}")
    try:
        yield
    finally:
        llvm.set_option("", f"-memdep-block-number-limit={DEFAULT_SEARCH_BLOCK_LIMIT}")


class DeferredLibrary(JITCodeLibrary):
    """The LLVM code of one function. It is deferred unless needs_optimization is set."""

    def __init__(self, codegen: JITCPUCodegen, name: str) -> None:
        super().__init__(codegen, name)
        self.needs_optimization = False
        self._has_reference_counts = False
        self.is_deferred = False

    def add_ir_module(self, ir_module: ir.Module) -> None:
        if ir_module.name != "wrapper":
            self._has_reference_counts |= not REFERENCE_COUNT_FUNCTIONS.isdisjoint(
                ir_module.globals
            )
        super().add_ir_module(ir_module)

    def get_pointer_to_function(self, name: str) -> int:
        """Numba requests the address of a wrapper for calls from Python, which helpers lack."""
        if not self._finalized:
            functions = self._final_module.functions
            self.needs_optimization |= any(function.name == name for function in functions)
        return super().get_pointer_to_function(name)

    def finalize(self) -> None:
        if not self.needs_optimization:
            self._defer()
            return
        self._link_dependencies(self._final_module)
        self._linking_libraries = []
        with _limit_dependency_search():
            super().finalize()

    def _defer(self) -> None:
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = llvm.Linkage.linkonce_odr  # A caller drops it once inlined.
        # Numba stores a pointer in the function's environment variable, which needs an address.
        lines = [str(self._codegen._create_empty_module(self.name))]
        for variable in self._final_module.global_variables:
            if variable.name.startswith(ENVIRONMENT_PREFIX):
                lines.append(str(variable))
        self._codegen._add_module(llvm.parse_assembly("\n".join(lines)))
        self.is_deferred = True
        self._finalized = True

    def _collect_dependencies(self, libraries: dict[CPUCodeLibrary, llvm.ModuleRef]) -> None:
        """Add each library that this one needs, with its module. Callees precede their callers."""
        for library in self._linking_libraries:
            if library in libraries:
                continue
            if isinstance(library, DeferredLibrary) and library.is_deferred:
                library._collect_dependencies(libraries)
                libraries[library] = library._final_module
            else:
                libraries[library] = library._get_module_for_linking()

    def _link_dependencies(self, module: llvm.ModuleRef) -> None:
        libraries: dict[CPUCodeLibrary, llvm.ModuleRef] = {}
        self._collect_dependencies(libraries)
        # LLVM links only the functions that module already calls.
        for library, dependency in reversed(libraries.items()):
            self._reload_init.update(library._reload_init)
            module.link_in(dependency, preserve=True)

    def _get_module_for_linking(self) -> llvm.ModuleRef:
        """Return a module with all callees, which a caller from plain numba.njit requires."""
        self._ensure_finalized()
        if not self.is_deferred:
            return super()._get_module_for_linking()
        module = self._final_module.clone()
        self._link_dependencies(module)
        return module

    def _optimize_functions(self, ll_module: llvm.ModuleRef) -> None:
        """Only promote stack slots to registers, unless there are reference counts to prune."""
        if self._has_reference_counts and not ll_module.name.endswith("wrapper"):
            super()._optimize_functions(ll_module)
            return
        ll_module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(ll_module, self._codegen._pass_builder())

    def _optimize_final_module(self) -> None:
        """Skip Numba's first pipeline if there are no reference counts for it to prune."""
        if self._has_reference_counts:
            super()._optimize_final_module()
        else:
            passes, pass_builder = self._codegen._module_pass_manager()
            passes.run(self._final_module, pass_builder)
