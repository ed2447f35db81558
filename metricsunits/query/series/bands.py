"""Bands: some whole series that are read together, one column at a time, and kept while there is room."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from metricsunits.query.series.catalog import Catalog
from metricsunits.query.series.columns import Column, is_constant, repeated

STEP_BITS = 36
CACHE_BYTES = 96 << 20
Arrays = TypeVar("Arrays", bound=tuple[Any, ...])


class Cache:
    """Keeps the tuples of arrays that were used last."""

    def __init__(self) -> None:
        self._held: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._bytes = 0

    def clear(self) -> None:
        self._held.clear()
        self._bytes = 0

    def get(self, key: Hashable, make: Callable[[], Arrays]) -> Arrays:
        if key in self._held:
            self._held.move_to_end(key)
            return self._held[key][0]  # type: ignore[no-any-return]
        made = make()
        distinct = {id(each): each for each in made if isinstance(each, np.ndarray) and not is_constant(each)}
        self._held[key] = made, (size := sum(each.nbytes for each in distinct.values()))
        self._bytes += size
        while self._bytes > CACHE_BYTES and len(self._held) > 2:
            self._bytes -= self._held.popitem(last=False)[1][1]
        return made


class Axis(NamedTuple):
    """`tick` orders the rows of one slave, across attempts too."""

    step: np.ndarray
    job: np.ndarray
    tick: np.ndarray


class Outline(NamedTuple):
    """Of a column, for each series. It is kept for good, so asking for it reads a band at most once."""

    has: np.ndarray
    first: np.ndarray
    last: np.ndarray
    highest: np.ndarray  # NaN is passed over.
    total: np.ndarray  # Only of integers, wrapping around.
    fingerprint: np.ndarray  # The same of `checksum`, with each value weighted by its place.


class Band:
    """The rows of `series`, each series by its ticks, and one after another from its place in `starts`."""

    def __init__(self, catalog: Catalog, series: Sequence[int], cache: Cache, several_attempts: bool) -> None:
        self._catalog, self._series, self._cache, self._several_attempts = (
            catalog,
            series,
            cache,
            several_attempts,
        )
        counts = catalog.counts[series]
        self.ends = np.cumsum(counts)
        self.starts = self.ends - counts
        self._is_in_order: bool | None = None
        self._outlines: dict[str, Outline] = {}

    def _as_stored(self, name: str) -> Column:
        rows = int(self.ends[-1])
        cursor = np.zeros(len(self._catalog.keys), np.int64)
        cursor[self._series] = self.starts
        values, known = _Filling(rows), _Filling(rows)
        for series, counts, columns in self._catalog.scan([name], self._series):
            values.put(cursor[series], counts, columns[name].values)
            known.put(cursor[series], counts, columns[name].known)
            cursor[series] += counts
        return Column(values.array, known.array)

    def _axis(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
        step, job = self._as_stored("step").values, self._as_stored("job").values
        tick = step
        if self._several_attempts:  # A resumed slave counts its steps from the start again.
            tick = (np.maximum(self._as_stored("attempt").values, 0) << STEP_BITS) + step
        self._is_in_order = bool(np.isin(np.flatnonzero(tick[1:] < tick[:-1]) + 1, self.ends).all())
        if self._is_in_order:
            return step, job, tick, None
        order = np.lexsort((tick, np.repeat(np.arange(len(self.ends)), self.ends - self.starts)))
        return step[order], job[order], tick[order], order

    def axis(self) -> Axis:
        return Axis(*self._cache.get((id(self), None), self._axis)[:3])

    def column(self, name: str) -> Column:
        return self._cache.get((id(self), name), lambda: self._in_order(name))

    def _in_order(self, name: str) -> Column:
        column = self._as_stored(name)
        needs_no_order = self._is_in_order or all(map(is_constant, column))
        order = None if needs_no_order else self._cache.get((id(self), None), self._axis)[3]
        values, known = column if order is None else column.at(order)
        if name not in self._outlines:
            self._outlines[name] = Outline(
                known[self.starts] if is_constant(known) else np.logical_or.reduceat(known, self.starts),
                values[self.starts],
                values[self.ends - 1],
                values[self.starts] if is_constant(values) else np.fmax.reduceat(values, self.starts),
                self._totals(values),
                self._fingerprints(values) if name == "checksum" else self.starts,
            )
        return Column(values, known)

    def _totals(self, values: np.ndarray) -> np.ndarray:
        if is_constant(values) or values.dtype == float:
            return values[self.starts] * (self.ends - self.starts)
        return np.add.reduceat(values, self.starts)

    def _fingerprints(self, values: np.ndarray) -> np.ndarray:
        places = np.arange(len(values)) - np.repeat(self.starts, self.ends - self.starts)
        return np.add.reduceat(values * (2 * places + 1), self.starts)

    def outline(self, name: str) -> Outline:
        if name not in self._outlines:
            self.column(name)
        return self._outlines[name]


class _Filling:
    """An array that is filled run by run. It takes no memory for as long as all runs hold one value."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self.array = np.zeros(0)

    def put(self, places: np.ndarray, counts: np.ndarray, values: np.ndarray) -> None:
        if not len(self.array):
            self.array = (
                repeated(values, self._rows) if is_constant(values) else np.empty(self._rows, values.dtype)
            )
        if is_constant(self.array):
            if is_constant(values) and values[:1].tobytes() == self.array[:1].tobytes():
                return
            self.array = np.full(self._rows, self.array[0])
        starts, into = np.cumsum(counts) - counts, self.array
        if len(values) < 100 * len(counts):
            into[np.repeat(places - starts, counts) + np.arange(len(values))] = values
            return
        for place, start, count in zip(places.tolist(), starts.tolist(), counts.tolist(), strict=True):
            into[place : place + count] = values[start : start + count]
