"""Writing a segment."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.store.atomic import atomic_write
from metricsunits.store.encoding import integers, letters_of, to_arrow
from metricsunits.store.schemas import ROW, SERIES
from metricsunits.store.segments.seal import KEY, Facts, blank_seal, checksum_of, find_seal

SUFFIX = ".parquet"
# A row group ends with the series that fills it. Reading one series costs a group of each segment.
GROUP_ROWS = 1 << 15
_LONGEST_GROUP = 1 << 18


def _ranks(column: pa.ChunkedArray) -> np.ndarray:
    """Numbers that sort as the column does."""
    values = column.chunk(0)
    if not pa.types.is_dictionary(values.type):
        return integers(values, -1) if values.type == pa.int64() else np.zeros(len(values), np.int8)
    words = values.dictionary.to_pylist()
    ranks = np.full(len(words) + 1, len(words), np.min_scalar_type(len(words)))  # Narrow keys sort by radix.
    ranks[sorted(range(len(words)), key=words.__getitem__)] = range(len(words))
    return ranks[integers(values.indices, -1)]


def _groups(opens: np.ndarray, rows: int, least: int) -> Iterator[tuple[int, int]]:
    start = 0
    while start < rows:
        later = opens[np.searchsorted(opens, start + least) :]
        end = min(int(later[0]) if len(later) else rows, start + _LONGEST_GROUP)
        yield start, end
        start = end


def _encodings(rows: pa.Table, series: int, has_replicas: bool) -> dict[str, str]:
    """Plain integers are for zstd to find again: each series repeats the steps and times, and each replica all."""
    repeating = {"step", "job", "time_ns"} if series >= 8 else set()
    chosen = {}
    for field in rows.schema:
        if field.type == pa.float64():
            chosen[field.name] = "BYTE_STREAM_SPLIT"
        elif field.type == pa.int64():
            is_plain = field.name in (*repeating, "checksum") or (has_replicas and field.name != ROW)
            chosen[field.name] = "PLAIN" if is_plain else "DELTA_BINARY_PACKED"
    return chosen


def _without_nans(rows: pa.Table) -> list[str]:
    """Parquet's least and greatest values leave NaNs out, so a reader that filters by them would skip those."""
    return [
        name
        for name, column in zip(rows.column_names, rows.columns, strict=True)
        if column.type != pa.float64() or not pc.any(pc.is_nan(column)).as_py()
    ]


def write_segment(
    path: Path,
    table: str,
    rows: pa.Table,
    *,
    collector: str | None = None,
    files: Mapping[str, int] | None = None,
    replicas_together: bool = False,
) -> None:
    """Write `rows`, as `combine` encodes them, atomically. Without the column ROW, they are in the order of recording.

    With `replicas_together` the slaves' rows of one series lie side by side in one page, where zstd stores a
    repeat as a reference of a few bytes.
    """
    from pyarrow import parquet

    if ROW not in rows.column_names:
        rows = rows.append_column(ROW, to_arrow(np.arange(len(rows))))
    names = [name for name in SERIES.get(table, ()) if name in rows.column_names]
    grouped_by: Sequence[str] = names if replicas_together and names else ["slave", *names]
    keys = {name: _ranks(rows[name]) for name in dict.fromkeys([*grouped_by, "slave", "attempt", "step"])}
    order = np.lexsort([key for key in reversed(keys.values()) if key.min() < key.max()] or [keys["slave"]])
    opens = 1 + np.flatnonzero(np.any([np.diff(keys[name][order]) != 0 for name in grouped_by], axis=0))
    first, last = pc.min_max(rows["step"]).as_py().values()
    slaves, attempts = (pc.unique(rows[name]).to_pylist() for name in ("slave", "attempt"))
    steps = None if first is None else (first, last)
    facts = Facts(
        table, collector, letters_of(rows.schema), len(rows), steps, slaves, attempts, dict(files or {})
    )
    with atomic_write(path) as file:
        with parquet.ParquetWriter(
            file,
            rows.schema,
            compression="zstd",
            compression_level=9 if replicas_together else 3,
            use_dictionary=[field.name for field in rows.schema if pa.types.is_dictionary(field.type)],
            column_encoding=_encodings(rows, len(opens) + 1, replicas_together and len(slaves) > 1),
            write_statistics=_without_nans(rows),
            data_page_size=16 * _LONGEST_GROUP,
            max_rows_per_page=_LONGEST_GROUP,
            store_schema=False,  # Other readers should see text, and not categories that differ by file.
        ) as writer:
            for start, end in _groups(opens, len(rows), GROUP_ROWS * (1 + replicas_together)):
                writer.write_table(rows.take(to_arrow(order[start:end])))
            writer.add_key_value_metadata({KEY: blank_seal(facts)})
        file.flush()
        _fill_in_checksum(file.fileno(), file.tell())


def _fill_in_checksum(descriptor: int, size: int) -> None:
    def read(offset: int, length: int) -> bytes:
        return os.pread(descriptor, length, offset)

    if not (seal := find_seal(read, size)):
        raise OSError("the segment was not written whole")
    os.pwrite(descriptor, b"%08x" % checksum_of(read, size, seal.checksum_at), seal.checksum_at)
