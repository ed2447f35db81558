"""`ScalarRecorder`: from the numbers of one step to rows of the table `scalars`."""

import math
import struct
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import itemgetter
from typing import Any

import numpy as np

from metricsunits.errors import first_line
from metricsunits.recording.recording import Recorder, Recording
from metricsunits.recording.values import plain_value
from metricsunits.store.gaps import Gap, Reason
from metricsunits.store.rows import Column, Layout, Outbox, fields_of, repeated_labels

_FLOAT, _BUILT_IN = frozenset({float}), frozenset({float, int, bool})
_MOST_DEPTH = 8
_FEW = 4  # So few values are not worth packing in the loop's time.


@dataclass(frozen=True)
class ScalarRows(Layout):
    """An entry is `(step, time_ns, names, values)`: a tuple of text, and as many doubles, as bytes or in a list."""

    def count(self, entries: Sequence[Any]) -> int:
        return sum(map(len, map(itemgetter(2), entries)))

    def encode(self, entries: Sequence[Any]) -> dict[str, Column]:
        steps, times, names, values = fields_of(entries)
        counts = list(map(len, names))
        return {
            "step": np.repeat(steps, counts),
            "name": repeated_labels(names),
            "value": np.frombuffer(
                b"".join([array("d", each) if type(each) is list else each for each in values])
            ),
            "time_ns": np.repeat(times, counts),
        }


def flattened(named: Mapping[Any, Any], within: tuple[int, ...] = ()) -> dict[str, Any]:
    """`{"val": {"loss": x}}` as `{"val/loss": x}`. A mapping that holds itself, or lies too deep, stays a value."""
    flat: dict[str, Any] = {}
    within = (*within, id(named))
    for key, value in named.items():
        if isinstance(value, Mapping) and len(within) < _MOST_DEPTH and id(value) not in within:
            flat |= {f"{key}/{name}": each for name, each in flattened(value, within).items()}
        else:
            flat[str(key)] = value
    return flat


@lru_cache(maxsize=64)
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}d").pack


class ScalarRecorder(Recorder):
    def __init__(self, recording: Recording, outbox: Outbox) -> None:
        super().__init__(recording, outbox)
        self._rows = outbox.queue(ScalarRows("scalars"))
        self._names: tuple[str, ...] = ()
        self._expected: tuple[Any, ...] | None = None

    def add(
        self, step: int, names: tuple[str, ...], values: Sequence[Any], time_ns: int | None = None
    ) -> None:
        """None is passed over. If some values are not numbers, the others are queued before the error."""
        if _FLOAT.issuperset(map(type, values)):
            return self._queue(step, names, values, time_ns)
        numbers, refused = {}, {}
        for name, value in zip(names, values, strict=True):
            try:
                if type(number := plain_value(value)) in _BUILT_IN:
                    numbers[name] = float(number)
                elif number is not None:
                    shape = f" of shape {tuple(number.shape)}" if hasattr(number, "shape") else ""
                    refused[name] = f"{name} is a {type(number).__name__}{shape}"
            except Exception as error:
                refused[name] = f"{name} cannot be read as one ({first_line(error)})"
        self._queue(step, tuple(numbers), tuple(numbers.values()), time_ns)
        if refused:
            rule = "a scalar must be one number, but "
            gaps = [
                Gap(name, Reason.REFUSED, rule + why, "scalars", step=step) for name, why in refused.items()
            ]
            raise self.refusal(rule + ", ".join(refused.values()), gaps)

    def add_without_waiting(self, step: int, named: dict[str, Any]) -> None:
        """Like `add`, but values on a device are left to the recording's `transfer`."""
        names, values, transfer = tuple(named), [*named.values()], self.recording.transfer
        if _BUILT_IN.issuperset(map(type, values)):
            try:
                return self._queue(step, names, values)
            except struct.error:  # An integer beyond any float.
                pass
        transfer.with_numbers(values, partial(self.add, time_ns=self.recording.clock.now_ns()), step, names)

    def expect_more_like(self, named: dict[str, Any]) -> None:
        """After `add_without_waiting`: prepare `add_expected` for these names, if all of them have had their row."""
        transfer, self._expected = self.recording.transfer, None
        if tuple(named) == self._names and not self.recording.on_scalars:
            others = [(at, each) for at, each in enumerate(named.values()) if type(each) not in _BUILT_IN]
            if all(transfer.reads_at_once(each) for _, each in others):
                tensors = [(at, type(each)) for at, each in others]
                self._expected = self._names, _packer(len(named)), tensors, transfer.waiting

    def add_expected(self, step: int, named: dict[str, Any]) -> bool:
        """A quicker `add_without_waiting`, for finite numbers of the expected kinds. Whether it was done."""
        if not self._expected:
            return False
        names, pack, tensors, waiting = self._expected
        values, clock = [*named.values()], self.recording.clock
        if waiting or tuple(named) != names:
            return False
        try:
            for at, kind in tensors:
                if type(tensor := values[at]) is kind and tensor.is_cpu:
                    values[at] = tensor.item()
            if not (_BUILT_IN.issuperset(map(type, values)) and math.isfinite(sum(values, 0.0))):
                return False
            kept = pack(*values) if len(values) > _FEW else values
            self._rows.append((step, clock.monotonic_ns() + clock.offset_ns, names, kept))
        except Exception:  # The long way says what is wrong.
            return False
        return True

    def _queue(
        self, step: int, names: tuple[str, ...], values: Sequence[float], time_ns: int | None = None
    ) -> None:
        if names != self._names:
            self._names = names  # Queued steps share one tuple.
        if names:
            packed = _packer(len(names))(*values)  # Several times faster than array("d").
            self._rows.append((step, time_ns or self.recording.clock.now_ns(), self._names, packed))
            if tripwire := self.recording.tripwire:
                tripwire.scalars(step, self._names, values)
            if listener := self.recording.on_scalars:
                listener(names, values)
