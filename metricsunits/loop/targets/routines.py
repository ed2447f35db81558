"""`Routines`: when a target's steps take an adapter's short way, and the weights' part in that."""

from contextlib import suppress
from functools import partial

from metricsunits.errors import first_line
from metricsunits.loop.frameworks import Adapter, Routine
from metricsunits.loop.targets.inventory import Adapters, Inventory
from metricsunits.recording.arrays import ArrayRecorder
from metricsunits.store.gaps import Gap, Reason

_LONGEST_PAUSE = 8


class Routines:
    """Where steps are seldom alike, tries become rarer, down to one in `_LONGEST_PAUSE` steps."""

    def __init__(self, adapters: Adapters, weights: ArrayRecorder) -> None:
        self._adapters, self._weights = adapters, weights
        self.current: Routine | None = None
        self._next_try, self._pause = 0, 1

    def try_after(self, step: int, inventory: Inventory) -> None:
        """All of the inventory's weights have had their rows in `step`."""
        if step < self._next_try or not inventory.plain or inventory.refused:
            return
        self._next_try, self._pause = step + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        of_frameworks = [each for each in self._adapters.values() if type(each) is not Adapter]
        if len(of_frameworks) == 1:
            with suppress(Exception):  # No row is lost without one.
                self.current = of_frameworks[0].routine(partial(self._read_weights, inventory))

    def end(self) -> int:
        """Gives the number of steps that the current one has closed."""
        routine, self.current = self.current, None
        if routine is None:
            return 0
        routine.end()
        if routine.steps:
            self._next_try, self._pause = 0, 1
        return routine.steps

    def _read_weights(self, inventory: Inventory, step: int) -> bool:
        values = None
        try:
            values = inventory.weights_of_any_form()
            return values is not None and self._weights.measure_known(step, inventory.names, values)
        except Exception as error:
            if values is not None:  # Any other failure comes again on the long way.
                self._weights.forget_all()  # The copies may be refreshed, or half so.
                message = f"recording weights failed ({first_line(error)})"
                self._weights.recording.guard.report(Gap("weights", Reason.FAILED, message, "arrays"))
            return False
