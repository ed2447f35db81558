"""The command line: argument parsing and exit codes."""

from metricsunits.cli.app import main

__all__ = ["main"]
