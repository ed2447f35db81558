"""What readers, analyses and exports all take from their callers: results, and units of time."""

from metricsunits.errors import UsageError
from metricsunits.store.results import Results

NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}


def require_results(given: object) -> Results:
    """`given`, unless it is something else, as when a path is passed in place of what `load` makes of it."""
    if not isinstance(given, Results):
        raise UsageError(f"expected Results, as metricsunits.load returns, not {type(given).__name__}")
    return given
