"""`metricsunits status`."""

from pathlib import Path
from typing import Annotated

import typer

import metricsunits as mu
from metricsunits.cli.commands import app
from metricsunits.cli.common import AsJson, print_json


@app.command()
def status(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A run folder, live or not, or its pickle.")],
    as_json: AsJson = False,
) -> None:
    """Show who is connected, what each slave is doing, and how fast jobs get done."""
    from metricsunits.analysis import cluster
    from metricsunits.views.terminal.status import print_status

    (print_json if as_json else print_status)(cluster.status(mu.load(path)))
