"""`Run`: what `watch` returns."""

import os
import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Self

from metricsunits.loop.batches import Batch, Batches
from metricsunits.loop.exiting import AtExit
from metricsunits.loop.launch import Launch
from metricsunits.loop.target import Target
from metricsunits.query.results import Results, open_folders, results_of
from metricsunits.recording.recording import Recording
from metricsunits.recording.scalars import ScalarRecorder
from metricsunits.recording.spans import SpanRecorder
from metricsunits.recording.system.once_per_host import SampleOutbox
from metricsunits.recording.system.recorder import SystemRecorder
from metricsunits.store.journal import default_folder
from metricsunits.store.writers import Status

_NO_PROCESS = -1


class Run:
    """What `watch` returns. A copy, as in a forked child or a copied model, records nothing."""

    def __init__(self, recording: Recording, target: Target, out: Path | None, info: dict[str, Any]) -> None:
        self._recording, self._target, guard = recording, target, recording.guard
        self._stepping = threading.RLock()  # A signal handler may step too.
        self._scalars = ScalarRecorder(recording, recording.outbox("scalars"))
        self._spans = SpanRecorder(recording, recording.outbox("timeline"))
        recording.outbox("system", samples := SampleOutbox())
        self._system = SystemRecorder(recording, samples, lambda message: guard.warn(message, message))
        self._launch, attempt = Launch.of_this_process(), None
        if self._launch:
            recording.slave = f"rank{self._launch.rank}"
            out = out or self._launch.default_folder()
            attempt, seat = self._launch.seat_in(out)
            info |= seat
        self._folder = (out or default_folder()).absolute()
        recording.write_to(self._folder, attempt, info)
        self._pid: int | None = os.getpid()
        self._at_exit = AtExit(self._close)
        guard.call("the system", self._system.start)
        guard.call("the baseline", target.take_baseline)
        recording.step += 1
        self._step_began = recording.clock.now_ns()

    @property
    def folder(self) -> Path:
        """The run folder."""
        return self._folder

    @property
    def results(self) -> Results:
        """What the folder holds now."""
        return results_of(self._recording.tables()) if self._is_open() else open_folders([self._folder])

    def step(self, /, **scalars: Any) -> None:
        """Close the current step, and record each keyword as a scalar: a number, or a tensor of one element."""
        recording, guard = self._recording, self._recording.guard
        if self._pid != os.getpid():
            if self._pid is None:
                guard.warn("closed", "step() was called after close(), so it records nothing")
            return
        with self._stepping:
            step = recording.step
            try:
                self._target.close_step(step)
                if scalars:
                    guard.call("scalars", self._scalars.add_without_waiting, step, scalars)
                if recording.transfer.waiting:
                    guard.call("results from a device", recording.transfer.run)
            finally:
                began, self._step_began = self._step_began, recording.clock.now_ns()
                self._spans.add("step", "step", "main", began, self._step_began, step)
                recording.step = step + 1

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

    def batches(self, loader: Iterable[Batch]) -> Batches[Batch]:
        """The batches of `loader`, unchanged. Each wait for one is a span, and so is each worker's load."""
        return Batches(loader, self._spans if self._is_open() else None)

    def close(self) -> None:
        """Remove the hooks, and write the last rows and `results.pickle`. Later calls do nothing."""
        self._close(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(error)

    def __getstate__(self) -> dict[str, Any]:
        return {"_folder": self._folder, "_step": self._recording.step}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._pid, self._folder, self._recording = _NO_PROCESS, state["_folder"], Recording()
        self._recording.step = state["_step"]

    def __repr__(self) -> str:
        state = "closed after" if self._pid is None else "past"
        return f"<Run in {self.folder}, {state} step {self._recording.step - 1}>"

    def _is_open(self) -> bool:
        return self._pid == os.getpid()

    def _close(self, error: BaseException | None) -> None:
        if not self._is_open():
            return
        self._pid = None
        self._at_exit.cancel()
        recording, call = self._recording, self._recording.guard.call
        call("the end", self._target.detach)
        call("results from a device", recording.transfer.run)
        call("the system", self._system.stop)
        call("the end", partial(recording.finish, error, pickle=self._launch is None))
        if self._launch and recording.writer:
            failed = recording.status is not Status.COMPLETE
            call("the end", partial(self._launch.write_pickle, recording.writer, failed=failed))
