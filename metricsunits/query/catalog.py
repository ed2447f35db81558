"""Where each series of a table is, so that some series can be read without the others."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from metricsunits.progress import counted
from metricsunits.query.grouping import Numbering
from metricsunits.query.redoing import Redone
from metricsunits.store.chunks import column_as, combine
from metricsunits.store.encoding import LABELS
from metricsunits.store.schemas import ROW, SERIES
from metricsunits.store.segments.reading import Segment
from metricsunits.store.sources import Source
from metricsunits.store.tables import Tables, scope_of, sources_of, types_of

_SOURCE_BITS = 40


class _Block(NamedTuple):
    """A row group of a segment, or a chunk of another source."""

    number: int
    first_row: int
    series: np.ndarray  # Each once,
    counts: np.ndarray  # with how many of its rows stand.
    order: np.ndarray | None  # The places of those rows, series by series, unless they lie so already.


class Piece(NamedTuple):
    """Rows that stand: `counts` of each of `series`, one series after another."""

    series: np.ndarray
    counts: np.ndarray
    columns: dict[str, pa.Array]


def as_numbers(column: pa.Array) -> np.ndarray:
    """With NaN for null, or -1 in a column of integers."""
    blank = np.nan if column.type == pa.float64() else -1
    if column.null_count == len(column):
        return np.broadcast_to(blank, len(column))
    return (column.fill_null(blank) if column.null_count else column).to_numpy()


def _is_sorted(source: Source) -> bool:
    return isinstance(source, Segment) and source.is_final


class Catalog:
    """`keys` has each series' slave and names, in the order in which they are stored, and `counts` its rows."""

    def __init__(self, results: Tables, table: str) -> None:
        self.table, self.names = table, ("slave", *SERIES.get(table, ()))
        self.types = types_of(results, table)
        self.keys: list[tuple[Any, ...]] = []
        self.runs: list[str | None] = []  # Each series', where there are several.
        self._first_rows: dict[int, int] = {}
        self._sources: list[tuple[Source, int, list[_Block]]] = []
        for label, run in results.parts.items() or [(None, results)]:
            numbering, offset = Numbering(), len(self.keys)
            for source in counted(f"indexing {table}", sources_of(run, table)):
                if scope_of(run, table).may_take_from(source):
                    self._add(run, source, numbering, offset)
            self.keys += numbering.keys
            self.runs += [label] * len(numbering.keys)
        self.counts = np.zeros(len(self.keys), np.int64)
        for block in (block for _, _, blocks in self._sources for block in blocks):
            self.counts[block.series] += block.counts

    @classmethod
    def of(cls, results: Tables, table: str) -> "Catalog":
        key = cls, table, repr(scope_of(results, table))
        if key not in results.memo:
            results.memo[key] = cls(results, table)
        return results.memo[key]  # type: ignore[no-any-return]

    @cached_property
    def distinct_keys(self) -> list[tuple[Any, ...]]:
        """Of several runs, with the run's name before each slave's and node's."""
        return [
            tuple(
                f"{run}/{value or 'local'}" if run is not None and name in ("slave", "node") else value
                for name, value in zip(self.names, key, strict=True)
            )
            for run, key in zip(self.runs, self.keys, strict=True)
        ]

    @cached_property
    def as_recorded(self) -> list[int]:
        """The series in the order of their first rows."""
        return sorted(self._first_rows, key=self._first_rows.__getitem__)

    @property
    def is_mostly_sealed(self) -> bool:
        return (
            2 * sum(source.rows for source, _, _ in self._sources if _is_sorted(source)) > self.counts.sum()
        )

    def _add(self, run: Tables, source: Source, numbering: Numbering, offset: int) -> None:
        redone, where = Redone.of(run, self.table), scope_of(run, self.table)
        columns = [*self.names, *where.columns, *(redone.columns if redone.touches(source) else ())]
        # The segments of a compacted run number their rows together.
        base = 0 if isinstance(source, Segment) and not source.files else len(self._sources) << _SOURCE_BITS
        blocks, first_row = [], 0
        for number, chunk in enumerate(_blocks_of(source, columns, None)):
            stands = (
                ~redone.rows_in(chunk) if redone.touches(source) and len(chunk) else np.ones(len(chunk), bool)
            )
            if where.columns and len(chunk):
                stands &= where.mask(chunk).to_numpy(zero_copy_only=False)
            if stands.any():
                blocks.append(self._block(number, first_row, chunk, stands, numbering, offset))
            first_row += len(chunk)
        self._sources.append((source, base, blocks))
        fresh = [block for block in blocks if not self._first_rows.keys() >= {*block.series.tolist()}]
        for piece in self._read(source, base, fresh, [ROW], None):
            firsts = np.minimum.reduceat(
                piece.columns[ROW].to_numpy(), np.cumsum(piece.counts) - piece.counts
            )
            self._first_rows = (
                dict(zip(piece.series.tolist(), firsts.tolist(), strict=True)) | self._first_rows
            )

    def _block(
        self,
        number: int,
        first_row: int,
        chunk: pa.Table,
        stands: np.ndarray,
        numbering: Numbering,
        offset: int,
    ) -> _Block:
        keys = combine(
            self.table, [chunk], self.names, encoded=True, types=dict.fromkeys(self.names, pa.string())
        )
        places = None if stands.all() else np.flatnonzero(stands)
        keys = keys if places is None else keys.take(places)
        opens = np.zeros(len(keys), bool)
        for column in keys.columns:
            codes = column.chunk(0).indices.fill_null(-1).to_numpy()
            opens[1:] |= codes[1:] != codes[:-1]
        starts = np.concatenate([[0], np.flatnonzero(opens)])
        series = offset + numbering.of(keys if len(starts) == len(keys) else keys.take(starts), self.names)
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
        narrow = None if places is None else places.astype(np.min_scalar_type(len(chunk)))
        return _Block(number, first_row, series.astype(np.int32), counts.astype(np.int32), narrow)

    def scan(self, columns: Sequence[str], series: Sequence[int] | None = None) -> Iterator[Piece]:
        """The rows of these series, or of all. ROW is a column too: numbers in the order of recording."""
        wanted = None if series is None else np.isin(np.arange(len(self.keys)), series)
        for at in (
            counted(f"reading {self.table}", range(len(self._sources)))
            if series is None
            else self._holding(series)
        ):
            source, base, blocks = self._sources[at]
            chosen = [block for block in blocks if wanted is None or wanted[block.series].any()]
            yield from self._read(source, base, chosen, columns, wanted)

    @cached_property
    def _extents(self) -> np.ndarray:
        """The least and the greatest series of each source."""
        own = (
            np.concatenate([block.series for block in blocks] or [np.array([-1])])
            for _, _, blocks in self._sources
        )
        return np.array([(each.min(), each.max()) for each in own]).reshape(-1, 2)

    def _holding(self, series: Sequence[int]) -> list[int]:
        low, high = self._extents.T
        return np.flatnonzero((low <= max(series)) & (high >= min(series))).tolist()  # type: ignore[no-any-return]

    def _read(
        self,
        source: Source,
        base: int,
        blocks: list[_Block],
        columns: Sequence[str],
        wanted: np.ndarray | None,
    ) -> Iterator[Piece]:
        stored = [name for name in columns if name != ROW or _is_sorted(source)]
        found = _blocks_of(source, stored, [block.number for block in blocks]) if blocks else ()
        for block, chunk in zip(blocks, found, strict=True):
            series, counts, places = block.series, block.counts, block.order
            if wanted is not None and not (keep := wanted[series]).all():
                rows = np.flatnonzero(np.repeat(keep, counts))
                series, counts, places = series[keep], counts[keep], rows if places is None else places[rows]
            values = {name: self._column(chunk, name) for name in columns if name != ROW}
            if ROW in columns:
                own = chunk[ROW].to_numpy() if ROW in stored else block.first_row + np.arange(len(chunk))
                values[ROW] = pa.array(base + own)
            if places is not None:
                is_slice = block.order is None and places[-1] - places[0] == len(places) - 1
                values = {
                    name: each.slice(places[0], len(places)) if is_slice else each.take(places)
                    for name, each in values.items()
                }
            yield Piece(series, counts, values)

    def _column(self, chunk: pa.Table, name: str) -> pa.Array:
        kind = self.types.get(name, pa.null())
        kind = {pa.string(): LABELS, pa.bool_(): pa.int64(), pa.null(): pa.int64()}.get(kind, kind)
        values = column_as(chunk, name, kind)
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()

    def batches(self, groups: Sequence[Sequence[int]], most_rows: int) -> Iterator[list[Sequence[int]]]:
        """`groups` of series, as many at a time as have `most_rows`, and at least one."""
        batch: list[Sequence[int]] = []
        rows = 0
        for group in groups:
            own = sum(self.counts[each] for each in group)
            if batch and rows + own > most_rows:
                yield batch
                batch, rows = [], 0
            batch.append(group)
            rows += own
        if batch:
            yield batch


def _blocks_of(source: Source, columns: Sequence[str], numbers: Sequence[int] | None) -> Iterator[pa.Table]:
    if isinstance(source, Segment) and source.is_final:
        return source.row_groups(columns, numbers)
    wanted = None if numbers is None else set(numbers)
    return (
        chunk for number, chunk in enumerate(source.chunks(columns)) if wanted is None or number in wanted
    )
