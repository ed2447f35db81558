"""The thread that moves rows from outboxes to the journal, and the end of a recording."""

import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from metricsunits.recording.clock import Clock, Ticker
from metricsunits.recording.progress import Progress
from metricsunits.store.atomic import remove_leftovers
from metricsunits.store.encoding import batch_of, columns_of_groups, encode
from metricsunits.store.journal.reading import read_folder
from metricsunits.store.journal.writing import Journal
from metricsunits.store.results_pickle import FILE_NAME, write_results_pickle
from metricsunits.store.rows import Group, Layout, Outbox
from metricsunits.store.sources import InMemory
from metricsunits.store.tables import Tables
from metricsunits.store.writers import Ending
from metricsunits.words import size

_log = logging.getLogger(__name__)

FLUSH_SECONDS = 0.5
_BATCH_ROWS = 1 << 15
_LARGE_PICKLE = 10**9
# How long a fork, or the end of a run, waits for a flush that a dead file system may never finish.
_FORK_PATIENCE_SECONDS = 2.0
_CLOSE_PATIENCE_SECONDS = 60.0


def _in_batches(layout: Layout, groups: list[Group]) -> Iterator[tuple[list[Group], int]]:
    """`groups` in parts, each with its row count. Encoding a flood at once would take memory and hold the GIL."""
    part: list[Group] = []
    rows = 0
    for slave, job, entries in groups:
        stride = max(1, _BATCH_ROWS * len(entries) // max(1, layout.count(entries)))
        for start in range(0, len(entries), stride):
            part.append(Group(slave, job, entries[start : start + stride]))
            rows += layout.count(part[-1].entries)
            if rows >= _BATCH_ROWS:
                yield part, rows
                part, rows = [], 0
    if part:
        yield part, rows


class Writer:
    """Journals the rows of `outboxes()` twice a second, whatever the run's own thread does."""

    def __init__(
        self,
        journal: Journal,
        outboxes: Callable[[], Mapping[str, Outbox]],
        clock: Clock,
        state: Callable[[], Mapping[str, Any]],
    ) -> None:
        self.journal = journal
        self._state, self._progress = state, Progress()
        self._outboxes, self._clock = outboxes, clock
        self._pid: int | None = os.getpid()
        self._lock = threading.RLock()
        self._last_progress: dict[str, Any] | None = None
        _live.add(self)
        self._ticker = clock.start(Ticker("journal", FLUSH_SECONDS, self._tick))

    @property
    def active(self) -> bool:
        """False once closed, and in a forked child, which must not write its parent's files."""
        return self._pid == os.getpid()

    @property
    def is_closed(self) -> bool:
        """Whether it got as far as its stop record."""
        return self._last_progress is not None

    def flush(self, *, sync: bool = False) -> None:
        if self.active:
            with self._lock:
                self.journal.beat(self._write())
                if sync:
                    self.journal.sync()

    def _tick(self) -> None:
        self.flush()
        if self.active:
            with self._lock:
                self.journal.seal_some()

    def _write(self) -> dict[str, Any]:
        """Returns how far the rows have got. All that happened before its `clock_ns` is among them."""
        now, state = self._clock.now_ns(), self._state()
        self.journal.find_folder()
        for collector, outbox in self._outboxes().items():
            for layout, groups in outbox.groups(self.journal.record["name"], remove=True).items():
                for part, rows in _in_batches(layout, groups):
                    try:
                        columns = columns_of_groups(layout, part, self.journal.attempt)
                        self.journal.append(collector, layout.table, batch_of(layout.table, columns))
                        self._progress.take_in(layout.table, columns)
                    except Exception as error:  # Nothing of ours may stop the run, or the other tables.
                        self.journal.lose(rows, error, layout.table)
        step = self._progress.step if state["step"] is None else state["step"]
        return {**state, "clock_ns": now, "step": step, "last": self._progress.last}

    def close(self, ending: Ending, *, pickle: bool = True) -> None:
        """Write the last rows, the stop record and the results pickle. Later calls do nothing."""
        if not self.active:
            return
        self._pid = None
        if not self._clock.stop(self._ticker, patience=_CLOSE_PATIENCE_SECONDS):
            _log.warning("%s does not answer, so its journal is left unfinished", self.journal.folder)
            return
        with self._lock:
            self._last_progress = self._write()
            self.journal.beat(self._last_progress)
            self.journal.seal_the_rest()
            self.journal.close(ending, self._last_progress)
        if pickle:
            self.write_pickle()
        if self.journal.rows_not_written:
            _log.warning("%d rows were not written to %s", self.journal.rows_not_written, self.journal.folder)

    def amend(self, ending: Ending) -> None:
        """Put right the stop record of a run that turns out to have failed."""
        if self._last_progress is not None:
            self.journal.close(ending, self._last_progress)

    def write_pickle(self) -> None:
        """Write everything in the folder's journal, by any writer, to its results pickle."""
        path = self.journal.folder / FILE_NAME
        try:
            remove_leftovers(path.parent, older_than_seconds=60)
            write_results_pickle(read_folder(path.parent), path)
            if (written := path.stat().st_size) > _LARGE_PICKLE:
                _log.warning(
                    "%s takes %s. metricsunits does not need it: pass pickle=False or --no-pickle to leave it out",
                    path,
                    size(written),
                )
        except Exception as error:  # The journal is the record; a run must not fail over its summary.
            if not self.journal.warned:
                _log.warning("%s was not written (%s); the journal has the rows", FILE_NAME, error)

    def tables(self, collector: str | None = None) -> Tables:
        """What the folder holds now."""
        self.flush()
        tables = read_folder(self.journal.folder, collector=collector)
        for writer in tables.meta["writers"]:
            if writer["id"] == self.journal.record["id"]:
                writer["rows_not_written"] = self.journal.rows_not_written
        return tables


def tables_in_memory(outboxes: Iterable[Outbox], own_name: str, *, complete: bool) -> Tables:
    """The rows of a run that has no journal. They stay in their outboxes."""
    sources = [
        InMemory(layout.table, pa.Table.from_batches([encode(layout, groups, 0)]))
        for outbox in outboxes
        for layout, groups in outbox.groups(own_name, remove=False).items()
    ]
    return Tables(sources, {"writers": [], "notes": []}, complete)


# A child forked in mid-flush would inherit locks (Arrow's, an import's) whose holder does not exist there.
_live: weakref.WeakSet[Writer] = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    writers = [writer for writer in list(_live) if writer.active]
    _forking.held = [each._lock for each in writers if each._lock.acquire(timeout=_FORK_PATIENCE_SECONDS)]


def _after_fork() -> None:
    for lock in _forking.__dict__.pop("held", ()):
        lock.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork)
