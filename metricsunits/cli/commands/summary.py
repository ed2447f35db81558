"""`metricsunits summary`."""

from typing import Annotated

import typer

from metricsunits.cli.common import AsJson, Paths, print_json

ArrayGlobs = Annotated[
    list[str] | None,
    typer.Option("--arrays", metavar="GLOB", help="Only arrays whose unit.attr matches; may be repeated."),
]


def summary(
    paths: Paths,
    arrays: ArrayGlobs = None,
    everything: Annotated[
        bool, typer.Option("--all", help="List every array and scalar, not only the most unusual.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what a run holds, and what is wrong with it."""
    from metricsunits.formats.loading import load

    results = load(*paths)
    if as_json:
        from metricsunits.analysis import summary as analysis

        print_json(analysis.summary(results, arrays=arrays))
    else:
        from metricsunits.views.terminal.summary import MOST_ROWS, print_summary

        print_summary(results, arrays=arrays, most=None if everything else MOST_ROWS)


def register(app: typer.Typer) -> None:
    app.command()(summary)
