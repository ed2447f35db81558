"""`SpanRecorder`: timed blocks as rows of the table `spans`."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from typing import Any, ClassVar

import numpy as np

from metricsunits.recording.recording import Recorder, Recording
from metricsunits.recording.values import plain_value
from metricsunits.store.rows import Column, Labels, Layout, Outbox, labels_of
from metricsunits.store.schemas import OPEN_SPANS

_INT64 = 2**63
_SMALL = 2**29  # Python compares integers below this fastest.
_TEXT = ("lane", "name", "kind")


@dataclass(frozen=True)
class SpanRows(Layout):
    """An entry is a flat tuple of `columns`."""

    columns: ClassVar[tuple[str, ...]] = (
        "step", "lane", "name", "kind", "start_ns", "end_ns", "minibatch", "chunk",
    )  # fmt: skip

    def encode(self, entries: Sequence[Any]) -> dict[str, Column]:
        def column(name: str, values: list[Any]) -> Column:
            first, rows = values[0], len(values)
            if values[-1] == first and values.count(first) == rows:  # As most columns are, and quick to see.
                if isinstance(first, str):
                    return Labels(np.zeros(rows, np.int32), [first])
                if first is None and name not in _TEXT:
                    return np.ma.masked_array(np.zeros(rows, np.int64), True)
            if name in _TEXT:
                return labels_of(values)
            try:
                return np.fromiter(values, np.int64, rows)
            except TypeError:  # Some are None.
                return values

        flat: list[Any] = reduce(iadd, entries, [])
        return {name: column(name, flat[at :: len(self.columns)]) for at, name in enumerate(self.columns)}


@dataclass(frozen=True)
class OpenRows(SpanRows):
    """These travel apart from any job's result, so each carries its job."""

    columns = (*SpanRows.columns, "job")
    streamed = True


_CLOSED, _OPEN = SpanRows("spans"), OpenRows(OPEN_SPANS)


class _ThisThread(threading.local):
    def __init__(self) -> None:
        thread = threading.current_thread()
        self.lane = "main" if thread is threading.main_thread() else str(thread.name)


class Span:
    """One timed block. `SpanRecorder.span` fills the slots itself, which saves a call on the hot path."""

    __slots__ = ("chunk", "end", "job", "kind", "lane", "minibatch", "name", "offset", "start", "step", "to")

    to: "SpanRecorder"
    name: str
    kind: str | None
    lane: str
    minibatch: int | None
    chunk: int | None

    def __enter__(self) -> None:
        recorder = self.to
        if self in recorder._running:
            raise recorder.refusal(f"span {self.name!r} is open already; call span() for each use")
        recording = recorder.recording
        self.step = recording.step if recorder.step is None else recorder.step
        self.job = recording.job
        self.end: int | None = None
        # The offset is read once, so that aligning a slave's clock meanwhile cannot change a duration.
        self.offset = offset = recording.clock.offset_ns
        self.start = recording.clock.monotonic_ns() + offset
        recorder._running[self] = None

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        recorder = self.to
        self.end = end = recorder.recording.clock.monotonic_ns() + self.offset
        recorder._closed.append(
            (self.step, self.lane, self.name, self.kind, self.start, end, self.minibatch, self.chunk)
        )
        del recorder._running[self]

    def close(self) -> None:
        """End the span, unless it has ended."""
        if self in self.to._running:
            self.__exit__()

    def backdate(self, nanoseconds: int) -> None:
        """Let it have begun that much earlier, unless a flush has told of its start."""
        with self.to._telling:
            if self not in self.to._told:
                self.start -= nanoseconds

    def discard(self) -> None:
        """Leave no row, unless a flush has told of the span: that one must be seen to end."""
        with self.to._telling:
            if self in self.to._told:
                self.close()
            else:
                self.to._running.pop(self, None)

    def open_row(self) -> tuple[Any, ...]:
        what = (self.step, self.lane, self.name, self.kind)
        return (*what, self.start, self.end, self.minibatch, self.chunk, self.job)


class SpanRecorder(Recorder):
    """Any thread may use it. Spans belong to `step`, or while that is None to the recording's."""

    def __init__(self, recording: Recording, outbox: Outbox) -> None:
        super().__init__(recording, outbox)
        self.step: int | None = None
        self.thread = _ThisThread()
        self._closed = outbox.queue(_CLOSED)
        self._running: dict[Span, None] = {}
        self._told: dict[Span, int] = {}  # The start that was queued as open.
        self._telling = threading.RLock()
        outbox.poll = self._tell_of_open_spans

    def add(self, name: str, kind: str, lane: str, start_ns: int, end_ns: int, step: int | None) -> None:
        """Record a span that was measured elsewhere, in the time of the recording's clock."""
        self._closed.append((step, lane, name, kind, start_ns, max(start_ns, end_ns), None, None))

    def span(
        self,
        name: str,
        kind: str | None = "span",
        lane: str | None = None,
        minibatch: int | None = None,
        chunk: int | None = None,
    ) -> Span:
        span = Span()
        span.to = self
        span.name = name if type(name) is str else self._text("name", name)
        span.kind = kind if type(kind) is str or kind is None else self._text("kind", kind)
        span.lane = (
            self.thread.lane if lane is None else lane if type(lane) is str else self._text("lane", lane)
        )
        if minibatch is not None and not (type(minibatch) is int and 0 <= minibatch < _SMALL):
            minibatch = self._whole("minibatch", minibatch)
        if chunk is not None and not (type(chunk) is int and 0 <= chunk < _SMALL):
            chunk = self._whole("chunk", chunk)
        span.minibatch, span.chunk = minibatch, chunk
        return span

    # Arguments are refused at once: at encoding time, one bad value would cost every row of its batch.

    def _text(self, what: str, value: object) -> str:
        plain = plain_value(value)
        if not isinstance(plain, str | int | float):
            raise self.refusal(f"a span's {what} must be text or a number, not {value!r:.60}")
        return str(plain)

    def _whole(self, what: str, value: object) -> int:
        plain = plain_value(value)
        if type(plain) is not int or not -_INT64 <= plain < _INT64:
            raise self.refusal(f"a span's {what} must be a 64-bit integer, not {value!r:.60}")
        return plain

    def _tell_of_open_spans(self) -> None:
        """Queue each open span once, so that it is on record if the process is killed."""
        rows = self.outbox.queue(_OPEN)
        with self._telling:
            for span, start in list(self._told.items()):
                if span.end is not None or span.start != start:
                    del self._told[span]
                    # A slave's closed row waits for the job's result. Should that be lost, this one
                    # keeps a span that did end from being shown as open.
                    if self.recording.role == "slave" and span.start == start:
                        rows.append(span.open_row())
            for span in list(self._running):
                if span not in self._told:
                    self._told[span] = span.start
                    rows.append(span.open_row())
