"""`metricsunits latency fit` and `metricsunits latency check`."""

from pathlib import Path
from typing import Annotated

import typer

from metricsunits.cli.common import AsJson, MinMs, Paths, Slowdown, TimeUnit, print_json


def fit(
    paths: Paths,
    output: Annotated[
        Path,
        typer.Option(
            "-o", "--output", metavar="DIR", help="Where latency_range.yml and operation_id.yml go."
        ),
    ],
    time_unit: TimeUnit = None,
    as_json: AsJson = False,
) -> None:
    """Write each span name's range of durations, from a good run."""
    from metricsunits import latency
    from metricsunits.formats.loading import load
    from metricsunits.views.terminal.latency import print_fit

    figures = latency.fit(load(*paths, time_unit=time_unit), output)
    if as_json:
        print_json(figures)
    else:
        print_fit(figures, output)


def check(
    paths: Paths,
    ranges: Annotated[Path, typer.Option("--ranges", metavar="DIR", help="The folder that fit wrote.")],
    tolerance: Slowdown = 0.2,
    min_ms: MinMs = 0.1,
    time_unit: TimeUnit = None,
    as_json: AsJson = False,
) -> None:
    """Name the operations that slowed, and exit with 1 if any did."""
    from metricsunits import latency
    from metricsunits.formats.loading import load
    from metricsunits.views.terminal.latency import print_check

    figures = latency.check(load(*paths, time_unit=time_unit), ranges, tolerance=tolerance, min_ms=min_ms)
    if as_json:
        print_json(figures)
    else:
        print_check(figures)
    if figures["slow"]:
        raise typer.Exit(1)


def register(app: typer.Typer) -> None:
    group = typer.Typer(
        help="Fit ranges of span durations, and check runs against them.", rich_markup_mode=None
    )
    group.command()(fit)
    group.command()(check)
    app.add_typer(group, name="latency")
