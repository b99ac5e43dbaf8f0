"""Caches the signatures of operators on numbers, and of integer indexing.

Numba searches the implementations for all types at each use, in typing and again in lowering.
"""

import functools
import operator
from collections.abc import Callable, Sequence

from numba.core import types
from numba.core.typing import Context, Signature

from edgegym.compiler.arrays import is_integer_indexing

INDEX_OPERATORS = (operator.getitem, operator.setitem)
NUMBER_OPERATORS = (
    bool,
    operator.add,
    operator.iadd,
    operator.sub,
    operator.isub,
    operator.mul,
    operator.imul,
    operator.truediv,
    operator.floordiv,
    operator.and_,
    operator.or_,
    operator.eq,
    operator.ne,
    operator.lt,
    operator.le,
    operator.gt,
    operator.ge,
)

type Resolver = Callable[[Context, tuple[types.Type, ...], dict[str, types.Type]], Signature | None]


def _are_numbers(argument_types: Sequence[types.Type]) -> bool:
    return all(isinstance(item, types.Number | types.Boolean) for item in argument_types)


def _is_indexing(argument_types: Sequence[types.Type]) -> bool:
    return is_integer_indexing(*argument_types[:2]) and _are_numbers(argument_types[2:])


@functools.cache
def get_resolver(function_type: types.Function) -> Resolver:
    """Return an operator's get_call_type, with a cache for numbers and integer indexing."""
    is_cacheable = _is_indexing if function_type.typing_key in INDEX_OPERATORS else _are_numbers
    resolve = functools.partial(types.Function.get_call_type, function_type)
    signatures: dict[tuple[types.Type, ...], Signature | None] = {}

    def resolve_with_cache(
        context: Context, args: tuple[types.Type, ...], kws: dict[str, types.Type]
    ) -> Signature | None:
        if kws or not is_cacheable(args):
            return resolve(context, args, kws)
        key = tuple(args)
        if key not in signatures:
            signatures[key] = resolve(context, args, kws)
        return signatures[key]

    return resolve_with_cache
