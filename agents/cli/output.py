"""Text output that the commands share."""

import io
import sys
from collections.abc import Mapping


def escape_unencodable_output() -> None:
    """Make standard output escape what its encoding lacks, as standard error already does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def format_labeled_lines(lines: Mapping[str, str], label_width: int) -> str:
    """Return a line for each label whose text is not empty."""
    return "\n".join(f"{label:<{label_width}}{text}" for label, text in lines.items() if text)
