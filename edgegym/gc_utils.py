"""Control of Python's cyclic garbage collector."""

import functools
import gc
from collections.abc import Callable


def disable_gc[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Disable collection during a call that allocates many containers and no cycles."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        if not gc.isenabled():
            return function(*args, **kwargs)
        gc.disable()
        try:
            return function(*args, **kwargs)
        finally:
            gc.enable()

    return wrapper
