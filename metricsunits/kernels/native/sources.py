"""The table of SOURCE records that tells the machine code where each array is."""

import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from types import NoneType
from typing import Any

import numpy as np

from metricsunits.kernels import forms, histogram
from metricsunits.kernels.forms import ITEMSIZES, Form
from metricsunits.kernels.meter import Baseline
from metricsunits.kernels.native import exchange
from metricsunits.kernels.native.machine_code import address_of
from metricsunits.kernels.native.records import LINE, SOURCE, TASK

_FIELDS = SOURCE.names or ()
_WIDTH = len(_FIELDS)
_DATA, _SIZE, _SILENT, _END_TASK, _TYPE, _DESCR, _REACH, _WALK_AXES = map(
    _FIELDS.index, ("data", "size", "silent", "end_task", "type", "descr", "reach", "walk_axes")
)


def zeros(size: int) -> "array[int]":
    """`size` bytes as int64 words, which Python reads and writes faster than an ndarray."""
    return array("q", bytes(size))


def address(words: "array[int]") -> int:
    return words.buffer_info()[0]


@dataclass(slots=True)
class _Slot:
    """What is remembered of one array. It keeps alive all that its record points to, except the array."""

    form: Form
    geometry: "array[int]"
    copy: np.ndarray[Any, Any] | None
    counts: "array[int]"
    kind: type | None = None
    dtype: Any = None
    tensor: tuple[Any, ...] | None = None  # For a tensor: its dtype, shape and strides, as it gives them,
    reach: int = 0  # and how many bytes it spans.


class Sources:
    """A record for each of `count` places. `resized` says that the tasks must be cut again."""

    def __init__(self, count: int, keeps_copies: bool) -> None:
        self.keeps_copies = keeps_copies
        self.resized = True
        self._slots: list[_Slot | None] = [None] * count
        self._words = zeros(count * SOURCE.itemsize)
        self.address = address(self._words)

    def take_over(self, index: int, other: "Sources", origin: int) -> None:
        self._slots[index], self._words[_span(index)] = other._slots[origin], other._words[_span(origin)]

    def baseline(self, index: int) -> Baseline | None:
        slot = self._slots[index]
        if slot is None or slot.copy is None or self._words[index * _WIDTH + _SILENT]:
            return None
        start = -slot.copy.ctypes.data % LINE
        return Baseline(
            slot.form.dtype, slot.form.shape, slot.copy[start : start + len(slot.copy) - 2 * LINE]
        )

    def cut_into_tasks(self) -> tuple[int, int, int]:
        """Returns the number of tasks, of elements, and of elements in tensors."""
        sizes = self._words[_SIZE::_WIDTH]
        ends = self._words[_END_TASK::_WIDTH] = array("q", accumulate(-(-size // TASK) for size in sizes))
        in_tensors = sum(size for size, slot in zip(sizes, self._slots, strict=True) if slot and slot.tensor)
        return ends[-1] if ends else 0, sum(sizes), in_tensors

    def needs_gathering(self) -> bool:
        return any(self._words[_WALK_AXES::_WIDTH])

    def most_bins(self) -> int:
        sizes = self._words[_SIZE::_WIDTH]
        return sum(min(size, len(slot.counts)) for size, slot in zip(sizes, self._slots, strict=True) if slot)

    def meet(self, values: Sequence[Any], indices: Sequence[int], declined: dict[int, Any]) -> list[Any]:
        """Describe the values that the machine code did not know. Returns what must outlive the pass.

        There is no kernel for complex values, so those go into `declined`, by their places.
        """
        temporaries, words, slots = [], self._words, self._slots
        for index in indices:
            value, slot = values[index], slots[index]
            kind = type(value)
            if slot and slot.tensor and slot.kind is kind:
                try:  # Not `suppress`, nor a function: this may run for each tensor of each step.
                    # Holding the storage keeps the memory, should another thread replace the tensor's.
                    storage = value.untyped_storage()
                    start, data = storage.data_ptr(), value.data_ptr()
                    if (
                        0 < start <= data <= start + storage.nbytes() - slot.reach
                        and slot.tensor == (value.dtype, value.shape, value.stride())
                        and value.is_cpu
                        and not value.is_neg()
                    ):
                        words[index * _WIDTH + _DATA] = data
                        temporaries.append(storage)
                        continue
                except (RuntimeError, ValueError):  # Sparse, or a subclass that wraps other tensors.
                    pass
            try:
                temporaries.append(value := forms.readable(value))
                if value is not None and forms.is_complex(value):
                    declined[index], value = value, None
                self._describe(index, value, values[index])
            except Exception as error:
                raise forms.blamed_on(index, error) from error.__cause__
        return temporaries

    def _describe(self, index: int, value: Any, given: Any) -> None:
        """`value` is the readable form of what was `given`."""
        words, start = self._words, index * _WIDTH
        if value is None:  # The baseline goes too, or the next change would be that of several steps.
            if self._slots[index]:
                self._replace(index, None, zeros(SOURCE.itemsize))
            words[start + _TYPE] = id(NoneType) if given is None else 0
        elif forms.is_tensor(value):
            slot = self._slot_for(index, forms.form_of_tensor(value))
            words[start + _TYPE], words[start + _DATA] = 0, value.data_ptr()
            traits = value.dtype, value.shape, value.stride()
            slot.kind, slot.tensor, slot.reach = type(given), traits, slot.form.reach()
            if (descr := exchange.ndim_and_dtype(given, value)) is not None:
                words[start + _DESCR], words[start + _REACH] = descr, slot.reach
                words[start + _TYPE] = id(slot.kind)
        else:
            plain = np.ndarray.view(value, np.ndarray)  # A subclass may override any attribute.
            slot = self._slot_for(index, forms.form_of_array(plain))
            words[start + _TYPE] = 0  # After Ctrl-C, no address may stand for a dtype that was let go.
            slot.kind, slot.dtype, slot.tensor = type(value), plain.dtype, None
            words[start + _DESCR], words[start + _REACH] = id(slot.dtype), 0
            words[start + _TYPE], words[start + _DATA] = id(slot.kind), plain.ctypes.data

    def _slot_for(self, index: int, form: Form) -> _Slot:
        """The place's slot, made anew for a new form. The baseline stays if only the layout has changed."""
        old = self._slots[index]
        if old and old.form == form:
            return old
        size, itemsize, walk = math.prod(form.shape), ITEMSIZES[form.dtype], form.walk()
        lowest, bins = histogram.span(form.dtype)
        slot = _Slot(form, array("q", [*form.shape, *form.strides, *walk]), None, zeros(8 * bins))
        record = dict.fromkeys(_FIELDS, 0) | {
            "kernel": address_of(f"{form.dtype}-copy" if self.keeps_copies else form.dtype),
            "size": size,
            "itemsize": itemsize,
            "walk": address(slot.geometry) + 16 * len(form.shape),
            "walk_axes": len(walk) // 2,
            "swapped": form.swapped,
            "counts": address(slot.counts),
            "bins": bins,
            "lowest": lowest,
            "ndim": len(form.shape),
            "geometry": address(slot.geometry),
        }
        if old and (old.form.dtype, old.form.shape) == (form.dtype, form.shape):
            slot.copy, record["silent"] = old.copy, self._words[index * _WIDTH + _SILENT]
        elif self.keeps_copies:
            slot.copy, record["silent"] = np.zeros(size * itemsize + 2 * LINE, np.uint8), True
        if slot.copy is not None:
            record["copy"] = -(-slot.copy.ctypes.data // LINE) * LINE
        self._replace(index, slot, array("q", record.values()))
        return slot

    def _replace(self, index: int, slot: _Slot | None, record: "array[int]") -> None:
        span = _span(index)
        # No call lies between these, so Ctrl-C cannot part a record from the memory that it points to.
        self.resized, self._words[span], self._slots[index] = True, record, slot


def _span(index: int) -> slice:
    return slice(index * _WIDTH, (index + 1) * _WIDTH)
