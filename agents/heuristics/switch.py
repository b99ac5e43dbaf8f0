"""Calls one of several kernel helpers by its index."""

from collections.abc import Callable, Sequence

import numba
from llvmlite import ir
from numba.core import typing
from numba.core.base import BaseContext
from numba.extending import intrinsic


def create_switch[A, B](helpers: Sequence[Callable[[A, B], None]]) -> Callable[[int, A, B], None]:
    """Return a function for kernels that calls helpers[index](first, second).

    Numba cannot cache a kernel that takes a function as an argument, but it can cache this. The
    result cannot be called from Python, and calls nothing for an index that is out of range.
    """

    def call_helper(
        typing_context: typing.Context,
        index: numba.types.Type,
        first: numba.types.Type,
        second: numba.types.Type,
    ) -> tuple[typing.Signature, Callable[..., None]]:
        helper_types = [typing_context.resolve_value_type(helper) for helper in helpers]
        signatures = [
            typing_context.resolve_function_type(helper_type, (first, second), {})
            for helper_type in helper_types
        ]

        def generate_code(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: typing.Signature,
            arguments: list[ir.Value],
        ) -> None:
            selected, *helper_arguments = arguments
            for position, helper_type in enumerate(helper_types):
                with builder.if_then(builder.icmp_signed("==", selected, selected.type(position))):
                    call = context.get_function(helper_type, signatures[position])
                    call(builder, helper_arguments)

        return numba.void(index, first, second), generate_code

    return intrinsic(call_helper)  # type: ignore[return-value]
