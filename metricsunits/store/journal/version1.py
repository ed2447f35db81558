"""Files of journal version 1: Arrow streams without checksums, in which a batch may lean on earlier dictionaries."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from metricsunits.store.encoding import ARROW_TYPES
from metricsunits.store.journal.frames import Origin, Read
from metricsunits.store.journal.layout import FORMAT
from metricsunits.store.journal.streams import CHUNK_ROWS, StreamFile
from metricsunits.store.schemas import columns_of

_CHUNK_BATCHES = 256


class _Prefix(io.RawIOBase):
    """The first `size` bytes of a file. It keeps an error of the system, which Arrow would pass on as its own."""

    def __init__(self, read: Read, size: int) -> None:
        self._read, self._size, self._position = read, size, 0
        self.failure: OSError | None = None

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._position
        try:
            data = self._read(self._position, left if size < 0 else min(size, left))
        except OSError as error:
            self.failure = error
            raise
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position


class Version1File(StreamFile):
    """It is read up to the first batch that cannot be right."""

    def __init__(self, path: Path, memory: int, attempt: int) -> None:
        super().__init__(path, memory)
        self._attempt = attempt

    def check(self) -> None:
        with self._reading() as read:
            source = _Prefix(read, self.size)
            with suppress(pa.ArrowException, OSError, MemoryError, KeyError, ValueError, TypeError):
                reader = pa.ipc.open_stream(source, options=pa.ipc.IpcReadOptions(use_threads=False))
                self._take_schema(reader.schema)
                for batch in reader:
                    batch.validate(full=True)
                    # After a loss of power a file may end in zeros. This column comes last, and is known.
                    if batch.num_rows and batch["attempt"][-1].as_py() != self._attempt:
                        break
                    self.rows, self.intact_to = self.rows + batch.num_rows, source.tell()
            if source.failure:
                raise source.failure

    def _take_schema(self, schema: pa.Schema) -> None:
        said = json.loads((schema.metadata or {})[FORMAT.encode()])
        origin = Origin.of(str(said["table"]), str(said["collector"]), schema)
        for name, kind in columns_of(origin.table).items():
            if name in origin.columns and kind is not str and schema.field(name).type != ARROW_TYPES[kind]:
                raise TypeError(name)
        if len(origin.columns) != len(schema):
            raise KeyError("two columns have one name")
        self.table, self.collector, self._schema = origin.table, origin.collector, schema

    def _chunks(self, read: Read, options: pa.ipc.IpcReadOptions) -> Iterator[pa.Table]:
        gathered: list[pa.RecordBatch] = []
        rows = 0
        for batch in pa.ipc.open_stream(_Prefix(read, self.intact_to), options=options):
            gathered.append(batch)
            rows += batch.num_rows
            if rows >= CHUNK_ROWS or len(gathered) >= _CHUNK_BATCHES:
                yield pa.Table.from_batches(gathered)
                gathered, rows = [], 0
        if gathered:
            yield pa.Table.from_batches(gathered)
