"""Reading one file of rows: what is intact in it, and what is lost."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from metricsunits.store.handles import Handle, Read
from metricsunits.store.journal.frames import Frame, intact_frames, is_torn
from metricsunits.store.segments.reading import sealed_rows
from metricsunits.store.sources import CHUNK_ROWS, EVERYTHING, Filter, Source

_CHUNK_BYTES = 1 << 21


class _Stretch(NamedTuple):
    start: int
    end: int
    rows: int
    has_schema: bool


class StreamFile(Source):
    """The intact batches that a file held when it was opened. Raises `OSError` if it cannot be read."""

    def __init__(self, path: Path, memory: int, attempt: int, earlier: Handle | None = None) -> None:
        self.path, self.table, self.schema, self.attempts = path, "", pa.schema([]), [attempt]
        self.handle, self._attempt = Handle(path, memory, earlier), attempt
        self.size = self.handle.size
        self.rows = self.rows_skipped = self.intact_to = 0
        self.damaged_at: int | None = None  # The first byte that is not as it was written.
        self.rows_passed = 0  # The first ones, which `chunks` leaves out.
        self._stretches: list[_Stretch] = []

    def go_on_from(self, earlier: "StreamFile") -> None:
        """If this is that file, grown, then `check` and `chunks` leave out the frames which it had."""
        if earlier.rows and self.handle.begins_as(earlier.handle):
            self.table, self.collector, self.schema = earlier.table, earlier.collector, earlier.schema
            self.rows = self.rows_passed = earlier.rows
            self.rows_skipped, self.intact_to = earlier.rows_skipped, earlier.intact_to
            self.damaged_at = earlier.damaged_at

    def rest(self) -> "StreamFile | None":
        """The frames that were added since, if the file is still held open or is still there."""
        with suppress(OSError):
            later = StreamFile(self.path, 0, self._attempt, self.handle)
            later.go_on_from(self)
            later.check()
            return later if later.rows_passed and later.damaged_at is None else None
        return None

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
        with self.handle.reading() as read:
            for frame in intact_frames(read, self.size, self.intact_to):
                if not self.rows:
                    self.table, self.collector, self.schema = *frame.origin[:2], frame.origin.schema()
                elif frame.first_row < self.rows + self.rows_skipped or frame.origin.table != self.table:
                    continue  # Bytes that belong elsewhere.
                if self.damaged_at is None and (frame.start, frame.first_row) != (self.intact_to, self.rows):
                    self.damaged_at = self.intact_to
                self._add(frame)
            if self.damaged_at is None and not is_torn(read, self.intact_to, self.size):
                self.damaged_at = self.intact_to

    def _chunks(self, read: Read, options: pa.ipc.IpcReadOptions) -> Iterator[pa.Table]:
        for start, end, _, has_schema in self._stretches:
            head = b"" if has_schema else self.schema.serialize().to_pybytes()
            if len(data := read(start, end - start)) < end - start:
                raise OSError("it was cut short")
            yield pa.ipc.open_stream(head + data, options=options).read_all()

    def chunks(self, columns: Sequence[str] | None, hint: Filter = EVERYTHING) -> Iterator[pa.Table]:
        fields = [
            at
            for at, name in enumerate(self.schema.names)
            if columns is None or name in (*columns, "attempt")
        ]
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        try:
            with self.handle.reading() as read:
                for rows in self._chunks(read, options):
                    rows.validate(full=True)
                    yield rows.combine_chunks()
        except FileNotFoundError as error:  # The run goes on, and has sealed it meanwhile.
            if (rows := sealed_rows(self.handle.path, self.rows, columns)) is None:
                raise self.handle.gone(error) from error
            rows = rows.slice(self.rows_passed)
            for stretch in self._stretches:
                yield rows.slice(0, stretch.rows)
                rows = rows.slice(stretch.rows)
        except (OSError, pa.ArrowException) as error:
            raise self.handle.gone(error) from error
