"""The command line."""

from jobkeel.cli.root import main

__all__ = ["main"]
