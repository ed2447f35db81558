"""A table cut into tracks: the rows of one series on one slave, in the order of their steps.

A track's columns are read when they are asked for, with those of its neighbours, and dropped when there is no more
room. So work through many tracks `in_reading_order`, and keep figures of them, not their columns.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from metricsunits.progress import counted
from metricsunits.query.attempts import current
from metricsunits.query.meanings import declared_roles, guessed_role
from metricsunits.query.redoing import attempts_in
from metricsunits.query.series.bands import STEP_BITS, Axis, Band, Cache
from metricsunits.query.series.catalog import Catalog
from metricsunits.query.series.columns import is_constant
from metricsunits.store.schemas import JOBS, MASTER, ROW, JobOutcome, Role
from metricsunits.store.sources import Filter
from metricsunits.store.tables import Tables, sources_of

# Rows that are not sealed must all be decoded to find some series, so there bands are wider.
BAND_ROWS, _WIDER = 1 << 20, 4
_BYTES_FOR_AXES = 32 << 20


class Tracks:
    def __init__(self, results: Tables, table: str, cache: Cache | None = None) -> None:
        self._results, self.catalog, self.cache = results, Catalog.of(results, table), cache or Cache()
        runs = results.parts.values() or [results]
        several = (
            len({each for run in runs for source in sources_of(run, table) for each in attempts_in(source)})
            > 1
        )
        most = BAND_ROWS * (1 if self.catalog.is_mostly_sealed else _WIDER)
        tracks: dict[int, Track] = {}
        for batch in self.catalog.batches([[each] for each in range(len(self.catalog.keys))], most):
            band = Band(self.catalog, series := [group[0] for group in batch], self.cache, several)
            tracks |= {number: Track(self, number, band, place) for place, number in enumerate(series)}
        self._tracks = {tracks[number].key: tracks[number] for number in self.catalog.as_recorded}
        self._axes: dict[tuple[int, ...], Axis] = {}
        self._last_axis: Axis | None = None
        self._room_for_axes = _BYTES_FOR_AXES

    @cached_property
    def roles(self) -> dict[tuple[str | None, ...], Role]:
        return declared_roles(self._results)

    @cached_property
    def has_jobs(self) -> bool:
        return any(piece.columns["job"].has_any for piece in self.catalog.scan(["job"]))

    @cached_property
    def applied_jobs(self) -> tuple[np.ndarray, np.ndarray]:
        """When each job was applied, in order, and the highest job so far."""
        rows = current(
            self._results, JOBS, ["end_ns", "job"], Filter(among={"outcome": [JobOutcome.APPLIED.value]})
        )
        if rows["end_ns"].type != "int64":
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        rows = rows.drop_null().sort_by("end_ns")
        return rows["end_ns"].to_numpy(), np.maximum.accumulate(rows["job"].to_numpy())

    def __iter__(self) -> Iterator[Track]:
        return iter(self._tracks.values())

    def __len__(self) -> int:
        return len(self._tracks)

    def get(self, *key: Any) -> Track | None:
        return self._tracks.get(key)

    def shared(self, axis: Axis) -> Axis | None:
        """One copy for all tracks with this axis, as most of a slave's have. None once there is no room."""
        if self._last_axis and all(map(_same, axis, self._last_axis)):
            return self._last_axis
        key = (
            tuple(hash((each[:1] if is_constant(each) else each).tobytes()) for each in axis)
            + axis.step.shape
        )
        if key not in self._axes and self._room_for_axes >= 3 * axis.step.nbytes:
            self._room_for_axes -= 3 * axis.step.nbytes
            self._axes[key] = Axis(*(each if is_constant(each) else each.copy() for each in axis))
        self._last_axis = self._axes.get(key)
        return self._last_axis


def _same(one: np.ndarray, other: np.ndarray) -> bool:
    rows = 1 if is_constant(one) and is_constant(other) else len(one)
    return len(one) == len(other) and np.array_equal(one[:rows], other[:rows])


def in_reading_order(tracks: Iterable[Track], what: str = "reading series") -> Iterator[Track]:
    return counted(what, sorted(tracks, key=lambda track: track.number))


class Track:
    """`track[column]` gives its values. `tick` orders the rows of one slave, across attempts too."""

    def __init__(self, table: Tracks, number: int, band: Band, place: int) -> None:
        self.table, self.number, self._band, self._place = table, number, band, place
        self.key = key = table.catalog.distinct_keys[number]
        self.slave: str | None = key[0]
        self.name = ".".join(part for part in key[1:] if part is not None)
        self._rows = slice(int(band.starts[place]), int(band.ends[place]))
        self._shared_axis: Axis | None = None

    def __len__(self) -> int:
        return int(self._rows.stop - self._rows.start)

    def __getitem__(self, column: str) -> np.ndarray:
        return self._band.column(column).values[self._rows]

    def known(self, column: str) -> np.ndarray:
        return self._band.column(column).known[self._rows]

    # These six cost nothing once any track of the band was asked for the column.

    def has(self, column: str) -> bool:
        return bool(self._band.outline(column).has[self._place])

    def first(self, column: str) -> Any:
        return self._band.outline(column).first[self._place]

    def last(self, column: str) -> Any:
        return self._band.outline(column).last[self._place]

    def highest(self, column: str) -> Any:
        return self._band.outline(column).highest[self._place]

    def total(self, column: str) -> int:
        """Of integers, modulo 2**64."""
        return int(self._band.outline(column).total[self._place])

    def fingerprint(self) -> int:
        """64 bits that tell the checksums and their order."""
        return int(self._band.outline("checksum").fingerprint[self._place])

    @property
    def _axis(self) -> Axis:
        if self._shared_axis:
            return self._shared_axis
        own = Axis(*(each[self._rows] for each in self._band.axis()))
        self._shared_axis = self.table.shared(own)
        return self._shared_axis or own

    @property
    def step(self) -> np.ndarray:
        return self._axis.step

    @property
    def job(self) -> np.ndarray:
        return self._axis.job

    @property
    def tick(self) -> np.ndarray:
        return self._axis.tick

    @property
    def when(self) -> np.ndarray:
        """Numbers that order the rows of all slaves: by job where there are jobs, then by step."""
        if self.slave == MASTER and self.job[0] < 0 and len((applied := self.table.applied_jobs)[0]):
            # After all steps of the jobs that were applied by then.
            jobs = np.append(-1, applied[1])[np.searchsorted(applied[0], self["time_ns"], "right")]
            return (jobs << STEP_BITS) + (1 << STEP_BITS - 1) + self.step
        return (self.job << STEP_BITS) + self.step if self.table.has_jobs else self.step

    @property
    def attempt(self) -> np.ndarray:
        """Each row's; 0 in a table that has only one."""
        return (self.tick - self.step) >> STEP_BITS

    @cached_property
    def kind(self) -> str:
        """`gradient`, `output` or `weight`, which a buffer is too. A scalar is of the kind `scalar`."""
        if len(self.key) < 3:
            return "scalar"
        role = self.table.roles.get(self.key) or guessed_role(self.key[2] or "")
        return (Role.WEIGHT if role is Role.BUFFER else role).value

    def stored_order(self, row: int) -> int:
        """Orders the arrays of one kind in one step. Outputs are stored as computed; gradients arise last first."""
        stored = int(self[ROW][row])
        return -stored if self.kind == "gradient" else stored

    def place(self, row: int) -> dict[str, Any]:
        """Where and when a row was recorded, as a finding states it."""
        unit, attr = self.key[1:] if len(self.key) == 3 else (None, None)
        step, job = (int(column[row]) if column[row] >= 0 else None for column in (self.step, self.job))
        return {"slave": self.slave, "unit": unit, "attr": attr, "step": step, "job": job}
