"""`spike`: a loss, gradient or update that leaps out of its own recent range."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from metricsunits.diagnosis.evidence import Evidence, change, norm
from metricsunits.diagnosis.findings import Finding, Slaves
from metricsunits.diagnosis.signals import (
    Kind,
    Signal,
    gradient_signal,
    loss_signal,
    need_records,
    recent_rates,
    update_signal,
)

ORDER = 60
READS = ("arrays", "scalars")


@dataclass(frozen=True)
class Thresholds:
    history: int = 10  # Records needed before a value is judged; half as many for a huge loss.
    window: int = 32  # Records that make up the recent range.
    loss_factor: float = 2.0  # Over the highest recent loss.
    factor: float = 10.0  # Over the highest recent gradient norm or update.
    noise: float = 2.0  # The leap must also reach (recent highest / recent median) to this power.
    ratio: float = 0.01  # An update counts from this share of its array's norm.


@dataclass
class Spike(Finding):
    name: str
    signal: Kind
    value: float
    usual: float
    returned: bool
    later_steps: list[int]
    _: KW_ONLY
    is_signed: bool
    others: int
    rates: np.ndarray


_KINDS = (Kind.LOSS, Kind.GRADIENT, Kind.UPDATE)


class _Leap(NamedTuple):
    signal: Signal
    index_: int
    when: int
    usual: float
    serious: bool
    returned: bool

    @property
    def value(self) -> float:
        return float(self.signal.values[self.index_])


def check(evidence: Evidence, limits: Thresholds) -> Iterator[Finding]:
    need_records(evidence, limits.history + 1)
    signals = (
        *(loss_signal(evidence, track) for track in evidence.losses),
        *(gradient_signal(evidence, track) for track in evidence.gradients),
        *(update_signal(evidence, track) for track in evidence.weights),
    )
    leaps = [
        leap for signal in signals for leap in _leaps(signal, limits) if _matters(evidence, leap, limits)
    ]
    if not leaps:
        return
    serious = [leap for leap in leaps if leap.serious]
    start = min(leap.when for leap in serious or leaps)
    now = [leap for leap in leaps if leap.when == start]
    first = min(now, key=lambda leap: (_KINDS.index(leap.signal.kind), -leap.value / leap.usual))
    signal, place = first.signal, first.signal.place(first.index_)
    # Ranks that share their gradients all leap alike.
    alike = [
        leap.signal.track.slave
        for leap in now
        if (leap.signal.track.name, leap.signal.kind, leap.value)
        == (signal.track.name, signal.kind, first.value)
    ]
    value, usual = first.value - signal.shift, first.usual - signal.shift
    steps = sorted(
        {leap.signal.place(leap.index_)["step"] or 0 for leap in serious or leaps if leap.when > start}
    )
    yield Spike(
        *(signal.track.name, signal.kind, value, usual, first.returned, steps[:100]),
        is_signed=bool(signal.shift),
        others=len({leap.signal.track.name for leap in now}) - 1,
        rates=recent_rates(evidence, place),
        severity="warning" if serious else "info",
        place=place,
        where=Slaves(alike, {each.track.slave for each in signals}),
    )


def _recent_highest(values: np.ndarray, window: int) -> np.ndarray:
    """The highest of the `window` values that end at each one, by doubling."""
    highest, width = values.copy(), 1
    while width < min(window, len(values)):
        shift = min(width, window - width)
        highest[shift:] = np.maximum(highest[shift:], highest[:-shift])
        width += shift
    return highest


def _leaps(signal: Signal, limits: Thresholds) -> Iterator[_Leap]:
    values, is_loss = signal.values, signal.kind is Kind.LOSS
    factor = limits.loss_factor if is_loss else limits.factor
    if len(values) <= limits.history or values.max() < factor * values.min():
        return
    recent, ever = _recent_highest(values, limits.window)[:-1], np.maximum.accumulate(values)[:-1]
    # Near convergence everything is tiny, and a leap that stays far below the start is a hard example.
    candidates = np.flatnonzero(
        (values[1:] > factor * recent) & (values[1:] > ever * (0.05 if is_loss else 1))
    )
    for index in (candidates[candidates + 1 >= limits.history / (2 if is_loss else 1)] + 1).tolist():
        value, high, record = values[index], recent[index - 1], ever[index - 1]
        usual = float(np.median(values[max(0, index - limits.window) : index]))
        signs = value / high >= (high / usual) ** limits.noise, value >= 10 * factor * record
        if not (any(signs) if index >= limits.history else all(signs)):
            continue
        after = values[index + 1 : index + 1 + limits.window]
        returned = len(after) < 3 or bool(np.median(after[-5:]) < np.sqrt(value) * np.sqrt(usual))
        serious = value >= factor * record or value >= 10 * factor * high or (is_loss and not returned)
        yield _Leap(signal, index, signal.when(index), usual, bool(serious), returned)


def _matters(evidence: Evidence, leap: _Leap, limits: Thresholds) -> bool:
    track, row = leap.signal.track, leap.signal.rows[leap.index_]
    if leap.signal.kind is Kind.GRADIENT:  # One that comes alive from next to nothing is no danger.
        ticks, totals = evidence.total_gradient(track.slave)
        return not leap.value < 0.1 * totals[np.searchsorted(ticks, track.tick[row])]
    if leap.signal.kind is Kind.UPDATE:  # One that stays up, and is small, is the end of a warm-up.
        return leap.returned and not change(track)[row] < limits.ratio * norm(track)[row]
    return True
