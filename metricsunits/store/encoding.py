"""Entries to Arrow batches.

Arrays are built from buffers because `pyarrow.array` imports pandas where it is installed, which would
cost the watched process half a second.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import numpy.ma  # Now, and not at the first flush, when the run has begun.
import pyarrow as pa

from metricsunits.store.rows import Column, Group, Labels, Layout, labels_of
from metricsunits.store.schemas import columns_of

ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


LABELS = pa.dictionary(pa.int32(), pa.string())
_STORED = {"n": pa.null(), "b": pa.bool_(), "i": pa.int64(), "f": pa.float64(), "t": LABELS}
_LETTERS = {kind: letter for letter, kind in _STORED.items()}


def letters_of(schema: pa.Schema) -> dict[str, str]:
    """The columns of stored rows, as JSON can hold them."""
    return {field.name: _LETTERS[field.type] for field in schema}


def schema_of(letters: Mapping[str, str]) -> pa.Schema:
    return pa.schema([(name, _STORED[letter]) for name, letter in letters.items()])


def _bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _numbers(values: np.ndarray, null: np.ndarray) -> pa.Array:
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    validity = _bits(~null) if null.any() else None
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def integers(values: pa.Array, blank: int) -> np.ndarray:
    """A column of 32 or 64 bits, with `blank` for null. `to_numpy` would import pandas too."""
    if values.null_count == len(values):
        return np.full(len(values), blank)
    kind = np.dtype(np.int32 if values.type == pa.int32() else np.int64)
    plain = np.frombuffer(values.buffers()[1], kind, len(values), values.offset * kind.itemsize)
    if not values.null_count:
        return plain
    valid = np.unpackbits(np.frombuffer(values.buffers()[0], np.uint8), bitorder="little")
    return np.where(valid[values.offset :][: len(values)], plain, blank)


def _text(labels: Labels) -> pa.Array:
    names = [name.encode(errors="backslashreplace") for name in labels.names]
    offsets = np.cumsum([0, *map(len, names)], dtype=np.int32)
    words = pa.StringArray.from_buffers(len(names), pa.py_buffer(offsets), pa.py_buffer(b"".join(names)))
    codes = np.asarray(labels.codes, np.int32)
    return pa.DictionaryArray.from_arrays(_numbers(np.maximum(codes, 0), codes < 0), words)


def to_arrow(column: Column, kind: type | None = None) -> pa.Array:
    """One column, of type `kind` or else of the narrowest type that holds all its values."""
    if isinstance(column, Labels):
        return _text(column)
    if isinstance(column, np.ndarray):
        kind = kind or {"b": bool, "f": float}.get(column.dtype.kind, int)
        return _numbers(np.ma.getdata(column).astype(kind, copy=False), np.ma.getmaskarray(column))
    kinds = set(map(type, column))
    if kinds == {type(None)} and kind is None:
        return pa.nulls(len(column))
    kind = kind or next(widest for widest in (str, float, int, bool) if widest in kinds)
    if kind is str:
        return _text(labels_of(column))
    if type(None) not in kinds:
        return _numbers(np.array(column, kind), np.zeros(0, bool))
    values: np.ndarray = np.array([0 if value is None else value for value in column], kind)
    return _numbers(values, np.array([value is None for value in column]))


def columns_of_groups(layout: Layout, groups: Sequence[Group], attempt: int) -> dict[str, Column]:
    """The rows of `groups`, each stamped with its origin."""
    counts = [layout.count(group.entries) for group in groups]
    slaves = labels_of([group.slave for group in groups])
    jobs = np.repeat([-1 if group.job is None else group.job for group in groups], counts)
    return {
        "slave": Labels(np.repeat(slaves.codes, counts), slaves.names),
        "job": np.ma.masked_array(jobs, jobs < 0),
        **layout.encode(list(chain.from_iterable(group.entries for group in groups))),
        "attempt": np.full(len(jobs), attempt),
    }


def batch_of(table: str, columns: Mapping[str, Column]) -> pa.RecordBatch:
    kinds = columns_of(table)
    arrays = [to_arrow(column, kinds.get(name)) for name, column in columns.items()]
    return pa.RecordBatch.from_arrays(arrays, names=list(columns))


def encode(layout: Layout, groups: Sequence[Group], attempt: int) -> pa.RecordBatch:
    return batch_of(layout.table, columns_of_groups(layout, groups, attempt))


def table_of_rows(rows: Sequence[Mapping[str, Any]]) -> pa.Table:
    return pa.Table.from_batches([batch_of("", Layout("").encode(rows))])
