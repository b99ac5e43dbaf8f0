"""Whether long computations inside an agent show progress bars."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_enabled = ContextVar("is_progress_enabled", default=True)


def is_progress_enabled() -> bool:
    return _is_enabled.get()


@contextmanager
def enable_progress(is_enabled: bool) -> Iterator[None]:
    """Set is_progress_enabled in this thread, for the duration of the block."""
    token = _is_enabled.set(is_enabled)
    try:
        yield
    finally:
        _is_enabled.reset(token)
