"""Writing one writer's part of the journal."""

import logging
import os
import time
import uuid
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa

from metricsunits._version import __version__
from metricsunits.errors import UsageError
from metricsunits.store.atomic import atomic_write
from metricsunits.store.gaps import Gap, GapLog, Reason
from metricsunits.store.journal import sealing
from metricsunits.store.journal.frames import Origin, frame_of
from metricsunits.store.journal.layout import (
    FORMAT,
    HEARTBEAT,
    JOURNAL,
    MANIFEST,
    START,
    STOP,
    VERSION,
    plain,
)
from metricsunits.store.journal.presence import this_process
from metricsunits.store.journal.records import sealed
from metricsunits.store.journal.seats import Wish, take_seat
from metricsunits.store.schemas import COLLECTOR, ROW
from metricsunits.store.segments.writing import GROUP_ROWS
from metricsunits.store.writers import Ending

_log = logging.getLogger(__name__)

_BLOCK = 4096
_SEALING_SECONDS = 0.2


@dataclass(eq=False)
class _Stream:
    """One file. It is opened for each append, so that a network file system publishes the rows."""

    name: str
    origin: Origin
    size: int = 0
    rows: int = 0
    batches: int = 0

    @property
    def key(self) -> str:
        """The same for the files that follow one another."""
        return repr(self.origin)


class Journal:
    """One process's part of one attempt. After construction no disk error leaves it: it warns and counts."""

    def __init__(
        self, folder: Path, wish: Wish, facts: Mapping[str, Any], info: Mapping[str, Any], gaps: GapLog
    ) -> None:
        """`facts` join the start record, and so `meta["writers"]`. `info` is the manifest."""
        self.rows_not_written = 0
        self.warned = False
        self._info, self._gaps, self._losses = info, gaps, GapLog()
        self._streams: dict[tuple[str, str, pa.Schema], _Stream] = {}
        self._files: list[_Stream] = []
        self._full: deque[_Stream] = deque()  # To be sealed.
        self._last_segments: dict[str, _Stream] = {}
        self._numbers = count()
        self._descriptor: int | None = None  # Of `path`, to find it again if it is moved.
        try:
            # Absolute, since the watched program may change its directory.
            self.path, self.attempt, name, joined = take_seat(folder.absolute(), wish)
            self.record = {
                **{"format": FORMAT, "version": VERSION, "release": __version__, "id": uuid.uuid4().hex},
                **{"name": name, "attempt": self.attempt, "joined": joined, "started_ns": time.time_ns()},
                **this_process(),
                **facts,
            }
            self._begin()
        except OSError as error:
            raise UsageError(f"cannot write to the run folder {folder}: {error.strerror}") from error

    @property
    def folder(self) -> Path:
        return self.path.parent.parent

    def _begin(self) -> None:
        """The start record comes last, since it shows readers that there is a writer. The manifest repeats it."""
        self._overwrite(HEARTBEAT, {"beat_ns": time.time_ns()})
        self._replace(MANIFEST, {**self.record, "info": self._info})
        self._replace(START, self.record)
        self._let_go()
        self._descriptor = os.open(self.path, os.O_RDONLY)

    def _let_go(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _replace(self, name: str, record: Mapping[str, Any]) -> None:
        with atomic_write(self.path / name) as file:
            file.write(sealed(record))

    def _overwrite(self, name: str, record: Mapping[str, Any]) -> None:
        """In place, because a full disk still lets a file use the blocks that it has."""
        with open(os.open(self.path / name, os.O_WRONLY | os.O_CREAT, 0o666), "wb", buffering=0) as file:
            size = max(os.fstat(file.fileno()).st_size, _BLOCK)
            if len(data := sealed(record, size)) > size:
                with suppress(OSError):
                    os.pwrite(file.fileno(), b" " * (2 * len(data) - size), size)
                size = os.fstat(file.fileno()).st_size
                least: dict[str, Any] = {"last": {}, "files": {}, "gaps": record["gaps"][:4]}
                for spared in ({}, {"last": least["last"]}, least):
                    if len(data := sealed({**record, **spared}, size)) <= size:
                        break
            file.write(data)

    def find_folder(self) -> None:
        """Follow a folder that was moved, and make anew one that was deleted. Readers report the lost files."""
        if self._descriptor is None:
            return
        with suppress(OSError):
            if (
                os.path.samestat(self.path.stat(), os.fstat(self._descriptor))
                and (self.path / START).exists()
            ):
                return
        with suppress(OSError):
            now = Path(os.readlink(f"/proc/self/fd/{self._descriptor}"))
            if now.parent.name == JOURNAL and now.exists() and now != self.path.resolve():
                message = (
                    f"the run folder was moved from {self.folder} to {now.parent.parent}; the rows follow it"
                )
                self.path = now
                if self._losses.add(Gap("the run folder", Reason.MOVED, message)):
                    _log.warning("%s", message)
                return
        with suppress(OSError):
            self._reclaim()
            self._begin()

    def _reclaim(self) -> None:
        ours = self.path.exists() and os.path.samestat(self.path.stat(), os.fstat(self._descriptor or 0))
        if not ours and (self.path / START).exists():  # Another run has begun where ours was.
            self.path, self.attempt, _, _ = take_seat(
                self.folder, Wish(f"{self.record['name']} again", joins=True)
            )
            self.record |= {"attempt": self.attempt, "joined": True}
        self.path.mkdir(parents=True, exist_ok=True)
        self._warn(
            f"{self.path} was moved or deleted; the run goes on in a new one, without the earlier rows"
        )

    def append(self, collector: str, table: str, batch: pa.RecordBatch) -> None:
        key = (collector, table, batch.schema)
        try:
            try:
                self._append(key, batch)
            except FileNotFoundError as error:
                self.find_folder()
                self._warn(f"{error.filename} was moved or deleted; later rows go to a new file")
                self._append(key, batch)
        except OSError as error:
            self.lose(batch.num_rows, error, table)

    def _append(self, key: tuple[str, str, pa.Schema], batch: pa.RecordBatch) -> None:
        """After a failure the rows go to a new file: this one may be gone, changed, or as large as a file can get."""
        collector, table, schema = key
        stream = self._streams.pop(key, None)
        if stream is None or (self.path / stream.name).stat().st_size != stream.size:
            stream = _Stream(
                f"{next(self._numbers):04d}-{plain(table)}.arrows", Origin.of(table, collector, schema)
            )
        path, data = self.path / stream.name, frame_of(batch, stream.origin, stream.rows)
        try:
            with path.open("r+b" if stream.size else "xb") as file:
                file.seek(stream.size)
                file.write(data)
        except OSError:
            with suppress(OSError):
                os.truncate(path, stream.size) if stream.size else path.unlink()
            raise
        if not stream.size:
            self._files.append(stream)
        stream.size, stream.rows = stream.size + len(data), stream.rows + batch.num_rows
        stream.batches += 1
        if stream.rows >= sealing.MOST_ROWS or stream.batches >= sealing.MOST_BATCHES:
            self._full.append(stream)
        else:
            self._streams[key] = stream

    def seal_some(self) -> None:
        """Seal full files, for no longer than the next flush can wait."""
        deadline = time.monotonic() + _SEALING_SECONDS
        while self._full and time.monotonic() < deadline:
            self._seal(self._full.popleft())

    def seal_the_rest(self) -> None:
        for stream in [*self._full, *self._streams.values()]:
            is_long = stream.rows >= sealing.LEAST_ROWS or stream.batches >= sealing.LEAST_BATCHES
            if is_long or stream.key in self._last_segments:
                self._seal(stream)
        self._full.clear()
        self._streams.clear()

    def _seal(self, stream: _Stream) -> None:
        """A file that cannot be sealed, as on a full disk, stays in the journal and loses nothing."""
        last = self._last_segments.pop(stream.key, None)
        small_one = last if last and last.rows < GROUP_ROWS else None
        if not {ROW, COLLECTOR}.isdisjoint(stream.origin.columns):
            return
        try:
            path = sealing.seal(
                self.path / stream.name,
                stream.rows,
                self.attempt,
                self.path / small_one.name if small_one else None,
            )
            size = path.stat().st_size
        except Exception as error:
            _log.debug("%s was not sealed (%r)", stream.name, error)
            return
        segment = small_one or _Stream(path.name, stream.origin)
        segment.size, segment.rows = size, segment.rows + stream.rows
        self._last_segments[stream.key] = segment
        at = self._files.index(stream)
        self._files[at : at + 1] = [] if small_one else [segment]
        with suppress(OSError):
            (self.path / stream.name).unlink()

    def _warn(self, message: str) -> None:
        if not self.warned:
            self.warned = True
            _log.warning("%s", message)

    def lose(self, rows: int, error: Exception, table: str | None = None) -> None:
        """Count rows that did not reach the disk. Only the first failure is a warning."""
        cause = getattr(error, "strerror", None) or repr(error)
        self.rows_not_written += rows
        if table:
            self._losses.add(
                Gap(table, Reason.NOT_WRITTEN, f"rows of {table} could not be written ({cause})", table, rows)
            )
        self._warn(f"cannot write to {self.folder} ({cause}); the run goes on without those rows")

    def _state(self, progress: Mapping[str, Any]) -> dict[str, Any]:
        return {
            "beat_ns": time.time_ns(),
            "rows_not_written": self.rows_not_written,
            "gaps": [*self._losses.rows(), *self._gaps.rows()],
            "files": {stream.name: stream.size for stream in self._files},
            "rows": {stream.name: stream.rows for stream in self._files},
            **progress,
        }

    def beat(self, progress: Mapping[str, Any]) -> None:
        """Show that this process lives, and put on record all that a stop record would say of its rows."""
        with suppress(OSError):
            self._overwrite(HEARTBEAT, self._state(progress))

    def sync(self) -> None:
        """Make what was appended survive a loss of power."""
        for stream in (
            each for each in self._files if each.batches
        ):  # A segment was synced when it was made.
            with suppress(OSError), (self.path / stream.name).open("r+b") as file:
                os.fsync(file.fileno())

    def close(self, ending: Ending, progress: Mapping[str, Any]) -> None:
        """The last heartbeat becomes the stop record, which so needs no room on a full disk."""
        self.sync()
        record = {**ending._asdict(), "stopped_ns": time.time_ns(), **self._state(progress)}
        try:
            self._overwrite(HEARTBEAT, record)
            with (self.path / HEARTBEAT).open("r+b") as file:
                os.fsync(file.fileno())
            os.replace(self.path / HEARTBEAT, self.path / STOP)
        except OSError as failure:
            self.lose(0, failure)
        self._let_go()
