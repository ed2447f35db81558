"""Writing the journal: a folder for each writer, and in it append-only Arrow IPC streams."""

import io
import json
import logging
import os
import re
import socket
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from metricsunits._version import __version__
from metricsunits.errors import UsageError
from metricsunits.store.atomic import atomic_write
from metricsunits.store.writers import Ending

FORMAT = "metricsunits-journal"
VERSION = 1
JOURNAL = "journal"
START, STOP = "start.json", "stop.json"

_log = logging.getLogger(__name__)
_RESERVE = ".reserve"


def default_folder() -> Path:
    """A new folder `runs/<date-time>`. Runs that start in the same second get one each."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    number = 1
    while True:
        folder = Path("runs", stamp if number == 1 else f"{stamp}-{number}")
        try:
            folder.parent.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                folder.mkdir()
                return folder
        except OSError as error:
            raise UsageError(f"cannot create the run folder {folder}: {error.strerror}") from error
        number += 1


def attempts_in(folder: Path) -> dict[int, list[Path]]:
    """The writers' folders by attempt, in order."""
    found: dict[int, list[Path]] = {}
    for path in sorted((folder / JOURNAL).glob("*")):
        if match := re.match(r"([0-9]+)-", path.name):
            found.setdefault(int(match[1]), []).append(path)
    return dict(sorted(found.items()))


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", name)[:40]


class _Stream:
    """One file. It is opened for each append, so that a network file system publishes the rows."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self.path = path
        self.size = 0
        self._buffer = io.BytesIO()
        options = pa.ipc.IpcWriteOptions(compression=pa.Codec("zstd", 1), use_threads=False)
        self._writer = pa.ipc.new_stream(self._buffer, schema, options=options)

    def append(self, batch: pa.RecordBatch) -> None:
        self._writer.write_batch(batch)
        data = self._buffer.getvalue()
        self._buffer.seek(0)
        self._buffer.truncate()
        with self.path.open("ab") as file:
            file.write(data)
        self.size += len(data)


class Journal:
    """One process's part of one attempt. After construction no disk error leaves it: it warns and counts."""

    def __init__(
        self, folder: Path, writer: str, attempt: int | None = None, info: Mapping[str, Any] | None = None
    ) -> None:
        """Claim `attempt`, by default the next one. `info` joins the start record, and so `meta["writers"]`."""
        self.folder = folder.absolute()  # The watched program may change its directory.
        self.rows_not_written = 0
        self.warned = False
        self._streams: dict[tuple[str, str, pa.Schema], _Stream] = {}
        self._files: list[_Stream] = []
        self._numbers = count()
        try:
            self.attempt, self.path = self._claim(writer, attempt)
            self.record = {
                **(info or {}),
                **{"format": FORMAT, "version": VERSION, "release": __version__, "id": uuid.uuid4().hex},
                **{"name": writer, "attempt": self.attempt, "started_ns": time.time_ns()},
                **{"host": socket.gethostname(), "pid": os.getpid()},
            }
            self._write_json(START, self.record)
        except OSError as error:
            raise UsageError(f"cannot write to the run folder {folder}: {error.strerror}") from error
        with suppress(OSError):
            # Room for the stop record, which on a full disk holds the count of lost rows.
            (self.path / _RESERVE).write_bytes(os.urandom(16384))

    def _claim(self, writer: str, attempt: int | None) -> tuple[int, Path]:
        (self.folder / JOURNAL).mkdir(parents=True, exist_ok=True)
        if attempt is None:
            attempt = max(attempts_in(self.folder), default=-1) + 1
        while True:
            path = self.folder / JOURNAL / f"{attempt:04d}-{_plain(writer)}"
            with suppress(FileExistsError):
                path.mkdir()  # Atomic on network file systems too, so no lock is needed.
                return attempt, path
            attempt += 1

    def _write_json(self, name: str, record: Mapping[str, Any]) -> None:
        with atomic_write(self.path / name) as file:
            file.write(json.dumps(record, indent=1, default=repr).encode())

    def append(self, collector: str, table: str, batch: pa.RecordBatch) -> None:
        key = (collector, table, batch.schema)
        if key not in self._streams:
            origin = json.dumps({"version": VERSION, "table": table, "collector": collector})
            path = self.path / f"{next(self._numbers):04d}-{_plain(table)}.arrows"
            self._streams[key] = _Stream(path, batch.schema.with_metadata({FORMAT: origin}))
            self._files.append(self._streams[key])
        stream = self._streams[key]
        try:
            stream.append(batch)
        except OSError as error:
            # Later batches may lean on this one's dictionaries, so they go to a new file.
            del self._streams[key]
            with suppress(OSError):
                if stream.size:
                    os.truncate(stream.path, stream.size)
                else:
                    self._files.remove(stream)
                    stream.path.unlink()
            self.lose(batch.num_rows, error)

    def lose(self, rows: int, error: Exception) -> None:
        """Count rows that did not reach the disk. Only the first failure is a warning."""
        self.rows_not_written += rows
        if not self.warned:
            self.warned = True
            cause = getattr(error, "strerror", None) or repr(error)
            _log.warning("cannot write to %s (%s); the run goes on without those rows", self.folder, cause)

    def sync(self) -> None:
        """Make what was appended survive a loss of power."""
        for stream in self._files:
            with suppress(OSError), stream.path.open("ab") as file:
                os.fsync(file.fileno())

    def close(self, ending: Ending) -> None:
        """Write the stop record."""
        self.sync()
        record = {
            **ending._asdict(),
            "stopped_ns": time.time_ns(),
            "rows_not_written": self.rows_not_written,
            "files": {stream.path.name: stream.size for stream in self._files},
        }
        self.record |= record
        try:
            (self.path / _RESERVE).unlink(missing_ok=True)
            self._write_json(STOP, record)
        except OSError as failure:
            self.lose(0, failure)
