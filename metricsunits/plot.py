"""`mu.plot`: each function takes `Results` and returns a matplotlib figure."""

from metricsunits.views.plots.arrays import arrays
from metricsunits.views.plots.heatmap import heatmap
from metricsunits.views.plots.pipeline import pipeline
from metricsunits.views.plots.timeline import timeline

__all__ = ["arrays", "heatmap", "pipeline", "timeline"]
