"""Tables as they are stored: pieces from files or from memory, which are decoded when they are asked for."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from metricsunits.progress import counted
from metricsunits.store.chunks import common_types, rows_where
from metricsunits.store.encoding import table_of_rows
from metricsunits.store.gaps import GAPS, Gap
from metricsunits.store.history import counting
from metricsunits.store.open_spans import never_ended
from metricsunits.store.schemas import OPEN_SPANS, RUN, STANDARD
from metricsunits.store.sources import EVERYTHING, Filter, InMemory, Source
from metricsunits.store.writers import Status, worst, writers_in

# The status of a source that does not say how its run ended. It has this as `ending` in its `meta`.
UNKNOWN = "unknown"
# The `ending` of a trace or the like. Its status is unknown too, but its `complete` says whether the file was whole.
ONLY_THE_FILES = "only the file's"


class Tables:
    """`meta` holds plain facts about a run, and `complete` says whether it stopped cleanly."""

    def __init__(self, sources: Iterable[Source], meta: Mapping[str, Any], complete: bool) -> None:
        self._sources = list(sources)
        self.meta: dict[str, Any] = dict(meta)
        self.complete = complete
        self.scope: Mapping[
            str | None, Filter
        ] = {}  # The rows that readers see, by table; None is any other.
        self.memo: dict[Any, Any] = {}  # What readers have found out about the rows.
        self.parts: Mapping[str, Tables] = {}  # By name, where these are the tables of several runs.

    @property
    def complete(self) -> bool:
        """Whether the run ended cleanly and its record is whole. The first use checks every file's checksum."""
        return self._is_whole() and not self._has_ending(UNKNOWN)

    @complete.setter
    def complete(self, value: bool) -> None:
        vars(self)["complete"] = value

    def _is_whole(self) -> bool:
        return bool(vars(self)["complete"]) and not _damage(self)

    def _has_ending(self, *endings: str) -> bool:
        if self.parts:
            return any(part._has_ending(*endings) for part in self.parts.values())
        return self.meta.get("ending") in endings and not self.meta.get("writers")

    @property
    def status(self) -> str:
        """How the run ended: `running`, `complete`, `failed`, `interrupted` or `killed`.

        It is the worst status among the writers that were not restarted. For another tool's log it is `unknown`.
        """
        if self._is_whole():
            return UNKNOWN if self._has_ending(UNKNOWN, ONLY_THE_FILES) else Status.COMPLETE.value
        statuses = [Status(part.status) for part in self.parts.values() if part.status != UNKNOWN]
        found = worst(statuses or (writer.status for writer in counting(writers_in(self.meta))))
        # If every writer ended cleanly, the record itself is damaged.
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
    return Tables(sources, meta, all(vars(part)["complete"] for part in parts))


class _OfRun(Source):
    """A source whose rows say which run they are of. A column of the user's with that name becomes `run_`."""

    def __init__(self, source: Source, run: str) -> None:
        self._source, self._run = source, run.encode(errors="backslashreplace").decode()
        self.table, self.rows, self.steps = source.table, source.rows, source.steps
        self.slaves, self.schema = source.slaves, self._named(source.schema.empty_table()).schema

    def _named(self, chunk: pa.Table) -> pa.Table:
        chunk = chunk.rename_columns([f"{name}_" if name == RUN else name for name in chunk.column_names])
        return chunk.append_column(RUN, pa.repeat(self._run, chunk.num_rows))

    def chunks(self, columns: Sequence[str] | None, hint: Filter = EVERYTHING) -> Iterator[pa.Table]:
        return map(
            self._named, self._source.chunks(None if columns is None or "run_" in columns else columns)
        )

    def damage(self) -> Gap | None:
        return self._source.damage()


def side_by_side(runs: Mapping[str, Tables]) -> Tables:
    """The tables of different runs, each with the column `run`."""
    sources = (
        _OfRun(source, name)
        for name, run in runs.items()
        for source in (*(each for each in run._sources if each.table != OPEN_SPANS), *_never_ended(run))
    )
    together = merge(list(runs.values()))
    tables = Tables(sources, together.meta, vars(together)["complete"])
    tables.parts = runs
    return tables


def _damage(tables: Tables) -> list[Gap]:
    if "damage" not in tables.memo:
        found = (source.damage() for source in counted("checking the files", tables._sources))
        tables.memo["damage"] = list(filter(None, found))
    return list(tables.memo["damage"])


def _never_ended(tables: Tables) -> list[Source]:
    if OPEN_SPANS not in tables.memo:
        opened, closed = (
            [each for each in tables._sources if each.table == name] for name in (OPEN_SPANS, "spans")
        )
        tables.memo[OPEN_SPANS] = [InMemory("spans", never_ended(opened, closed))] if opened else []
    return list(tables.memo[OPEN_SPANS])


def stored_sources(tables: Tables, name: str) -> list[Source]:
    return [source for source in tables._sources if source.table == name]


def stored_rows(tables: Tables) -> int:
    """As the files say, with no look at the rows."""
    return sum(source.rows for source in tables._sources if source.table != OPEN_SPANS)


def sources_of(tables: Tables, name: str) -> list[Source]:
    """The stored ones, and those that reading adds: the spans that never ended, and the damage that it finds."""
    sources = stored_sources(tables, name)
    if name == GAPS and (damage := _damage(tables)):
        sources.append(InMemory(GAPS, table_of_rows([gap.row() for gap in damage])))
    return sources + _never_ended(tables) if name == "spans" else sources


def scope_of(tables: Tables, name: str) -> Filter:
    return tables.scope.get(name, tables.scope.get(None, EVERYTHING))


def types_of(tables: Tables, name: str) -> dict[str, pa.DataType]:
    """The table's columns, without a look at its rows."""
    if (types_of, name) not in tables.memo:
        schemas = dict.fromkeys(source.schema.remove_metadata() for source in stored_sources(tables, name))
        found = sources_of(tables, name)[-1:] if name == GAPS else []
        tables.memo[types_of, name] = common_types(name, [*schemas, *(each.schema for each in found)])
    return {**tables.memo[types_of, name], **({RUN: pa.string()} if tables.parts else {})}


def filtered_chunks(source: Source, columns: Sequence[str] | None, where: Filter) -> Iterator[pa.Table]:
    if where.may_take_from(source):
        for chunk in source.chunks(None if columns is None else [*columns, *where.columns], where):
            yield rows_where(chunk, where.mask(chunk)) if where.columns and len(chunk) else chunk


def chunks(
    tables: Tables, name: str, columns: Sequence[str] | None = None, where: Filter = EVERYTHING
) -> Iterator[pa.Table]:
    """The rows of every attempt in raw pieces of bounded size. `combine` gives them one schema."""
    for source in counted(f"reading {name}", sources_of(tables, name)):
        yield from filtered_chunks(source, columns, where & scope_of(tables, name))
