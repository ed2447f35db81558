"""A block: a sorted segment, or a chunk of any other source, with the places of each series' rows in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from metricsunits.query.grouping import Numbering
from metricsunits.query.series.columns import Column
from metricsunits.store.chunks import column_as
from metricsunits.store.encoding import LABELS, integers
from metricsunits.store.schemas import ROW
from metricsunits.store.segments.reading import Layout, Segment


class Piece(NamedTuple):
    """Rows that stand: `counts` of each of `series`, one series after another."""

    series: np.ndarray
    counts: np.ndarray
    columns: dict[str, Column]


class Runs(NamedTuple):
    series: np.ndarray  # Each once,
    counts: np.ndarray  # with how many of its rows stand.
    order: np.ndarray | None  # The places of those rows, series by series, unless they lie so already.

    @classmethod
    def of(
        cls, rows: pa.Table, names: Sequence[str], stands: np.ndarray | None, numbering: Numbering
    ) -> "Runs":
        keys = pa.table(
            {name: column_as(rows, name, LABELS).unify_dictionaries().combine_chunks() for name in names}
        )
        places = None if stands is None or stands.all() else np.flatnonzero(stands)
        keys = keys if places is None else keys.take(places)
        opens = np.zeros(len(keys), bool)
        opens[0] = True
        for column in keys.columns:
            codes = integers(column.chunk(0).indices, -1)
            opens[1:] |= codes[1:] != codes[:-1]
        starts = np.flatnonzero(opens)
        series = numbering.of(keys if len(starts) == len(keys) else keys.take(starts), names)
        counts = np.diff(starts, append=len(keys))
        if len(distinct := np.flatnonzero(np.bincount(series))) < len(series):
            of_row = np.repeat(
                series.astype(np.min_scalar_type(distinct[-1])), counts
            )  # A radix sort, if narrow.
            order = np.argsort(of_row, kind="stable")
            series, counts, places = (
                distinct,
                np.bincount(of_row)[distinct],
                order if places is None else places[order],
            )
        narrow = None if places is None else places.astype(np.min_scalar_type(len(rows)))
        return cls(series.astype(np.int32), counts.astype(np.int32), narrow)

    def chosen(self, wanted: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray | slice] | None:
        """Those of the `wanted` series that are here, their counts, and their rows."""
        kept = np.arange(len(self.series)) if wanted is None else np.flatnonzero(wanted[self.series])
        if not len(kept):
            return None
        counts = self.counts[kept]
        rows: np.ndarray | slice
        if kept[-1] - kept[0] == len(kept) - 1:
            rows = slice(start := int(self.counts[: kept[0]].sum()), start + int(counts.sum()))
        else:
            starts = np.cumsum(self.counts) - self.counts
            rows = np.repeat(starts[kept] - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        return self.series[kept], counts, rows if self.order is None else self.order[rows]


def _numbers(rows: pa.Table, name: str, kind: pa.DataType) -> Column:
    return (
        Column.of(rows[name], kind) if name in rows.schema.names else Column.constant(None, len(rows), kind)
    )


@dataclass
class Chunk:
    runs: Runs
    number: int
    first_row: int  # As ROW gives it.

    def piece(
        self, rows: pa.Table, types: Mapping[str, pa.DataType], wanted: np.ndarray | None
    ) -> Piece | None:
        if not (chosen := self.runs.chosen(wanted)):
            return None
        columns = {
            name: Column.whole(self.first_row + np.arange(len(rows)))
            if name == ROW
            else _numbers(rows, name, kind)
            for name, kind in types.items()
        }
        return Piece(*chosen[:2], {name: column.at(chosen[2]) for name, column in columns.items()})


@dataclass
class Sorted:
    runs: Runs
    segment: Segment
    layout: Layout
    first_row: int
    # Columns in which each series has the same evenly spaced values, as steps mostly are: the first, and the stride.
    ramps: dict[str, tuple[int, int]] = field(default_factory=dict)

    def note_ramp(self, name: str, column: pa.ChunkedArray) -> None:
        length = int(self.runs.counts[0])
        if (
            self.runs.order is None
            and length > 1
            and (self.runs.counts == length).all()
            and not column.null_count
        ):
            first, second = column[0].as_py(), column[1].as_py()
            if (column.to_numpy().reshape(-1, length) == first + (second - first) * np.arange(length)).all():
                self.ramps[name] = first, second - first

    def piece(self, types: Mapping[str, pa.DataType], wanted: np.ndarray | None) -> Piece | None:
        if not (chosen := self.runs.chosen(wanted)):
            return None
        series, counts, rows = chosen
        columns, constants, total = {}, self.layout.constants, int(counts.sum())
        for name, kind in types.items():
            if name in constants and name != ROW:
                columns[name] = Column.constant(constants[name], total, kind)
            elif name in self.ramps:
                first, stride = self.ramps[name]
                columns[name] = Column.whole(np.tile(first + stride * np.arange(counts[0]), len(counts)))
        if stored := [name for name in types if name not in columns]:
            low, high = (
                (rows.start, rows.stop - 1) if isinstance(rows, slice) else (int(rows.min()), int(rows.max()))
            )
            first, last = np.searchsorted(self.layout.group_starts, [low, high], "right") - 1
            read, skipped = (
                self.segment.as_stored(stored, range(first, last + 1)),
                int(self.layout.group_starts[first]),
            )
            rows = (
                slice(rows.start - skipped, rows.stop - skipped)
                if isinstance(rows, slice)
                else rows - skipped
            )
            columns |= {name: _numbers(read, name, types[name]).at(rows) for name in stored}
        if ROW in columns:
            columns[ROW] = Column.whole(self.first_row + columns[ROW].values)
        return Piece(series, counts, {name: columns[name] for name in types})
