"""Latency ranges: `fit_ranges` makes them from one run's spans, and `check_ranges` holds another to them.

A range holds figures in milliseconds by name, as in `{"mean": 2.5, "std": 0.1, "p99": 4.0, "count": 80}`.
"""

import heapq
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from metricsunits.analysis.timing.intervals import profiler_step
from metricsunits.analysis.timing.latency_evidence import (
    Evidence,
    Margin,
    Range,
    describe,
    has_percentiles,
    least_chance,
    slowdown,
)
from metricsunits.query.attempts import pieces
from metricsunits.query.grouping import codes_of
from metricsunits.query.results import Results, require_results
from metricsunits.query.series.catalog import Catalog

TOLERANCE = 0.2
MIN_MS = 0.1
MIN_SAMPLES = 10
FALSE_ALARMS = 0.01  # The chance that a healthy run fails, shared out among all comparisons.
_WORST = 10
_HELD_SPANS = 1 << 22
_ALIKE = Margin(TOLERANCE / 4, 0.0)


class Fitted(NamedTuple):
    """The ranges of one span name."""

    pooled: Range
    by_slave: Mapping[str, Range]  # Empty unless the slaves differed, as pipeline stages do.


class _Operation(NamedTuple):
    """The closed spans of one name. All durations are in milliseconds, and sorted."""

    pooled: np.ndarray
    by_slave: dict[str, np.ndarray]  # Of those slaves that have enough spans to be judged alone.
    only_slave: str | None


def _operation_of(name: str) -> str:
    """PyTorch numbers the name of each step, which would leave every one an operation with one span."""
    return name if profiler_step(name) < 0 else "ProfilerStep"


def _operations(results: Results) -> Iterator[tuple[str, _Operation]]:
    """A few at a time are held. Runs that were loaded together are pooled."""
    catalog = Catalog.of(require_results(results), "spans")
    by_name: dict[str, list[int]] = {}
    for number, (_, name) in enumerate(catalog.keys):
        if name is not None:
            by_name.setdefault(_operation_of(name), []).append(number)
    for batch in catalog.batches([by_name[name] for name in sorted(by_name)], _HELD_SPANS):
        found: dict[str, dict[str | None, list[np.ndarray]]] = {}
        for series, counts, columns in catalog.scan(
            ["start_ns", "end_ns"], [each for group in batch for each in group]
        ):
            start, end = columns["start_ns"], columns["end_ns"]
            lengths = np.where(start.known & end.known, end.values - start.values, -1) / 1e6
            for number, own in zip(series.tolist(), np.split(lengths, np.cumsum(counts)[:-1]), strict=True):
                slave, name = catalog.keys[number]
                if len(closed := own[own >= 0]):
                    found.setdefault(_operation_of(name), {}).setdefault(slave, []).append(closed)
        for name in sorted(found):
            yield name, _sorted(found.pop(name))


def _sorted(parts: dict[str | None, list[np.ndarray]]) -> _Operation:
    own = {slave: np.concatenate(parts.pop(slave)) for slave in list(parts)}
    for durations in own.values():
        durations.sort()
    if len(own) == 1:
        ((slave, durations),) = own.items()
        return _Operation(durations, {}, slave)
    (pooled := np.concatenate(list(own.values()))).sort()
    return _Operation(
        pooled,
        {slave: each for slave, each in own.items() if slave is not None and len(each) >= MIN_SAMPLES},
        None,
    )


def fit_ranges(results: Results) -> dict[str, Fitted]:
    """The ranges of each span name that has a closed span."""
    return dict(sorted((name, _fit(operation)) for name, operation in _operations(results)))


def _fit(operation: _Operation) -> Fitted:
    pooled = describe(operation.pooled)
    own = {slave: describe(durations) for slave, durations in operation.by_slave.items()}
    if not own:
        return Fitted(pooled, {})
    fastest = min(own.values(), key=_typical)
    pairs = [(operation.pooled, fastest), *((durations, pooled) for durations in operation.by_slave.values())]
    slaves_differ = any(slowdown(*pair, _ALIKE, FALSE_ALARMS / len(pairs)) for pair in pairs)
    return Fitted(pooled, own if slaves_differ else {})


def _typical(fitted: Range) -> float:
    return fitted.get("p50", fitted["mean"])


def _slaves_ranges(fitted: Fitted) -> dict[str, Range]:
    """Those that a slave can be held to. A file may also hold parts of a range."""
    return {
        slave: own
        for slave, own in fitted.by_slave.items()
        if has_percentiles(own) and {"mean", "std"} <= own.keys() and own["count"] >= MIN_SAMPLES
    }


class _Comparison(NamedTuple):
    slave: str | None  # None: all slaves together.
    durations: np.ndarray
    fitted: Range


def _comparisons(operation: _Operation, fitted: Fitted) -> list[_Comparison]:
    own = _slaves_ranges(fitted)
    # A slave that the fit did not know may be of the slowest sort that it saw.
    other = max(own.values(), key=_typical) if own else fitted.pooled
    together = own.get(operation.only_slave, other) if operation.only_slave else other
    return [
        *(_Comparison(slave, each, own.get(slave, other)) for slave, each in operation.by_slave.items()),
        _Comparison(operation.only_slave, operation.pooled, together),
    ]


def _only_renamed(operation: _Operation, fitted: Fitted, margin: Margin, level: float) -> bool:
    """Slaves are named in the order of joining, so a fast and a slow one may just have swapped names."""
    before = sorted(_slaves_ranges(fitted).values(), key=_typical)
    now = sorted(operation.by_slave.values(), key=np.median)
    return len(before) == len(now) > 1 and not any(
        slowdown(*pair, margin, level) for pair in zip(now, before, strict=True)
    )


def _figures(comparison: _Comparison, evidence: Evidence) -> dict[str, Any]:
    durations, fitted = comparison.durations, comparison.fitted
    mean, median = float(durations.mean()), float(np.median(durations))
    by_median = evidence.part == "typical" and "p50" in fitted
    now, before = (median, fitted["p50"]) if by_median else (mean, fitted["mean"])
    return {
        "slave": comparison.slave,
        "ratio": now / before if before > 0 else float("inf"),
        "statistic": "median" if by_median else "mean",
        "ms": now,
        "baseline_ms": before,
        "added_ms": (now - before) * len(durations),
        "part": evidence.part,
        "count": len(durations),
        "p_value": evidence.chance,
    }


def _too_few(spans: int, fitted: Fitted | None) -> str | None:
    if fitted is None:
        return "it has no range"
    if spans < MIN_SAMPLES:
        return f"too few samples: {spans} in this run, and {MIN_SAMPLES} are needed"
    if (count := fitted.pooled.get("count", MIN_SAMPLES)) < MIN_SAMPLES:
        return f"too few samples: {count:g} in its range, and {MIN_SAMPLES} are needed"
    return None


def check_ranges(
    results: Results, ranges: Mapping[str, Fitted], *, tolerance: float = TOLERANCE, min_ms: float = MIN_MS
) -> dict[str, Any]:
    """Which operations are slower than `ranges` by more than the share `tolerance` and more than `min_ms`.

    `slow` has an entry per operation, the one that cost most time first. Its figures are those of `slave`,
    the worst of `slaves`; or, where `slave` is None, of all slaves together.
    """
    margin = Margin(tolerance, min_ms)
    sizes, longest = {}, {}
    for name, operation in _operations(results):
        sizes[name], longest[name] = (
            (len(operation.pooled), len(operation.by_slave) + 1),
            float(operation.pooled[-_WORST:][0]),
        )
    reasons = {name: _too_few(spans, ranges.get(name)) for name, (spans, _) in sizes.items()}
    planned = {name for name in reasons if not reasons[name]}
    level = FALSE_ALARMS / max(sum(sizes[name][1] for name in planned), 1)
    slow = []
    for name, operation in (each for each in _operations(results) if each[0] in planned):
        comparisons = _comparisons(operation, ranges[name])
        if all(least_chance(len(each.durations), each.fitted) > level for each in comparisons):
            reasons[name] = f"too few samples to stand out among {len(planned):,} operations"
            continue
        found = [
            _figures(each, evidence)
            for each in comparisons
            if (evidence := slowdown(each.durations, each.fitted, margin, level))
        ]
        if found and not _only_renamed(operation, ranges[name], margin, level):
            alone = [each for each in found if each["slave"] is not None]
            alone.sort(key=lambda each: -each["ratio"])
            slow.append({"name": name, **(alone or found)[0], "slaves": [each["slave"] for each in alone]})
    slow.sort(key=lambda each: -each["added_ms"])
    return {
        "slow": slow,
        "worst_spans": _worst_spans(results, longest, ranges, margin, {each["name"] for each in slow}),
        "checked": [name for name, reason in reasons.items() if not reason],
        "not_checked": [
            {"name": name, "count": sizes[name][0], "reason": reason}
            for name, reason in reasons.items()
            if reason
        ],
        "not_seen": sorted(ranges.keys() - sizes.keys()),
    }


def _worst_spans(
    results: Results,
    longest: Mapping[str, float],
    ranges: Mapping[str, Fitted],
    margin: Margin,
    slowed: set[str],
) -> list[dict[str, Any]]:
    """The spans that lie furthest above their range, those of operations that slowed first.

    `longest` has the least duration of each operation that can be among them.
    """
    limits = {
        name: fitted.get("p99", fitted["mean"] + 3 * fitted["std"])
        for name in longest.keys() & ranges.keys()
        for fitted in [ranges[name].pooled]
    }
    found: list[tuple[bool, float, int, dict[str, Any]]] = []
    passed = 0
    for piece in pieces(
        results, "spans", ["name", "slave", "job", "step", "start_ns", "end_ns"], pooled=True
    ):
        code, words = codes_of(piece["name"])
        names = [word and _operation_of(word) for word in words]
        limit, least, above = np.array(
            [
                (limits[name], longest[name], margin.above(limits[name])) if name in limits else (np.inf,) * 3
                for name in names
            ]
        ).T
        ms = pc.subtract(piece["end_ns"], piece["start_ns"]).fill_null(-1).to_numpy() / 1e6
        rows = np.flatnonzero((ms >= least[code]) & (ms > above[code]))
        first, excess = np.array([name in slowed for name in names])[code[rows]], ms[rows] - limit[code[rows]]
        for at in np.lexsort((excess, first))[-_WORST:].tolist():
            row = int(rows[at])
            span = piece.drop_columns("end_ns").slice(row, 1).to_pylist()[0]
            found.append(
                (
                    bool(first[at]),
                    float(excess[at]),
                    passed + row,
                    span | {"ms": float(ms[row]), "limit_ms": float(limit[code[row]])},
                )
            )
        found, passed = heapq.nlargest(_WORST, found), passed + len(piece)
    return [span for *_, span in found]
