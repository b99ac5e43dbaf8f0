"""Passes a struct to CPU kernels as one pointer, whatever its number of fields.

Numba unboxes every array of a tuple at each call, and copies all of them into each helper. A
StructPointer instead addresses a table of 64-bit words, from which a kernel loads the fields that
it uses. The kernel's source is the same for both.
"""

import hashlib
from typing import NamedTuple, Self, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.pythonapi import _UnboxContext
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    typeof_impl,
    unbox,
)

from edgegym.compiler.arrays import build_array
from edgegym.structs import Struct, get_array_layouts, is_constant_axis

WORD = ir.IntType(64)


class _Field(NamedTuple):
    name: str
    type: types.Type
    offset: int  # In words. An array has its data address there, and then its shape.
    shape: tuple[int | None, ...]  # None for a length that is loaded from the table.
    length_offsets: tuple[int, ...]  # The word from which each such length is loaded.


class StructPointerType(types.Type):
    """The Numba type of a StructPointer."""

    def __init__(self, struct_name: str, fields: tuple[_Field, ...]) -> None:
        self.fields = {field.name: field for field in fields}
        # Numba identifies a type by its name, and repeats the name in every symbol.
        digest = hashlib.sha256(repr(fields).encode()).hexdigest()[:16]
        super().__init__(f"{struct_name}_{digest}")


class StructPointer(int):
    """The address of a table for a NamedTuple of C-contiguous arrays, numbers and NamedTuples."""

    numba_type: StructPointerType
    _referenced: list[object]  # The struct, then all else whose address is in use.

    def __new__(cls, struct: Struct) -> Self:
        layouts = get_array_layouts(type(struct))
        words: list[int] = []
        fields = []
        # Arrays load a common axis from one word, so that LLVM computes a common index only once.
        offsets_by_axis: dict[tuple[str, int], int] = {}
        referenced: list[object] = [struct]
        for name, value in zip(struct._fields, struct, strict=True):
            shape: tuple[int | None, ...] = ()
            length_offsets: list[int] = []
            offset = len(words)
            if isinstance(value, np.ndarray):
                if not value.flags.c_contiguous:
                    raise ValueError(f"{type(struct).__name__}.{name} must be C-contiguous")
                axes = layouts[name].axes if name in layouts else _name_axes(name, value.ndim)
                shape = tuple(
                    length if is_constant_axis(axis) else None
                    for axis, length in zip(axes, value.shape, strict=True)
                )
                words.append(value.ctypes.data)
                for axis, length in zip(axes, value.shape, strict=True):
                    length_offsets.append(offsets_by_axis.setdefault((axis, length), len(words)))
                    words.append(length)
            elif isinstance(value, Struct):
                value = StructPointer(value)
                referenced.append(value)
                words.append(value)
            elif isinstance(value, float):
                words.append(np.float64(value).view(np.int64).item())
            elif isinstance(value, int):
                words.append(value)
            else:
                raise TypeError(f"{type(struct).__name__}.{name} cannot be {value!r}")
            fields.append(_Field(name, numba.typeof(value), offset, shape, tuple(length_offsets)))
        table = np.array(words, np.int64)
        pointer = super().__new__(cls, table.ctypes.data)
        pointer.numba_type = StructPointerType(type(struct).__name__, tuple(fields))
        pointer._referenced = [*referenced, table]
        return pointer

    def __reduce__(self) -> tuple[type[StructPointer], tuple[object]]:
        return StructPointer, (self._referenced[0],)


def _name_axes(field_name: str, axis_count: int) -> tuple[str, ...]:
    """Return axis names, shared with no other field, for an array without a declared layout."""
    return tuple(f"axis {index} of {field_name}" for index in range(axis_count))


def point_to_struct[S: Struct](struct: S) -> S:
    """Return a StructPointer, typed as the struct that it stands for in a kernel's arguments."""
    return cast("S", StructPointer(struct))


@typeof_impl.register(StructPointer)
def _get_pointer_type(pointer: StructPointer, context: object) -> StructPointerType:
    return pointer.numba_type


@register_model(StructPointerType)
class _StructPointerModel(models.PrimitiveModel):
    def __init__(self, manager: object, struct_type: StructPointerType) -> None:
        super().__init__(manager, struct_type, WORD.as_pointer())


@unbox(StructPointerType)
def _unbox_pointer(
    struct_type: StructPointerType, argument: ir.Value, context: _UnboxContext
) -> NativeValue:
    pointer = context.pyapi.long_as_voidptr(argument)
    return NativeValue(context.builder.bitcast(pointer, WORD.as_pointer()))


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = StructPointerType

    def generic_resolve(self, struct_type: StructPointerType, name: str) -> types.Type | None:  # type: ignore[override]
        return struct_type.fields[name].type if name in struct_type.fields else None


def _load_word(builder: ir.IRBuilder, table: ir.Value, offset: int) -> ir.Value:
    word = builder.load(builder.gep(table, [WORD(offset)]))
    # The table never changes, so LLVM need not load a word again after a store to an array.
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return word


def _load_array(
    context: BaseContext, builder: ir.IRBuilder, table: ir.Value, field: _Field
) -> ir.Value:
    shape = [
        _load_word(builder, table, field.length_offsets[axis]) if length is None else WORD(length)
        for axis, length in enumerate(field.shape)
    ]
    assert isinstance(field.type, types.Array)
    pointer_type = context.get_data_type(field.type.dtype).as_pointer()
    data = builder.inttoptr(_load_word(builder, table, field.offset), pointer_type)
    return build_array(context, builder, field.type, data, shape)


@lower_getattr_generic(StructPointerType)
def _load_field(
    context: BaseContext,
    builder: ir.IRBuilder,
    struct_type: StructPointerType,
    table: ir.Value,
    name: str,
) -> ir.Value:
    field = struct_type.fields[name]
    if isinstance(field.type, types.Array):
        return _load_array(context, builder, table, field)
    word = _load_word(builder, table, field.offset)
    if isinstance(field.type, StructPointerType):
        return builder.inttoptr(word, WORD.as_pointer())
    if isinstance(field.type, types.Boolean):
        return cgutils.as_bool_bit(builder, word)
    return builder.bitcast(word, context.get_value_type(field.type))
