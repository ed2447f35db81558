"""`metricsunits summary`."""

from typing import Annotated

import typer

import metricsunits as mu
from metricsunits.cli.commands import app
from metricsunits.cli.common import ArrayGlobs, AsJson, Paths, Slaves, Steps, opened, print_json


@app.command()
def summary(
    paths: Paths,
    arrays: ArrayGlobs = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List every array and scalar, not only the most unusual.")
    ] = False,
    steps: Steps = None,
    slaves: Slaves = None,
    as_json: AsJson = False,
) -> None:
    """Show what a run holds, and what is wrong with it."""
    results = opened(paths, steps, slaves)
    if as_json:
        print_json(mu.summary(results, arrays=arrays))
    else:
        from metricsunits.views.terminal.summary import MOST_ROWS, print_summary

        print_summary(results, arrays=arrays, most=None if everything else MOST_ROWS)
