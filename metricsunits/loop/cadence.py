"""Which steps of a loop have their arrays recorded, when the optimizer does not step on each."""

from math import gcd

from metricsunits.recording.arrays import Cadence


class LoopCadence(Cadence):
    """The multiples of `every`. If those never meet an update, as under accumulation, also the update after each.

    A budget changes `every` between steps.
    """

    def __init__(self, every: int) -> None:
        super().__init__(every)
        self.urgent = range(0)  # Steps that are recorded in any case.
        self.missed = 0  # Multiples that passed since one met an update.
        self.met_an_update = False
        self._last_update: int | None = None
        self._period = 0  # From the update before that one.
        self._expected: range | None = None  # Where the update lies that is to be recorded in addition.
        self._added: int | None = None

    def records(self, step: int) -> bool:
        return step % self.every == 0 or step == self._added or step in self.urgent

    def reads(self, step: int, *, keeps_copies: bool) -> bool:
        return super().reads(step, keeps_copies=keeps_copies) or step + 1 in (self._expected or ())

    @property
    def missed_every_update(self) -> bool:
        return self._last_update is not None and self.missed > 0 and not self.met_an_update

    def update(self, step: int) -> None:
        """An optimizer steps."""
        if step != self._last_update:
            self._period = 0 if self._last_update is None else step - self._last_update
            self._last_update = step
        if self._expected is not None:
            self._added, self._expected = step, None
        if self.records(step):
            self.met_an_update = True
        if step % self.every == 0:
            self.missed = 0

    def close(self, step: int) -> None:
        if step % self.every or step == self._last_update:
            return
        self.missed += 1
        last, period = self._last_update or 0, self._period
        if period and self.every > 1 and (last % gcd(period, self.every) or self.missed > period):
            self._expected = range(last + period, last + 2 * period)
