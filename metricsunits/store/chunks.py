"""Giving the pieces of a table one schema."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.store.encoding import ARROW_TYPES
from metricsunits.store.schemas import columns_of

_NARROW_TO_WIDE = [pa.null(), pa.bool_(), pa.int64(), pa.float64(), pa.string()]
_LABELS = pa.dictionary(pa.int32(), pa.string())
_SPAN_KEY = ["slave", "attempt", "lane", "name", "start_ns"]


def _width(kind: pa.DataType) -> int:
    tests = (pa.types.is_null, pa.types.is_boolean, pa.types.is_integer, pa.types.is_floating)
    return next((width for width, test in enumerate(tests) if test(kind)), len(tests))


def common_types(name: str, schemas: Iterable[pa.Schema]) -> dict[str, pa.DataType]:
    """Table `name`'s standard columns, then each other column in the narrowest type that holds all of it."""
    types = {column: ARROW_TYPES[kind] for column, kind in columns_of(name).items()}
    widths: dict[str, int] = {}
    for schema in schemas:
        for field in schema:
            if field.name not in types:
                widths[field.name] = max(widths.get(field.name, 0), _width(field.type))
    return types | {column: _NARROW_TO_WIDE[width] for column, width in widths.items()}


def column_as(piece: pa.Table, column: str, kind: pa.DataType) -> pa.ChunkedArray:
    """One column of `piece` as `kind`; all null if it has none of that name."""
    if column not in piece.schema.names:
        return pa.chunked_array([pa.nulls(piece.num_rows, kind)])
    values = piece[column]
    if values.type == kind:
        return values
    if kind == _LABELS:
        return values.cast(pa.string()).dictionary_encode()
    # An integer beyond 2**53 among floats is rounded, as Python would.
    return values.cast(kind, safe=kind != pa.float64())


def combine(
    name: str, pieces: Sequence[pa.Table], columns: Sequence[str] | None = None, *, encoded: bool = False
) -> pa.Table:
    """One table of `pieces`, with exactly `columns` (None for all)."""
    types = common_types(name, (piece.schema for piece in pieces))
    combined = {}
    for column in types if columns is None else columns:
        kind = types.get(column, pa.null())
        if encoded and kind == pa.string():
            kind = _LABELS
        parts = [part for piece in pieces for part in column_as(piece, column, kind).chunks]
        values = pa.chunked_array(parts, kind)
        combined[column] = values.unify_dictionaries().combine_chunks() if encoded else values
    return pa.Table.from_arrays(list(combined.values()), names=list(combined))


def never_ended(
    opened: Sequence[pa.Table], read_closed: Callable[[Sequence[str]], Iterator[pa.Table]]
) -> pa.Table:
    """Those of the `opened` spans that have no closed twin."""

    def keys(spans: pa.Table) -> Iterator[tuple[object, ...]]:
        return zip(*(spans[column].to_pylist() for column in _SPAN_KEY), strict=True)

    spans = combine("spans", opened)
    left = {key: row for row, key in enumerate(keys(spans))}
    starts = spans["start_ns"].combine_chunks()
    for piece in read_closed(_SPAN_KEY):
        twins = piece.filter(pc.is_in(column_as(piece, "start_ns", pa.int64()), starts))
        for key in keys(combine("spans", [twins], _SPAN_KEY)):
            left.pop(key, None)
    return pa.concat_tables([spans.slice(0, 0), *(spans.slice(row, 1) for row in left.values())])
