"""The edgegym command. A subcommand imports its dependencies only when it runs."""

from agents.cli.errors import exit_on_error
from agents.cli.parser import main

__all__ = ["exit_on_error", "main"]
