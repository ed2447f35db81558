"""`ScalarRecorder`: from the numbers of one step to rows of the table `scalars`."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metricsunits.recording.recording import Recorder, Recording
from metricsunits.recording.values import plain_value
from metricsunits.store.rows import Column, Layout, Outbox, repeated_labels

_BUILT_IN = frozenset({float, int, bool})


@dataclass(frozen=True)
class ScalarRows(Layout):
    """An entry is `(step, time_ns, names, values)`: a tuple of text, and the bytes of as many doubles."""

    def count(self, entries: Sequence[Any]) -> int:
        return sum(len(entry[2]) for entry in entries)

    def encode(self, entries: Sequence[Any]) -> dict[str, Column]:
        steps, times, names, values = zip(*entries, strict=True)
        counts = list(map(len, names))
        return {
            "step": np.repeat(steps, counts),
            "name": repeated_labels(names),
            "value": np.frombuffer(b"".join(values)),
            "time_ns": np.repeat(times, counts),
        }


class ScalarRecorder(Recorder):
    def __init__(self, recording: Recording, outbox: Outbox) -> None:
        super().__init__(recording, outbox)
        self._rows = outbox.queue(ScalarRows("scalars"))
        self._names: tuple[str, ...] = ()

    def add(self, step: int, names: tuple[str, ...], values: Sequence[Any]) -> None:
        """None is passed over. If some values are not numbers, the others are queued before the error."""
        numbers, refused = {}, []
        for name, number in zip(names, map(plain_value, values), strict=True):
            if type(number) in _BUILT_IN:
                numbers[name] = number
            elif number is not None:
                shape = f" of shape {tuple(number.shape)}" if hasattr(number, "shape") else ""
                refused.append(f"{name} is a {type(number).__name__}{shape}")
        self._queue(step, tuple(numbers), tuple(numbers.values()))
        if refused:
            raise self.refusal(f"a scalar must be one number, but {', '.join(refused)}")

    def add_without_waiting(self, step: int, named: dict[str, Any]) -> None:
        """Like `add`, but values on a device are left to the recording's `transfer`."""
        names, values = tuple(named), tuple(named.values())
        if _BUILT_IN.issuperset(map(type, values)):
            self._queue(step, names, values)
        else:
            self.recording.transfer.with_numbers(list(values), self.add, step, names)

    def _queue(self, step: int, names: tuple[str, ...], values: Sequence[float]) -> None:
        if names != self._names:
            self._names = names  # Queued steps share one tuple.
        if names:
            packed = struct.Struct(f"{len(names)}d").pack(*values)  # Several times faster than array("d").
            self._rows.append((step, self.recording.clock.now_ns(), self._names, packed))
