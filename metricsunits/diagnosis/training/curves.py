"""`Curve`: finite values by step. Its parts are shares of the steps, so a thinned record gives the same levels."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metricsunits.query.series.tracks import Track

_SIGMAS = 4  # Losses are skewed, and several stretches are tried.


@dataclass(frozen=True, eq=False)
class Curve:
    steps: np.ndarray
    values: np.ndarray
    name: str = ""

    @classmethod
    def of(cls, steps: np.ndarray, values: np.ndarray, name: str = "") -> "Curve | None":
        """None if no value is finite."""
        if not (kept := np.isfinite(values)).any():
            return None
        return cls(np.maximum.accumulate(steps[kept]), values[kept].astype(float, copy=False), name)

    @classmethod
    def of_scalar(cls, track: Track | None) -> "Curve | None":
        return cls.of(track.step, track["value"], track.name) if track else None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def first_step(self) -> int:
        return int(self.steps[0])

    @property
    def last_step(self) -> int:
        return int(self.steps[-1])

    @property
    def length(self) -> int:
        """In steps."""
        return self.last_step - self.first_step + 1

    def at(self, step: float) -> float:
        """The value in force then."""
        return float(self.values[max(int(np.searchsorted(self.steps, step, "right")) - 1, 0)])

    def before(self, step: float, most: int) -> np.ndarray:
        end = int(np.searchsorted(self.steps, step))
        return self.values[max(end - most, 0) : end]

    def since(self, step: float, most: int) -> np.ndarray:
        return self.values[np.searchsorted(self.steps, step) :][:most]

    def between(self, first: float, last: float) -> np.ndarray:
        """At least one value."""
        start = min(int(np.searchsorted(self.steps, first)), len(self) - 1)
        return self.values[start : max(int(np.searchsorted(self.steps, last, "right")), start + 1)]

    def part(self, start: float, end: float) -> np.ndarray:
        """From one share of the steps to another."""
        return self.between(*(self.first_step + share * (self.length - 1) for share in (start, end)))

    def level(self, start: float, end: float) -> float:
        return typical(self.part(start, end))

    @cached_property
    def tenths(self) -> np.ndarray:
        return np.array([self.level(tenth / 10, (tenth + 1) / 10) for tenth in range(10)])

    @cached_property
    def end(self) -> float:
        return self.level(0.85, 1)

    @cached_property
    def noise(self) -> float:
        """From value to value, after the first steep part."""
        return noise_of(self.part(0.1, 1))

    @cached_property
    def opening(self) -> float:
        """The level at the start: that of the fewest first values which differ from the end beyond noise."""
        most = max(len(self.part(0, 0.1)), 1)
        ceiling = self.values[0] + _SIGMAS * self.noise  # What the first updates throw up is no start.
        for count in (1, 3, 10, 30):
            mean = float(np.minimum(self.values[:count], ceiling).mean())
            if count < most and abs(mean - self.end) > _SIGMAS * self.noise / np.sqrt(count):
                return mean
        return float(np.minimum(self.values[:most], ceiling).mean())

    @property
    def fall(self) -> float:
        """From the opening to the end, as a share of the opening."""
        return float(np.divide(self.opening - self.end, abs(self.opening)))

    @cached_property
    def doubt(self) -> float:
        """By how much the levels of two tenths may differ by chance."""
        return _SIGMAS * self.noise / float(np.sqrt(max(len(self) / 10, 1)))


def median(values: np.ndarray) -> float:
    """Of finite values; NaN of none. On a few values `numpy.median` takes ten times as long."""
    if not len(values):
        return np.nan
    low, high = (len(values) - 1) // 2, len(values) // 2
    ordered = np.sort(values) if len(values) < 1 << 12 else np.partition(values, (low, high))
    return float(ordered[low] if low == high else (ordered[low] + ordered[high]) / 2)


def typical(values: np.ndarray) -> float:
    """The mean, safe from a spike or two: the median of the means of five parts. NaN of no values."""
    if len(values) < 10:
        return median(values)
    edges = np.arange(6) * len(values) // 5
    return float(np.sort(np.add.reduceat(values, edges[:-1]) / np.diff(edges))[2])


def noise_of(values: np.ndarray) -> float:
    """The standard deviation about a smooth trend."""
    return float(np.quantile(np.abs(np.diff(values)), 0.84) / 2) if len(values) > 2 else 0.0
