"""`metricsunits diff`."""

from pathlib import Path
from typing import Annotated

import typer

import metricsunits as mu
from metricsunits.cli.commands import app
from metricsunits.cli.common import AsJson, MinMs, Slaves, Slowdown, Steps, opened, print_json


@app.command()
def diff(
    good: Annotated[Path, typer.Argument(metavar="GOOD", help="The run to compare with.")],
    bad: Annotated[Path, typer.Argument(metavar="BAD", help="The run in doubt.")],
    tolerance: Annotated[
        float,
        typer.Option(
            metavar="SHARE", help="Values may differ by this share of their magnitude; 0 is every bit."
        ),
    ] = 0.0,
    slowdown: Slowdown = 0.5,
    min_ms: MinMs = 1.0,
    steps: Steps = None,
    slaves: Slaves = None,
    as_json: AsJson = False,
) -> None:
    """Find where two runs part, and what slowed. Exits with 1 on a difference."""
    from metricsunits.views.terminal.diff import print_diff

    figures = mu.diff(
        opened([good], steps, slaves),
        opened([bad], steps, slaves),
        tolerance=tolerance,
        slowdown=slowdown,
        min_ms=min_ms,
    )
    (print_json if as_json else print_diff)(figures)
    raise typer.Exit(int(figures["differs"]))
