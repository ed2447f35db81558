"""`diff`: where two runs part, what slowed, and what could not be compared."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from metricsunits.analysis.arrays.pairing import ONLY_IN, Pair, Reason, pairs_of
from metricsunits.analysis.arrays.tracks import array_tracks, scalar_tracks
from metricsunits.analysis.timing.latency import check_ranges, fit_ranges
from metricsunits.errors import UsageError
from metricsunits.query.meanings import names_a_time
from metricsunits.query.results import Results
from metricsunits.query.runs import flat_config

_STAGES = ("output", "gradient", "weight")
_COUNTS = ("size", "nans", "infs")
_NORMS = {"l2": "l2", "abs": "abs", "delta_l2": "l2", "delta": "abs"}  # Each with what it is relative to.
_ELEMENTS = ("mean", "std", "min", "max")


class _Difference(NamedTuple):
    pair: Pair
    position: int
    statistic: str

    @property
    def when(self) -> int:
        return int(self.pair.when[self.position])

    def figures(self) -> dict[str, Any]:
        good, bad = self.pair.rows(self.position)
        return {
            **bad[0].place(bad[1]),
            "name": bad[0].name,
            "statistic": self.statistic,
            "good": good[0][self.statistic][good[1]].item(),
            "bad": bad[0][self.statistic][bad[1]].item(),
        }


def diff(
    good: Results, bad: Results, *, tolerance: float = 0.0, slowdown: float = 0.5, min_ms: float = 1.0
) -> dict[str, Any]:
    """Compare two runs, step by step.

    With no `tolerance`, arrays must agree in every bit; with one, in each statistic to within that share of the
    array's own magnitude. An operation is `slower` if it takes more than the share `slowdown` longer, and more than
    `min_ms`. The `settings` that differ are listed, and are no difference by themselves.
    """
    if not isinstance(good, Results) or not isinstance(bad, Results):
        raise UsageError("diff takes two Results, as metricsunits.load returns")
    for name, value in {"tolerance": tolerance, "slowdown": slowdown, "min_ms": min_ms}.items():
        if not (isinstance(value, int | float) and 0 <= value < math.inf):
            raise UsageError(f"{name} must be a finite number of at least 0, not {value!r}")
    before, after = array_tracks(good), array_tracks(bad)
    arrays, left_out = pairs_of(before, after, "array")
    scalars, scalars_left_out = pairs_of(scalar_tracks(good), scalar_tracks(bad), "scalar")
    clocked = {("scalar", pair.name): Reason.CLOCKED for pair in scalars if names_a_time(pair.name)}
    scalars = [pair for pair in scalars if not names_a_time(pair.name)]

    def causal(each: _Difference) -> tuple[int, int, int]:
        track, row = each.pair.rows(each.position)[1]
        return each.when, _STAGES.index(track.kind), track.stored_order(row)

    with np.errstate(all="ignore"):
        parted = sorted(filter(None, (_first_of_array(pair, tolerance) for pair in arrays)), key=causal)
        changed = [each for pair in scalars if (each := _first_of_scalar(pair, tolerance))]
    changed.sort(key=lambda each: each.when)
    ranges = fit_ranges(good)
    timing = check_ranges(bad, ranges, tolerance=slowdown, min_ms=min_ms)
    untimed = {
        ("operation", name): Reason.TOO_FEW_SPANS if name in ranges else Reason.ONLY_BAD
        for name in (each["name"] for each in timing["not_checked"])
    }
    untimed |= {("operation", name): Reason.ONLY_GOOD for name in timing["not_seen"]}
    not_compared = [*left_out.items(), *scalars_left_out.items(), *clocked.items(), *untimed.items()]
    first = next(iter(parted or changed), None)
    compared = {
        "arrays": len({pair.name for pair in arrays}),
        "scalars": len({pair.name for pair in scalars}),
        "operations": len(timing["checked"]),
    }
    # Equal timings are no comfort if both runs hold values and none of them has a partner.
    judged = arrays or scalars or (timing["checked"] and not (len(before) and len(after)))
    unrelated = not judged and any(reason in ONLY_IN.values() for _, reason in not_compared)
    at_once = {each.pair.name for each in parted if each.when == parted[0].when}
    earliest = {each.pair.name: each for each in reversed(changed)}
    return {
        "settings": _settings_that_differ(good.info, bad.info),
        "differs": bool(first or timing["slow"] or unrelated),
        "first_difference": first and first.figures(),
        "arrays_differing": {"at_first": len(at_once), "in_all": len({each.pair.name for each in parted})},
        "scalars_differing": [each.figures() for each in reversed(earliest.values())],
        "slower": timing["slow"],
        "compared": compared,
        "not_compared": [
            {"kind": kind, "name": name, "reason": why.value} for (kind, name), why in not_compared
        ],
    }


def _settings_that_differ(*infos: dict[str, Any]) -> list[dict[str, Any]]:
    """Of the config, the code and the versions. A run without a manifest has none to compare."""
    if not all(info["versions"] for info in infos):
        return []
    good, bad = (
        flat_config({key: info[key] or {} for key in ("config", "git", "versions")}) for info in infos
    )
    return [
        {"name": name, "good": good.get(name), "bad": bad.get(name)}
        for name in good | bad
        if good.get(name) != bad.get(name) and repr(good.get(name)) != repr(bad.get(name))
    ]


def _apart(good: np.ndarray, bad: np.ndarray, allowed: np.ndarray | float) -> np.ndarray:
    same = (good == bad) | (np.isnan(good) & np.isnan(bad))
    return ~same & ~((np.abs(good - bad) <= allowed) & np.isfinite(good - bad))


def _first_of_scalar(pair: Pair, tolerance: float) -> _Difference | None:
    good, bad, known = pair.values("value")
    apart = known & _apart(good, bad, tolerance * np.maximum(np.abs(good), np.abs(bad)))
    return _Difference(pair, int(apart.argmax()), "value") if apart.any() else None


def _first_of_array(pair: Pair, tolerance: float) -> _Difference | None:
    if not tolerance:
        good, bad, known = pair.values("checksum")
        if known.all():
            if (good == bad).all():
                return None
            # A statistic says more than a checksum does, if one differs.
            position = int(np.argmax(good != bad))
            told = (name for name, apart in _statistics(pair, 0) if apart[position])
            return _Difference(pair, position, next(told, "checksum"))
    found = [(int(apart.argmax()), name) for name, apart in _statistics(pair, tolerance) if apart.any()]
    return _Difference(pair, *min(found, key=lambda each: each[0])) if found else None


def _statistics(pair: Pair, tolerance: float) -> Iterator[tuple[str, np.ndarray]]:
    """For each statistic, the positions at which it differs."""

    def magnitude(*columns: str) -> np.ndarray:
        return np.fmax.reduce([np.abs(side) for column in columns for side in pair.values(column)[:2]])

    for name in (*_COUNTS, *_NORMS, *_ELEMENTS):
        if name.startswith("delta") and pair.by_job:
            continue  # It depends on which job the slave had before.
        good, bad, known = pair.values(name)
        if name in _COUNTS or not tolerance:
            yield name, known & _apart(good, bad, 0)
        else:
            scale = magnitude(name, _NORMS[name]) if name in _NORMS else magnitude(name, "min", "max")
            yield name, known & _apart(good, bad, tolerance * scale)
