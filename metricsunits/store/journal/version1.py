"""Files of journal version 1: Arrow streams without checksums, in which a batch may lean on earlier dictionaries."""

import json
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa

from metricsunits.store.encoding import ARROW_TYPES
from metricsunits.store.handles import AsFile, Read
from metricsunits.store.journal.frames import Origin
from metricsunits.store.journal.layout import FORMAT
from metricsunits.store.journal.streams import StreamFile
from metricsunits.store.schemas import columns_of
from metricsunits.store.sources import CHUNK_ROWS

_CHUNK_BATCHES = 256


class Version1File(StreamFile):
    """It is read up to the first batch that cannot be right."""

    def check(self) -> None:
        with self.handle.reading() as read:
            source = AsFile(read, self.size)
            with suppress(pa.ArrowException, OSError, MemoryError, KeyError, ValueError, TypeError):
                reader = pa.ipc.open_stream(source, options=pa.ipc.IpcReadOptions(use_threads=False))
                self._take_schema(reader.schema)
                for batch in reader:
                    batch.validate(full=True)
                    # After a loss of power a file may end in zeros. This column comes last, and is known.
                    if batch.num_rows and batch["attempt"][-1].as_py() not in (self.attempts or ()):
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
        self.table, self.collector, self.schema = origin.table, origin.collector, schema

    def _chunks(self, read: Read, options: pa.ipc.IpcReadOptions) -> Iterator[pa.Table]:
        gathered: list[pa.RecordBatch] = []
        rows = 0
        for batch in pa.ipc.open_stream(AsFile(read, self.intact_to), options=options):
            gathered.append(batch)
            rows += batch.num_rows
            if rows >= CHUNK_ROWS or len(gathered) >= _CHUNK_BATCHES:
                yield pa.Table.from_batches(gathered)
                gathered, rows = [], 0
        if gathered:
            yield pa.Table.from_batches(gathered)
