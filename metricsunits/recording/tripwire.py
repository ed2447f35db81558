"""`Tripwire`: noticing a NaN or inf as it is recorded, at next to no cost while there is none."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from metricsunits.kernels.meter import Measured
from metricsunits.kernels.statistics import STATISTICS

# Where these counts lie among the words of the arrays' records.
_FIELDS = STATISTICS.names or ()
_NANS, _INFS = (slice(_FIELDS.index(name), None, len(_FIELDS)) for name in ("nans", "infs"))


def _counts_in(records: bytes) -> bytes:
    words = memoryview(records).cast("q")
    return words[_NANS].tobytes() + words[_INFS].tobytes()


class Sighting(NamedTuple):
    step: int
    name: str
    is_nan: bool
    array: tuple[str, str] | None  # Its unit and attribute. A scalar has none.
    is_state: bool = False  # A weight or a buffer, which outlasts the step.
    is_from_the_start: bool = (
        # The series was not finite from its first row, as with a mask, or a best score that starts at inf.
        False
    )


class Update(NamedTuple):
    """What the optimizers did in a step under a loss scaler."""

    step: int
    stepped: bool
    skipped: bool


class Tripwire:
    """Whoever sets it up empties `sightings`. There are none of series that are `muted`, or that `matters` rejects."""

    def __init__(self, matters: Callable[[Sighting], bool]) -> None:
        self._matters = matters
        self.sightings: list[Sighting] = []
        self.muted: set[str] = set()
        self.has_optimizer = False
        self.scaled_update: Update | None = None  # The latest.
        # Of the infs in each array, and the bad values of each scalar.
        self._first_counts: dict[Any, int] = {}
        # By the id of a tuple of names, which recorders mostly pass again. Holding it keeps the id from being reused.
        self._met: dict[int, Sequence[Any]] = {}
        # The last counts that gave no sighting: zeros, or those of a mask.
        self._harmless: dict[int, tuple[int, bytes]] = {}

    def arrays(self, step: int, names: Sequence[tuple[str, str]], measured: Measured, is_state: bool) -> None:
        counts = measured.rows, b"" if measured.is_finite else _counts_in(measured.records)
        if counts == self._harmless.get(id(names)):
            return
        records = np.frombuffer(measured.records, STATISTICS)
        nans, infs, sizes = (records[column].tolist() for column in ("nans", "infs", "size"))
        self._meet(names, [inf if size else None for inf, size in zip(infs, sizes, strict=True)])
        bad = (
            Sighting(step, ".".join(key), nan > 0, key, is_state, not nan and inf <= self._first_counts[key])
            for key, nan, inf, size in zip(names, nans, infs, sizes, strict=True)
            if size and (nan or inf)
        )
        if not self._note(bad):
            self._harmless[id(names)] = counts

    def scalars(self, step: int, names: Sequence[str], values: Sequence[float]) -> None:
        if id(names) not in self._met:
            self._meet(names, [not math.isfinite(value) for value in values])
        if not math.isfinite(sum(values, 0.0)):
            self._note(
                Sighting(step, name, math.isnan(value), None, False, bool(self._first_counts[name]))
                for name, value in zip(names, values, strict=True)
                if not math.isfinite(value)
            )

    def _note(self, sightings: Iterable[Sighting]) -> bool:
        new = [each for each in sightings if each.name not in self.muted and self._matters(each)]
        self.sightings += new
        return bool(new)

    def _meet(self, names: Sequence[Any], counts: Sequence[int | None]) -> None:
        if len(self._met) > 256:
            self._met.clear()
            self._harmless.clear()
        self._met[id(names)] = names
        for name, count in zip(names, counts, strict=True):
            if count is not None:
                self._first_counts.setdefault(name, count)
