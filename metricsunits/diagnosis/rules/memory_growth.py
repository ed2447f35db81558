"""`memory-growth`: memory whose floor rises steadily after start-up."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

import numpy as np

from metricsunits.analysis.system.series import Series
from metricsunits.diagnosis.evidence import Evidence
from metricsunits.diagnosis.findings import Finding, NotChecked
from metricsunits.words import count

ORDER = 100
READS = ("system",)


@dataclass(frozen=True)
class Thresholds:
    start_up: float = 0.25  # The share of the samples that is left out.
    samples: int = 6  # Needed after that.
    share: float = 0.1  # A process's growth, of its size after start-up.
    megabytes: float = 50.0  # The same, in MB.
    points: float = 5.0  # A node's, container's or GPU's growth, in percentage points.
    steadiness: float = 0.3  # Each quarter's growth, of the mean quarter's.


@dataclass
class Growth(Finding):
    node: str
    dimension: str
    name: str
    from_: float
    to: float
    per_second: float
    _: KW_ONLY
    seconds: float
    other_places: int


_PERCENTAGES = ("GPUMemoryUtilization", "ContainerMemory", "MemoryUsedPercent")


def check(evidence: Evidence, limits: Thresholds) -> Iterator[Finding]:
    processes = [each for each in evidence.system if each.dimension == "ProcessMemory"]
    # Where we know our own processes, a node's memory would only add the growth of other people's.
    known = {each.node for each in processes}
    wider = [
        each
        for each in evidence.system
        if each.dimension in _PERCENTAGES and (each.node not in known or each.dimension.startswith("GPU"))
    ]
    judged = [each for each in processes + wider if len(_settled(each, limits)) >= max(limits.samples, 5)]
    if not judged:
        raise NotChecked(f"there are fewer than {count(limits.samples, 'memory sample')} after start-up")
    grown = [(each, growth) for each in judged if (growth := _growth(each, limits))]
    if not grown:
        return
    series, (low, high, seconds) = max(grown, key=lambda each: (each[0].unit == "B", each[1][1] - each[1][0]))
    place = {"slave": series.name} if series.dimension == "ProcessMemory" else {}
    figures = series.node, series.dimension, series.name, low, high, (high - low) / seconds
    yield Growth(*figures, seconds=seconds, other_places=len(grown) - 1, place=place)


def _settled(series: Series, limits: Thresholds) -> np.ndarray:
    """The samples after start-up. After a long gap a new process has started."""
    gaps = np.diff(series.times_ns)
    restarts = np.flatnonzero(gaps > 10 * np.median(gaps)) + 1 if len(gaps) else gaps
    longest = max(np.split(np.arange(len(series.values)), restarts), key=len)
    return longest[int(limits.start_up * len(longest)) :]


def _growth(series: Series, limits: Thresholds) -> tuple[float, float, float] | None:
    """A leak may begin in mid-run, so the later half is judged by itself too, if it is long enough."""
    settled = _settled(series, limits)
    later = settled[len(settled) // 2 :]
    return _rise(series, settled, limits) or (
        _rise(series, later, limits) if len(later) >= 5 * limits.samples else None
    )


def _rise(series: Series, samples: np.ndarray, limits: Thresholds) -> tuple[float, float, float] | None:
    """The floor of each fifth, which neither a peak nor the sawtooth of a garbage collector moves."""
    floors = [part[series.values[part].argmin()] for part in np.array_split(samples, 5)]
    values, times = series.values[floors], series.times_ns[floors]
    needed = max(limits.share * values[0], limits.megabytes * 1e6) if series.unit == "B" else limits.points
    rises = np.diff(values)
    if rises.sum() <= needed or rises.min() < limits.steadiness * rises.mean() or times[-1] == times[0]:
        return None
    return float(values[0]), float(values[-1]), float(times[-1] - times[0]) / 1e9
