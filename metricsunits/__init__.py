"""A flight recorder for distributed training and other iterative numeric runs.

The names in `__all__` are the whole public interface; subpackages are internal. Each name is imported on
first use, so that `import metricsunits` loads no heavy library.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_HOMES = {
    "errors": (
        "FormatError", "GraphError", "MetricsUnitsError", "NoMoreJobs", "RunError", "UnitError", "UsageError",
    ),
    "graph.array": ("Array",),
    "graph.gates": ("Bool",),
    "graph.interfaces": ("IDistributable", "IUnit"),
    "graph.job_queue": ("JobQueue",),
    "graph.unit": ("Repeater", "Unit"),
    "graph.workflow": ("Workflow",),
    "collectors.array_stats": ("ArrayStats",),
    "collectors.base": ("Collector",),
    "collectors.diff_stats": ("DiffStats",),
    "collectors.scalars": ("Scalars",),
    "collectors.system_metrics": ("SystemMetrics",),
    "collectors.timeline": ("Timeline",),
    "cluster.running": ("run",),
    "store.results": ("Results",),
    "watching.time_loader": ("time_loader",),
    "watching.watch": ("watch",),
    "formats.exporting": ("export",),
    "formats.latency_file": ("LatencyRangeFile",),
    "formats.loading": ("load",),
    "analysis.diagnose": ("diagnose",),
    "analysis.diff": ("diff",),
    "analysis.pipeline": ("pipeline",),
    "analysis.summary": ("summary",),
    "analysis.system": ("system",),
    "analysis.whole": ("whole_arrays",),
    "views.report": ("report",),
}  # fmt: skip
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}
_NAMESPACES = ("latency", "plot")

__all__ = sorted([*_HOME_OF, *_NAMESPACES])

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in _NAMESPACES:
            return _import_module(f"{__name__}.{name}")
        if name not in _HOME_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(_import_module(f"{__name__}.{_HOME_OF[name]}"), name)
        return globals()[name]

    def __dir__():
        return __all__
