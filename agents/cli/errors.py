"""Turns errors into exit messages."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from edgegym.user_code import UserCodeError, is_raised_in_user_code

INTERRUPTED_STATUS = 130


def _format_error(error: Exception) -> str:
    lines = [f"error: {error}", *getattr(error, "__notes__", ())]
    if isinstance(error, UserCodeError):  # The repr of the returned value may have line breaks.
        return " ".join(", ".join(lines).split())
    return "\n".join(lines)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Exit with a message on bad input or a full disk. User code's exceptions propagate."""
    try:
        yield
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        if is_raised_in_user_code(error):
            raise
        sys.exit(_format_error(error))
    except KeyboardInterrupt as interrupt:
        print(interrupt, file=sys.stderr)
        sys.exit(INTERRUPTED_STATUS)
