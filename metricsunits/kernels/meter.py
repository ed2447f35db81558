"""Measure many arrays a step, with no Python per ndarray while their shapes and dtypes stay the same."""

import ctypes
import functools
import math
from array import array as Words
from collections.abc import Sequence
from typing import Any

import numpy as np

from metricsunits.kernels import forms, threads
from metricsunits.kernels.forms import Form, Unmeasurable
from metricsunits.kernels.machine_code import address_of
from metricsunits.kernels.records import ITEMSIZES, LINE, SOURCE, STATISTICS, TASK, TOTALS

# A helper takes some tens of microseconds to wake, so each thread should have this many elements.
ELEMENTS_PER_THREAD = 1 << 18

_FIELDS = SOURCE.names or ()
_WIDTH = len(_FIELDS)
_DATA, _SIZE, _END_TASK, _DESCR = (_FIELDS.index(name) for name in ("data", "size", "end_task", "descr"))


@functools.cache
def _entry_points() -> tuple[Any, Any]:
    word = ctypes.c_int64
    # PYFUNCTYPE keeps the GIL, to read Python objects; CFUNCTYPE releases it.
    recognise = ctypes.PYFUNCTYPE(word, ctypes.py_object, word, word, word)(address_of("recognise"))
    return recognise, ctypes.CFUNCTYPE(word, word, word)(address_of("measure"))


def _zeros(words: int) -> "Words[int]":
    return Words("q", bytes(8 * words))


def _address(words: "Words[int]") -> int:
    return words.buffer_info()[0]


class _Slot:
    """What is remembered of one array, and the memory that its SOURCE record points to."""

    __slots__ = ("copy", "form", "geometry", "identity")

    def __init__(self) -> None:
        self.form: Form | None = None
        self.copy: np.ndarray[Any, Any] | None = None
        self.geometry = _zeros(0)
        self.identity: tuple[Any, ...] = ()  # Also keeps alive the objects whose ids the record holds.


class Meter:
    """Measures a fixed number of places, each of which may hold a different array on every step.

    With `keeps_copies`, the first sight of a shape and dtype in a place only sets its baseline. No
    reference to an array outlives the call. One thread at a time may use a meter.
    """

    def __init__(self, count: int, keeps_copies: bool) -> None:
        self._keeps_copies = keeps_copies
        self._slots = [_Slot() for _ in range(count)]
        self._sources = _zeros(count * _WIDTH)
        self._strangers = _zeros(count)
        self._statistics = _zeros(count * STATISTICS.itemsize // 8)
        self._totals = _zeros(0)
        self._job: Words[int] | None = None  # A JOB record that is yet to start; None if out of date.
        self._elements = 0
        self.reported = 0  # How many records of the last call have a size.

    def __reduce__(self) -> tuple[Any, ...]:
        """Addresses mean nothing elsewhere, so a pickled or copied meter starts afresh."""
        return Meter, (len(self._slots), self._keeps_copies)

    def rearranged(self, origins: Sequence[int | None]) -> "Meter":
        """A meter to use instead of this one, whose place i has the baseline of place `origins[i]`."""
        meter = Meter(len(origins), self._keeps_copies)
        for index, origin in enumerate(origins):
            if origin is not None:
                meter._slots[index] = self._slots[origin]
                meter._sources[_span(index)] = self._sources[_span(origin)]
        return meter

    def measure(self, values: Sequence[Any]) -> bytes:
        """A STATISTICS record for each value. Its size is 0 for None, an empty array and a first sight."""
        values = tuple(values)
        count = len(self._slots)
        if len(values) != count:
            raise ValueError(f"{len(values)} values were given for {count} places")
        recognise, measure = _entry_points()
        strangers = recognise(values, count, _address(self._sources), _address(self._strangers))
        temporaries = self._meet(values, self._strangers[:strangers]) if strangers else None
        job = (self._job or self._plan())[:]  # A job of its own, since a helper may come to it late.
        try:
            if self._elements >= 2 * ELEMENTS_PER_THREAD:
                count = min(threads.allowed(), self._elements // ELEMENTS_PER_THREAD)
                threads.helpers.offer(lambda: measure(_address(job), False), count - 1)
        finally:  # Even after Ctrl-C, no helper may be left reading the arrays.
            self.reported = measure(_address(job), True)
        del temporaries
        return self._statistics.tobytes()

    def _meet(self, values: tuple[Any, ...], indices: Sequence[int]) -> list[Any]:
        """Describe the values that the machine code did not know. Returns what must outlive the pass."""
        temporaries = []
        slots, sources = self._slots, self._sources
        for index in indices:
            value, identity = values[index], slots[index].identity
            if value is None and not identity:
                continue
            if (
                len(identity) == 4
                and identity[0] is type(value)
                and forms.lies_in_memory(value)
                and identity == _tensor_identity(value)
            ):
                sources[index * _WIDTH + _DATA] = value.data_ptr()
                continue
            try:
                temporaries.append(forms.readable(value))
                self._describe(index, temporaries[-1])
            except Unmeasurable as error:
                error.index = index
                raise
        return temporaries

    def _describe(self, index: int, value: Any) -> None:
        slot, start = self._slots[index], index * _WIDTH
        if value is None:  # The baseline goes too, or the next change would be that of several steps.
            if slot.form is not None:
                self._job = None
                self._sources[_span(index)] = _zeros(_WIDTH)
                self._slots[index] = _Slot()
            return
        if forms.is_tensor(value):
            form, identity = forms.form_of_tensor(value), _tensor_identity(value)
            data = value.data_ptr()
            type_id = descr = 0
        else:
            plain = np.ndarray.view(value, np.ndarray)  # A subclass may override any attribute.
            form, identity = forms.form_of_array(plain), (type(value), plain.dtype)
            data = plain.ctypes.data
            type_id, descr = map(id, identity)
        if form != slot.form:
            slot = self._reshape(index, form)
        slot.identity = identity
        self._sources[start + _DATA] = data
        self._sources[start + _DESCR - 1], self._sources[start + _DESCR] = type_id, descr

    def _reshape(self, index: int, form: Form) -> _Slot:
        """Give a place a new slot and record. It keeps its baseline if only the layout has changed."""
        old, slot = self._slots[index], _Slot()
        size, itemsize, walk = math.prod(form.shape), ITEMSIZES[form.dtype], form.walk()
        slot.form, slot.geometry = form, Words("q", [*form.shape, *form.strides, *walk])
        record = dict.fromkeys(_FIELDS, 0) | {
            "kernel": address_of(f"{form.dtype}-copy" if self._keeps_copies else form.dtype),
            "size": size,
            "itemsize": itemsize,
            "walk": _address(slot.geometry) + 16 * len(form.shape),
            "walk_axes": len(walk) // 2,
            "swapped": form.swapped,
            "ndim": len(form.shape),
            "geometry": _address(slot.geometry),
        }
        if self._keeps_copies:
            if (
                old.copy is not None
                and old.form
                and (old.form.dtype, old.form.shape) == (form.dtype, form.shape)
            ):
                slot.copy = old.copy
                record["silent"] = self._sources[index * _WIDTH + _FIELDS.index("silent")]
            else:
                slot.copy = np.zeros(size * itemsize + 2 * LINE, np.uint8)
                record["silent"] = True
            record["copy"] = -(-slot.copy.ctypes.data // LINE) * LINE
        self._job = None
        self._sources[_span(index)] = Words("q", record.values())
        self._slots[index] = slot
        return slot

    def _plan(self) -> "Words[int]":
        """Cut the arrays into tasks."""
        sources = np.frombuffer(self._sources, SOURCE)
        tasks = -(-sources["size"] // TASK)
        sources["end_task"] = tasks.cumsum()
        self._elements, count = int(sources["size"].sum()), int(tasks.sum())
        self._totals = _zeros(count * TOTALS.itemsize // 8)
        addresses = map(_address, (self._sources, self._totals, self._statistics))
        self._job = Words("q", [0, 0, count, len(sources), *addresses])
        return self._job


def _span(index: int) -> slice:
    return slice(index * _WIDTH, (index + 1) * _WIDTH)


def _tensor_identity(tensor: Any) -> tuple[Any, ...]:
    return type(tensor), tensor.dtype, tensor.shape, tensor.stride()
