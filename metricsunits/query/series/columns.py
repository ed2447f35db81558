"""Columns of numbers as NumPy arrays. One that holds a single value throughout takes no memory."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

_ALL, _NONE = np.ones(1, bool), np.zeros(1, bool)


def repeated(value: np.ndarray, rows: int) -> np.ndarray:
    """The first of `value`, `rows` times. This is `broadcast_to` at a tenth of its cost."""
    return np.ndarray((rows,), value.dtype, value[:1].tobytes(), 0, (0,))


def is_constant(values: np.ndarray) -> bool:
    """As `repeated` makes it."""
    return values.strides == (0,)


class Column(NamedTuple):
    values: np.ndarray  # Floats with NaN for null, or integers with -1.
    known: np.ndarray

    @classmethod
    def whole(cls, values: np.ndarray) -> "Column":
        return cls(values, repeated(_ALL, len(values)))

    @classmethod
    def constant(cls, value: int | None, rows: int, kind: pa.DataType) -> "Column":
        is_float = kind == pa.float64()
        values = np.array(
            [value if value is not None else np.nan if is_float else -1], float if is_float else np.int64
        )
        return cls(repeated(values, rows), repeated(_NONE if value is None else _ALL, rows))

    @classmethod
    def of(cls, column: Any, kind: pa.DataType) -> "Column":
        """`kind` is the type of the whole column. What is not a float is an integer."""
        if column.null_count == len(column):
            return cls.constant(None, len(column), kind)
        if column.type != (kind := kind if kind == pa.float64() else pa.int64()):
            column = column.cast(kind, safe=False)
        if not column.null_count:
            return cls.whole(column.to_numpy(zero_copy_only=False))
        values = column if kind == pa.float64() else column.fill_null(-1)
        return cls(values.to_numpy(zero_copy_only=False), column.is_valid().to_numpy(zero_copy_only=False))

    @property
    def is_whole(self) -> bool:
        return bool(self.known[:1].all() if is_constant(self.known) else self.known.all())

    @property
    def has_any(self) -> bool:
        return bool(self.known[:1].any() if is_constant(self.known) else self.known.any())

    def at(self, rows: np.ndarray | slice) -> "Column":
        if isinstance(rows, slice):
            return Column(self.values[rows], self.known[rows])
        return Column(*(repeated(each, len(rows)) if is_constant(each) else each[rows] for each in self))

    def as_arrow(self) -> pa.Array:
        return pa.array(np.ascontiguousarray(self.values), mask=None if self.is_whole else ~self.known)
