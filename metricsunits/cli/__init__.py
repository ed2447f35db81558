"""The command line: argument parsing and exit codes."""

import sys

__all__ = ["main"]


def main() -> None:
    try:  # Ctrl-C may come while the program is still being imported.
        from metricsunits.cli import app

        app.main()
    except KeyboardInterrupt:
        sys.exit("metricsunits: interrupted")
