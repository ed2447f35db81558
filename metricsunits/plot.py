"""`mu.plot`: each function takes `Results` and returns a matplotlib figure."""

from metricsunits.views.plot_arrays import arrays
from metricsunits.views.plot_heatmap import heatmap
from metricsunits.views.plot_pipeline import pipeline
from metricsunits.views.plot_timeline import timeline

__all__ = ["arrays", "heatmap", "pipeline", "timeline"]
