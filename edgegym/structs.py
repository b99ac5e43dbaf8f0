"""Structs of arrays: NamedTuples whose annotations give each field's dtype and shape.

A field is declared as `load: Annotated[Array, "float64[envs, servers, resources]"]`. An axis is
an integer or a name whose length the caller supplies.
"""

import functools
import re
import typing
from collections.abc import Mapping
from typing import Any

from edgegym.backends import Backend

type Array = Any  # A NumPy array or a torch tensor, according to the backend.


@functools.cache
def _parse_fields(struct_type: type) -> list[list[str]]:
    hints = typing.get_type_hints(struct_type, include_extras=True)
    return [re.findall(r"\w+", hint.__metadata__[0]) for hint in hints.values()]


def allocate_struct[Struct](
    struct_type: type[Struct], sizes: Mapping[str, int], backend: Backend, previous: Any = None
) -> Struct:
    """Return a struct of zeros. If given, the smaller struct `previous` is copied into it."""
    arrays = []
    for index, (dtype, *axes) in enumerate(_parse_fields(struct_type)):  # type: ignore[arg-type]
        shape = tuple(int(axis) if axis.isdigit() else sizes[axis] for axis in axes)
        if previous is not None and previous[index].shape == shape:
            arrays.append(previous[index])
            continue
        arrays.append(backend.allocate_zeros(shape, dtype))
        if previous is not None:
            arrays[-1][tuple(map(slice, previous[index].shape))] = previous[index]
    return struct_type(*arrays)
