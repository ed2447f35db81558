"""The table `histograms`: on which steps it is recorded, and its rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from metricsunits.kernels.histogram import BIN
from metricsunits.store.rows import Column, Layout, fields_of, repeated_labels


class Schedule:
    """A histogram is due on the first recorded step at or after each multiple of `period`; with 0, never."""

    def __init__(self, period: int, start: int) -> None:
        self._period, self._start, self._due = period, start, -1
        self._next: float | None = None  # The first mark after the step last asked about.

    def is_due(self, step: int) -> bool:
        """Asked on each recorded step, and maybe several times."""
        if self._next is None:
            self._next = self._mark_after(self._start) if self._period else math.inf
        if step >= self._next:
            self._due, self._next = step, self._mark_after(step)
        return step == self._due

    def _mark_after(self, step: int) -> int:
        return (step // self._period + 1) * self._period


class Shared(Schedule):
    """For ranks that each record the multiples of `every` times a power of two of their own.

    Among each `period` steps, a histogram is due on the one that most of them record.
    """

    def __init__(self, period: int, start: int, every: int) -> None:
        super().__init__(period and max(period, every), start)
        self._every = every

    def _mark_after(self, step: int) -> int:
        marks = (self._mark_in(step // self._period + ahead) for ahead in range(2))
        return next(mark for mark in marks if mark > step)

    def _mark_in(self, passed: int) -> int:
        low, high = passed * self._period // self._every, (passed + 1) * self._period // self._every
        zeros = (low ^ high).bit_length() - 1  # The most that a number in (low, high] ends with.
        return (high >> zeros << zeros) * self._every


class Regular(Schedule):
    """For recorded steps that are the multiples of `every`, whichever of them comes first."""

    def __init__(self, period: int, every: int) -> None:
        self._period, self._every = period, every

    def is_due(self, step: int) -> bool:
        return self._period > 0 and step % self._period < self._every


def shift_for(factor: float) -> int | None:
    """What multiplying by `factor` adds to each exponent, if it is a power of two."""
    mantissa, exponent = math.frexp(abs(factor))
    return exponent - 1 if mantissa == 0.5 else None


@dataclass(frozen=True)
class HistogramRows(Layout):
    """An entry is `(step, names, bins, shift)`: the bytes of BIN records, and what to add to their exponents."""

    def count(self, entries: Sequence[Any]) -> int:
        return sum(len(entry[2]) for entry in entries) // BIN.itemsize

    def encode(self, entries: Sequence[Any]) -> dict[str, Column]:
        steps, names, blocks, shifts = fields_of(entries)
        bins, rows = np.frombuffer(b"".join(blocks), BIN), [len(each) // BIN.itemsize for each in blocks]
        places = bins["place"] + np.repeat(np.cumsum([0, *map(len, names[:-1])]), rows)
        return {
            "step": np.repeat(steps, rows),
            "unit": repeated_labels(names, itemgetter(0), places),
            "attr": repeated_labels(names, itemgetter(1), places),
            "exponent": bins["exponent"] + np.repeat(shifts, rows),
            "count": bins["count"],
        }
