"""Emits the LLVM code for integer indexing of C-contiguous arrays.

Numba copies the array's struct to the stack at each access, and those instructions take time to
emit, parse and optimize away.
"""

import functools
from collections.abc import Sequence
from enum import IntEnum

from llvmlite import ir
from numba.core import cgutils, types
from numba.core import ir as numba_ir
from numba.core.base import BaseContext
from numba.core.lowering import Lower
from numba.core.typing import Signature
from numba.np.arrayobj import fix_integer_index, load_item, store_item
from numba.np.numpy_support import as_dtype


class ArrayMember(IntEnum):
    """The members of Numba's array struct."""

    MEMINFO = 0
    PARENT = 1
    ITEM_COUNT = 2
    ITEM_SIZE = 3
    DATA = 4
    SHAPE = 5
    STRIDES = 6


def build_array(
    context: BaseContext,
    builder: ir.IRBuilder,
    array_type: types.Array,
    data: ir.Value,
    shape: Sequence[ir.Value],
) -> ir.Value:
    """Return the struct of a C-contiguous array at the pointer data, without an owner."""
    item_size = cgutils.intp_t(as_dtype(array_type.dtype).itemsize)
    array = context.get_constant_null(array_type)
    array = builder.insert_value(array, item_size, ArrayMember.ITEM_SIZE.value)
    array = builder.insert_value(array, data, ArrayMember.DATA.value)
    item_count = cgutils.intp_t(1)
    for axis, length in reversed(list(enumerate(shape))):
        stride = builder.mul(item_count, item_size)
        array = builder.insert_value(array, length, [ArrayMember.SHAPE.value, axis])
        array = builder.insert_value(array, stride, [ArrayMember.STRIDES.value, axis])
        item_count = builder.mul(item_count, length, flags=["nsw"])
    return builder.insert_value(array, item_count, ArrayMember.ITEM_COUNT.value)


def _get_index_types(index_type: types.Type) -> tuple[types.Type, ...]:
    return (
        index_type.types if isinstance(index_type, types.Tuple | types.UniTuple) else (index_type,)
    )


def is_integer_indexing(array_type: types.Type, index_type: types.Type) -> bool:
    """Return whether integers select an item or a subarray of a C-contiguous array of numbers."""
    index_types = _get_index_types(index_type)
    return (
        type(array_type) is types.Array
        and array_type.layout == "C"
        and isinstance(array_type.dtype, types.Number | types.Boolean)
        and 0 < len(index_types) <= array_type.ndim
        and all(isinstance(axis_type, types.Integer) for axis_type in index_types)
    )


class ArrayLowering(Lower):
    """Numba's lowering, with shorter code where is_integer_indexing holds."""

    def _convert_index(self, index_type: types.Type, index: ir.Value, length: ir.Value) -> ir.Value:
        """Return index as an int64 offset. A negative one counts from the end of the axis."""
        return fix_integer_index(self.context, self.builder, index_type, index, length)

    def _is_supported(self, array: numba_ir.Var, index: numba_ir.Var) -> bool:
        if self.context.enable_boundscheck:
            return False
        return is_integer_indexing(self.typeof(array.name), self.typeof(index.name))

    def _compute_address(
        self, array: numba_ir.Var, index: numba_ir.Var
    ) -> tuple[ir.Value, list[ir.Value]]:
        """Return the pointer to array[index], and the lengths of the axes that remain."""
        builder = self.builder
        struct = self.loadvar(array.name)
        shape = [
            builder.extract_value(struct, [ArrayMember.SHAPE.value, axis])
            for axis in range(self.typeof(array.name).ndim)
        ]
        index_type = self.typeof(index.name)
        indices = [self.loadvar(index.name)]
        if isinstance(index_type, types.BaseTuple):
            indices = cgutils.unpack_tuple(builder, indices[0], len(index_type))
        offset = None
        for axis, axis_type in enumerate(_get_index_types(index_type)):
            term = self._convert_index(axis_type, indices[axis], shape[axis])
            if axis + 1 < len(shape):
                term = builder.mul(term, functools.reduce(builder.mul, shape[axis + 1 :]))
            offset = term if offset is None else builder.add(offset, term)
        data = builder.extract_value(struct, ArrayMember.DATA.value)
        return builder.gep(data, [offset]), shape[len(indices) :]

    def lower_getitem(
        self,
        resty: types.Type,
        expr: numba_ir.Expr,
        value: numba_ir.Var,
        index: numba_ir.Var,
        signature: Signature,
    ) -> ir.Value:
        if not self._is_supported(value, index):
            return super().lower_getitem(resty, expr, value, index, signature)
        result_type = signature.return_type
        pointer, shape = self._compute_address(value, index)
        if shape:
            result = build_array(self.context, self.builder, result_type, pointer, shape)
            for member in (ArrayMember.MEMINFO, ArrayMember.PARENT):
                owner = self.builder.extract_value(self.loadvar(value.name), member.value)
                result = self.builder.insert_value(result, owner, member.value)
            self.incref(result_type, result)
        else:
            result = load_item(self.context, self.builder, self.typeof(value.name), pointer)
        return self.context.cast(self.builder, result, result_type, resty)

    def lower_setitem(
        self,
        target_var: numba_ir.Var,
        index_var: numba_ir.Var,
        value_var: numba_ir.Var,
        signature: Signature,
    ) -> None:
        array_type = self.typeof(target_var.name)
        index_count = len(_get_index_types(self.typeof(index_var.name)))
        if not self._is_supported(target_var, index_var) or index_count < array_type.ndim:
            super().lower_setitem(target_var, index_var, value_var, signature)
            return
        pointer, _ = self._compute_address(target_var, index_var)
        item = self.context.cast(
            self.builder,
            self.loadvar(value_var.name),
            self.typeof(value_var.name),
            array_type.dtype,
        )
        store_item(self.context, self.builder, array_type, item, pointer)


class NonnegativeIndexLowering(ArrayLowering):
    """Omits the test for a negative index."""

    def _convert_index(self, index_type: types.Type, index: ir.Value, length: ir.Value) -> ir.Value:
        return self.context.cast(self.builder, index, index_type, types.intp)
