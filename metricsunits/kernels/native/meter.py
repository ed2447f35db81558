"""Measure many arrays a step, with no Python per array while their shapes and dtypes stay the same."""

import ctypes
import functools
from array import array
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from metricsunits.kernels.histogram import BIN
from metricsunits.kernels.meter import Baseline, Measured, Meter, Names, Wanted
from metricsunits.kernels.native import openmp, threads
from metricsunits.kernels.native.exchange import CALLS_ADDRESS
from metricsunits.kernels.native.machine_code import address_of, built_in
from metricsunits.kernels.native.records import JOB, LINE, ROOM, TASK
from metricsunits.kernels.native.sources import Sources, address, zeros
from metricsunits.kernels.numpy.meter import NumpyMeter
from metricsunits.kernels.statistics import STATISTICS, TOTALS

# A helper of ours can take a tenth of a millisecond to wake, so each thread should have this many elements.
ELEMENTS_PER_THREAD = 1 << 19
# PyTorch's threads are awake, and pay from this many elements in all.
ELEMENTS_FOR_OPENMP = 1 << 17

# A thread takes tasks of about this many elements at a time, since each prefetches for the next. A step still has
# at least this many such turns, so that the threads finish together.
TURN, LEAST_TURNS = 8 * TASK, 16

# Reading the settings that limit the threads takes as long as measuring 30,000 elements.
CALLS_PER_LOOK = 16

_HISTOGRAMS = Wanted.HISTOGRAMS  # Looking up a member takes a microsecond in cold caches.
_MEASURE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
_ROOMS, _BINS, _FILLED, _TEAM, _PARALLEL, _ENTRY, _SPOILT = map(
    (JOB.names or ()).index, ("rooms", "bins", "filled", "team", "parallel", "entry", "spoilt")
)


@functools.cache
def _entry_points() -> tuple[Callable[..., int], Callable[[int], int]]:
    return built_in("recognise", CALLS_ADDRESS), built_in("lead")


def _help(job: "array[int]") -> Any:
    """ctypes releases the GIL."""
    return _MEASURE(job[_ENTRY])(address(job))


class NativeMeter(Meter):
    def __init__(self, keeps_copies: bool) -> None:
        super().__init__(keeps_copies)
        self._names: Names = ()
        self._others: NumpyMeter | None = None  # For complex arrays.
        self._forgotten: set[Hashable] = set()
        self._sources = Sources(0, keeps_copies)
        self._strangers = self._statistics = self._totals = self._job = self._bins = zeros(0)
        self._worthwhile_threads = self._openmp_threads = self._room_bytes = 0
        self._calls = self._allowed_threads = self._strangers_address = 0
        self._recognise, self._measure = _entry_points()

    def forget(self, name: Hashable) -> None:
        self._forgotten.add(name)
        if self._others:
            self._others.forget(name)

    def baselines(self) -> dict[Hashable, Baseline]:
        found = {name: self._sources.baseline(place) for place, name in enumerate(self._names)}
        others = self._others.baselines() if self._others else {}
        return others | {name: baseline for name, baseline in found.items() if baseline}

    def _rearrange(self, names: Names) -> None:
        """Make a place for each of `names`, with the baseline that it had."""
        forgotten, self._forgotten = self._forgotten, set()
        places = {name: place for place, name in enumerate(self._names) if name not in forgotten}
        sources = Sources(len(names), self.keeps_copies)
        for index, name in enumerate(names):
            if name in places:
                sources.take_over(index, self._sources, places.pop(name))
        strangers, statistics = zeros(8 * len(names)), zeros(len(names) * STATISTICS.itemsize)
        arranged = names, sources, strangers, address(strangers), statistics
        self._names, self._sources, self._strangers, self._strangers_address, self._statistics = arranged

    def measure(self, names: Names, values: Sequence[Any], wanted: Wanted = Wanted.ROWS) -> Measured:
        if self._forgotten or (names is not self._names and names != self._names):
            self._rearrange(names)
        values, sources = tuple(values), self._sources
        if len(values) != len(names):
            raise ValueError(f"{len(values)} values were given for {len(names)} names")
        held: list[Any] = []  # What must outlive the pass.
        try:
            count = self._recognise(values, held, sources.address, self._strangers_address)
        except Exception:  # A tensor would not answer. Python finds out which one, and why.
            count = None
        others = self._meet(values, count, held, wanted) if count != 0 or self._others else None
        if sources.resized:
            self._plan()
        measured = self._run(held, wanted)
        return measured.joined(others, range(len(names))) if others else measured

    def measure_known(self, values: tuple[Any, ...], wanted: Wanted) -> Measured | None:
        sources = self._sources
        if sources.resized or self._forgotten or self._others or len(values) != len(self._names):
            return None
        held: list[Any] = []
        try:
            if self._recognise(values, held, sources.address, self._strangers_address):
                return None
        except Exception:
            return None
        return self._run(held, wanted)

    def _run(self, held: list[Any], wanted: Wanted) -> Measured:
        job = self._job[:]  # A job of its own, since a helper may come to it late.
        if wanted is _HISTOGRAMS:
            self._bins = self._bins or zeros(self._sources.most_bins() * BIN.itemsize)
            job[_BINS] = address(self._bins)
        if self._room_bytes:  # Made for each call, since every module's output may have a meter of its own.
            held.append(rooms := np.empty(self._room_bytes, np.uint8))
            job[_ROOMS] = -(-rooms.ctypes.data // LINE) * LINE
        if self._openmp_threads:
            job[_TEAM], job[_PARALLEL] = openmp.team(self._openmp_threads)
        try:
            if self._worthwhile_threads > 1 and not job[_TEAM] and (helpers := self._helpers()):
                threads.helpers.offer(functools.partial(_help, job), helpers)
        finally:  # Even after Ctrl-C, no helper may be left reading the arrays.
            rows = self._measure(job.buffer_info()[0])
        bins = self._bins[: job[_FILLED] * BIN.itemsize // 8].tobytes() if job[_FILLED] else b""
        # This is `Measured(...)`, without the Python function that a NamedTuple puts in between.
        return tuple.__new__(Measured, (self._statistics.tobytes(), rows, bins, 0.0, not job[_SPOILT]))

    def _meet(
        self, values: Sequence[Any], count: int | None, held: list[Any], wanted: Wanted
    ) -> Measured | None:
        """Describe the first `count` strangers, or with None all values. Measures those that have no kernel."""
        declined: dict[int, Any] = {}
        strangers = range(len(values)) if count is None else self._strangers[:count]
        held += self._sources.meet(values, strangers, declined)
        if not declined:
            self._others = None
            return None
        self._others = self._others or NumpyMeter(self.keeps_copies)
        return self._others.measure(self._names, list(map(declined.get, range(len(values)))), wanted)

    def _helpers(self) -> int:
        if self._calls % CALLS_PER_LOOK == 0:
            self._allowed_threads = threads.allowed()
        self._calls += 1
        return min(self._allowed_threads, self._worthwhile_threads) - 1

    def _plan(self) -> None:
        tasks, elements, in_tensors = self._sources.cut_into_tasks()
        self._worthwhile_threads = elements // ELEMENTS_PER_THREAD
        self._openmp_threads = threads.limit() if in_tensors >= ELEMENTS_FOR_OPENMP else 0
        self._totals = zeros(tasks * TOTALS.itemsize)
        rooms = max(self._openmp_threads, threads.MOST_THREADS) * self._sources.needs_gathering()
        self._room_bytes = rooms and rooms * ROOM + LINE
        job = dict.fromkeys(JOB.names or (), 0) | {
            "tasks": tasks,
            "turn": max(1, min(tasks * TURN // max(elements, 1), tasks // LEAST_TURNS)),
            "count": len(self._names),
            "sources": self._sources.address,
            "totals": address(self._totals),
            "statistics": address(self._statistics),
            "entry": address_of("measure"),
        }
        self._job = array("q", job.values())
        self._bins = zeros(0)
        self._sources.resized = False
