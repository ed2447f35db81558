"""What the rules read: a run's tables, decoded once, and what each array and scalar is."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from metricsunits.analysis.system.series import Series, all_series
from metricsunits.analysis.timing.step_times import StepTimes, step_times
from metricsunits.diagnosis.training.names import is_gradient_norm
from metricsunits.query.attempts import current
from metricsunits.query.meanings import names_a_loss
from metricsunits.query.results import Results
from metricsunits.query.series.bands import Cache
from metricsunits.query.series.tracks import Track, Tracks, in_reading_order
from metricsunits.store.history import overlap
from metricsunits.store.schemas import BASELINES, MASTER
from metricsunits.store.writers import WriterRecord, writers_in

_PARAMETER = re.compile(r"(^|_)(weights?|bias(es)?)$", re.I)


Figure = TypeVar("Figure")


@dataclass(frozen=True)
class Facts:
    """The last that the table `tensors` says of an array. None is unknown."""

    step: int | None = None
    role: str | None = None
    dtype: str | None = None
    trainable: bool | None = None
    optimized: bool | None = None
    placement: str | None = None
    shape: str | None = None


_NO_FACTS = Facts()


class Updates(NamedTuple):
    """One slave's optimizer steps."""

    step: np.ndarray
    stepped: np.ndarray
    skipped: np.ndarray
    lr: np.ndarray
    loss_scale: np.ndarray


class Evidence:
    def __init__(self, results: Results) -> None:
        self.results = results
        self._cache = Cache()
        self.memo: dict[Any, Any] = {}  # For what several rules work out.

    @cached_property
    def writers(self) -> list[WriterRecord]:
        return writers_in(self.results.meta)

    @cached_property
    def bystanders(self) -> set[str | None]:
        """The slaves that only joined a training, as an evaluator does, and the master. They are no ranks of it."""
        leading = {each.name for each in self.writers if not each.joined}
        return {MASTER} | ({each.name for each in self.writers} - leading if leading else set())

    def side_by_side(self, one: Track, other: Track, rows: np.ndarray) -> np.ndarray:
        """Which rows of `one` are of the same start as those `rows` of `other`, and not of one before or after."""
        attempts = np.stack([one.attempt, other.attempt[rows]])
        together = attempts[0] == attempts[1]
        for mine, theirs in np.unique(attempts[:, ~together], axis=1).T.tolist():
            pair = [self._writer_of.get(key) for key in ((one.slave, mine), (other.slave, theirs))]
            if not (pair[0] and pair[1]) or overlap(pair[0], pair[1]):
                together |= (attempts[0] == mine) & (attempts[1] == theirs)
        return together

    @cached_property
    def _writer_of(self) -> dict[tuple[str | None, int | None], WriterRecord]:
        return {(each.name, each.attempt): each for each in self.writers}

    @cached_property
    def arrays(self) -> Tracks:
        return Tracks(self.results, "arrays", self._cache)

    @cached_property
    def baselines(self) -> Tracks:
        return Tracks(self.results, BASELINES, self._cache)

    @cached_property
    def scalars(self) -> Tracks:
        return Tracks(self.results, "scalars", self._cache)

    @cached_property
    def system(self) -> list[Series]:
        return all_series(self.results, self._cache)

    @cached_property
    def step_times(self) -> list[StepTimes]:
        return step_times(self.results)

    @cached_property
    def gradients(self) -> list[Track]:
        return [track for track in self.arrays if track.kind == "gradient"]

    @cached_property
    def weights(self) -> list[Track]:
        """The arrays that the run is meant to change, with their changes: a solver's too."""
        return [
            track
            for track in self.arrays
            if track.kind == "weight"
            and self.facts(track).role != "buffer"
            and (self.facts(track).trainable is not False or self.facts(track).role == "array")
            and (track.has("delta_l2") or track.has("delta"))
        ]

    @cached_property
    def losses(self) -> list[Track]:
        return [track for track in self.scalars if names_a_loss(track.name)]

    @cached_property
    def logged_norms(self) -> list[Track]:
        """Scalars such as `grad_norm`. They are mostly taken before clipping, and the gradients on record after it."""
        return [track for track in self.scalars if is_gradient_norm(track.name)]

    @cached_property
    def sole_norms(self) -> list[Track]:
        """The logged norms of the slaves whose gradients are not on record."""
        return [track for track in self.logged_norms if track.slave not in self.gradients_by_slave]

    def gradient_of(self, weight: Track) -> Track | None:
        """The key `fc.weight.grad` of a mapping splits into the unit `fc.weight` and the attribute `grad`."""
        slave, unit, attr = weight.key
        key = attr if unit == "model" else weight.name
        return self.arrays.get(slave, unit, f"{attr}.grad") or self.arrays.get(slave, key, "grad")

    @cached_property
    def weight_of(self) -> dict[Track, Track]:
        """By gradient."""
        return {gradient: track for track in self.arrays if (gradient := self.gradient_of(track))}

    def unit_of(self, track: Track) -> str | None:
        """For a gradient, that of its weight."""
        weight = self.weight_of.get(track)
        unit: str | None = (weight if weight and weight.name == track.key[1] else track).key[1]
        return unit

    def may_be_constant(self, track: Track) -> bool:
        """A mapping's array may be anything, unless it is named like a parameter."""
        return self.facts(track).role == "array" and not _PARAMETER.search(track.key[2] or "")

    def facts(self, track: Track) -> Facts:
        """A gradient has its parameter's."""
        slave, unit, attr = track.key
        return self._facts.get((slave, unit, attr and attr.removesuffix(".grad")), _NO_FACTS)

    def stands_for_whole(self, tracks: Iterable[Track]) -> set[Track]:
        """Less each shard whose fellows are not all there: one shard of an embedding may well lie unused."""
        chosen = set(tracks)
        slaves = {track.slave for track in self.arrays}
        return {
            track
            for track in chosen
            if self.facts(track).placement != "sharded"
            or all((self.arrays.get(slave, *track.key[1:]) or track) in chosen for slave in slaves)
        }

    @cached_property
    def _facts(self) -> dict[tuple[Any, ...], Facts]:
        columns = ["slave", "unit", "attr", *Facts.__dataclass_fields__]
        rows = current(self.results, "tensors", columns).sort_by("step")
        listed = zip(*(column.to_pylist() for column in rows.columns), strict=True)
        return {row[:3]: Facts(*row[3:]) for row in listed}

    @cached_property
    def updates(self) -> dict[str | None, Updates]:
        """Empty where no optimizer was watched."""
        tracks = Tracks(self.results, "updates", self._cache)
        if any(tracks.catalog.types.get(name) == "string" for name in Updates._fields):
            return {}  # A user's own table of this name.

        def of_slave(track: Track) -> Updates:
            stepped, skipped, lr, scale = (
                np.where(track.known(name), track[name], np.nan) for name in Updates._fields[1:]
            )
            return Updates(track.step, stepped != 0, skipped == 1, lr, scale)

        return {track.slave: of_slave(track) for track in tracks}

    def updated(self, track: Track) -> np.ndarray:
        """Which of a track's rows may hold an update: not accumulation, a skipped step or a rate of 0."""
        idle = self._idle_steps.get(track.slave, ())
        return np.isin(track.step, idle, invert=True) if len(idle) else np.ones(len(track), bool)

    @cached_property
    def _idle_steps(self) -> dict[str | None, np.ndarray]:
        return {
            slave: each.step[~each.stepped | each.skipped | (each.lr == 0)]
            for slave, each in self.updates.items()
        }

    def sound(self, track: Track) -> np.ndarray | bool:
        """Which of a track's rows come before the first weight turned NaN or inf. Later ones mean nothing."""
        return self._spoilt is None or track.when < self._spoilt

    @cached_property
    def _spoilt(self) -> int | None:
        ended_badly = (
            track
            for track in self.weights
            if np.isfinite(track.first(norm_name(track))) > np.isfinite(track.last(norm_name(track)))
        )
        return min(
            (int(each.when[np.isfinite(norm(each)).argmin()]) for each in in_reading_order(ended_badly)),
            default=None,
        )

    def total_gradient(self, slave: str | None) -> tuple[np.ndarray, np.ndarray]:
        """A slave's ticks, and the norm of all its gradients at each."""
        return self._totals[slave]

    @cached_property
    def _totals(self) -> dict[str | None, tuple[np.ndarray, np.ndarray]]:
        ticks = {
            slave: union(track.tick for track in mine) for slave, mine in self.gradients_by_slave.items()
        }
        squares = {slave: np.zeros(len(each)) for slave, each in ticks.items()}
        for track in in_reading_order(self.gradients):
            own = ticks[track.slave]
            places = slice(None) if np.array_equal(track.tick, own) else np.searchsorted(own, track.tick)
            squares[track.slave][places] += self.sound_norm(track) ** 2
        return {slave: (ticks[slave], np.sqrt(each)) for slave, each in squares.items()}

    def sound_norm(self, track: Track) -> np.ndarray:
        """With NaN for the rows that are not `sound`."""
        return norm(track) if self._spoilt is None else np.where(self.sound(track), norm(track), np.nan)

    @cached_property
    def gradients_by_slave(self) -> dict[str | None, list[Track]]:
        return by_slave(self.gradients)


def norm_name(track: Track) -> str:
    """The L2 norm, or the L1 norm where a source has only that."""
    return "l2" if track.has("l2") else "abs"


def change_name(track: Track) -> str:
    """The norm of each step's change, to match `norm_name`."""
    return "delta_l2" if track.has("delta_l2") else "delta"


def norm(track: Track) -> np.ndarray:
    return track[norm_name(track)]


def change(track: Track) -> np.ndarray:
    return track[change_name(track)]


def of_each(tracks: Iterable[Track], figure: Callable[[Track], Figure]) -> dict[Track, Figure]:
    """In the order of `tracks`, but worked out in the order in which they are stored."""
    tracks = list(tracks)
    found = {track: figure(track) for track in in_reading_order(tracks)}
    return {track: found[track] for track in tracks}


def by_slave(tracks: Iterable[Track]) -> dict[str | None, list[Track]]:
    grouped: dict[str | None, list[Track]] = {}
    for track in tracks:
        grouped.setdefault(track.slave, []).append(track)
    return grouped


def union(columns: Iterable[np.ndarray]) -> np.ndarray:
    """The distinct values of many columns, sorted. Most tracks repeat the steps of the one before."""
    found = before = np.zeros(0, np.int64)
    waiting: list[np.ndarray] = []
    held = 0
    for column in columns:
        if column is not before and not np.array_equal(column, before):
            waiting.append(before := column)
            if (held := held + len(column)) > max(len(found), 1 << 20):
                found, waiting, held = np.unique(np.concatenate([found, *waiting])), [], 0
    found = np.concatenate([found, *waiting])
    return found if (found[1:] > found[:-1]).all() else np.unique(found)
