"""Tables as they are stored: pieces from files or from memory, which are decoded when they are asked for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import pyarrow as pa

from metricsunits.store.chunks import never_ended
from metricsunits.store.history import counting
from metricsunits.store.schemas import OPEN_SPANS, RUN, STANDARD
from metricsunits.store.writers import Status, worst, writers_in


class Source(Protocol):
    """Some rows of one table."""

    table: str

    def chunks(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        """The rows in pieces, with at least those of `columns` that exist (None for all), and one column."""


class InMemory:
    """A source that is already a table."""

    def __init__(self, table: str, rows: pa.Table) -> None:
        self.table = table
        self._rows = rows

    def chunks(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        yield self._rows


class Tables:
    """`meta` holds plain facts about a run, and `complete` says whether it stopped cleanly."""

    def __init__(self, sources: Iterable[Source], meta: Mapping[str, Any], complete: bool) -> None:
        self._sources = list(sources)
        self.meta: dict[str, Any] = dict(meta)
        self.complete = complete
        self.parts: Mapping[str, Tables] = {}  # By name, where these are the tables of several runs.

    @property
    def status(self) -> str:
        """`running`, `complete`, `failed`, `interrupted` or `killed`: the worst among the writers that count."""
        if self.complete:
            return Status.COMPLETE.value
        statuses = [Status(part.status) for part in self.parts.values()]
        found = worst(statuses or (writer.status for writer in counting(writers_in(self.meta))))
        # Where no writer is to blame, it is the record that breaks off.
        return (Status.INTERRUPTED if found is Status.COMPLETE else found).value

    @property
    def table_names(self) -> list[str]:
        """The standard tables, then any others."""
        return [*STANDARD, *sorted({source.table for source in self._sources} - {*STANDARD, OPEN_SPANS})]


def merge(parts: Sequence[Tables]) -> Tables:
    """All rows of all `parts`. In `meta`, lists are joined, and of other values the first stands."""
    meta: dict[str, Any] = {}
    for part in parts:
        for key, value in part.meta.items():
            if isinstance(value, list) and isinstance(meta.get(key), list):
                meta[key] = meta[key] + value
            else:
                meta.setdefault(key, value)
    sources = (source for part in parts for source in part._sources)
    return Tables(sources, meta, all(part.complete for part in parts))


class _OfRun:
    """A source whose rows say which run they are of. A column of the user's with that name becomes `run_`."""

    def __init__(self, source: Source, run: str) -> None:
        self.table, self._source, self._run = (
            source.table,
            source,
            run.encode(errors="backslashreplace").decode(),
        )

    def chunks(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        for chunk in self._source.chunks(None if columns is None or "run_" in columns else columns):
            chunk = chunk.rename_columns([f"{name}_" if name == RUN else name for name in chunk.column_names])
            yield chunk.append_column(RUN, pa.repeat(self._run, chunk.num_rows))


def side_by_side(runs: Mapping[str, Tables]) -> Tables:
    """The tables of different runs, each with the column `run`."""
    sources = (_OfRun(source, name) for name, run in runs.items() for source in run._sources)
    together = merge(list(runs.values()))
    tables = Tables(sources, together.meta, together.complete)
    tables.parts = runs
    return tables


def chunks(tables: Tables, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
    """A table in raw pieces, for readers that must not hold all of it. `combine` gives them one schema."""

    def stored(table: str, wanted: Sequence[str] | None) -> Iterator[pa.Table]:
        for source in tables._sources:
            if source.table == table:
                yield from source.chunks(wanted)

    yield from stored(name, columns)
    if name == "spans" and (opened := list(stored(OPEN_SPANS, None))):
        yield never_ended(opened, lambda wanted: stored("spans", wanted))
