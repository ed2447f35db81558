"""Reading the journal of a run folder: finished, live or killed."""

import io
import json
import logging
import os
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from metricsunits.errors import FormatError
from metricsunits.store.journal import FORMAT, START, STOP, VERSION, attempts_in
from metricsunits.store.tables import Tables

_log = logging.getLogger(__name__)

# Smaller files are read at once, and larger ones stay open. Either way the rows outlive a deleted folder.
_KEPT_OPEN_FROM = 1 << 20
_CHUNK_ROWS = 1 << 16
_CHUNK_BATCHES = 256
_DAMAGE = (pa.ArrowException, OSError, MemoryError)


class _Prefix(io.RawIOBase):
    """The first `size` bytes of an open file, so that every pass over a growing file sees the same rows."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor, self._size, self._position = descriptor, size, 0

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._position
        data = os.pread(self._descriptor, left if size < 0 else min(size, left), self._position)
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position


class _StreamFile:
    """The whole batches that one journal file held when it was opened."""

    def __init__(self, path: Path, attempt: int) -> None:
        self.path = path
        self._attempt = attempt
        self.closed_cleanly = False
        self._data: bytes | None = None
        with path.open("rb") as file:
            self.size = os.fstat(file.fileno()).st_size
            if self.size < _KEPT_OPEN_FROM:
                self._data = file.read(self.size)
            else:
                self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor)
        self._schema = pa.ipc.open_stream(self._bytes()).schema
        origin = json.loads((self._schema.metadata or {})[FORMAT.encode()])
        self.table, self.collector = str(origin["table"]), origin["collector"]

    def _bytes(self) -> Any:
        return _Prefix(self._descriptor, self.size) if self._data is None else pa.BufferReader(self._data)

    def _batches(self, columns: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
        names = self._schema.names
        wanted = names if columns is None else [*columns, "attempt"]
        fields = [number for number, name in enumerate(names) if name in wanted]
        options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)
        source = self._bytes()
        try:
            for batch in pa.ipc.open_stream(source, options=options):
                batch.validate(full=True)
                if batch.num_rows and batch["attempt"][-1].as_py() != self._attempt:
                    raise OSError("the batch ends in other bytes than were written")
                yield batch
            whole = source.tell() == self.size
        except _DAMAGE:
            whole = False
        # A torn tail is normal after a kill. In a file that was closed, it is damage that the user should know of.
        if not whole and self.closed_cleanly:
            self.closed_cleanly = False
            _log.warning(
                "%s is damaged before byte %d; its later rows are left out", self.path, source.tell()
            )

    def chunks(self, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        gathered: list[pa.RecordBatch] = []
        rows = 0
        for batch in self._batches(columns):
            gathered.append(batch)
            rows += batch.num_rows
            if rows >= _CHUNK_ROWS or len(gathered) >= _CHUNK_BATCHES:
                yield pa.Table.from_batches(gathered).combine_chunks()
                gathered, rows = [], 0
        # With no rows left, the columns are still known.
        yield pa.Table.from_batches(gathered, None if gathered else self._schema).combine_chunks()


@dataclass(frozen=True)
class _Writer:
    record: dict[str, Any]
    files: list[_StreamFile]
    problems: list[str]

    @property
    def progress(self) -> tuple[int, bool]:
        return sum(file.size for file in self.files), self.record["status"] is not None

    @property
    def complete(self) -> bool:
        return self.record["status"] == "complete" and not self.problems


def _read_record(path: Path) -> dict[str, Any] | None:
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, RecursionError) as error:
        raise FormatError(f"{path}: cannot read this journal record: {error}") from error
    if not isinstance(record, dict):
        raise FormatError(f"{path}: this is not a journal record")
    return record


def _read_writer(path: Path) -> _Writer | None:
    start = _read_record(path / START)
    if start is None:
        if any(path.glob("*.arrows")):
            raise FormatError(f"{path}: its {START} is missing")
        return None  # The writer is only now starting, or was killed just then.
    if start.get("format") != FORMAT or not isinstance(start.get("version"), int):
        raise FormatError(f"{path / START}: this is not a journal record")
    if start["version"] > VERSION:
        raise FormatError(
            f"{path}: journal format version {start['version']} is newer than this release reads ({VERSION}); "
            "upgrade metricsunits"
        )
    if not isinstance(start.get("id"), str) or not isinstance(start.get("attempt"), int):
        raise FormatError(f"{path / START}: this journal record lacks its id or attempt")
    # The stop record comes first: if it is there, the files have their final sizes.
    stop = _read_record(path / STOP) or {"status": None}
    promised = stop.pop("files", {})
    files = {}
    for file in sorted(path.glob("[0-9]*.arrows")):
        try:
            files[file.name] = _StreamFile(file, start["attempt"])
        except PermissionError as error:
            raise FormatError(f"{file}: {error.strerror}") from error
        except (*_DAMAGE, KeyError, ValueError):
            continue  # Torn within its header, so it holds no row.
    problems = []
    for name, size in promised.items():
        if name in files and files[name].size >= size:
            files[name].closed_cleanly = files[name].size == size
        else:
            problems.append(f"{path / name} is missing, damaged or cut short, so some rows are lost")
    return _Writer({"status": None, **start, **stop}, list(files.values()), problems)


def read_folders(folders: Sequence[Path], *, collector: str | None = None) -> Tables:
    """The journals of `folders`, or the rows of one collector in them. A writer seen twice counts once."""
    writers: dict[str, _Writer] = {}
    last: set[str] = set()
    for folder in folders:
        found = [
            writer
            for paths in attempts_in(folder).values()
            for path in paths
            if (writer := _read_writer(path))
        ]
        if not found:
            raise FormatError(f"{folder}: there is no journal in this folder")
        last |= {each.record["id"] for each in found if each.record["attempt"] == found[-1].record["attempt"]}
        for writer in found:
            known = writers.setdefault(writer.record["id"], writer)
            if writer.progress > known.progress:
                writers[writer.record["id"]] = writer
    ordered = sorted(writers.values(), key=lambda writer: writer.record["attempt"])
    return Tables(
        (file for writer in ordered for file in writer.files if collector in (None, file.collector)),
        meta={
            "writers": [writer.record for writer in ordered],
            "notes": [problem for writer in ordered for problem in writer.problems],
        },
        complete=all(writers[identity].complete for identity in last),
    )
