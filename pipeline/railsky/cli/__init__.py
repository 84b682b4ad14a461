"""The command line."""

from railsky.cli.commands import main

__all__ = ["main"]
