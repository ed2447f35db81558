"""Which rows of two runs belong together."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any

import numpy as np

from metricsunits.progress import counted
from metricsunits.query.series.tracks import Track, Tracks
from metricsunits.store.schemas import MASTER

_ROW_BITS = 24


class Reason(StrEnum):
    """Why something was not compared."""

    ONLY_GOOD = "only in the good run"
    ONLY_BAD = "only in the bad run"
    OWN_STEPS = "each slave recorded it at steps of its own"
    NO_COMMON_STEP = "the runs have no step of it in common"
    CLOCKED = "its name says that it depends on the clock"
    TOO_FEW_SPANS = "too few spans"


ONLY_IN = {"good": Reason.ONLY_GOOD, "bad": Reason.ONLY_BAD}


class _Side:
    """One run's rows of one array or scalar, ordered by the numbers in `when`, which are distinct."""

    def __init__(self, tracks: list[Track], by_job: bool, job_steps: int) -> None:
        self.tracks = tracks
        when = np.concatenate([_within_jobs(each, job_steps) if by_job else _steps(each) for each in tracks])
        self.index: np.ndarray | None = None  # Into the tracks' rows, one track after another; None for all.
        if not (when[1:] > when[:-1]).all():
            when, self.index = np.unique(when, return_index=True)
        self.when = when

    def keep(self, which: np.ndarray) -> None:
        self.index, self.when = (
            np.flatnonzero(which) if self.index is None else self.index[which],
            self.when[which],
        )

    def column(self, name: str) -> list[np.ndarray]:
        """The values, and which of them are known."""
        parts = zip(*((track[name], track.known(name)) for track in self.tracks), strict=True)
        whole = (np.concatenate(each) if each[1:] else each[0] for each in parts)
        return [each if self.index is None else each[self.index] for each in whole]

    def row(self, position: int) -> tuple[Track, int]:
        row = position if self.index is None else int(self.index[position])
        for track in self.tracks:
            if row < len(track):
                break
            row -= len(track)
        return track, row


def _steps(track: Track) -> np.ndarray:
    return track.step if track.step[0] >= 0 else np.arange(1, len(track) + 1)


def _steps_in_a_job(tracks: list[Track]) -> int | None:
    """If all jobs have as many. A slave's first may have one fewer, and its steps count from 0."""
    ends = [
        track.step[np.flatnonzero(np.diff(track.job, append=-1))] + 1 for track in tracks if track.job[0] >= 0
    ]
    lengths = {length for each in ends for length in np.diff(each).tolist()} or {
        int(each[0]) for each in ends
    }
    return lengths.pop() if len(lengths) == 1 else None


def _within_jobs(track: Track, job_steps: int) -> np.ndarray:
    """Counted back from each job's end, because a slave's first job spends a step on the baseline.

    A standalone run does the work of one job after another, `job_steps` steps each.
    """
    if track.job[0] < 0:
        job, into = np.divmod(track.step, job_steps)
        return (job << _ROW_BITS) - (job_steps - 1 - into)
    ends = np.append(np.flatnonzero(np.diff(track.job)), len(track) - 1)
    rows = np.arange(len(track))
    return (track.job << _ROW_BITS) - (ends[np.searchsorted(ends, rows)] - rows)


class Pair:
    """The rows that both runs have. `left_over` counts those that only the good and only the bad one has."""

    def __init__(self, good: list[Track], bad: list[Track], by_job: bool, job_steps: int = 1) -> None:
        self.name, self.by_job = good[0].name, by_job
        self._sides = one, other = _Side(good, by_job, job_steps), _Side(bad, by_job, job_steps)
        lengths = len(one.when), len(other.when)
        if not np.array_equal(one.when, other.when):
            one.keep(np.isin(one.when, other.when, assume_unique=True))
            other.keep(np.isin(other.when, one.when, assume_unique=True))
        self.when = one.when
        self.left_over = tuple(length - len(self.when) for length in lengths)

    def values(self, column: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The good run's, the bad run's, and where both are known."""
        (good, good_known), (bad, bad_known) = (side.column(column) for side in self._sides)
        return good, bad, good_known & bad_known

    def rows(self, position: int) -> list[tuple[Track, int]]:
        return [side.row(position) for side in self._sides]


def pairs_of(good: Tracks, bad: Tracks, kind: str, notes: dict[tuple[str, str], Reason]) -> Iterator[Pair]:
    """The pairs, one at a time; `notes` gets why others have no partner.

    Any slave may get any job, so runs with jobs match by job.
    """
    slaves = [{track.slave for track in run} - {MASTER} for run in (good, bad)]
    alone = all(len(names) <= 1 for names in slaves)
    is_mixed = good.has_jobs != bad.has_jobs and len(slaves[good.has_jobs]) == 1
    by_job = ((good.has_jobs and bad.has_jobs) or is_mixed) and not alone
    sides = [_keyed(run, ignore_slave=alone or by_job) for run in (good, bad)]
    left_over = np.zeros(2, int)
    for side, other, label in zip(sides, sides[::-1], ONLY_IN, strict=True):
        others_slaves = {key[0] for key in other}
        for key in (key for key in side if key not in other):
            track = side[key][0]
            what = (kind, track.name) if key[0] in others_slaves or not other else ("slave", str(track.slave))
            notes[what] = ONLY_IN[label]
    for key in counted(f"comparing {kind}s", [key for key in sides[0] if key in sides[1]]):
        tracks = sides[0][key] + sides[1][key]
        in_jobs = by_job and key[0] != MASTER
        job_steps = _steps_in_a_job(tracks) if in_jobs and is_mixed else 1
        if not job_steps or (
            in_jobs and any(len(each) > 1 and np.diff(each.step).min() > 1 for each in tracks)
        ):
            notes[kind, tracks[0].name] = Reason.OWN_STEPS
        elif len((pair := Pair(sides[0][key], sides[1][key], in_jobs, job_steps)).when):
            left_over = np.maximum(left_over, pair.left_over)
            yield pair
        else:
            notes[kind, pair.name] = Reason.NO_COMMON_STEP
    for most, label in zip(left_over.tolist(), ONLY_IN, strict=True):
        if most:
            notes["steps", f"{most:,} of the {label} run's steps of {kind}s"] = ONLY_IN[label]


def _keyed(tracks: Iterable[Track], *, ignore_slave: bool) -> dict[tuple[Any, ...], list[Track]]:
    """A run of one process stands for rank 0."""
    keyed: dict[tuple[Any, ...], list[Track]] = {}
    for track in tracks:
        is_any = (ignore_slave and track.slave != MASTER) or track.slave in (None, "local")
        slave = "rank0" if is_any else track.slave
        keyed.setdefault((slave, *track.key[1:]), []).append(track)
    return keyed
