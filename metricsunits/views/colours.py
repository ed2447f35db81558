"""The colours that the pictures and the report share."""

from collections.abc import Sequence
from itertools import cycle

from metricsunits.analysis.timing.timeline import OTHER

# Among arrays, red is kept for NaN and inf.
BROKEN = "#d1242f"
SLAVES = ("#2563c9", "#e8890c", "#1a9a6c", "#8a4fd3", "#12a5c2", "#8a6a3b", "#d264b6", "#5b6675")

# Among spans, red is kept for waits.
_FIXED = {"wait": "#d1495b", "step": "#3d6a99", "load": "#8fcbb3", OTHER: "#c4c4c4"}
_PALETTE = (
    "#7fb2dc", "#f2b95b", "#4a9468", "#8d6cab", "#a9d18e", "#2a7f8e",
    "#c9b3dd", "#9c755f", "#e6dc82", "#5b5f97", "#d9b8a0", "#6b7d2a",
)  # fmt: skip


def fills_of(colours: Sequence[str]) -> list[str]:
    """The fill, as #rrggbb, for each of a chart's `colours`."""
    free = cycle(_PALETTE)
    return [_FIXED.get(name) or next(free) for name in colours]
