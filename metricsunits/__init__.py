"""A flight recorder for distributed training and other iterative numeric runs.

The names in `__all__` are the whole public interface; subpackages are internal. Each name is imported on
first use, so that `import metricsunits` loads no heavy library.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from metricsunits._version import __version__ as __version__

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

if TYPE_CHECKING:
    from metricsunits import latency as latency
    from metricsunits import plot as plot
    from metricsunits.analysis.diagnose import diagnose as diagnose
    from metricsunits.analysis.diff import diff as diff
    from metricsunits.analysis.pipeline import pipeline as pipeline
    from metricsunits.analysis.summary import summary as summary
    from metricsunits.analysis.system import system as system
    from metricsunits.analysis.whole import whole_arrays as whole_arrays
    from metricsunits.cluster.running import run as run
    from metricsunits.collectors.array_stats import ArrayStats as ArrayStats
    from metricsunits.collectors.base import Collector as Collector
    from metricsunits.collectors.diff_stats import DiffStats as DiffStats
    from metricsunits.collectors.scalars import Scalars as Scalars
    from metricsunits.collectors.system_metrics import SystemMetrics as SystemMetrics
    from metricsunits.collectors.timeline import Timeline as Timeline
    from metricsunits.errors import FormatError as FormatError
    from metricsunits.errors import GraphError as GraphError
    from metricsunits.errors import MetricsUnitsError as MetricsUnitsError
    from metricsunits.errors import NoMoreJobs as NoMoreJobs
    from metricsunits.errors import RunError as RunError
    from metricsunits.errors import UnitError as UnitError
    from metricsunits.errors import UsageError as UsageError
    from metricsunits.formats.exporting import export as export
    from metricsunits.formats.latency_file import LatencyRangeFile as LatencyRangeFile
    from metricsunits.formats.loading import load as load
    from metricsunits.graph.array import Array as Array
    from metricsunits.graph.gates import Bool as Bool
    from metricsunits.graph.interfaces import IDistributable as IDistributable
    from metricsunits.graph.interfaces import IUnit as IUnit
    from metricsunits.graph.job_queue import JobQueue as JobQueue
    from metricsunits.graph.unit import Repeater as Repeater
    from metricsunits.graph.unit import Unit as Unit
    from metricsunits.graph.workflow import Workflow as Workflow
    from metricsunits.store.results import Results as Results
    from metricsunits.views.report import report as report
    from metricsunits.watching.time_loader import time_loader as time_loader
    from metricsunits.watching.watch import watch as watch
else:

    def __getattr__(name):
        if name in _NAMESPACES:
            return _import_module(f"{__name__}.{name}")
        if name not in _HOME_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(_import_module(f"{__name__}.{_HOME_OF[name]}"), name)
        return globals()[name]

    def __dir__():
        return __all__
