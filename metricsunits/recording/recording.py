"""`Recording`: what all recorders of one process share."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from metricsunits.errors import UsageError
from metricsunits.recording.clock import Clock
from metricsunits.recording.guard import Guard
from metricsunits.recording.transfer import Transfer
from metricsunits.store.rows import Outbox
from metricsunits.store.writers import Ending, Status

if TYPE_CHECKING:  # These load Arrow, which a slave never needs.
    from metricsunits.recording.writer import Writer
    from metricsunits.store.tables import Tables


class Recording:
    """Owns the clock, the step, the writer's identity and the writing thread.

    Rows wait in outboxes: its own, and those that `other_outboxes` gives by name whenever it is asked.
    """

    def __init__(
        self, clock: Clock | None = None, other_outboxes: Callable[[], Mapping[str, Outbox]] = dict
    ) -> None:
        self.clock = clock or Clock()
        self.step = 0  # In a workflow, the finished jobs and passes through a loop.
        self.role: Literal["standalone", "master", "slave"] = "standalone"
        self.slave = "local"  # What this process's own rows say in `slave`.
        self.job: int | None = None  # The job being done, or on the master the one being made or applied.
        self.status: Status | None = None  # Set when the run has ended.
        self.writer: Writer | None = None
        self.guard = Guard()
        self._own_outboxes: dict[str, Outbox] = {}
        self._other_outboxes = other_outboxes
        self._pid = os.getpid()

    @property
    def active(self) -> bool:
        """False once it has ended, and in a forked child."""
        return self.status is None and self._pid == os.getpid()

    @cached_property
    def transfer(self) -> Transfer:
        return Transfer(self.guard)

    def outbox(self, name: str, new: Outbox | None = None) -> Outbox:
        """The recording's own outbox of that name. If it has none yet, that is `new` or a plain one."""
        return self._own_outboxes.setdefault(name, new or Outbox())

    def outboxes(self) -> dict[str, Outbox]:
        return {**self._own_outboxes, **self._other_outboxes()}

    def write_to(
        self, folder: Path, attempt: int | None = None, info: Mapping[str, Any] | None = None
    ) -> None:
        """Journal all rows to `folder`, from now until `finish`."""
        from metricsunits.recording.writer import Writer
        from metricsunits.store.journal import Journal

        self.writer = Writer(Journal(folder, self.slave, attempt, info), self.outboxes, self.clock)

    def finish(self, error: BaseException | None = None, *, pickle: bool = True) -> None:
        """End the recording, cleanly or with `error`."""
        ending = Ending.of(error)
        self.status = ending.status
        if self.writer:
            self.writer.close(ending, pickle=pickle)

    def tables(self, name: str | None = None) -> "Tables":
        """The rows so far, of all outboxes or of one."""
        from metricsunits.recording.writer import tables_in_memory

        if self.writer:
            return self.writer.tables(name)
        outboxes = [outbox for key, outbox in self.outboxes().items() if name in (None, key)]
        return tables_in_memory(outboxes, self.slave, complete=self.status is Status.COMPLETE)


class Recorder:
    """Turns what a front end hands it into entries, and queues those in `outbox`."""

    def __init__(self, recording: Recording, outbox: Outbox) -> None:
        self.recording, self.outbox = recording, outbox

    def refusal(self, problem: str) -> UsageError:
        name = next(name for name, outbox in self.recording.outboxes().items() if outbox is self.outbox)
        return UsageError(f"{name}: {problem}")
