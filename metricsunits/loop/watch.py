"""`watch`: the collectors, in a loop that the user owns."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from metricsunits.collectors.scalars import Scalars
from metricsunits.collectors.system_metrics import SystemMetrics
from metricsunits.collectors.timeline import Timeline
from metricsunits.errors import UsageError
from metricsunits.graph.workflow import Workflow
from metricsunits.loop.arguments import check_iterable, patterns, whole_number
from metricsunits.loop.batches import Batch, Batches
from metricsunits.loop.launch import Launch
from metricsunits.loop.selection import Selection
from metricsunits.loop.target import Tensors
from metricsunits.loop.tree import is_module
from metricsunits.query.results import open_folders
from metricsunits.recording.guard import Guard
from metricsunits.recording.transfer import Transfer
from metricsunits.store.journal import default_folder

if TYPE_CHECKING:
    from metricsunits.query.results import Results

_NO_PROCESS = -1


def watch(
    target: Any,
    optimizer: Any = None,
    *,
    out: str | os.PathLike[str] | None = None,
    every: int = 1,
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    start_step: int = 0,
    activations: bool = False,
) -> Run:
    """Record `target`, a torch module or a mapping of names to arrays or modules, into the folder `out`.

    Call the result's `step` at the end of each step, and close it or use it in `with`. With `optimizer`, or a
    list of them, gradients are read as it steps. Tensors are measured on the steps that are multiples of
    `every`, if their names match a glob of `include` and none of `exclude`. `activations` adds the modules' outputs.
    """
    if not (is_module(target) or isinstance(target, Mapping)):
        kind = type(target).__name__
        raise UsageError(
            f"watch takes a torch module or a mapping of names to arrays or modules, not a {kind}"
        )
    if not isinstance(out, str | os.PathLike | None) or out == "":
        raise UsageError(f"watch: out must be the path of a folder, not {out!r:.60}")
    run = Run(
        target,
        _optimizers_in(optimizer),
        None if out is None else Path(out).expanduser(),
        whole_number("watch: every", every, least=1),
        Selection(patterns("watch: include", include), patterns("watch: exclude", exclude) or ()),
        whole_number("watch: start_step", start_step, least=0),
        activations,
    )
    try:
        for pattern in run._tensors.idle_patterns():
            warnings.warn(f"metricsunits.watch: {pattern} matches nothing", stacklevel=2)
    except Warning as error:  # The user's filter makes it an error.
        run._close(error)
        raise
    return run


def _optimizers_in(given: Any) -> list[Any]:
    if given is None:
        return []
    if not sys.modules.get("torch"):
        raise UsageError(f"watch: optimizer takes a torch optimizer, not a {type(given).__name__}")
    from metricsunits.integrations.torch.optimizers import optimizers_in

    return optimizers_in(given)


class Run:
    """What `watch` returns. A copy, as in a forked child or a copied model, records nothing."""

    def __init__(
        self,
        target: Any,
        optimizers: list[Any],
        out: Path | None,
        every: int,
        selection: Selection,
        start_step: int,
        activations: bool,
    ) -> None:
        self._every, self._step = every, start_step + 1
        self._stepping = threading.RLock()  # A signal handler may step too.
        self._guard = Guard()
        self._transfer = Transfer(self._guard)
        self._workflow = workflow = Workflow(name="watch")
        self._session = workflow._node.session
        self._scalars, self._timeline = Scalars(workflow, name="scalars"), Timeline(workflow, "timeline")
        self._tensors = Tensors(workflow, target, selection, every, self._transfer, self._guard, self._due)
        SystemMetrics(workflow, name="system")
        self._launch = Launch.of_this_process()
        self._start_journal(out, {"start_step": start_step, "every": every})
        self._pid: int | None = os.getpid()
        self._close_at_exit()
        self._guard.call("the system", workflow.initialize)
        self._guard.call("the baseline", self._tensors.attach, start_step, optimizers, activations)
        self._timeline._set_step(self._step)
        self._step_began = self._session.now_ns()

    def _start_journal(self, out: Path | None, info: dict[str, Any]) -> None:
        attempt = None
        if self._launch:
            self._session.slave = f"rank{self._launch.rank}"
            out = out or self._launch.default_folder()
            attempt, seat = self._launch.seat_in(out)
            info |= seat
        self._folder = (out or default_folder()).absolute()
        self._session.record_to(self._folder, attempt, info)

    @property
    def folder(self) -> Path:
        """The run folder."""
        return self._folder

    @property
    def results(self) -> Results:
        """What the folder holds now."""
        return self._session.results() if self._recording() else open_folders([self._folder])

    def step(self, /, **scalars: Any) -> None:
        """Close the current step, and record each keyword as a scalar: a number, or a tensor of one element."""
        if self._pid != os.getpid():
            if self._pid is None:
                self._guard.warn("closed", "step() was called after close(), so it records nothing")
            return
        with self._stepping:
            step, call = self._step, self._guard.call
            try:
                self._tensors.close_step(step)
                if scalars:
                    call("scalars", self._take_scalars, step, scalars)
                if self._transfer.waiting:
                    call("results from a device", self._transfer.run)
            finally:
                began, self._step_began = self._step_began, self._session.now_ns()
                self._timeline._closed_.append(
                    (step, "main", "step", "step", began, self._step_began, None, None)
                )
                self._step = step + 1
                self._timeline._set_step(step + 1)

    def _take_scalars(self, step: int, scalars: dict[str, Any]) -> None:
        names, values = tuple(scalars), tuple(scalars.values())
        if not self._scalars._add_plain(step, names, values):
            self._transfer.with_numbers(list(values), self._scalars._add, step, names)

    def span(
        self,
        name: str,
        kind: str | None = "span",
        lane: str | None = None,
        minibatch: int | None = None,
        chunk: int | None = None,
    ) -> AbstractContextManager[None]:
        """Time a `with` block, nested or not, on any thread."""
        return self._timeline.span(name, kind, lane, minibatch, chunk) if self._recording() else nullcontext()

    def batches(self, loader: Iterable[Batch]) -> Batches[Batch]:
        """The batches of `loader`, unchanged. Each wait for one is a span, and so is each worker's load."""
        check_iterable("batches", loader)
        return Batches(loader, self._timeline, self._recording)

    def close(self) -> None:
        """Remove the hooks, and write the last rows and `results.pickle`. Later calls do nothing."""
        self._close(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(error)

    def __getstate__(self) -> dict[str, Any]:
        return {"_pid": _NO_PROCESS, "_folder": self._folder, "_step": self._step, "_timeline": None}

    def __repr__(self) -> str:
        return (
            f"<Run in {self.folder}, {'closed after' if self._pid is None else 'past'} step {self._step - 1}>"
        )

    def _recording(self) -> bool:
        return self._pid == os.getpid()

    def _due(self) -> int | None:
        return self._step if self._step % self._every == 0 and self._pid == os.getpid() else None

    def _close(self, error: BaseException | None) -> None:
        if not self._recording():
            return
        self._pid = None
        atexit.unregister(self._at_exit)
        call, recorder = self._guard.call, self._session.recorder
        call("the end", self._tensors.detach)
        call("results from a device", self._transfer.run)
        call("the system", self._workflow.stop)
        call("the end", partial(self._session.finish, error, pickle=self._launch is None))
        if self._launch and recorder:
            failed = self._session.status != "complete"
            call("the end", partial(self._launch.write_pickle, recorder, failed=failed))

    def _close_at_exit(self) -> None:
        self._earlier_error = id(getattr(sys, "last_value", None))
        atexit.register(self._at_exit)
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing and multiprocessing.parent_process():
            from multiprocessing.util import Finalize

            Finalize(None, self._at_exit, exitpriority=0)  # Its children leave without calling atexit.
            with suppress(AttributeError, RuntimeError):
                threading._register_atexit(self._close_if_child_failed)  # type: ignore[attr-defined]

    def _close_if_child_failed(self) -> None:
        """In newer Pythons a child's exception is gone before its finalizers run, and only its exit code is left."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            if frame.f_code.co_qualname == "BaseProcess._bootstrap" and frame.f_locals.get("exitcode"):
                self._close(SystemExit(frame.f_locals["exitcode"]))

    def _at_exit(self) -> None:
        uncaught = getattr(sys, "last_value", None)
        at_prompt = hasattr(sys, "ps1")  # There an exception ends a line, not the run.
        self._close(
            sys.exception() or (None if at_prompt or id(uncaught) == self._earlier_error else uncaught)
        )
