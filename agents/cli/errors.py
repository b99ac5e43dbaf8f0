"""Turns errors into exit messages."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from edgegym.user_code import is_user_code_error

INTERRUPTED_STATUS = 130


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Exit with a message on bad input or a full disk. Errors in user code keep tracebacks."""
    try:
        yield
    except (ValueError, OSError, FloatingPointError, MemoryError) as error:
        if is_user_code_error(error):
            raise
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]))
    except KeyboardInterrupt as interrupt:
        print(interrupt, file=sys.stderr)
        sys.exit(INTERRUPTED_STATUS)
