"""The curves that `exploding`, `vanishing` and `spike` judge: positive, finite values in step order."""

from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from metricsunits.diagnosis.evidence import Evidence, change, norm
from metricsunits.diagnosis.findings import NotChecked
from metricsunits.diagnosis.training.curves import median
from metricsunits.diagnosis.training.training import training_of
from metricsunits.query.series.tracks import Track

# Rounding noise in float32 is about 1e-7 of the values that it comes from.
_NOISE = 1e-4


class Kind(Enum):
    LOSS = "loss"
    GRADIENT = "gradient"
    UPDATE = "update"
    ARRAY = "array"


class Signal(NamedTuple):
    kind: Kind
    track: Track
    rows: np.ndarray
    values: np.ndarray
    shift: float = 0.0  # What was added to make the values positive.

    def place(self, index: int) -> dict[str, Any]:
        return self.track.place(self.rows[index])

    def when(self, index: int) -> int:
        return int(self.track.when[self.rows[index]])


def usable(kind: Kind, track: Track, values: np.ndarray, among: np.ndarray | bool = True) -> Signal:
    rows = np.flatnonzero((values > 0) & (values < np.inf) & among)
    return Signal(kind, track, rows, values if len(rows) == len(values) else values[rows])


def loss_signal(evidence: Evidence, track: Track) -> Signal:
    """A loss that can be negative is lifted until its lowest value is half of its highest early one."""
    values = track["value"]
    finite = values[np.isfinite(values)]
    shift = float(finite[:10].max() - 2 * finite.min()) if (finite < 0).any() else 0.0
    return usable(Kind.LOSS, track, values + shift, evidence.sound(track))._replace(shift=shift)


def gradient_signal(evidence: Evidence, track: Track) -> Signal:
    values = track["value"] if track.kind == "scalar" else norm(track)
    return usable(Kind.GRADIENT, track, values, evidence.updated(track) & evidence.sound(track))


def update_signal(evidence: Evidence, track: Track) -> Signal:
    """After a pause, a slave's next change holds all the jobs that the others did meanwhile."""
    changes = change(track)
    if track.table.has_jobs and len(track) > 1:
        gaps = np.abs(np.diff(track.job, prepend=track.job[0]))
        if gaps.any():
            changes = changes / np.maximum(gaps / np.median(gaps[gaps > 0]), 1)
    return usable(Kind.UPDATE, track, changes, evidence.sound(track))


def need_records(evidence: Evidence, records: int, *, losses: bool = True) -> None:
    tracks = [
        *evidence.gradients,
        *evidence.logged_norms,
        *evidence.weights,
        *(evidence.losses if losses else ()),
    ]
    if not any(len(track) >= records for track in tracks):
        what = "loss, gradient or update" if losses else "gradient or update"
        raise NotChecked(f"no {what} is on record for {records} steps")


def level(values: np.ndarray) -> float:
    """The median of the finite values; NaN if there is none."""
    return median(values[np.isfinite(values)])


def loss_fell(evidence: Evidence, slave: str | None) -> bool | None:
    """Whether a loss ended below half of where it began, and not at chance; None if none was recorded."""
    training = training_of(evidence, slave)
    if training.loss and training.loss.noise < 0.05 and training.guessing_among(training.loss.end, 0.01):
        return False
    curves = [loss_signal(evidence, track).values for track in evidence.losses if track.slave == slave]
    return any(level(each[-10:]) < level(each[:3]) / 2 for each in curves) if curves else None


def recent_rates(evidence: Evidence, place: dict[str, Any]) -> np.ndarray:
    """The last few learning rates up to a place."""
    rates = training_of(evidence, place["slave"]).rates
    return rates.before((place["step"] or 0) + 1, 5) if rates else np.zeros(0)


def is_redundant(evidence: Evidence, track: Track) -> bool:
    """A bias that cancels out, as before a batch norm or in attention's keys: its gradient is only noise."""
    slave, unit, attr = track.key
    twin = evidence.arrays.get(slave, unit, "weight")
    own = evidence.gradient_of(track)
    weight = evidence.gradient_of(twin) if twin else evidence.arrays.get(slave, unit, "weight.grad")
    if attr != "bias" or not own or not weight or evidence.facts(track).optimized is False:
        return False
    return level(norm(own)) < _NOISE * level(norm(weight))
