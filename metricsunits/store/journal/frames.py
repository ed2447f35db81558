"""Batches as frames, each of which can be found, checked and read without the rest of its file.

A file of frames is an ordinary Arrow IPC stream. A frame is a record batch with its own dictionaries before it; the
first also has the schema. The batch's custom metadata holds a marker, the frame's CRC-32, how far before the marker
the frame begins, its length, and as JSON all that it takes to decode it.
"""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

from metricsunits.store.encoding import letters_of, schema_of
from metricsunits.store.handles import Read
from metricsunits.store.journal.layout import FORMAT, VERSION

_MARK = b"metricsunits-frame:"
_FIELDS = 24
# zstd takes some microseconds for each column however short it is, and makes the shortest ones longer.
_COMPRESSED_FROM_ROWS = 512
_MARKER = re.compile(_MARK + rb"([0-9a-f]{8})" * 3)


class Origin(NamedTuple):
    """What all frames of a file have in common."""

    table: str
    collector: str
    columns: dict[str, str]

    @classmethod
    def of(cls, table: str, collector: str, schema: pa.Schema) -> "Origin":
        return cls(table, collector, letters_of(schema))

    def schema(self) -> pa.Schema:
        said = json.dumps({"version": VERSION, "table": self.table, "collector": self.collector})
        return schema_of(self.columns).with_metadata({FORMAT: said})


class Frame(NamedTuple):
    start: int
    end: int
    first_row: int
    rows: int
    origin: Origin


def frame_of(batch: pa.RecordBatch, origin: Origin, first_row: int) -> bytes:
    """The bytes to append to a file that holds `first_row` rows."""
    schema, sink = origin.schema(), pa.BufferOutputStream()
    marker = _MARK + b"0" * _FIELDS
    facts = json.dumps([first_row, batch.num_rows, *origin], separators=(",", ":")).encode()
    codec = pa.Codec("zstd", 1) if batch.num_rows >= _COMPRESSED_FROM_ROWS else None
    options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
    # A new writer writes the dictionaries again. A reused one would depend on those of earlier frames.
    pa.ipc.new_stream(sink, schema, options=options).write_batch(batch, custom_metadata={"": marker + facts})
    data = bytearray(memoryview(sink.getvalue())[schema.serialize().size if first_row else 0 :])
    at = data.index(marker + facts)
    checksum = at + len(_MARK)
    data[checksum + 8 : checksum + _FIELDS] = b"%08x%08x" % (at, len(data))
    data[checksum : checksum + 8] = b"%08x" % _checksum(data, checksum)
    return bytes(data)


def _checksum(data: Any, at: int) -> int:
    view = memoryview(data)
    return zlib.crc32(view[at + 8 :], zlib.crc32(view[:at]))


def _next_marker(read: Read, position: int, size: int) -> tuple[int, int, int, int] | None:
    """Its place, and the checksum, start and end that it claims."""
    window = 4096
    while position < size:
        data = read(position, min(window, size - position))
        if match := _MARKER.search(data):
            checksum, before, length = (int(each, 16) for each in match.groups())
            at = position + match.start()
            return at, checksum, at - before, at - before + length
        position += window - len(_MARK) - _FIELDS
        window = min(2 * window, 1 << 20)
    return None


def intact_frames(read: Read, size: int, position: int = 0) -> Iterator[Frame]:
    end_of_last = position
    while marker := _next_marker(read, position, size):
        at, checksum, start, end = marker
        position = at + 1
        if end_of_last <= start and at < end <= size:
            data, fields = read(start, end - start), at - start + len(_MARK)
            if _checksum(data, fields) == checksum:
                first_row, rows, *origin = json.loads(data[fields + _FIELDS : data.index(0, fields)])
                yield Frame(start, end, first_row, rows, Origin(*origin))
                position = end_of_last = end


def is_torn(read: Read, start: int, size: int) -> bool:
    """Whether the bytes from `start` on are only the beginning of a frame, as a kill or a write in progress leaves."""
    if (marker := _next_marker(read, start, size)) and marker[-1] <= size:
        return False
    with suppress(pa.ArrowException, OSError, MemoryError):  # The marker itself may be what is damaged.
        for message in pa.ipc.MessageReader.open_stream(read(start, size - start)):
            if message.type == "record batch":
                return False
    return True
