"""Bringing results from an accelerator, without ever waiting for it in a step."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from metricsunits.kernels.backends import Backends
from metricsunits.kernels.forms import is_tensor
from metricsunits.recording.guard import Guard, Refusal
from metricsunits.recording.values import PLAIN, plain_value
from metricsunits.store.gaps import Gap, Reason

WHAT = "results from a device"
# A device may never answer, as when it is stuck in a collective whose peer has died.
PATIENCE_SECONDS = 30.0


class _Waiting(NamedTuple):
    values: list[Any]
    places: list[int]  # Of those that `fetch` brings.
    fetch: Any
    use: Callable[[list[Any]], None]


class Transfer:
    """Calls, in the order of their coming, those who wait for values that are still on a device."""

    def __init__(self, guard: Guard) -> None:
        self.backends = Backends()
        self.waiting: deque[_Waiting] = deque()
        self._guard = guard
        self._is_running = False

    def refuse_if_capturing(self, table: str | None) -> None:
        if self.backends.is_capturing():
            message = "nothing on a device is read while a CUDA graph is being captured"
            raise Refusal(message, [Gap("values within a CUDA graph", Reason.UNSEEN, message, table)])

    def when_here(self, values: Sequence[Any], use: Callable[[list[Any]], None]) -> None:
        """Call `use(values)` in a later `run`, with each tensor on a device as it is now, in a flat NumPy array."""
        places, fetch = [at for at, each in enumerate(values) if self.backends.on_device(each)], None
        if places:
            from metricsunits.kernels.torch.fetching import Fetch

            self.refuse_if_capturing(None)
            fetch = Fetch([values[at] for at in places])
        kept = [None if at in places else each for at, each in enumerate(values)]
        # A scaler overwrites its tensors, also those on the host.
        kept = [plain_value(each) if is_tensor(each) else each for each in kept]
        self.waiting.append(_Waiting(kept, places, fetch, use))

    def after_those_waiting(self, then: Callable[[], None]) -> None:
        self.waiting.append(_Waiting([], [], None, lambda _: then()))

    def in_turn(self, values: Sequence[Any], use: Callable[[list[Any]], None]) -> None:
        """Like `when_here`, but at once if no value is on a device and no one waits who came earlier."""
        if self.waiting or any(map(self.backends.on_device, values)):
            self.when_here(values, use)
        else:
            use(list(values))

    def with_numbers(self, values: list[Any], use: Callable[..., None], *arguments: Any) -> None:
        """Call `use(*arguments, numbers)`, with each tensor of one element as a number: now, or else in `run`."""
        if not PLAIN.issuperset(map(type, values)):
            later = []
            for at, value in enumerate(values):
                try:
                    if is_tensor(value) and value.numel() == 1:
                        # Most other methods of a DTensor may call a collective.
                        value = values[at] = value.to_local() if hasattr(value, "to_local") else value
                        if self.backends.on_device(value):
                            later.append(at)
                        else:
                            values[at] = value.item()
                except Exception:  # `use` gets it as it is, and refuses it alone.
                    continue
            if later:
                return self._when_numbers(values, later, partial(use, *arguments))
        if self.waiting:
            return self.after_those_waiting(partial(use, *arguments, values))
        use(*arguments, values)

    def reads_at_once(self, value: Any) -> bool:
        """Whether it is a tensor whose number `with_numbers` takes with nothing but `item`."""
        return is_tensor(value) and not hasattr(value, "to_local") and not self.backends.on_device(value)

    def _when_numbers(self, given: list[Any], later: list[int], use: Callable[[list[Any]], None]) -> None:
        values = [None if at in later else each for at, each in enumerate(given)]

        def arrive(here: list[Any]) -> None:
            for at, each in zip(later, here, strict=True):
                values[at] = plain_value(each)
            use(values)

        self.when_here([given[at] for at in later], arrive)

    def run(self) -> None:
        """Hand over what has arrived. Even to ask would spoil a capture."""
        if self._is_running or self.backends.is_capturing():
            return
        self._is_running = True
        try:
            while self.waiting and self._has_arrived(self.waiting[0]):
                self._guard.call(WHAT, None, self._hand_over, self.waiting.popleft())
        finally:
            self._is_running = False

    def finish(self) -> None:
        """Wait for the rest. This is for the end of a run, and for those who ask for its rows."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.waiting and not self._is_running and time.monotonic() < deadline:
            self.run()
            if self.waiting:
                time.sleep(0.001)

    def give_up(self) -> None:
        if self.waiting:
            message = f"a device did not deliver its last results within {PATIENCE_SECONDS:g} seconds"
            self._guard.report(Gap(WHAT, Reason.FAILED, message))
            self.waiting.clear()

    def _has_arrived(self, waiting: _Waiting) -> bool:
        try:
            return waiting.fetch is None or bool(waiting.fetch.has_arrived())
        except Exception:  # A device that has failed. `_hand_over` asks again, and reports it.
            return True

    def _hand_over(self, waiting: _Waiting) -> None:
        values, places, fetch, use = waiting
        if fetch is not None and fetch.has_arrived():
            for at, here in zip(places, fetch.arrays(), strict=True):
                values[at] = here
        use(values)
