"""Figures that slaves measure in parts and a master merges. `metricsunits.Metrics` carries them.

Those here give the same result to the last bit, however the data is split among jobs and in whatever order they
arrive, as long as the calls of `update` are the same.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, Self

import numpy as np

from metricsunits.arguments import whole_number
from metricsunits.errors import UsageError

__all__ = ["Confusion", "Extremes", "Mean", "Metric", "Quantiles", "Sum"]


class Metric(ABC):
    """A subclass starts empty, and must pickle."""

    @abstractmethod
    def update(self, *arguments: Any, **keywords: Any) -> None:
        """Take in some data."""

    @abstractmethod
    def merge(self, other: Self) -> Any:
        """Take in all that `other` has. Change this one, or else return a new one."""

    @abstractmethod
    def compute(self) -> Any:
        """A number, a mapping of numbers or an array; None while there is nothing to say."""


def _numbers(what: str, values: Any) -> np.ndarray:
    if hasattr(values, "detach"):
        values = values.detach().cpu().double().numpy()
    try:
        array = np.asarray(values)
        if array.dtype.kind in "USc" or values is None:
            raise TypeError
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise UsageError(f"{what} takes real numbers, not {values!r:.60}") from None


class _Total:
    """A sum without rounding, so that it does not depend on the order of its terms."""

    def __init__(self) -> None:
        self._exact, self._not_finite = Fraction(), 0.0

    def add(self, term: float) -> None:
        if math.isfinite(term):
            self._exact += Fraction(term)
        else:
            self._not_finite += term

    def merge(self, other: "_Total") -> None:
        self._exact += other._exact
        self._not_finite += other._not_finite

    def over(self, divisor: "_Total | None" = None) -> float | None:
        if self._not_finite or (divisor and divisor._not_finite):
            return math.nan if divisor and divisor._not_finite else self._not_finite
        if divisor and not divisor._exact:
            return None
        quotient = self._exact / divisor._exact if divisor else self._exact
        try:
            return float(quotient)
        except OverflowError:
            return math.inf if quotient > 0 else -math.inf


class Sum(Metric):
    """Of all elements of all values."""

    def __init__(self) -> None:
        self._total = _Total()

    @np.errstate(all="ignore")
    def update(self, value: Any) -> None:
        self._total.add(float(_numbers("Sum", value).sum()))

    def merge(self, other: Self) -> None:
        self._total.merge(other._total)

    def compute(self) -> float | None:
        return self._total.over()


class Mean(Metric):
    """Of all elements, each with `weight` or its own part of that. One of weight 0 does not count, even if NaN."""

    def __init__(self) -> None:
        self._total, self._weight = _Total(), _Total()

    @np.errstate(all="ignore")
    def update(self, value: Any, weight: Any = 1) -> None:
        values, weights = _numbers("Mean", value), _numbers("Mean's weight", weight)
        if weights.size != 1 and weights.shape != values.shape:
            raise UsageError(
                f"Mean takes one weight, or one for each value; their shapes are {values.shape} and {weights.shape}"
            )
        if (weights < 0).any():
            raise UsageError("Mean takes no negative weight")
        values, weights = np.broadcast_arrays(values, weights)
        self._total.add(float(np.where(weights == 0, 0, values * weights).sum()))
        self._weight.add(float(weights.sum()))

    def merge(self, other: Self) -> None:
        self._total.merge(other._total)
        self._weight.merge(other._weight)

    def compute(self) -> float | None:
        return self._total.over(self._weight)


class Extremes(Metric):
    """`{"min": ..., "max": ...}` of all elements. A NaN makes both NaN."""

    def __init__(self) -> None:
        self._bounds = np.zeros(0)

    def update(self, value: Any) -> None:
        if (values := np.append(_numbers("Extremes", value), self._bounds)).size:
            self._bounds = np.array([values.min(), values.max()])

    def merge(self, other: Self) -> None:
        self.update(other._bounds)

    def compute(self) -> dict[str, float] | None:
        return dict(zip(("min", "max"), self._bounds.tolist(), strict=False)) or None


class Confusion(Metric):
    """An array of counts, with a row for each true class and a column for each predicted one. Classes count from 0."""

    def __init__(self, classes: int) -> None:
        self.classes = whole_number("Confusion: classes", classes, least=1)
        if self.classes > 4096:
            raise UsageError(f"Confusion takes at most 4,096 classes, not {classes:,}")
        self._counts: Counter[int] = Counter()  # Sparse, so that a job's share is small.

    def update(self, true: Any, predicted: Any) -> None:
        rows, columns = (_numbers("Confusion", each).ravel() for each in (true, predicted))
        if len(rows) != len(columns):
            raise UsageError(f"Confusion got {len(rows):,} true classes and {len(columns):,} predicted ones")
        both = np.append(rows, columns)
        if len(wrong := both[~((both >= 0) & (both < self.classes) & (both == np.floor(both)))]):
            raise UsageError(f"Confusion has the classes 0 to {self.classes - 1}, and no {wrong[0]:g}")
        self._counts.update(_counted(rows * self.classes + columns))

    def merge(self, other: Self) -> None:
        self._counts.update(other._counts)

    def compute(self) -> np.ndarray:
        matrix = np.zeros(self.classes**2, np.int64)
        matrix[list(self._counts)] = list(self._counts.values())
        return matrix.reshape(self.classes, self.classes)


def _counted(numbers: np.ndarray) -> dict[int, int]:
    distinct, counts = np.unique(numbers.astype(np.int64), return_counts=True)
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))


class Quantiles(Metric):
    """`{level: value}`. Each is within the share `error` of `numpy.quantile(..., method="lower")`; 0 and 1 are exact.

    Values are counted in bins that each span a factor of 1 + 2 * error, as in DDSketch (Masson, Rim and Lee, 2019). So
    the memory grows only with their range: 116 bins for each factor of ten, at the default. A NaN makes all NaN.
    """

    _ZERO = 1 << 40  # Added to a bin's exponent, so that the sign of the sum can be that of the value.

    def __init__(self, levels: Iterable[float] = (0.5, 0.9, 0.99), error: float = 0.01) -> None:
        self.levels, self.error = (
            tuple(
                _numbers("Quantiles", list(levels) if isinstance(levels, Iterable) else levels)
                .ravel()
                .tolist()
            ),
            error,
        )
        if not (self.levels and all(0 <= level <= 1 for level in self.levels)):
            raise UsageError(f"Quantiles: the levels must lie from 0 to 1, not {levels!r:.60}")
        if not (isinstance(error, float) and 1e-6 <= error <= 0.5):
            raise UsageError(f"Quantiles: error must lie from 0.000001 to 0.5, not {error!r:.60}")
        self._width = math.log1p(2 * error)
        self._bins: Counter[int] = Counter()
        self._extremes = Extremes()

    @np.errstate(all="ignore")
    def update(self, value: Any) -> None:
        values = _numbers("Quantiles", value).ravel()
        self._extremes.update(values)
        values = values[~np.isnan(values)]
        exponents = np.clip(np.floor(np.log(np.abs(values)) / self._width), 1 - self._ZERO, self._ZERO)
        self._bins.update(_counted(np.sign(values) * (exponents + self._ZERO)))

    def merge(self, other: Self) -> None:
        self._bins.update(other._bins)
        self._extremes.merge(other._extremes)

    @np.errstate(all="ignore")
    def compute(self) -> dict[float, float] | None:
        if not (bounds := self._extremes.compute()):
            return None
        if math.isnan(bounds["min"]):
            return dict.fromkeys(self.levels, math.nan)
        bins, counts = np.array(sorted(self._bins.items())).T
        ends = np.cumsum(counts)
        chosen = bins[np.searchsorted(ends, np.floor(np.array(self.levels) * (ends[-1] - 1)), "right")]
        # The geometric middle of a bin is less than `error` from either end of it.
        middles = np.sign(chosen) * np.exp((np.abs(chosen) - self._ZERO + 0.5) * self._width)
        found = dict(zip(self.levels, np.clip(middles, bounds["min"], bounds["max"]).tolist(), strict=True))
        return found | {level: bounds["max" if level else "min"] for level in self.levels if level in (0, 1)}
