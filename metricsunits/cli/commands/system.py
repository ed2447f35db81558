"""`metricsunits system`."""

from typing import Annotated

import typer

from metricsunits.cli.common import AsJson, Paths, print_json

Dimensions = Annotated[
    list[str] | None,
    typer.Option(
        "--dimensions", metavar="REGEX", help="Only dimensions that match, such as GPU; may be repeated."
    ),
]
Names = Annotated[
    list[str] | None,
    typer.Option(
        "--names",
        metavar="REGEX",
        help="Only names that match, each in a row of its own: cpu is every core, cpu1 only that one. "
        "May be repeated.",
    ),
]


def system(paths: Paths, dimensions: Dimensions = None, names: Names = None, as_json: AsJson = False) -> None:
    """Show how busy each node's CPUs, GPUs, memory, disks and network were."""
    from metricsunits.analysis.system import figures as analysis
    from metricsunits.formats.loading import load
    from metricsunits.views.terminal.system import print_system

    results = load(*paths)
    if as_json:
        print_json(analysis.system(results, dimensions, names))
    else:
        print_system(results, dimensions, names)


def register(app: typer.Typer) -> None:
    app.command()(system)
