"""Grouping the rows of a table, and picking one row of each group, in linear time."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.store.encoding import LABELS, integers

# Long columns are worked through in blocks, whose temporaries fit the cache and need no fresh memory.
BLOCK = 1 << 16
Names = TypeVar("Names")


def codes_of(column: pa.ChunkedArray) -> tuple[np.ndarray, list[Any]]:
    """An encoded text column as numbers, and the names that they stand for. The last name is None."""
    labels = column.combine_chunks()
    if not pa.types.is_dictionary(labels.type):
        labels = labels.cast(pa.string()).dictionary_encode()
    names = [*labels.dictionary.to_pylist(), None]
    return labels.indices.fill_null(len(names) - 1).to_numpy(), names


def groups(*columns: pa.ChunkedArray | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, numbered in order of appearance, and each group's first row. Null is a value too."""
    rows = len(columns[0])
    key, count = np.zeros(rows, np.int64), 1
    for column in columns:
        if isinstance(column, np.ndarray):
            codes = column
        elif pa.types.is_dictionary(column.type):
            indices = _whole(column).indices
            codes = (indices.fill_null(-1) if indices.null_count else indices).to_numpy()
        elif pa.types.is_integer(column.type) and not column.null_count:
            codes = column.to_numpy()
        else:
            codes = _numbered(_whole(column))
        low, high = (int(codes.min()), int(codes.max())) if rows else (0, 0)
        if count * (high - low + 1) >= 1 << 62:
            key, codes = _numbered(pa.array(key)), _numbered(pa.array(codes))
            count, low, high = int(key.max()) + 1, 0, int(codes.max())
        if high > low:
            key *= high - low + 1
            key += codes
            key -= low
            count *= high - low + 1
    if count > 4 * rows:
        key = _numbered(pa.array(key))
        count = int(key.max(initial=-1)) + 1
    # A table with a place for every key is several times faster than hashing.
    first = np.full(count, rows)
    for start in range(0, rows, BLOCK):
        block = key[start : start + BLOCK]
        np.minimum.at(first, block, np.arange(start, start + len(block)))
    opens = np.sort(first[first < rows])
    first[key[opens]] = np.arange(len(opens))
    for start in range(0, rows, BLOCK):
        key[start : start + BLOCK] = first[key[start : start + BLOCK]]
    return key, opens


class Numbering:
    """Numbers the distinct values of some columns alike in all pieces of a table."""

    def __init__(self, first: int = 0) -> None:
        self.keys: dict[tuple[Any, ...], int] = {}
        self._first = first

    def of(self, rows: pa.Table, columns: Sequence[str]) -> np.ndarray:
        if not columns:
            return np.full(len(rows), self.keys.setdefault((), self._first))
        group, first = groups(*(rows[name] for name in columns))
        values = zip(*(_texts_at(rows[name], first) for name in columns), strict=True)
        return self.of_keys(values)[group]

    def of_keys(self, keys: Iterable[tuple[Any, ...]]) -> np.ndarray:
        return np.array([self.keys.setdefault(key, self._first + len(self.keys)) for key in keys], np.int64)


def _texts_at(column: pa.ChunkedArray, places: np.ndarray) -> list[str | None]:
    if column.type != LABELS or column.num_chunks != 1 or len(column.chunk(0).dictionary) > 4 * len(places):
        return column.take(places).cast(pa.string()).to_pylist()  # type: ignore[no-any-return]
    labels = column.chunk(0)
    words = [*labels.dictionary.to_pylist(), None]
    return [words[code] for code in integers(labels.indices, -1)[places].tolist()]


@lru_cache(maxsize=256)
def shared(names: Names) -> Names:
    """An equal one from an earlier call. Most files of a run hold the same series, whose names are then kept once."""
    return names


def members(group: np.ndarray) -> Iterator[np.ndarray]:
    """The positions of each value of `group`, in order."""
    if len(group):
        order = np.argsort(group, kind="stable")
        yield from np.split(order, np.flatnonzero(np.diff(group[order])) + 1)


def _whole(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _numbered(values: pa.Array) -> np.ndarray:
    return pc.dictionary_encode(values, null_encoding="encode").indices.to_numpy().astype(np.int64)


def least_in(groups: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """For each of `count` groups, the first index that has the group's least key; -1 for an empty group."""
    return _first_best(np.minimum, groups, keys, count)


def greatest_in(groups: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """Like `least_in`, for the greatest key."""
    return _first_best(np.maximum, groups, keys, count)


def _first_best(better: np.ufunc, groups: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    best = np.zeros(count, keys.dtype)
    best[groups] = keys
    better.at(best, groups, keys)
    first = np.full(count, len(keys))
    for at in range(0, len(keys), BLOCK):
        block = groups[at : at + BLOCK]
        winners = np.flatnonzero(keys[at : at + BLOCK] == best[block])
        np.minimum.at(first, block[winners], winners + at)
    return np.where(first < len(keys), first, -1)
