"""Reading a journal as it grows: each row once, also when its file is sealed between two looks."""

from collections.abc import Container, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from metricsunits.store.journal.opening import Opener
from metricsunits.store.journal.reading import Part, read_parts
from metricsunits.store.journal.states import State
from metricsunits.store.journal.streams import StreamFile
from metricsunits.store.journal.version1 import Version1File
from metricsunits.store.segments.reading import Segment


class _Reopener(Opener):
    """Opens only the files of the writers named `only`, and no final segment or frame that it has had."""

    def __init__(self, final: dict[Path, Segment], read: dict[Path, StreamFile], only: str | None) -> None:
        super().__init__()
        self._final, self._read, self._only = final, read, only

    def files_of(self, state: State) -> list[StreamFile | Segment]:
        return super().files_of(state) if self._only in (None, state.record.get("name")) else []

    def stream_at(self, path: Path, state: State) -> StreamFile:
        if not (earlier := self._read.get(path)) or isinstance(earlier, Version1File):
            return super().stream_at(path, state)
        file = StreamFile(path, 0, state.record["attempt"])  # Not in memory, since only its end is read.
        file.go_on_from(earlier)
        return file

    def segment_at(self, path: Path) -> Segment:
        segment = self._final.get(path) or super().segment_at(path)
        if segment.is_final:
            self._final[path] = segment
        return segment


class Tail:
    """The rows of all writers in `folder`, or of those whose name is `only`."""

    def __init__(self, folder: Path, only: str | None = None) -> None:
        self._read: dict[Path, StreamFile] = {}  # The open files, as `new_rows` last had them.
        self._folder, self._opener = folder, partial(_Reopener, {}, self._read, only)
        self._taken: dict[tuple[Any, str], int] = {}  # Rows, by writer and the file that they first were in.

    def look(self) -> list[Part]:
        """Their open files may leave out the rows that `new_rows` has given."""
        return read_parts(self._folder, self._opener)

    def new_rows(
        self, parts: list[Part], unwanted: Container[str] = ()
    ) -> Iterator[tuple[Any, str, pa.Table]]:
        """The rows of `parts` that no earlier call gave, each piece with its writer's id and its table.

        Those of the `unwanted` tables are passed over.
        """
        compaction = next((part.compaction for part in parts if part.compaction), None)
        files = [(part.state.record["id"], file) for part in parts for file in part.files]
        # A compaction that came after the first look holds the rows that were given already.
        if compaction and not self._taken:
            files[:0] = [(None, segment) for segment in compaction.segments]
        earlier = dict(self._read)
        self._read.clear()
        for writer, file in files:
            held = (isinstance(file, Segment) and file.files) or {file.path.name: file.rows}
            known = sum(self._taken.get((writer, name), 0) for name in held)
            if known < file.rows and file.table not in unwanted:
                yield from ((writer, file.table, each) for each in _rows_after(known, file, earlier))
            self._taken |= {(writer, name): rows for name, rows in held.items()}
            if isinstance(file, StreamFile):
                self._read[file.path] = file


def _rows_after(
    known: int, file: StreamFile | Segment, earlier: dict[Path, StreamFile]
) -> Iterator[pa.Table]:
    """A segment can only be decoded whole, so its last rows are taken from the file that it replaced, if possible."""
    if isinstance(file, StreamFile):
        known -= file.rows_passed
    elif file.files and (replaced := earlier.get(file.path.with_name(list(file.files)[-1]))):
        rest = replaced.rest()
        if (
            rest
            and known + rest.rows - rest.rows_passed == file.rows
            and rest.rows == file.files[rest.path.name]
        ):
            file, known = rest, 0
    for chunk in file.chunks(None):
        if known < len(chunk):
            yield chunk.slice(known)
        known = max(known - len(chunk), 0)
