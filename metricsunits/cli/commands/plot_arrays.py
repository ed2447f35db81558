"""`metricsunits plot arrays`."""

from typing import Annotated

import typer

from metricsunits.cli.commands.summary import ArrayGlobs
from metricsunits.cli.common import Paths, Picture, plot_group

Statistics = Annotated[
    list[str] | None,
    typer.Option(
        "--statistics",
        metavar="NAME,...",
        help="Statistics to draw, such as delta, abs, l2, std or update_ratio; may be repeated.",
    ),
]


def split_commas(options: list[str] | None) -> list[str]:
    return [name.strip() for option in options or [] for name in option.split(",") if name.strip()]


def plot_arrays(
    paths: Paths,
    output: Picture,
    statistics: Statistics = None,
    arrays: ArrayGlobs = None,
    slaves: Annotated[
        list[str] | None,
        typer.Option("--slaves", metavar="GLOB", help="Only slaves whose name matches; may be repeated."),
    ] = None,
    most: Annotated[
        int, typer.Option(metavar="N", help="Draw at most this many arrays: the most unusual.")
    ] = 12,
) -> None:
    """Draw the statistics of arrays over the run."""
    from metricsunits.formats.loading import load
    from metricsunits.views.plots import arrays as plot_arrays
    from metricsunits.views.plots import figure

    figure.check_target(output)
    picture = plot_arrays.arrays(
        load(*paths), statistics=split_commas(statistics), arrays=arrays, slaves=slaves, most=most
    )
    figure.save(picture, output)


def register(app: typer.Typer) -> None:
    plot_group(app).command("arrays")(plot_arrays)
