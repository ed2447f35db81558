"""`Alerts`: when a loop's run is checked, and how the loop hears of the result."""

import logging
import sys
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from metricsunits.diagnosis.live.messages import Occasion, Request
from metricsunits.errors import first_line
from metricsunits.loop.alerts.checker import Checker
from metricsunits.loop.alerts.non_finite import NonFiniteValues, is_gradient, is_loss
from metricsunits.recording.recording import Recording
from metricsunits.recording.tripwire import Sighting
from metricsunits.store.writers import Status
from metricsunits.words import count

_log = logging.getLogger(__name__)

OnFinding = Callable[[dict[str, Any]], object]

# A finding is due within 50 steps or 10 s, whichever is later. The rest of that time is for the check itself.
CHECK_STEPS, CHECK_NS = 40, 8 * 10**9
# Where a step takes this long, fewer steps leave the check as much time.
_SLOW_STEP_NS, _SLOW_CHECK_STEPS = 5 * 10**8, 45
# How long the loop waits for the findings on a NaN, or at the end. Those on a NaN may still come later.
PATIENCE_SECONDS = 15.0
_POLL_NS = 10**8


class Alerts:
    """Without `on_finding` it only logs the first non-finite value, as it does if the checks fail."""

    def __init__(self, recording: Recording, on_finding: OnFinding | None) -> None:
        self._recording, self._on_finding = recording, on_finding
        self._values = NonFiniteValues(recording)
        self._tripwire = recording.tripwire = self._values.tripwire
        self._is_checking, self._has_logged = on_finding is not None, False
        self._checker: Checker | None = None
        self._whole_step = recording.step
        self._bad_values: list[Sighting] = []
        self._findings: deque[dict[str, Any]] = deque()
        self._busy = threading.Lock()  # Another thread, a signal handler or `on_finding` may step too.
        self._last_check = recording.step, recording.clock.now_ns()
        # The first check comes early, since it also starts the process.
        self._next_check = recording.step + CHECK_STEPS // 2, recording.clock.now_ns() + CHECK_NS // 2
        self._next_step, self._next_ns = self._next_check  # When there is something to ask, or to fetch.

    def take_in(self, step: int) -> None:
        """All rows of `step` are queued. Those from a device come some time after the step was closed."""
        self._whole_step, tripwire = step, self._tripwire
        if tripwire.sightings or tripwire.scaled_update:
            self._bad_values += self._values.after_step(step)

    def after_step(self, now_ns: int) -> None:
        """Raises only what `on_finding` raises."""
        step = self._whole_step
        is_due = self._is_checking and now_ns >= self._next_ns and step >= self._next_step
        if (self._bad_values or is_due) and self._busy.acquire(blocking=False):
            try:
                values, self._bad_values = self._bad_values, []
                if not (self._is_checking and self._check(step, now_ns, values, is_due)) and values:
                    self._log_first(values)
            finally:
                self._busy.release()
        if self._findings:
            self._deliver()

    def after_close(self) -> None:
        """A run that ended well hears of the findings that are left. Raises only what `on_finding` raises."""
        if not (self._is_checking and self._recording.status is Status.COMPLETE) or sys.exception():
            self._stop()
            self._log_first(self._bad_values + self._values.after_step(self._recording.step))
            return
        if self._busy.acquire(blocking=False):
            try:
                self._exchange(Occasion.END, self._recording.step, PATIENCE_SECONDS)
            finally:
                self._busy.release()
        self._stop()
        self._deliver()

    def _stop(self) -> None:
        self._is_checking = False
        checker, self._checker = self._checker, None
        if checker:
            checker.stop()

    def _check(self, step: int, now_ns: int, values: list[Sighting], is_due: bool) -> bool:
        """Whether all that was asked has been answered."""
        if values:
            is_late = self._checker is not None and self._checker.is_late
            return self._exchange(Occasion.NON_FINITE, step, 0 if is_late else PATIENCE_SECONDS)
        if not is_due:
            return True
        if self._checker and self._checker.unanswered:
            return self._exchange(None, step, 0)
        (last_step, last_ns), self._last_check = self._last_check, (step, now_ns)
        is_slow = now_ns - last_ns >= (step - last_step) * _SLOW_STEP_NS
        self._next_check = step + (_SLOW_CHECK_STEPS if is_slow else CHECK_STEPS), now_ns + CHECK_NS
        in_doubt = self._values.first_in_doubt
        return self._exchange(Occasion.ROUTINE, step if in_doubt is None else in_doubt - 1, 0)

    def _exchange(self, occasion: Occasion | None, step: int, patience: float) -> bool:
        """Ask for a check, unless `occasion` is None, and take the answers. Whether all have come, and are good."""
        recording, writer = self._recording, self._recording.writer
        if writer is None:
            return False
        now_ns = recording.clock.now_ns()
        try:
            checker = self._checker = self._checker or Checker()
            if occasion:
                checker.ask(Request(occasion, writer.journal.folder, writer.journal.record, step, now_ns))
            if occasion is Occasion.NON_FINITE:  # On a thread of its own, as a file system may hang.
                threading.Thread(target=writer.flush, name="metricsunits-flush", daemon=True).start()
            answers = checker.answers(patience)
        except Exception as error:
            self._stop()
            recording.guard.warn(
                "checks", f"the live checks have stopped ({first_line(error)}), so on_finding hears no more"
            )
            return False
        self._next_step, self._next_ns = (step, now_ns + _POLL_NS) if checker.unanswered else self._next_check
        for answer in answers:
            self._findings += answer.findings
            if answer.failure:
                recording.guard.warn("a check", f"a live check failed ({answer.failure})")
        if patience and checker.unanswered:
            recording.guard.warn(
                "a late check", f"a live check took over {patience:g} s, so the run goes on without it"
            )
        return not checker.unanswered and not any(answer.failure for answer in answers)

    def _deliver(self) -> None:
        while self._findings and self._on_finding:
            self._on_finding(self._findings.popleft())

    def _log_first(self, values: list[Sighting]) -> None:
        if not self._tripwire.has_optimizer:  # Then a loss scaler may have skipped these, unseen.
            values = [each for each in values if not is_gradient(each)]
        if self._has_logged or not values or not (writer := self._recording.writer):
            return
        self._has_logged = True
        if not self._is_checking:
            self._recording.tripwire = None
        first = min(values, key=lambda each: (each.step, not is_loss(each)))
        _log.warning(
            "metricsunits.watch: %s %s %s at step %d%s%s; `metricsunits diagnose %s` says where it began",
            first.name,
            "holds" if first.array else "is",
            "NaN" if first.is_nan else "inf",
            first.step,
            "" if self._recording.slave == "local" else f" on {self._recording.slave}",
            f", and {count(len(values) - 1, 'other value')} went bad too" if values[1:] else "",
            writer.journal.folder,
        )
