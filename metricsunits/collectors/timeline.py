"""`Timeline`: when each unit, and any block of the user's, started and ended."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from metricsunits.collectors.base import Collector
from metricsunits.graph.inspection import is_initialized, session_of, sources_of
from metricsunits.graph.workflow import Workflow
from metricsunits.recording.spans import OpenRows, SpanRecorder, SpanRows

_SpanRows, _OpenRows = SpanRows, OpenRows  # Users' pickles name them so.


class Timeline(Collector):
    """Records in the table `spans` every unit's run, and every `with timeline.span(...)`.

    It need not be linked. If it is, `step` counts its own runs; if not, the iterations of the graph.
    With `on="master"` it times the master's hooks in place of the units' runs.
    """

    def __init__(
        self,
        workflow: Workflow,
        name: str | None = None,
        view_group: str | None = None,
        *,
        on: str = "slaves",
    ) -> None:
        self._counts_steps = False
        super().__init__(workflow, name, view_group, on=on)
        self._time_units()

    def init_unpickled(self) -> None:
        super().init_unpickled()
        self._recorder_ = SpanRecorder(self._recording, self._outbox)
        self._recorder_.step = self._step if self._counts_steps else None

    def initialize(self, **kwargs: Any) -> bool | None:
        self._time_units()  # An unpickled session has forgotten.
        if sources_of(self):
            self._recorder_.step = self._step
        return super().initialize(**kwargs)

    def _time_units(self) -> None:
        session = session_of(self)
        if self._is_on_master:
            session.master_span = session.master_span or self.span
        elif session.span is None:  # Of several timelines the first does it, so no unit is timed twice.
            session.span = self._graph_span

    def _graph_span(self, name: str, kind: str) -> AbstractContextManager[None]:
        if self.is_slave:
            if not is_initialized(self):
                return nullcontext()  # A slave that is still joining does not have the master's time yet.
            self._recorder_.thread.lane = "main"  # Under Dask, each job may get another thread of a pool.
        return self.span(name, kind)

    def _before_merging(self, step: int) -> None:
        self._recorder_.step = step + 1

    _after_merge = _before_merging

    def run(self) -> None:
        self._counts_steps = True
        self._step = self._recorder_.step = self._step + 1

    def span(
        self,
        name: str,
        kind: str | None = "span",
        lane: str | None = None,
        minibatch: int | None = None,
        chunk: int | None = None,
    ) -> AbstractContextManager[None]:
        """Time a `with` block, on any thread. `lane` defaults to `main` or the name of the thread."""
        return self._recorder_.span(name, kind, lane, minibatch, chunk)
