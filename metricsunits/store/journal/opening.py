"""Opening one writer's files of rows, and noting what is lost of them."""

import os
from pathlib import Path

from metricsunits.store.gaps import Reason
from metricsunits.store.handles import MEMORY_FOR_SMALL_FILES
from metricsunits.store.journal.records import Damaged, unreadable
from metricsunits.store.journal.states import State
from metricsunits.store.journal.streams import StreamFile
from metricsunits.store.journal.version1 import Version1File
from metricsunits.store.schemas import OPEN_SPANS
from metricsunits.store.segments.reading import Segment
from metricsunits.store.segments.writing import SUFFIX
from metricsunits.words import count

# So many bytes of segments are checked when a run is opened. The others are when they are first read.
_CHECKED_AT_ONCE = 1 << 28


def _names(state: State, suffix: str) -> list[str]:
    found = {*state.sizes, *os.listdir(state.path)}
    return sorted((name for name in found if name.endswith(suffix) and name[:1].isdecimal()), key=_number)


def _number(name: str) -> tuple[int, str]:
    return len(name.partition("-")[0]), name


def _note_loss(state: State, name: str, reason: Reason, how: str, rows: int | None = None) -> None:
    rows = state.rows.get(name, 0) if rows is None else rows
    table = Path(name).stem.partition("-")[2].replace("spans_open", OPEN_SPANS)
    cost = f", which costs {count(rows, 'row')}" if rows else ", so some rows are lost"
    state.note(name, reason, how + cost, table, rows or 1)


def _note_failure(state: State, name: str, error: Exception) -> None:
    if isinstance(error, FileNotFoundError):
        if name in state.sizes:  # Else it was a failed write, which the writer took back.
            _note_loss(state, name, Reason.MISSING, "is missing")
        return
    how = (
        unreadable(state.path / name, error)
        if isinstance(error, OSError)
        else Damaged("is damaged or cut short")
    )
    if not isinstance(how, Damaged):
        raise how from error
    _note_loss(state, name, Reason.DAMAGED, str(how))


def note_short_files(state: State) -> None:
    """What can be told of the files without reading them."""
    for name, size in state.sizes.items():
        try:
            if (state.path / Path(name).name).stat().st_size < size:
                _note_loss(state, name, Reason.DAMAGED, "is cut short")
        except OSError:
            _note_loss(state, name, Reason.MISSING, "is missing")


class Opener:
    """Opens the files of one run."""

    def __init__(self) -> None:
        self._memory, self._to_check = MEMORY_FOR_SMALL_FILES, _CHECKED_AT_ONCE

    def files_of(self, state: State) -> list[StreamFile | Segment]:
        """The segments are listed last, so that they include any file that is sealed meanwhile."""
        streams = {name: self._stream(state, name) for name in _names(state, ".arrows")}
        files: list[StreamFile | Segment] = [*self.segments_of(state)]
        sealed = {name for segment in files if isinstance(segment, Segment) for name in segment.files}
        for name, file in streams.items():
            if name in sealed:
                continue
            if isinstance(file, Exception):
                _note_failure(state, name, file)
                continue
            if file.damaged_at is not None or file.intact_to < state.sizes.get(name, 0):
                at = file.intact_to if file.damaged_at is None else file.damaged_at
                lost = max(file.rows_skipped, state.rows.get(name, 0) - file.rows)
                _note_loss(state, name, Reason.DAMAGED, f"is damaged or cut short after byte {at:,}", lost)
            files += [file] if file.rows else []
        return sorted(files, key=lambda file: _number(file.path.name))

    def _stream(self, state: State, name: str) -> StreamFile | Exception:
        try:
            file = self.stream_at(state.path / Path(name).name, state)
            file.check()
        except (OSError, ValueError, TypeError, KeyError) as error:
            return error
        self._memory -= len(file.handle.data or b"")
        return file

    def stream_at(self, path: Path, state: State) -> StreamFile:
        kind = Version1File if state.record.get("version") == 1 else StreamFile
        return kind(path, self._memory, state.record["attempt"])

    def segment_at(self, path: Path) -> Segment:
        return Segment(path, self._memory)

    def segments_of(self, state: State) -> list[Segment]:
        segments = []
        for name in _names(state, SUFFIX):
            try:
                segment = self.segment_at(state.path / Path(name).name)
                self._memory -= len(segment.handle.data or b"")
                self._to_check -= segment.handle.size
                if self._to_check > 0 and not segment.is_intact():
                    _note_loss(state, name, Reason.DAMAGED, "fails its checksum", segment.rows)
                else:
                    segments.append(segment)
            except (OSError, ValueError) as error:
                _note_failure(state, name, error)
        return segments
