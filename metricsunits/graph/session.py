"""What all units of one workflow share in one process: their role, their clock and where rows go."""

from __future__ import annotations

import contextlib
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from metricsunits.errors import MetricsUnitsError, RunError, UnitError

if TYPE_CHECKING:
    from metricsunits.graph.unit import Unit
    from metricsunits.query.results import Results
    from metricsunits.recording.writer import Recorder
    from metricsunits.store.rows import Outbox

_PACKAGE = str(Path(__file__).parent.parent)


def describe(error: BaseException) -> str:
    if isinstance(error, MetricsUnitsError) and str(error):
        return str(error)
    return "".join(traceback.format_exception_only(error)).strip()


def users_traceback(error: BaseException) -> str:
    """The traceback of `error` from the first frame that is not ours."""
    frames = error.__traceback__
    while (
        frames
        and frames.tb_next
        and frames.tb_frame.f_code.co_filename.startswith((_PACKAGE + "/", "<frozen", contextlib.__file__))
    ):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def explain(error: BaseException) -> str:
    """What to show for a failed run: the cause in a line, then the user's own traceback if there is one."""
    original = error.__cause__ if isinstance(error, RunError) else error
    if original is None or (original is error and isinstance(error, MetricsUnitsError)):
        return describe(error)
    return f"{describe(error)}\n\n{users_traceback(original)}"


def status_of(error: BaseException | None) -> str:
    """How a run that ended with `error` is marked in the journal."""
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return "complete"
    return "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"


class Session:
    def __init__(self) -> None:
        self.units: list[Unit] = []  # The outermost workflow first.
        self._reset()

    def _reset(self) -> None:
        self.role: Literal["standalone", "master", "slave"] = "standalone"
        self.slave = "local"  # What this process's own rows say in `slave`.
        self.job: int | None = None  # The job being done, or on the master the one being made or applied.
        self.iteration = 0  # Finished jobs and passes through a loop.
        self.status: str | None = None  # Set when the run has ended.
        self.running = False  # While true, `workflow.stop()` only sets `stop_requested`.
        self.stop_requested = False
        # Added to the monotonic clock, it gives time since the epoch; on a slave, the master's time.
        self.clock_offset_ns = time.time_ns() - time.monotonic_ns()
        # Set by a Timeline: `span(name, kind)` times a unit's run (kind `unit`) or a slave's wait (`wait`).
        self.span: Callable[[str, str], AbstractContextManager[Any]] | None = None
        self.recorder: Recorder | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"units": self.units}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.units = state["units"]
        self._reset()

    def now_ns(self) -> int:
        """Time since the epoch that never steps back."""
        return time.monotonic_ns() + self.clock_offset_ns

    def outboxes(self) -> dict[str, Outbox]:
        return {unit.name: unit._outbox for unit in list(self.units) if unit._outbox is not None}

    def record_to(
        self, folder: Path, attempt: int | None = None, info: Mapping[str, Any] | None = None
    ) -> None:
        """Journal all rows to `folder`, from now until `finish`."""
        from metricsunits.recording.writer import Recorder
        from metricsunits.store.journal import Journal

        self.recorder = Recorder(Journal(folder, self.slave, attempt, info), self.outboxes, self.slave)

    def finish(self, error: BaseException | None = None, *, pickle: bool = True) -> None:
        """End the recording, cleanly or with `error`."""
        self.status = status_of(error)
        if self.recorder:
            cause = describe(error).partition("\n")[0] if error and self.status == "failed" else None
            self.recorder.close(self.status, cause, pickle=pickle)

    def results(self, collector: Unit | None = None) -> Results:
        """The rows so far, of all collectors or of one."""
        from metricsunits.recording.writer import results_in_memory

        name = None if collector is None else collector.name
        if self.recorder:
            return self.recorder.results(name)
        outboxes = {key: outbox for key, outbox in self.outboxes().items() if name in (None, key)}
        return results_in_memory(outboxes, self.slave, complete=self.status == "complete")

    @contextmanager
    def blaming(self, unit: Unit, method: str) -> Iterator[None]:
        """Turn what the user's code raises in the block into a `failure`. Our own errors name their place."""
        try:
            yield
        except MetricsUnitsError:
            raise
        except Exception as error:
            raise self.failure(unit, method, error) from error

    def failure(self, unit: Unit, method: str, error: BaseException, slave: str | None = None) -> UnitError:
        """The error to raise, from `error`, when a unit's `method` failed. `slave` is whom the master served."""
        place = f"on {self.slave}" if slave is None else f"on {self.slave} for {slave}"
        if self.job is not None:
            place += f", job {self.job}"
        return UnitError(f"unit {unit.name!r} failed in {method}() {place}: {describe(error)}")
