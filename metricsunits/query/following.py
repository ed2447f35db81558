"""`Follower`: a view of a live run, whose size does not grow with the run."""

from collections import Counter
from collections.abc import Container
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.query.excerpts import Excerpt
from metricsunits.query.results import Results, results_of
from metricsunits.store.chunks import rows_where
from metricsunits.store.journal.reading import Part, tables_of
from metricsunits.store.journal.tailing import Tail
from metricsunits.store.open_spans import never_ended
from metricsunits.store.schemas import OPEN_SPANS
from metricsunits.store.sources import InMemory
from metricsunits.store.tables import Tables, merge
from metricsunits.store.writers import Status, WriterRecord

# The rows that are kept of each table from view to view, and the new ones that one view may add.
KEPT_ROWS, NEW_ROWS = 1 << 16, 1 << 21


class Follower:
    """Follows all writers in `folder`, or those whose name is `only`, in all tables but the `unwanted`."""

    def __init__(self, folder: Path, only: str | None = None, unwanted: Container[str] = ()) -> None:
        self._tail, self._unwanted = Tail(folder, only), unwanted
        self._excerpts: dict[tuple[Any, str], Excerpt] = {}
        self.rows_read = 0
        self.closed_steps: dict[
            str | None, int
        ] = {}  # Where the last view ends, for each loop that still runs.
        self.passed_over_rows = False  # Whether the last view lacks rows that no earlier one had.

    @property
    def is_whole(self) -> bool:
        """Whether the last view has every row of the writers that are followed."""
        return all(excerpt.is_whole for excerpt in self._excerpts.values())

    def view(self, last_step: int | None = None) -> Results:
        """An excerpt of the rows of earlier views, and all rows since. Loops count up to `last_step` at most."""
        parts, self.passed_over_rows = self._tail.look(), False
        loops = _closed_steps(parts, last_step)
        closed = {writer.id: step for writer, step in loops.items()}
        self.closed_steps = {writer.name: step for writer, step in loops.items()}
        self._thin()
        self._take_in(parts)
        attempts = {part.state.record["id"]: [part.state.record["attempt"]] for part in parts}
        sources = [
            InMemory(table, rows, attempts.get(writer))
            for (writer, table), excerpt in self._excerpts.items()
            for at, piece in enumerate(excerpt.pieces())
            if len(rows := _of_closed_steps(table, piece, closed.get(writer))) or not at
        ]
        records = tables_of(Part(part.state, []) for part in parts)
        return results_of(merge([records, Tables(sources, {}, complete=True)]))

    def _take_in(self, parts: list[Part]) -> None:
        held = 0
        for writer, table, piece in self._tail.new_rows(parts, self._unwanted):
            self._excerpts.setdefault((writer, table), Excerpt(table)).add(piece)
            self.rows_read += len(piece)
            if (held := held + len(piece)) > NEW_ROWS:
                self._thin()
                held, self.passed_over_rows = 0, True

    def _forget_ended_spans(self) -> None:
        """While the rows that end them are still there."""
        for (writer, table), opened in list(self._excerpts.items()):
            if table == OPEN_SPANS and (closed := self._excerpts.get((writer, "spans"))):
                rows = never_ended([InMemory(table, opened.rows())], [InMemory("spans", closed.rows())])
                del self._excerpts[writer, table]
                if len(rows):
                    self._excerpts.setdefault((writer, table), Excerpt(table)).add(rows)

    def _thin(self) -> None:
        self._forget_ended_spans()
        writers = Counter(table for _, table in self._excerpts)
        for (_, table), excerpt in self._excerpts.items():
            excerpt.thin(KEPT_ROWS // writers[table])


def _closed_steps(parts: list[Part], last_step: int | None) -> dict[WriterRecord, int]:
    """Of each loop that still runs."""
    writers = (WriterRecord.of(part.state.record) for part in parts)
    return {
        each: (each.step or 0) if last_step is None else min(each.step or 0, last_step)
        for each in writers
        if each.status is Status.RUNNING and each.start_step is not None
    }


def _of_closed_steps(table: str, rows: pa.Table, closed: int | None) -> pa.Table:
    """Half a step misleads, as with an overflow whose skipping is not on record yet. But its spans show a hang."""
    if closed is None or table in ("spans", OPEN_SPANS) or "step" not in rows.column_names:
        return rows
    return rows_where(rows, pc.less_equal(rows["step"], closed).fill_null(True))
