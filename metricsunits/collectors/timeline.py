"""`Timeline`: when each unit, and any block of the user's, started and ended."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import reduce
from operator import iadd
from time import monotonic_ns
from typing import TYPE_CHECKING, Any, ClassVar

from metricsunits.collectors.base import Collector, plain_value
from metricsunits.errors import UsageError
from metricsunits.store.rows import Column, Labels, Layout
from metricsunits.store.schemas import OPEN_SPANS

if TYPE_CHECKING:
    from metricsunits.graph.workflow import Workflow

_INT64 = 2**63
_SMALL = 2**29  # Python compares integers below this fastest.
_TEXT = ("lane", "name", "kind")


@dataclass(frozen=True)
class _SpanRows(Layout):
    """An entry is a flat tuple of `columns`."""

    columns: ClassVar[tuple[str, ...]] = (
        "step", "lane", "name", "kind", "start_ns", "end_ns", "minibatch", "chunk",
    )  # fmt: skip

    def encode(self, entries: Sequence[Any]) -> dict[str, Column]:
        import numpy as np

        from metricsunits.store.encoding import labels_of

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
class _OpenRows(_SpanRows):
    """These travel apart from any job's result, so each carries its job."""

    columns = (*_SpanRows.columns, "job")
    streamed = True


_CLOSED, _OPEN = _SpanRows("spans"), _OpenRows(OPEN_SPANS)


class _ThisThread(threading.local):
    def __init__(self) -> None:
        thread = threading.current_thread()
        self.lane = "main" if thread is threading.main_thread() else str(thread.name)


class _Span:
    """One timed block. `Timeline.span` fills the slots itself, which saves a call on the hot path."""

    __slots__ = ("chunk", "end", "job", "kind", "lane", "minibatch", "name", "offset", "start", "step", "to")

    to: Timeline
    name: str
    kind: str | None
    lane: str
    minibatch: int | None
    chunk: int | None

    def __enter__(self) -> None:
        timeline = self.to
        if self in timeline._running_:
            raise UsageError(f"{timeline.name}: span {self.name!r} is open already; call span() for each use")
        node = timeline._node
        session = node.session
        self.step = timeline._step if timeline._counts_steps or node.sources else session.iteration
        self.job = session.job
        self.end: int | None = None
        # The offset is read once, so that aligning a slave's clock meanwhile cannot change a duration.
        self.offset = offset = session.clock_offset_ns
        self.start = monotonic_ns() + offset
        timeline._running_[self] = None

    def __exit__(self, kind: object = None, error: object = None, traceback: object = None) -> None:
        self.end = end = monotonic_ns() + self.offset
        timeline = self.to
        timeline._closed_.append(
            (self.step, self.lane, self.name, self.kind, self.start, end, self.minibatch, self.chunk)
        )
        del timeline._running_[self]

    def close(self) -> None:
        """End the span, unless it has ended."""
        if self in self.to._running_:
            self.__exit__()

    def discard(self) -> None:
        """Leave no row, unless a flush has told of the span: that one must be seen to end."""
        with self.to._telling_:
            if self in self.to._told_:
                self.close()
            else:
                self.to._running_.pop(self, None)

    def open_row(self) -> tuple[Any, ...]:
        what = (self.step, self.lane, self.name, self.kind)
        return (*what, self.start, self.end, self.minibatch, self.chunk, self.job)


class Timeline(Collector):
    """Records in the table `spans` every unit's run, and every `with timeline.span(...)`.

    It need not be linked. If it is, `step` counts its own runs; if not, the iterations of the graph.
    """

    def __init__(self, workflow: Workflow, name: str | None = None, view_group: str | None = None) -> None:
        self._counts_steps = False
        super().__init__(workflow, name, view_group)
        self._time_units()

    def init_unpickled(self) -> None:
        super().init_unpickled()
        self._closed_ = self._outbox.queue(_CLOSED)
        self._running_: dict[_Span, None] = {}
        self._told_: dict[_Span, int] = {}  # The start that was queued as open.
        self._telling_ = threading.RLock()
        self._thread_ = _ThisThread()
        self._outbox.poll = self._tell_of_open_spans

    def initialize(self, **kwargs: Any) -> bool | None:
        self._time_units()  # An unpickled session has forgotten.
        return super().initialize(**kwargs)

    def _time_units(self) -> None:
        session = self._node.session
        if session.span is None:  # Of several timelines the first does it, so no unit is timed twice.
            session.span = self._graph_span

    def _graph_span(self, name: str, kind: str) -> AbstractContextManager[None]:
        if self._node.session.role == "slave":
            if not self._node.initialized:
                return nullcontext()  # A slave that is still joining does not have the master's time yet.
            self._thread_.lane = "main"  # Under Dask, each job may get another thread of a pool.
        return self.span(name, kind)

    def run(self) -> None:
        self._set_step(self._step + 1)

    def span(
        self,
        name: str,
        kind: str | None = "span",
        lane: str | None = None,
        minibatch: int | None = None,
        chunk: int | None = None,
    ) -> AbstractContextManager[None]:
        """Time a `with` block, on any thread. `lane` defaults to `main` or the name of the thread."""
        span = _Span()
        span.to = self
        span.name = name if type(name) is str else self._text("name", name)
        span.kind = kind if type(kind) is str or kind is None else self._text("kind", kind)
        span.lane = (
            self._thread_.lane if lane is None else lane if type(lane) is str else self._text("lane", lane)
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
            raise UsageError(f"{self.name}: a span's {what} must be text or a number, not {value!r:.60}")
        return str(plain)

    def _whole(self, what: str, value: object) -> int:
        plain = plain_value(value)
        if type(plain) is not int or not -_INT64 <= plain < _INT64:
            raise UsageError(f"{self.name}: a span's {what} must be a 64-bit integer, not {value!r:.60}")
        return plain

    def _tell_of_open_spans(self) -> None:
        """Queue each open span once, so that it is on record if the process is killed."""
        rows = self._outbox.queue(_OPEN)
        with self._telling_:
            for span, start in list(self._told_.items()):
                if span.end is not None or span.start != start:
                    del self._told_[span]
                    # A slave's closed row waits for the job's result. Should that be lost, this one
                    # keeps a span that did end from being shown as open.
                    if self.is_slave and span.start == start:
                        rows.append(span.open_row())
            for span in list(self._running_):
                if span not in self._told_:
                    self._told_[span] = span.start
                    rows.append(span.open_row())

    # For `watch` and `time_loader`

    def _set_step(self, step: int) -> None:
        """Spans that start from now on belong to `step`."""
        self._counts_steps = True
        self._step = step

    def _open(self, name: str, kind: str | None = "span", lane: str | None = None) -> _Span:
        """Start a span without `with`. End it with its `close()`, or drop it with its `discard()`."""
        span = self.span(name, kind, lane)
        assert isinstance(span, _Span)
        span.__enter__()
        return span

    def _add(self, name: str, kind: str, lane: str, start_ns: int, end_ns: int, step: int | None) -> None:
        """Record a span that was measured elsewhere, on the clock of `session.now_ns()`."""
        start, end = self._whole("start", start_ns), self._whole("end", end_ns)
        what = self._text("lane", lane), self._text("name", name), self._text("kind", kind)
        step = None if step is None else self._whole("step", step)
        self._closed_.append((step, *what, start, max(start, end), None, None))
