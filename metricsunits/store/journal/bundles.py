"""Small files of one table as one source. A piece costs about the same however few rows it has."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby

import pyarrow as pa

from metricsunits.store.chunks import combine, common_types
from metricsunits.store.journal.streams import StreamFile
from metricsunits.store.sources import CHUNK_ROWS, EVERYTHING, Filter, Source

_FEW_ROWS = 1 << 12


class _Bundle(Source):
    """Its files are in memory, and are decoded once."""

    def __init__(self, first: StreamFile) -> None:
        self.table, self.rows, self.files = first.table, first.rows, [first]

    @cached_property
    def schema(self) -> pa.Schema:  # type: ignore[override]
        return pa.schema(
            common_types(self.table, dict.fromkeys(file.schema.remove_metadata() for file in self.files))
        )

    @cached_property
    def attempts(self) -> set[int | None]:  # type: ignore[override]
        return {attempt for file in self.files for attempt in file.attempts or ()}

    @cached_property
    def _decoded(self) -> pa.Table:
        chunks = (chunk for file in self.files for chunk in file.chunks(None))
        alike = [pa.concat_tables(own) for _, own in groupby(chunks, lambda chunk: chunk.schema)]
        return combine(self.table, alike, encoded=True)

    def chunks(self, columns: Sequence[str] | None, hint: Filter = EVERYTHING) -> Iterator[pa.Table]:
        yield self._decoded


def bundled(sources: Iterable[Source]) -> list[Source]:
    """Each table's rows keep their order."""
    found: list[Source] = []
    last: dict[str, Source] = {}
    for source in sources:
        bundle = last.get(source.table)
        if not (
            isinstance(source, StreamFile) and source.rows <= _FEW_ROWS and source.handle.data is not None
        ):
            found.append(source)
        elif isinstance(bundle, _Bundle) and bundle.rows < CHUNK_ROWS:
            bundle.files.append(source)
            bundle.rows += source.rows
            continue
        else:
            found.append(_Bundle(source))
        last[source.table] = found[-1]
    return found
