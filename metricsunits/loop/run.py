"""`Run`: what `watch` returns."""

import numbers
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Self

from metricsunits.arguments import whole_number
from metricsunits.errors import UsageError
from metricsunits.loop import leftovers
from metricsunits.loop.alerts.alerts import Alerts
from metricsunits.loop.batches import Batch, Batches, Feed
from metricsunits.loop.budget import Budget
from metricsunits.loop.recorded import RecordedLoop
from metricsunits.query.results import Results, open_folder, results_of
from metricsunits.recording.batches.recorder import BatchRecorder
from metricsunits.recording.recording import Recording
from metricsunits.recording.scalars import ScalarRecorder, flattened
from metricsunits.recording.spans import SpanRecorder
from metricsunits.store.schemas import PHASE


class Run:
    """The recording that `watch` returns. A copy of it, as in a forked child or a copied model, records nothing."""

    _loop: RecordedLoop | None

    def __init__(self, loop: RecordedLoop, alerts: Alerts, budget: Budget) -> None:
        self._loop, self._alerts, self._budget = loop, alerts, budget
        self._recording = recording = loop.recording
        self._transfer = recording.transfer
        self._stepping = threading.RLock()  # A signal handler may step too.
        self._scalars = ScalarRecorder(recording, recording.outbox("scalars"))
        self._spans = SpanRecorder(recording, recording.outbox("timeline"))
        self._feed = Feed(self._spans, BatchRecorder(recording, recording.outbox("batches")))
        leftovers.open_in_place_of_any(self, loop)
        # Neither refers to this object, which must be free to go when the script drops it.
        self._call = loop.target.untraced(recording.guard.call)
        self._step = loop.target.untraced(Run._close_step)
        self._step_began = recording.clock.now_ns()

    @property
    def folder(self) -> Path:
        """The run folder."""
        return self._loop.folder if self._loop else self._folder

    @property
    def results(self) -> Results:
        """The `Results` of what has been recorded so far. It waits for what is still on a device."""
        if self._is_open():
            self._settle()
            if self._transfer.waiting:
                with self._stepping:
                    self._recording.guard.call("results from a device", None, self._transfer.finish)
        return results_of(self._recording.tables()) if self._is_open() else open_folder(self.folder)

    def step(self, /, **scalars: Any) -> None:
        """Close the current step, and record each keyword as a scalar: a number, or a tensor of one element."""
        if loop := self._open_loop("step"):
            self._step(self, loop, scalars)
            self._alerts.after_step(self._step_began)

    def _close_step(self, loop: RecordedLoop, scalars: dict[str, Any]) -> None:
        recording, guard, cost = self._recording, self._recording.guard, self._recording.cost
        with self._stepping:
            step, recording.phases.stepping_thread = recording.step, threading.get_ident()
            cost.is_running = False  # Even if Ctrl-C has cut short a `stop`.
            working_since = cost.start()
            try:
                if scalars:  # They come first, since a bad loss can have the tensors read.
                    if not self._scalars.add_expected(step, scalars):
                        guard.call("scalars", "scalars", self._add_scalars, step, scalars)
                    if "step" in scalars:
                        self._check_numbering(scalars["step"], step)
                loop.target.close_step(step)
            finally:
                began, self._step_began = self._step_began, recording.clock.now_ns()
                self._spans.add("step", "step", "main", began, self._step_began, step)
                recording.closed_step, recording.step = step, step + 1
                cost.stop(working_since)
            self._budget.close_step(step)
            if self._transfer.waiting:
                self._transfer.after_those_waiting(partial(self._alerts.take_in, step))
                guard.call("results from a device", None, self._transfer.run)
            else:
                self._alerts.take_in(step)

    def _add_scalars(self, step: int, scalars: dict[str, Any]) -> None:
        self._scalars.add_without_waiting(step, scalars)
        self._scalars.expect_more_like(scalars)

    def _check_numbering(self, given: Any, step: int) -> None:
        if isinstance(given, numbers.Integral) and int(given) != step:
            start = int(given) - step + (self._loop.start_step if self._loop else 0)
            renumber = f"mu.watch(..., start_step={start})" if start >= 0 else "from 1"
            self._recording.guard.warn(
                "step=",
                f"run.step(step={given}) records only a scalar named step, and this is the run's step {step}. "
                f"To agree, {'write' if start >= 0 else 'count'} {renumber}; "
                f"run.log(..., step={given}) records at any step",
            )

    def log(
        self, mapping: Mapping[str, Any] | None = None, /, *, step: int | None = None, **scalars: Any
    ) -> None:
        """Record scalars and close no step. They belong to `step`, by default the one last closed.

        Nested mappings give names such as `val/loss`.
        """
        if self._open_loop("log"):
            with self._stepping:
                self._call("run.log", "scalars", self._log, mapping, step, scalars)
                self._call("results from a device", None, self._transfer.run)

    def _log(self, mapping: Any, step: Any, scalars: dict[str, Any]) -> None:
        step = self._recording.step - 1 if step is None else whole_number("log: step", step, least=0)
        is_mapping = isinstance(mapping, Mapping)
        self._scalars.add_without_waiting(step, flattened(mapping if is_mapping else {}) | flattened(scalars))
        if not is_mapping and mapping is not None:
            raise UsageError(f"log takes a mapping of names to numbers, not a {type(mapping).__name__}")

    def gradients(self) -> None:
        """Record this step's gradients now, instead of when the optimizer steps. Call it before clipping."""
        if loop := self._open_loop("gradients"):
            with self._stepping:
                self._call("gradients", "arrays", loop.target.read_gradients)

    def observe(self, target: Any, gradients: Any = None) -> None:
        """Hand in this step's arrays and their gradients, as trees or mappings. No reference to them is kept."""
        if loop := self._open_loop("observe"):
            with self._stepping:
                step = self._recording.step
                self._call("run.observe", "arrays", loop.target.observe, step, target, gradients)

    def span(
        self,
        name: str,
        kind: str | None = "span",
        lane: str | None = None,
        minibatch: int | None = None,
        chunk: int | None = None,
    ) -> AbstractContextManager[None]:
        """Time a `with` block, nested or not, on any thread."""
        return self._spans.span(name, kind, lane, minibatch, chunk) if self._is_open() else nullcontext()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """A `with` block for work such as validation. Its time, waits and outputs are kept apart from training's."""
        if not self._is_open():
            yield
            return
        span, clock = self._spans.span(name, PHASE), self._recording.clock
        with self._recording.phases.entered(span.name) as holds_up_the_loop:
            began = clock.now_ns()
            try:
                with span:
                    yield
            finally:
                if holds_up_the_loop:
                    self._step_began += clock.now_ns() - max(began, self._step_began)

    def batches(self, loader: Iterable[Batch]) -> Batches[Batch]:
        """Stands in for `loader`. Each batch comes unchanged, and gets a row and spans for its wait and its load."""
        return Batches(loader, self._feed, self) if self._is_open() else Batches(loader, None)

    def close(self, error: BaseException | None = None) -> None:
        """Remove the hooks, and write the last rows and `results.pickle`. Later calls do nothing.

        With `error`, the run is marked as failed.
        """
        if self._loop and self._loop.is_open:
            leftovers.close_abandoned()
            self._loop.close(error)
            self._alerts.after_close()

    def __enter__(self) -> Self:
        if self._loop and self._loop.is_open:
            self._loop.in_with = True
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.close(error)

    def __getstate__(self) -> dict[str, Any]:
        return {"_folder": self.folder, "_step": self._recording.step}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._loop, self._folder, self._recording = None, state["_folder"], Recording()
        self._recording.step = state["_step"]

    def __repr__(self) -> str:
        state = "closed after" if self._recording.status else "past"
        return f"<Run in {self.folder}, {state} step {self._recording.step - 1}>"

    def _is_open(self) -> bool:
        return self._loop is not None and self._loop.is_open

    def _open_loop(self, method: str) -> RecordedLoop | None:
        if (loop := self._loop) and loop.is_open:
            if leftovers.abandoned or not self._recording.writer:
                self._settle()
            return loop
        if self._recording.status:
            message = f"{method}() was called after close(), so it records nothing"
            self._recording.guard.warn("closed", message)
        return None

    def _settle(self) -> None:
        """By now the script has let go of any run that this one replaces."""
        leftovers.close_abandoned()
        if self._loop:
            self._recording.guard.call("the start", None, self._loop.take_seat)
