"""Measure many arrays a step, with no Python per ndarray while their shapes and dtypes stay the same."""

import ctypes
import functools
from array import array
from collections.abc import Sequence
from typing import Any

from metricsunits.kernels.native import openmp, threads
from metricsunits.kernels.native.machine_code import address_of
from metricsunits.kernels.native.records import LEADS, STATISTICS, TOTALS
from metricsunits.kernels.native.sources import Sources, address, zeros

# A helper of ours takes some tens of microseconds to wake, so each thread should have this many elements.
ELEMENTS_PER_THREAD = 1 << 18
# PyTorch's threads are awake, and pay from this many elements in all.
ELEMENTS_FOR_OPENMP = 1 << 17


@functools.cache
def _entry_points() -> tuple[Any, Any]:
    word = ctypes.c_int64
    # PYFUNCTYPE keeps the GIL, to read Python objects; CFUNCTYPE releases it.
    recognise = ctypes.PYFUNCTYPE(word, ctypes.py_object, word, word, word)(address_of("recognise"))
    return recognise, ctypes.CFUNCTYPE(word, word)(address_of("measure"))


class Meter:
    """Measures a fixed number of places, each of which may hold a different array on every step.

    With `keeps_copies`, the first sight of a shape and dtype in a place only sets its baseline. No
    reference to an array outlives the call. One thread at a time may use a meter.
    """

    def __init__(self, count: int, keeps_copies: bool) -> None:
        self.reported = 0  # How many records of the last call have a size.
        self._count = count
        self._sources = Sources(count, keeps_copies)
        self._strangers = zeros(8 * count)
        self._statistics = zeros(count * STATISTICS.itemsize)
        self._totals = self._job = zeros(0)
        self._worthwhile_threads = self._openmp_threads = 0

    def __reduce__(self) -> tuple[Any, ...]:
        """Addresses mean nothing elsewhere, so a pickled or copied meter starts afresh."""
        return Meter, (self._count, self._sources.keeps_copies)

    def rearranged(self, origins: Sequence[int | None]) -> "Meter":
        """A meter to use instead of this one, whose place i has the baseline of place `origins[i]`."""
        meter = Meter(len(origins), self._sources.keeps_copies)
        for index, origin in enumerate(origins):
            if origin is not None:
                meter._sources.take_over(index, self._sources, origin)
        return meter

    def measure(self, values: Sequence[Any]) -> bytes:
        """A STATISTICS record for each value. Its size is 0 for None, an empty array and a first sight."""
        values, sources = tuple(values), self._sources
        if len(values) != self._count:
            raise ValueError(f"{len(values)} values were given for {self._count} places")
        recognise, measure = _entry_points()
        strangers = recognise(values, self._count, sources.address, self._strangers.buffer_info()[0])
        temporaries = sources.meet(values, self._strangers[:strangers]) if strangers else None
        if sources.resized:
            self._plan()
        job = self._job[:]  # A job of its own, since a helper may come to it late.
        job_address = job.buffer_info()[0]
        try:
            shared = self._openmp_threads and openmp.run(
                address_of("measure"), job_address, self._openmp_threads
            )
            if not shared and self._worthwhile_threads > 1:
                count = min(threads.allowed(), self._worthwhile_threads)
                threads.helpers.offer(lambda: measure(address(job)), count - 1)
        finally:  # Even after Ctrl-C, no helper may be left reading the arrays.
            self.reported = measure(job_address | LEADS)
        del temporaries
        return self._statistics.tobytes()

    def _plan(self) -> None:
        tasks, elements, in_tensors = self._sources.cut_into_tasks()
        self._worthwhile_threads = elements // ELEMENTS_PER_THREAD
        self._openmp_threads = threads.limit() if in_tensors >= ELEMENTS_FOR_OPENMP else 0
        self._totals = zeros(tasks * TOTALS.itemsize)
        addresses = self._sources.address, address(self._totals), address(self._statistics)
        self._job = array("q", [0, 0, tasks, self._count, *addresses])
        self._sources.resized = False
