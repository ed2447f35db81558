"""Where some rows of a table are kept, and the filters that a reader may put on them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.store.chunks import column_as
from metricsunits.store.gaps import Gap

CHUNK_ROWS = 1 << 16


@dataclass(frozen=True)
class Filter:
    """Rows whose columns lie `within` bounds, both included, and are `among` values, of which None is null."""

    within: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    among: Mapping[str, Collection[Any]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return [*self.within, *self.among]

    def __and__(self, other: "Filter") -> "Filter":
        within, among = dict(self.within), dict(self.among)
        for name, (low, high) in other.within.items():
            own = within.get(name, (low, high))
            within[name] = max(low, own[0]), min(high, own[1])
        for name, values in other.among.items():
            among[name] = [value for value in values if value in among.get(name, values)]
        return Filter(within, among)

    def may_take_from(self, source: "Source") -> bool:
        first, last = self.within.get("step", (None, None))
        if (
            source.steps
            and first is not None
            and last is not None
            and (source.steps[1] < first or last < source.steps[0])
        ):
            return False
        held = {"slave": source.slaves, "attempt": source.attempts}
        return all(
            any(value in known for value in self.among[name])
            for name, known in held.items()
            if known and name in self.among
        )

    def mask(self, rows: pa.Table) -> Any:
        """Which of `rows` it takes. Null is false."""
        taken = pa.scalar(True)
        for name, (low, high) in self.within.items():
            values = column_as(rows, name, pa.int64())
            taken = pc.and_(taken, pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high)))
        for name, wanted in self.among.items():
            values = rows[name] if name in rows.column_names else pa.nulls(len(rows))
            taken = pc.and_(taken, _is_among(values, wanted))
        return taken.fill_null(False)


def _is_among(values: Any, wanted: Collection[Any]) -> Any:
    found = pc.is_null(values) if None in wanted else pa.repeat(False, len(values))
    given = [value for value in wanted if value is not None]
    if not given or values.type == pa.null():
        return found
    if all(isinstance(value, str) for value in given):
        texts = pa.array(given, pa.string())
        if not pa.types.is_dictionary(values.type):
            return pc.or_(found, pc.is_in(values.cast(pa.string()), texts))
        # Each distinct text is looked up once. Arrow would decode the column and look up every row.
        parts = values.chunks if isinstance(values, pa.ChunkedArray) else [values]
        hits = [pc.is_in(each.dictionary, texts).take(each.indices).fill_null(False) for each in parts]
        return pc.or_(found, pa.chunked_array(hits, pa.bool_()))
    for value in given:
        found = pc.or_kleene(found, pc.equal(values, value))
    return found


EVERYTHING = Filter()


class Source:
    """Some rows of one table. `steps`, `slaves` and `attempts` are None where it takes the rows to tell."""

    table: str
    schema: pa.Schema
    rows: int
    collector: str | None = None
    steps: tuple[int, int] | None = None
    slaves: Collection[str | None] | None = None
    attempts: Collection[int | None] | None = None

    def chunks(self, columns: Sequence[str] | None, hint: Filter = EVERYTHING) -> Iterator[pa.Table]:
        """The rows in pieces, in the order of their recording, with at least those of `columns` that exist.

        None is all columns. Rows that `hint` would not take may be left out.
        """
        raise NotImplementedError

    def damage(self) -> Gap | None:
        """What is wrong with it, for a source that was opened without a look at all its bytes."""
        return None


class InMemory(Source):
    def __init__(self, table: str, rows: pa.Table, attempts: Collection[int | None] | None = None) -> None:
        self.table, self.schema, self.rows, self._rows = table, rows.schema, len(rows), rows
        self.attempts = attempts

    def chunks(self, columns: Sequence[str] | None, hint: Filter = EVERYTHING) -> Iterator[pa.Table]:
        for start in range(0, max(self.rows, 1), 4 * CHUNK_ROWS):
            yield self._rows.slice(start, min(4 * CHUNK_ROWS, self.rows - start))
