"""`metricsunits plot timeline`."""

from typing import Annotated

import typer

from metricsunits.cli.common import (
    AsJson,
    Paths,
    Picture,
    Steps,
    TimeUnit,
    parse_steps,
    plot_group,
    print_json,
)

_SINCE = "in seconds since the first span, or with a unit, as in 20ms."


def timeline(
    paths: Paths,
    output: Picture,
    start: Annotated[str | None, typer.Option(metavar="T", help=f"Where to start, {_SINCE}")] = None,
    end: Annotated[str | None, typer.Option(metavar="T", help=f"Where to end, {_SINCE}")] = None,
    steps: Steps = None,
    slave: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this slave or rank. May be repeated.")
    ] = None,
    time_unit: TimeUnit = None,
    as_json: AsJson = False,
) -> None:
    """Draw the spans, a lane per slave and thread, and print the share of time waited."""
    from metricsunits.analysis.timing.timeline import chart
    from metricsunits.formats.loading import load
    from metricsunits.views.plots.figure import check_target, save
    from metricsunits.views.plots.timeline import draw
    from metricsunits.views.terminal.time_tables import show_waits

    check_target(output)
    window = parse_steps(steps)
    laid_out = chart(load(*paths, time_unit=time_unit), start=start, end=end, steps=window, slaves=slave)
    save(draw(laid_out), output)
    if as_json:
        print_json({**laid_out.figures, "notes": laid_out.notes})
    else:
        show_waits(laid_out)


def register(app: typer.Typer) -> None:
    plot_group(app).command()(timeline)
