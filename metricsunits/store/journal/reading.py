"""Reading the journal of a run folder: finished, live or killed."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from metricsunits.errors import FormatError
from metricsunits.store.encoding import table_of_rows
from metricsunits.store.gaps import GAPS, Reason
from metricsunits.store.history import counting
from metricsunits.store.journal.layout import attempts_in
from metricsunits.store.journal.records import Damaged, unreadable
from metricsunits.store.journal.states import State, read_state
from metricsunits.store.journal.streams import MEMORY_FOR_SMALL_FILES, StreamFile
from metricsunits.store.journal.version1 import Version1File
from metricsunits.store.schemas import OPEN_SPANS
from metricsunits.store.tables import InMemory, Source, Tables
from metricsunits.store.writers import Status, WriterRecord
from metricsunits.words import count

_log = logging.getLogger(__name__)

_MOST_WARNINGS = 10


class Part(NamedTuple):
    """All that one writer left."""

    state: State
    files: list[StreamFile]

    @property
    def progress(self) -> tuple[int, bool, int]:
        return (
            sum(file.rows for file in self.files),
            self.state.record["status"] is not None,
            -len(self.state.damage),
        )


def read_states(folder: Path) -> list[State]:
    """The writers' records, without a look at their rows."""
    states = [
        state for paths in attempts_in(folder).values() for path in paths if (state := read_state(path))
    ]
    if not states:
        raise FormatError(f"{folder}: there is no journal in this folder")
    return states


def note_short_files(state: State) -> None:
    """What can be told of a writer's files without reading them."""
    for name, size in state.sizes.items():
        try:
            if (state.path / Path(name).name).stat().st_size < size:
                state.note(name, Reason.DAMAGED, "is cut short")
        except OSError:
            state.note(name, Reason.MISSING, "is missing")


def read_parts(folder: Path) -> list[Part]:
    """The records come first, so a file is at least as long as they say."""
    parts, memory = [], MEMORY_FOR_SMALL_FILES
    for state in read_states(folder):
        names = sorted({*state.sizes, *(path.name for path in state.path.glob("[0-9]*.arrows"))})
        files = []
        for name in names:
            if (file := _checked(state, name, memory)) and file.rows:
                files.append(file)
                memory -= len(file.data or b"")
        parts.append(Part(state, files))
    return parts


def _checked(state: State, name: str, memory: int) -> StreamFile | None:
    """The file, with any loss in it noted in `state`."""
    path, promised = state.path / Path(name).name, state.rows.get(name, 0)
    table = name.removesuffix(".arrows").partition("-")[2].replace("spans_open", OPEN_SPANS)
    try:
        if state.record.get("version") == 1:
            file: StreamFile = Version1File(path, memory, state.record["attempt"])
        else:
            file = StreamFile(path, memory)
        file.check()
    except FileNotFoundError:
        if name in state.sizes:  # Else it was a failed write, which the writer took back.
            state.note(name, Reason.MISSING, f"is missing{_cost(promised)}", table, promised or 1)
        return None
    except (OSError, ValueError, TypeError, KeyError) as error:
        how = unreadable(path, error) if isinstance(error, OSError) else Damaged("is not a file of rows")
        if not isinstance(how, Damaged):
            raise how from error
        state.note(name, Reason.DAMAGED, f"{how}{_cost(promised)}", table, promised or 1)
        return None
    if file.damaged_at is not None or file.intact_to < state.sizes.get(name, 0):
        lost = max(file.rows_skipped, promised - file.rows)
        at = file.intact_to if file.damaged_at is None else file.damaged_at
        cut = f"is damaged or cut short after byte {at:,}{_cost(lost)}"
        state.note(name, Reason.DAMAGED, cut, file.table or table, lost or 1)
    return file


def _cost(rows: int) -> str:
    return f", which costs {count(rows, 'row')}" if rows else ", so some rows are lost"


def meta_of(states: Sequence[State]) -> tuple[dict[str, Any], bool]:
    """The `meta` of a run, and whether it is complete."""
    writers = [WriterRecord.of(state.record) for state in states]
    standing = {writer.id for writer in counting(writers)}
    complete = all(
        writer.status is Status.COMPLETE and not state.damage
        for writer, state in zip(writers, states, strict=True)
        if writer.id in standing
    )
    notes = [gap.message for state in states for gap in state.damage]
    return {"writers": [state.record for state in states], "notes": notes, "info": _info(states)}, complete


def _info(states: Sequence[State]) -> dict[str, Any]:
    """What the latest attempt's first rank says. Earlier ones fill in what it leaves out."""

    def authority(state: State) -> tuple[Any, ...]:
        writer = WriterRecord.of(state.record)
        return not writer.joined, writer.attempt or 0, -(writer.rank or 0)

    first = min(states, key=lambda state: (not authority(state)[0], *map(abs, authority(state)[1:])))
    info: dict[str, Any] = {"name": first.path.resolve().parent.parent.name}
    for state in sorted(states, key=authority):
        if not state.record.get("joined") or first.record.get("joined"):
            info |= {key: value for key, value in (state.info or {}).items() if value}
    return info | {"id": first.record["id"], "started_ns": first.record.get("started_ns")}


def tables_of(parts: Iterable[Part], collector: str | None = None) -> Tables:
    """The rows of one run, or of one collector in it. A writer that is there twice counts once."""
    fullest: dict[str, Part] = {}
    for part in parts:
        known = fullest.setdefault(part.state.record["id"], part)
        if part.progress > known.progress:
            fullest[part.state.record["id"]] = part
    ordered = sorted(fullest.values(), key=lambda part: part.state.record["attempt"])
    sources: list[Source] = [
        file for part in ordered for file in part.files if collector in (None, file.collector)
    ]
    gaps = [
        {"slave": state.record.get("name"), "attempt": state.record["attempt"], **gap.row()}
        for state, _ in ordered
        for gap in (*state.gaps, *state.damage)
    ]
    if gaps and collector is None:
        sources.append(InMemory(GAPS, table_of_rows(gaps)))
    return Tables(sources, *meta_of([part.state for part in ordered]))


def read_folder(folder: Path, *, collector: str | None = None) -> Tables:
    return tables_of(read_parts(folder), collector)


def warn_of_damage(parts: Iterable[Part]) -> None:
    messages = [gap.message for part in parts for gap in part.state.damage]
    for message in messages[:_MOST_WARNINGS]:
        _log.warning("%s", message)
    if more := len(messages[_MOST_WARNINGS:]):
        _log.warning("the table gaps lists %s that cannot be read whole", count(more, "more file"))
