"""Whether long computations inside an agent show progress bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

PROGRESS_DELAY_SECONDS = 2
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


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the finished share of the work. Short work shows no bar."""
    with tqdm(
        desc=description,
        total=100,
        bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
        delay=PROGRESS_DELAY_SECONDS,
        leave=False,
        disable=not is_progress_enabled(),
    ) as bar:

        def report_progress(share: float) -> None:
            bar.update(int(100 * min(share, 1)) - bar.n)

        yield report_progress
