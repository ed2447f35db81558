"""`metricsunits plot heatmap`."""

import typer

from metricsunits.cli.commands.system import Dimensions, Names
from metricsunits.cli.common import Paths, Picture, plot_group


def heatmap(paths: Paths, output: Picture, dimensions: Dimensions = None, names: Names = None) -> None:
    """Draw each node's use of CPUs, GPUs, memory, disks and network over time."""
    from metricsunits.formats.loading import load
    from metricsunits.views.plots import figure
    from metricsunits.views.plots import heatmap as plot_heatmap

    figure.check_target(output)
    figure.save(plot_heatmap.heatmap(load(*paths), dimensions, names), output)


def register(app: typer.Typer) -> None:
    plot_group(app).command()(heatmap)
