"""Every error that the package raises on purpose."""

import importlib
from types import ModuleType


class MetricsUnitsError(Exception):
    """The base of all our errors."""


class UsageError(MetricsUnitsError, ValueError):
    """An argument or option that cannot work. The command line exits with 2."""


class FormatError(MetricsUnitsError, ValueError):
    """A file that cannot be read. The message names the file; the command line exits with 2."""


class GraphError(MetricsUnitsError):
    """A workflow that is wired or declared wrongly."""


class RunError(MetricsUnitsError):
    """A run that started and could not finish. The command line exits with 1."""


class UnitError(RunError):
    """A unit's own code raised. The message names the unit, the slave and the job."""


class NoMoreJobs(MetricsUnitsError):
    """Raised by a unit that has no work left to hand out."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"this needs the extra '{extra}' ({error}): in a clone of metricsunits, pip install '.[{extra}]'"
        ) from error
