"""`metricsunits plot timeline`."""

import re
from typing import Annotated

import typer

from metricsunits.cli.common import AsJson, Paths, Picture, plot_group, print_json
from metricsunits.errors import UsageError

_SINCE = "in seconds since the first span, or with a unit, as in 20ms."


def timeline(
    paths: Paths,
    output: Picture,
    start: Annotated[str | None, typer.Option(metavar="T", help=f"Where to start, {_SINCE}")] = None,
    end: Annotated[str | None, typer.Option(metavar="T", help=f"Where to end, {_SINCE}")] = None,
    steps: Annotated[
        str | None, typer.Option(metavar="FIRST:LAST", help="Only these steps, both included; or one step.")
    ] = None,
    slave: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this slave or rank. May be repeated.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Draw the spans, a lane per slave and thread, and print the share of time waited."""
    from metricsunits.analysis.timeline import chart
    from metricsunits.formats.loading import load
    from metricsunits.views.figure import check_target, save
    from metricsunits.views.plot_timeline import draw
    from metricsunits.views.time_tables import show_waits

    check_target(output)
    laid_out = chart(load(*paths), start=start, end=end, steps=_steps(steps), slaves=slave)
    save(draw(laid_out), output)
    if as_json:
        print_json({**laid_out.figures, "notes": laid_out.notes})
    else:
        show_waits(laid_out)


def _steps(text: str | None) -> tuple[int | None, int | None] | None:
    if text is None:
        return None
    if not re.fullmatch(r"\d{1,18}|\d{0,18}:\d{0,18}", text):
        raise UsageError(f"--steps takes FIRST:LAST or one step, as in 10:20, not {text!r}")
    bounds = [int(bound) if bound else None for bound in text.split(":")]
    return bounds[0], bounds[-1]


def register(app: typer.Typer) -> None:
    plot_group(app).command()(timeline)
