"""Kernels from edgegym.jit against NumPy and against plain numba.njit."""

import gc
import operator

import numba
import numpy as np
import pytest
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target

from edgegym.jit import inline, inline_nonnegative, inline_vectorized, jit

CUBE = np.arange(24.0).reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def disable_disk_cache(monkeypatch):
    monkeypatch.setattr("edgegym.jit._ImportAwareCache.load_overload", lambda *arguments: None)
    monkeypatch.setattr("edgegym.jit._ImportAwareCache.save_overload", lambda *arguments: None)


def has_machine_code(helper):
    (compiled,) = helper.dispatcher.overloads.values()
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name) != 0


def test_only_a_vectorized_helper_gets_its_own_machine_code():
    increment = inline(lambda value: value + 1)
    double = inline_vectorized(lambda value: 2 * increment(value))
    assert jit(lambda value: double(value) + increment(value))(3) == 12
    assert has_machine_code(double)
    assert not has_machine_code(increment)


def test_plain_numba_calls_a_chain_of_deferred_helpers():
    clamp = inline(lambda value: max(value, 0.5))
    scale = inline(lambda value: 2 * clamp(value))
    combine = inline(lambda value: clamp(value) + scale(value))
    assert jit(lambda value: combine(value))(1.0) == 3.0
    assert numba.njit(lambda value: combine(value))(0.0) == 1.5


def test_a_deferred_helper_can_print_and_raise(capfd):
    @inline
    def check_value(value):
        print("checking", value)
        if value < 0:
            raise ValueError("value is negative")

    with pytest.raises(ValueError, match="value is negative"):
        jit(lambda value: check_value(value))(-1)
    assert capfd.readouterr().out == "checking -1\n"


def test_int32_argument_reuses_the_int64_helper():
    increment = inline(lambda value: value + 1)
    kernel = jit(lambda values: increment(values[0]) + increment(len(values)))
    assert kernel(np.array([-7], np.int32)) == -4
    assert increment.dispatcher.signatures == [(numba.int64,)]


@pytest.mark.parametrize("array", [CUBE, CUBE > 9, CUBE.astype(np.int8), CUBE.transpose(1, 0, 2)])
def test_indexing_matches_numpy(array):
    read = jit(lambda array, index: array[index])
    for index in (-1, np.uint8(1), (1, -2), (np.int32(-1), 1, -3), (0, 1, 2)):
        actual = read(array, index)
        np.testing.assert_array_equal(actual, array[index])
        if np.ndim(actual):
            assert actual.strides == array[index].strides
            assert np.shares_memory(actual, array)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.bool_])
@pytest.mark.parametrize("index", [(-1, 2, -4), (1, -1)])
def test_assignment_matches_numpy(dtype, index):
    @jit
    def write(array, index, value):
        array[index] = value

    actual = np.zeros(CUBE.shape, dtype)
    expected = actual.copy()
    write(actual, index, 2.5)
    expected[index] = 2.5
    np.testing.assert_array_equal(actual, expected)


def test_a_row_keeps_its_allocated_array_alive():
    create_row = jit(lambda value: np.full((2, 1000), value)[1])
    rows = [create_row(value) for value in range(3)]
    assert [set(row.tolist()) for row in rows] == [{0}, {1}, {2}]


def test_bounds_check_still_applies(run_python):
    code = (
        "import numpy as np, pytest; from edgegym.jit import jit\n"
        "with pytest.raises(IndexError): jit(lambda array: array[1, 2])(np.zeros((2, 2)))"
    )
    run_python("-c", f"import os; os.environ['NUMBA_BOUNDSCHECK'] = '1'\n{code}")


def test_a_failed_compilation_leaves_numba_unchanged():
    with pytest.raises(numba.TypingError):
        jit(lambda value: value[0])(1)
    assert type(cpu_target.target_context.codegen().create_library("plain")) is JITCodeLibrary
    assert "get_call_type" not in vars(cpu_target.typing_context.resolve_value_type(operator.add))
    assert gc.isenabled()


def test_a_helper_can_define_a_closure():
    @inline
    def add_twice(value, offset):
        def add_offset(total):
            return total + offset

        return add_offset(add_offset(value))

    assert jit(lambda value: add_twice(value, value))(2) == 6


def test_a_nonnegative_helper_does_not_wrap_its_index():
    read = inline_nonnegative(lambda array, index: array[index])
    kernel = jit(lambda array, index: read(array, index))
    tail = np.arange(5)[2:]
    assert kernel(tail, 1) == 3
    assert kernel(tail, -1) == 1  # The item before the view, and not its last one.
