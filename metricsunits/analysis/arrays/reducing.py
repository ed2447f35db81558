"""Thinning a table that is too long to hold, in one pass: only the rows that a curve would keep are kept."""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from metricsunits.analysis.arrays.curves import Curves
from metricsunits.analysis.arrays.statistics import values_of
from metricsunits.analysis.arrays.thinning import Buckets
from metricsunits.query.series.blocks import Piece
from metricsunits.query.series.catalog import Catalog
from metricsunits.query.series.columns import Column, is_constant

_STEP_BITS = 24  # So that a float still tells the steps of a job apart.
_POINT = np.dtype([("value", float), ("step", np.int64), ("job", np.int64), ("series", np.int32)])


class _Rows:
    """One piece, with what all its statistics have in common. A run is the rows of one series in one bucket."""

    def __init__(self, piece: Piece, line_of: np.ndarray, buckets: Buckets, by_job: bool) -> None:
        self.series, self.counts, self.starts = (
            piece.series,
            piece.counts,
            np.cumsum(piece.counts) - piece.counts,
        )
        self.step, self.job = (piece.columns[name].values for name in ("step", "job"))
        self._line_of, self._buckets, self._place = line_of, buckets, self.job if by_job else self.step
        # Orders rows by job and then by step.
        self.moment = (
            self.step
            if is_constant(self.job) and self.job[0] < 0
            else (np.maximum(self.job, 0) << _STEP_BITS) + self.step
        )
        turns = 1 + np.flatnonzero(self.moment[1:] < self.moment[:-1])
        self._is_in_order = bool(np.isin(turns, self.starts).all())

    def _bucket_of(self, places: np.ndarray) -> np.ndarray:
        return np.clip((places - self._buckets.start) // self._buckets.width, 0, self._buckets.number - 1)

    @cached_property
    def runs(self) -> np.ndarray:
        """Where each begins."""
        bucket = self._place - self._buckets.start
        bucket //= self._buckets.width
        opens = np.empty(len(bucket), bool)
        np.not_equal(bucket[1:], bucket[:-1], out=opens[1:])
        opens[self.starts] = True
        return np.flatnonzero(opens)

    def series_of(self, rows: np.ndarray) -> np.ndarray:
        return self.series[np.searchsorted(self.starts, rows, "right") - 1]

    def cells_of(self, rows: np.ndarray) -> np.ndarray:
        return self._line_of[self.series_of(rows)] * self._buckets.number + self._bucket_of(self._place[rows])

    def ends(self, among: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Each series' first and last row."""
        if among is None and self._is_in_order:
            return self.starts, self.starts + self.counts - 1
        moment = np.where(True if among is None else among, self.moment, np.nan)
        return _best(np.fmin, moment, self.starts), _best(np.fmax, moment, self.starts)


def _best(better: np.ufunc, keys: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """In each run of `keys`, the first row with the best key. A run of NaNs has none."""
    best = better.reduceat(keys, starts)
    hits = np.flatnonzero(keys == np.repeat(best, np.diff(starts, append=len(keys))))
    return hits[np.searchsorted(hits, starts[~np.isnan(best)])]


class _Kept:
    """For each cell, the point with the least key so far."""

    def __init__(self, cells: int) -> None:
        # Zeros take no memory until they are written.
        self._keys, self._points, self._filled = (
            np.zeros(cells),
            np.zeros(cells, _POINT),
            np.zeros(cells, bool),
        )

    def offer(
        self, rows: _Rows, chosen: np.ndarray, cells: np.ndarray, keys: np.ndarray, values: np.ndarray
    ) -> None:
        better = np.flatnonzero(~self._filled[cells] | (keys < self._keys[cells]))
        better = better[
            np.argsort(keys[better], kind="stable")[::-1]
        ]  # Of several for one cell, the best is written last.
        chosen, cells = chosen[better], cells[better]
        points = np.empty(len(chosen), _POINT)
        points["value"], points["series"] = values[chosen], rows.series_of(chosen)
        points["step"], points["job"] = rows.step[chosen], rows.job[chosen]
        self._keys[cells], self._points[cells], self._filled[cells] = keys[better], points, True

    def points(self) -> np.ndarray:
        return self._points[self._filled]


class _Statistic:
    def __init__(self, series: int, cells: int) -> None:
        self.records, self.non_finite = np.zeros((2, series), np.int64)
        self._first, self._last = _Kept(series), _Kept(series)
        self._lowest, self._highest, self._broken = _Kept(cells), _Kept(cells), _Kept(cells)

    def take_in(self, rows: _Rows, column: Column, *, only_ends: bool) -> None:
        if not column.has_any:
            return
        values, among = column.values, None if column.is_whole else column.known
        self.records[rows.series] += (
            rows.counts if among is None else np.add.reduceat(among, rows.starts, dtype=np.int64)
        )
        for kept, chosen, sign in zip((self._first, self._last), rows.ends(among), (1, -1), strict=True):
            kept.offer(rows, chosen, rows.series_of(chosen), sign * rows.moment[chosen], values)
        if only_ends:
            return
        finite = np.isfinite(values) if among is None else np.isfinite(values) & among
        keys = values if finite.all() else np.where(finite, values, np.nan)
        extremes = (np.minimum, np.maximum) if keys is values else (np.fmin, np.fmax)  # The first are faster.
        for kept, better, sign in zip((self._lowest, self._highest), extremes, (1, -1), strict=True):
            chosen = _best(better, keys, rows.runs)
            kept.offer(rows, chosen, rows.cells_of(chosen), sign * values[chosen], values)
        if keys is not values and (broken := column.known & ~finite).any():
            self.non_finite[rows.series] += np.add.reduceat(broken, rows.starts, dtype=np.int64)
            chosen = _best(np.fmin, np.where(broken, rows.moment, np.nan), rows.runs)
            self._broken.offer(rows, chosen, rows.cells_of(chosen), rows.moment[chosen], values)

    def points(self) -> np.ndarray:
        return np.concatenate(
            [each.points() for each in (self._first, self._last, self._lowest, self._highest, self._broken)]
        )


class Reduction:
    """Keeps each series' first and last point, and of each line the extremes and first NaN in each bucket.

    `line_of` gives each series its line.
    """

    def __init__(
        self, catalog: Catalog, line_of: np.ndarray, buckets: Buckets, by_job: bool, statistics: Sequence[str]
    ) -> None:
        self._catalog, self._line_of, self._buckets, self._by_job = catalog, line_of, buckets, by_job
        cells = (int(line_of.max()) + 1) * buckets.number
        self._presence = _Statistic(len(line_of), 0)
        self._statistics = {name: _Statistic(len(line_of), cells) for name in statistics}

    def take_in(
        self, pieces: Iterable[Piece], in_jobs: bool | None, stand_ins: dict[str, str | None]
    ) -> None:
        """`in_jobs` chooses the rows that have a job, or those that have none.

        Of a statistic in `stand_ins`, the ends are enough where the one that it maps to is there, or always for None.
        """
        for piece in pieces:
            rows = _Rows(piece, self._line_of, self._buckets, self._by_job)
            chosen = None if in_jobs is None else piece.columns["job"].known == in_jobs

            def of_chosen(column: Column, chosen: np.ndarray | None = chosen) -> Column:
                return column if chosen is None else Column(column.values, column.known & chosen)

            self._presence.take_in(rows, of_chosen(Column.whole(rows.step)), only_ends=True)
            spared: dict[str | None, bool] = {None: True}
            for name, statistic in self._statistics.items():
                column = values_of(name, piece.columns)
                only_ends = name in stand_ins and spared[stand_ins[name]]
                spared[name] = only_ends or column.is_whole
                statistic.take_in(rows, of_chosen(column), only_ends=only_ends)

    def curves(self, counted_once: np.ndarray | None = None) -> "ReducedCurves":
        """Series that are `counted_once` are replicas, so a name has as many records as the longest of them."""
        curves = ReducedCurves(self._catalog, self._presence.points(), self._statistics, counted_once)
        curves.most_buckets = self._buckets.number
        return curves


class ReducedCurves(Curves):
    """Its rows are the points that were kept, those of one statistic after another."""

    def __init__(
        self,
        catalog: Catalog,
        presence: np.ndarray,
        statistics: dict[str, _Statistic],
        counted_once: np.ndarray | None,
    ) -> None:
        place = np.zeros(len(catalog.keys), np.int64)
        place[catalog.as_recorded] = np.arange(len(catalog.as_recorded))
        parts = [
            presence[np.argsort(place[presence["series"]], kind="stable")],
            *(each.points() for each in statistics.values()),
        ]
        ends = np.cumsum(list(map(len, parts))).tolist()
        self._stretches = {
            name: (start, end) for name, start, end in zip(statistics, ends, ends[1:], strict=False)
        }
        self._counts = {name: (each.records, each.non_finite) for name, each in statistics.items()}
        statistics.clear()
        self._values, step, job, series = (
            np.concatenate([part[name] for part in parts]) for name in _POINT.names or ()
        )
        parts.clear()
        labels = (
            pa.array(each, pa.string()).dictionary_encode()
            for each in zip(*catalog.distinct_keys, strict=True)
        )
        names = {name: each.take(series) for name, each in zip(catalog.names, labels, strict=True)}
        super().__init__(
            pa.table({**names, "step": step, "job": pa.array(job, mask=job < 0)}), *catalog.names[1:]
        )
        self._series, first = np.unique(series[: ends[0]], return_index=True)
        self._names_of_series = self.name[first]
        self._once = np.zeros(len(first), bool) if counted_once is None else counted_once[self._series]

    def values(self, statistic: str) -> tuple[np.ndarray, np.ndarray]:
        start, end = self._stretches[statistic]
        return np.arange(start, end), self._values[start:end]

    def tally(self, statistic: str | None, rows: np.ndarray, *, non_finite: bool = False) -> np.ndarray:
        totals, once = np.zeros(len(self.names), np.int64), self._once & (not non_finite)
        if statistic:
            counts = self._counts[statistic][non_finite][self._series]
            np.maximum.at(totals, self._names_of_series[once], counts[once])
            np.add.at(totals, self._names_of_series[~once], counts[~once])
        return totals
