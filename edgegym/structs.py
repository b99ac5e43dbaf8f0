"""Structs of arrays: NamedTuples whose annotations give each field's dtype and shape.

A field is declared as `load: Annotated[Array, "float64[envs, servers, R]"]`. An axis is an integer,
or a name whose length the caller supplies. The length of an integer or uppercase axis is a constant
to the CPU compiler, which unrolls loops over it, and compiles a kernel anew for each value.
"""

import functools
import re
import typing
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol, cast, runtime_checkable

# A NumPy array or a torch tensor, according to the backend. Kernels index both in the same way.
type Array = Any


@runtime_checkable
class Struct(Protocol):
    """A NamedTuple."""

    @property
    def _fields(self) -> tuple[str, ...]: ...

    def __iter__(self) -> Iterator[Any]: ...


class ArrayLayout(NamedTuple):
    dtype: str
    axes: tuple[str, ...]


@functools.cache
def get_array_layouts(struct_type: type) -> dict[str, ArrayLayout]:
    """Return the declared layout of each field that has one."""
    layouts = {}
    for name, hint in typing.get_type_hints(struct_type, include_extras=True).items():
        if typing.get_origin(hint) is typing.Annotated:
            dtype, *axes = re.findall(r"\w+", hint.__metadata__[0])
            layouts[name] = ArrayLayout(dtype, tuple(axes))
    return layouts


def is_constant_axis(axis: str) -> bool:
    return axis.isdigit() or axis.isupper()


class Allocator(Protocol):
    def allocate_zeros(self, shape: tuple[int, ...], dtype: str) -> Array: ...


def allocate_struct[S](
    struct_type: type[S], sizes: Mapping[str, int], backend: Allocator, previous: S | None = None
) -> S:
    """Return a struct of zeros. If given, the smaller struct `previous` is copied into it."""
    arrays = {}
    for name, layout in get_array_layouts(cast(type, struct_type)).items():
        shape = tuple(int(axis) if axis.isdigit() else sizes[axis] for axis in layout.axes)
        old_array = None if previous is None else getattr(previous, name)
        if old_array is not None and old_array.shape == shape:
            arrays[name] = old_array
            continue
        arrays[name] = backend.allocate_zeros(shape, layout.dtype)
        if old_array is not None:
            arrays[name][tuple(map(slice, old_array.shape))] = old_array
    return struct_type(**arrays)
