"""Giving the pieces of a table one schema."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.store.encoding import ARROW_TYPES, LABELS
from metricsunits.store.schemas import columns_of

_NARROW_TO_WIDE = [pa.null(), pa.bool_(), pa.int64(), pa.float64(), pa.string()]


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
    if not piece.schema.get_all_field_indices(column):
        return pa.chunked_array([pa.nulls(piece.num_rows, kind)])
    values = piece[column]
    if values.type == kind:
        return values
    if kind == LABELS:
        return values.cast(pa.string()).dictionary_encode()
    # An integer beyond 2**53 among floats is rounded, as Python would.
    return values.cast(kind, safe=kind != pa.float64())


def rows_where(piece: pa.Table, mask: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Like `filter`, with no copy if only a few last rows are left out. A slice keeps all of the piece in memory."""
    taken = pc.sum(mask, min_count=0).as_py()
    is_slice = taken > 0.9 * len(piece) and pc.all(mask[:taken], skip_nulls=False).as_py()
    return piece[:taken] if is_slice else piece.filter(mask)


def combine(
    name: str,
    pieces: Sequence[pa.Table],
    columns: Sequence[str] | None = None,
    *,
    encoded: bool = False,
    types: Mapping[str, pa.DataType] | None = None,
) -> pa.Table:
    """One table of `pieces`, with exactly `columns` (None for all). `types` are those of the whole table."""
    types = types or common_types(name, (piece.schema for piece in pieces))
    combined = {}
    for column in types if columns is None else columns:
        kind = types.get(column, pa.null())
        if encoded and kind == pa.string():
            kind = LABELS
        parts = [part for piece in pieces for part in column_as(piece, column, kind).chunks]
        values = pa.chunked_array(parts, kind)
        if encoded and len(parts) != 1:
            values = values.unify_dictionaries().combine_chunks()
        combined[column] = values
    return pa.Table.from_arrays(list(combined.values()), names=list(combined))


def gathered(pieces: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Pieces of one schema, joined until they have `rows` rows."""
    waiting: list[pa.Table] = []
    held = 0
    for piece in pieces:
        waiting.append(piece)
        if (held := held + len(piece)) >= rows:
            yield pa.concat_tables(waiting)
            waiting, held = [], 0
    if held:
        yield pa.concat_tables(waiting)
