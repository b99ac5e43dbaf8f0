import copy
from typing import Annotated, NamedTuple

import numba
import numpy as np
import pytest

from edgegym.struct_pointers import StructPointer
from edgegym.structs import Array


class Scalars(NamedTuple):
    scale: float
    offset: int
    is_negated: bool


class Table(NamedTuple):
    values: Annotated[Array, "float32[rows, columns, R]"]
    flags: Annotated[Array, "bool[rows]"]
    scalars: Scalars


@numba.njit
def transform_flagged_rows(table):
    scalars = table.scalars
    for row in range(len(table.flags)):
        if table.flags[row]:
            for column in range(table.values.shape[1]):
                cell = table.values[row, column]
                for k in range(len(cell)):
                    value = cell[k] * scalars.scale + scalars.offset
                    cell[k] = -value if scalars.is_negated else value


def make_table(shape, is_negated):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    return Table(values, np.arange(shape[0]) % 2 == 0, Scalars(0.5, -3, is_negated))


@pytest.mark.parametrize("is_negated", [False, True])
@pytest.mark.parametrize("shape", [(3, 2, 4), (5, 7, 4), (2, 1, 3)])
def test_kernel_reads_and_writes_fields_as_python_does(shape, is_negated):
    actual = make_table(shape, is_negated)
    expected = make_table(shape, is_negated)
    transform_flagged_rows(StructPointer(actual))
    transform_flagged_rows.py_func(expected)
    np.testing.assert_array_equal(actual.values, expected.values)


def test_only_a_constant_axis_changes_the_type():
    shapes = [(3, 2, 4), (5, 7, 4), (3, 2, 3)]
    types = [numba.typeof(StructPointer(make_table(shape, False))) for shape in shapes]
    assert types[0] == types[1] != types[2]


def test_a_copy_addresses_the_copied_arrays():
    table = make_table((1, 1, 4), False)
    copied_table, copied_pointer = copy.deepcopy((table, StructPointer(table)))
    transform_flagged_rows(copied_pointer)
    assert (table.values[0, 0, 0], copied_table.values[0, 0, 0]) == (0, -3)


def test_a_strided_array_is_refused():
    table = make_table((2, 4, 4), False)
    with pytest.raises(ValueError, match=r"Table\.values must be C-contiguous"):
        StructPointer(table._replace(values=table.values[:, ::2]))


def test_a_common_axis_is_loaded_from_one_word_if_its_lengths_agree():
    table = make_table((5, 2, 4), False)
    fields = StructPointer(table).numba_type.fields
    assert fields["flags"].length_offsets[0] == fields["values"].length_offsets[0]
    transform_flagged_rows(StructPointer(table._replace(flags=table.flags[:2])))
    assert table.values[:3, 0, 0].tolist() == [-3, 8, 16]
