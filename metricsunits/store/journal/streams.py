"""Reading one file of rows: what is intact in it, and what is lost."""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from metricsunits.errors import FormatError
from metricsunits.store.journal.frames import Frame, Read, intact_frames, is_torn

# So that rows outlive a deleted folder, a process keeps some files open, and each reading some small ones in memory.
# The others are opened by name for each pass.
_descriptors = threading.BoundedSemaphore(32)
_SMALL_FILE = 1 << 20
MEMORY_FOR_SMALL_FILES = 1 << 26
CHUNK_ROWS = 1 << 16
_CHUNK_BYTES = 1 << 21


def _close(descriptor: int) -> None:
    os.close(descriptor)
    _descriptors.release()


def _pread(descriptor: int, offset: int, size: int) -> bytes:
    return os.pread(descriptor, size, offset)


class _Stretch(NamedTuple):
    start: int
    end: int
    rows: int
    has_schema: bool


class StreamFile:
    """The intact batches that a file held when it was opened. Raises `OSError` if it cannot be read."""

    def __init__(self, path: Path, memory: int) -> None:
        self.path, self.table, self.collector = path, "", ""
        self.rows = self.rows_skipped = self.intact_to = 0
        self.damaged_at: int | None = None  # The first byte that is not as it was written.
        self.data: bytes | None = None
        self._schema = pa.schema([])
        self._descriptor: int | None = None
        self._stretches: list[_Stretch] = []
        with path.open("rb") as file:
            self._status = os.fstat(file.fileno())
            self.size = self._status.st_size
            if self.size < min(_SMALL_FILE, memory):
                self.data = file.read(self.size)
            elif _descriptors.acquire(blocking=False):
                self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, _close, self._descriptor)

    @contextmanager
    def _reading(self) -> Iterator[Read]:
        if (data := self.data) is not None:
            yield lambda offset, size: data[offset : offset + size]
        elif self._descriptor is not None:
            yield partial(_pread, self._descriptor)
        else:
            with self.path.open("rb") as file:
                if not os.path.samestat(os.fstat(file.fileno()), self._status):
                    raise OSError("it was replaced")
                yield partial(_pread, file.fileno())

    def _add(self, frame: Frame) -> None:
        last = self._stretches[-1] if self._stretches and frame.start == self.intact_to else None
        if last and last.rows < CHUNK_ROWS and frame.start - last.start < _CHUNK_BYTES:
            self._stretches[-1] = last._replace(end=frame.end, rows=last.rows + frame.rows)
        else:
            self._stretches.append(
                _Stretch(frame.start, frame.end, frame.rows, has_schema=not frame.first_row)
            )
        self.rows_skipped = frame.first_row - self.rows
        self.rows, self.intact_to = self.rows + frame.rows, frame.end

    def check(self) -> None:
        """Find the frames whose checksums hold."""
        with self._reading() as read:
            for frame in intact_frames(read, self.size):
                if not self.rows:
                    self.table, self.collector, self._schema = *frame.origin[:2], frame.origin.schema()
                elif frame.first_row < self.rows + self.rows_skipped or frame.origin.table != self.table:
                    continue  # Bytes that belong elsewhere.
                if self.damaged_at is None and (frame.start, frame.first_row) != (self.intact_to, self.rows):
                    self.damaged_at = self.intact_to
                self._add(frame)
            if self.damaged_at is None and not is_torn(read, self.intact_to, self.size):
                self.damaged_at = self.intact_to

    def _chunks(self, read: Read, options: pa.ipc.IpcReadOptions) -> Iterator[pa.Table]:
        for start, end, _, has_schema in self._stretches:
            head = b"" if has_schema else self._schema.serialize().to_pybytes()
            if len(data := read(start, end - start)) < end - start:
                raise OSError("it was cut short")
            yield pa.ipc.open_stream(head + data, options=options).read_all()

    def chunks(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        names = self._schema.names
        fields = [at for at, name in enumerate(names) if columns is None or name in (*columns, "attempt")]
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        try:
            with self._reading() as read:
                for rows in self._chunks(read, options):
                    rows.validate(full=True)
                    yield rows.combine_chunks()
        except (OSError, pa.ArrowException) as error:
            cause = getattr(error, "strerror", None) or error
            raise FormatError(
                f"{self.path}: cannot read it any more ({cause}); load the run again"
            ) from error
