"""`Recording`: what all recorders of one process share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from metricsunits.recording import process
from metricsunits.recording.clock import Clock
from metricsunits.recording.guard import Guard, Refusal
from metricsunits.recording.histograms import Schedule
from metricsunits.recording.phases import Phases
from metricsunits.recording.transfer import Transfer
from metricsunits.recording.tripwire import Tripwire
from metricsunits.store.gaps import Gap
from metricsunits.store.rows import Layout, Outbox
from metricsunits.store.schemas import ROLES, Role
from metricsunits.store.writers import Ending, Status

if TYPE_CHECKING:  # These load Arrow, which a slave never needs.
    from metricsunits.recording.writer import Writer
    from metricsunits.store.journal.seats import Wish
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
        self.closed_step: int | None = None  # The last that a user's loop closed.
        self.start_step = 0  # That after which a user's loop began.
        # Makes the schedule of a recorder in a user's loop.
        self.histograms: Callable[[], Schedule] = partial(Schedule, 0, 0)
        self.guard = Guard(lambda: self.step)
        self.cost = self.guard.cost
        # These four are for a loop's budget.
        self.may_look = True  # Whether the probes may look into this step's backward passes.
        self.on_scalars: Callable[[Sequence[str], Sequence[float]], None] | None = None
        self.on_bad_loss: Callable[[], object] = lambda: None
        self.budget_facts: Callable[[], Mapping[str, Any]] = dict
        self.phases = Phases()
        self.tripwire: Tripwire | None = None
        self.writes_pickle = True
        self.probes = True  # Whether a loop fills the table `probes`.
        self.further_progress: Callable[[], Mapping[str, Any]] = (
            dict  # For the heartbeat; called from its thread.
        )
        self.is_abandoned = False  # The script has let go of it, and it is about to be closed.
        self._own_outboxes: dict[str, Outbox] = {}
        self._other_outboxes = other_outboxes
        self._roles: dict[tuple[str, str], Role] = {}
        self._transfer: Transfer | None = None
        self._pid = process.pid

    @property
    def active(self) -> bool:
        """False once it has ended, and in a forked child."""
        return self.status is None and not self.is_abandoned and self._pid == process.pid

    @property
    def transfer(self) -> Transfer:
        """No `cached_property`: that would give this object a `__dict__`, which slows the reading of each attribute."""
        self._transfer = self._transfer or Transfer(self.guard)
        return self._transfer

    def outbox(self, name: str, new: Outbox | None = None) -> Outbox:
        """The recording's own outbox of that name. If it has none yet, that is `new` or a plain one."""
        return self._own_outboxes.setdefault(name, new or Outbox())

    def outboxes(self) -> dict[str, Outbox]:
        return {**self._own_outboxes, **self._other_outboxes()}

    def declare(self, role: Role, names: Iterable[tuple[str, str]]) -> None:
        """Put on record what these arrays are."""
        rows = self.outbox("facts").queue(Layout(ROLES))
        for unit, attr in names:
            if self._roles.get((unit, attr)) is not role:
                self._roles[unit, attr] = role
                rows.append({"step": self.step, "unit": unit, "attr": attr, "role": role.value})

    def role_of(self, name: tuple[str, str]) -> Role | None:
        return self._roles.get(name)

    def write_to(
        self,
        folder: Path,
        wish: "Wish | None" = None,
        facts: Mapping[str, Any] | None = None,
        manifest: Mapping[str, Any] | None = None,
    ) -> None:
        """Journal all rows to `folder`, from now until `finish`. `facts` join the writer's start record."""
        from metricsunits.recording.writer import Writer
        from metricsunits.store.journal.seats import Wish
        from metricsunits.store.journal.writing import Journal

        journal = Journal(folder, wish or Wish(self.slave), facts or {}, manifest or {}, self.guard.gaps)
        self.slave = journal.record["name"]
        self.writer = Writer(journal, self.outboxes, self.clock, self._progress)

    def _progress(self) -> dict[str, Any]:
        return {"step": self.closed_step, "cost": self.cost_so_far(), **self.further_progress()}

    def cost_so_far(self) -> dict[str, Any]:
        background = sum(each.cpu_seconds for each in self.clock.tickers)
        return {**self.cost.facts(), "background_seconds": background, **self.budget_facts()}

    def finish(self, error: BaseException | None = None, *, pickle: bool = True) -> None:
        """End the recording, cleanly or with `error`."""
        self.end(Ending.of(error), pickle=pickle and self.writes_pickle)

    def end(self, ending: Ending, *, pickle: bool) -> None:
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

    def refusal(self, problem: str, gaps: Sequence[Gap] = ()) -> Refusal:
        name = next(name for name, outbox in self.recording.outboxes().items() if outbox is self.outbox)
        return Refusal(f"{name}: {problem}", gaps)
