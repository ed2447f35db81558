"""`RecordedLoop`: the life of one `watch`, from its seat in the run folder to its stop record."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from metricsunits.errors import first_line
from metricsunits.loop.exiting import AtExit
from metricsunits.loop.ranks.last_out import write_pickle_if_last
from metricsunits.loop.ranks.launch import Launch
from metricsunits.loop.targets.target import Target
from metricsunits.recording import process
from metricsunits.recording.manifest import Manifest
from metricsunits.recording.recording import Recording
from metricsunits.recording.stacks import StackRecorder
from metricsunits.recording.system.once_per_host import SampleOutbox
from metricsunits.recording.system.recorder import SystemRecorder
from metricsunits.store.journal.layout import default_folder
from metricsunits.store.journal.seats import Wish, others_in
from metricsunits.store.schemas import STACKS
from metricsunits.store.writers import Ending, Status


class RecordedLoop:
    """It never refers to its `Run`, so that a run which the script has dropped can be noticed."""

    def __init__(
        self, recording: Recording, target: Target, out: Path | None, writer: str | None, manifest: Manifest
    ) -> None:
        self.recording, self.target = recording, target
        self.in_with = False
        self.start_step = recording.closed_step = recording.step
        self._facts: dict[str, Any] = {"start_step": recording.step, "every": target.every}
        self._launch = None if writer else Launch.of_this_process()
        self.wish = Wish(writer or recording.slave, joins=bool(writer))
        if self._launch:
            out = out or self._launch.default_folder()
            self.wish, seat = self._launch.seat_in(out)
            self._facts |= seat
        self._folder = (out or default_folder()).absolute()
        self._manifest = manifest.record(is_first_rank=self._facts.get("rank", 0) == 0)
        recording.outbox("system", samples := SampleOutbox())
        self._system = SystemRecorder(
            recording, samples, lambda message: recording.guard.warn(message, message)
        )
        self._stacks = StackRecorder(recording)
        recording.further_progress = self._stacks.stall
        self._pid: int | None = None
        self._error_at_start = id(sys.exception())

    @property
    def folder(self) -> Path:
        return self.recording.writer.journal.folder if self.recording.writer else self._folder

    @property
    def is_open(self) -> bool:
        """False in a forked child, too."""
        return self._pid == process.pid

    def open(self) -> None:
        self._pid, self._at_exit = process.pid, AtExit(partial(self.close, left_open=True))
        self.recording.guard.call("the baseline", "arrays", self.target.take_baseline)
        self.recording.step += 1

    def take_seat(self) -> None:
        """Start writing. Until then rows wait in memory."""
        if self.recording.writer is None:
            self.recording.write_to(self._folder, self.wish, self._facts, self._manifest)
            self.recording.guard.call("the system", "system", self._system.start)
            if self._facts.get("world_size", 1) > 1:
                self.recording.guard.call("the stacks", STACKS, self._stacks.start_sampling)

    def close(self, error: object = None, *, left_open: bool = False) -> None:
        if not self.is_open:
            return
        self._pid = None
        self._at_exit.cancel()
        recording, call = self.recording, self.recording.guard.call
        ending = Ending.of(error)._replace(left_open=left_open)
        passing = sys.exception()
        if error is None and not left_open and passing and id(passing) != self._error_at_start:
            ending = self._in_doubt(passing)
        call("the start", None, self.take_seat)
        call("the stacks", STACKS, self._stacks.stop)
        call("the end", None, self.target.detach)
        call("results from a device", None, recording.transfer.finish)
        recording.transfer.give_up()
        call("the system", "system", self._system.stop)
        call("the end", None, partial(recording.end, ending, pickle=False))
        call("the end", None, self._write_pickle)

    def _in_doubt(self, passing: BaseException) -> Ending:
        """As in `finally: run.close()`. The run has failed if that exception goes on to end the process."""
        if Ending.of(passing).status is Status.COMPLETE or isinstance(passing, StopIteration):
            return Ending.of(None)
        # Not the exception itself, whose frames may hold a whole model.
        identity, text = id(passing), first_line(passing)

        def amend(last: BaseException | None) -> None:
            if last and (id(last), first_line(last)) == (identity, text) and self.recording.writer:
                self.recording.status = Ending.of(last).status
                self.recording.writer.amend(Ending.of(last))
                self._write_pickle()

        AtExit(amend)
        return Ending(Status.COMPLETE, closed_during=text)

    def _write_pickle(self) -> None:
        if not (writer := self.recording.writer) or not (writer.is_closed and self.recording.writes_pickle):
            return
        # A pickle that is written while the training goes on would record the run as killed.
        if writer.journal.record["joined"]:
            if not any(each.seems_alive() for each in others_in(self.folder) if not each.start.get("joined")):
                writer.write_pickle()
        elif self._launch:
            write_pickle_if_last(writer, failed=self.recording.status is not Status.COMPLETE)
        else:
            writer.write_pickle()
