"""Where each series of a table is, so that some series can be read without the others."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from metricsunits.progress import counted
from metricsunits.query.grouping import Numbering
from metricsunits.query.redoing import Redone
from metricsunits.query.series.blocks import Chunk, Piece, Runs, Sorted
from metricsunits.store.schemas import ROW, SERIES
from metricsunits.store.segments.reading import Layout, Segment
from metricsunits.store.sources import Source
from metricsunits.store.tables import Tables, scope_of, sources_of, types_of

_SOURCE_BITS = 40


class _Entry(NamedTuple):
    """One source: either it is `sorted`, or it has `chunks`."""

    source: Source
    sorted: Sorted | None
    chunks: list[Chunk]

    @property
    def runs(self) -> list[Runs]:
        return [block.runs for block in ([self.sorted] if self.sorted else self.chunks)]


class Catalog:
    """`keys` has each series' slave and names, in the order in which they are stored, and `counts` its rows."""

    def __init__(self, results: Tables, table: str) -> None:
        self.table, self.names = table, ("slave", *SERIES.get(table, ()))
        self.types = types_of(results, table)
        self.keys: list[tuple[Any, ...]] = []
        self.runs: list[str | None] = []  # Each series', where there are several.
        self._first_rows: dict[int, int] = {}
        self._entries: list[_Entry] = []
        for label, run in results.parts.items() or [(None, results)]:
            numbering = Numbering(first=len(self.keys))
            self._add_run(run, numbering)
            self.keys += numbering.keys
            self.runs += [label] * len(numbering.keys)
        self.counts = np.zeros(len(self.keys), np.int64)
        for runs in (runs for entry in self._entries for runs in entry.runs):
            self.counts[runs.series] += runs.counts
        self.is_mostly_sealed = (
            2 * sum(each.source.rows for each in self._entries if each.sorted) > self.counts.sum()
        )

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

    def _add_run(self, run: Tables, numbering: Numbering) -> None:
        redone, where = Redone.of(run, self.table), scope_of(run, self.table)
        sources = [source for source in sources_of(run, self.table) if where.may_take_from(source)]

        def columns_of(source: Source) -> list[str]:
            return [*self.names, *where.columns, *(redone.columns if redone.touches(source) else ())]

        def keys_of(source: Source) -> tuple[Layout, pa.Table] | None:
            if isinstance(source, Segment) and source.is_final and (layout := source.layout()):
                return layout, source.as_stored(
                    [*columns_of(source), "step"], range(len(layout.group_starts) - 1)
                )
            return None

        def runs_of(source: Source, rows: pa.Table) -> Runs | None:
            stands = ~redone.rows_in(rows) if len(rows) and redone.touches(source) else None
            if len(rows) and where.columns:
                stands = where.mask(rows).to_numpy(zero_copy_only=False) & (stands is None or stands)
            return (
                Runs.of(rows, self.names, stands, numbering)
                if len(rows) and (stands is None or stands.any())
                else None
            )

        for source in counted(f"indexing {self.table}", sources):
            keys = keys_of(source)
            # The segments of a compacted run number their rows together.
            first_row = (
                0 if isinstance(source, Segment) and not source.files else len(self._entries) << _SOURCE_BITS
            )
            entry = _Entry(source, None, [])
            if keys and isinstance(source, Segment) and (runs := runs_of(source, keys[1])):
                (block := Sorted(runs, source, keys[0], first_row)).note_ramp("step", keys[1]["step"])
                entry = _Entry(source, block, [])
            for number, rows in enumerate(() if keys else source.chunks(columns_of(source))):
                entry.chunks.extend(
                    Chunk(runs, number, first_row) for runs in filter(None, [runs_of(source, rows)])
                )
                first_row += len(rows)
            if entry.runs:
                self._entries.append(entry)
                self._note_first_rows(entry)

    def _note_first_rows(self, entry: _Entry) -> None:
        if all(self._first_rows.keys() >= {*runs.series.tolist()} for runs in entry.runs):
            return
        for series, counts, columns in self._pieces(entry, {ROW: pa.int64()}, None):
            firsts = np.minimum.reduceat(columns[ROW].values, np.cumsum(counts) - counts)
            for number, first in zip(series.tolist(), firsts.tolist(), strict=True):
                self._first_rows.setdefault(number, first)

    def _pieces(
        self, entry: _Entry, types: dict[str, pa.DataType], wanted: np.ndarray | None
    ) -> Iterator[Piece]:
        if entry.sorted:
            yield from filter(None, [entry.sorted.piece(types, wanted)])
        elif chunks := {
            each.number: each for each in entry.chunks if wanted is None or wanted[each.runs.series].any()
        }:
            for number, rows in enumerate(entry.source.chunks([name for name in types if name != ROW])):
                if number in chunks and (piece := chunks[number].piece(rows, types, wanted)):
                    yield piece

    def scan(self, columns: Sequence[str], series: Sequence[int] | None = None) -> Iterator[Piece]:
        """Columns of numbers of these series, or of all. ROW is one too, and has the order of recording."""
        types = {name: self.types.get(name, pa.int64()) for name in columns}
        wanted, entries = None, self._entries
        if series is not None:
            (wanted := np.zeros(len(self.keys), bool))[series] = True
            low, high = self._extents.T
            entries = [entries[at] for at in np.flatnonzero((low <= max(series)) & (high >= min(series)))]
        for entry in counted(f"reading {self.table}", entries):
            yield from self._pieces(entry, types, wanted)

    @cached_property
    def _extents(self) -> np.ndarray:
        """The least and the greatest series of each source."""
        own = (np.concatenate([runs.series for runs in entry.runs]) for entry in self._entries)
        return np.array([(each.min(), each.max()) for each in own]).reshape(-1, 2)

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
