"""Latency ranges: `fit_ranges` makes them from one run's spans, and `check_ranges` holds another to them.

A range holds figures in milliseconds by name, as in `{"mean": 2.5, "std": 0.1, "p99": 4.0, "count": 80}`.
"""

import heapq
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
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
from metricsunits.query.attempts import current
from metricsunits.query.results import Results, require_results

TOLERANCE = 0.2
MIN_MS = 0.1
MIN_SAMPLES = 10
FALSE_ALARMS = 0.01  # The chance that a healthy run fails, shared out among all comparisons.
_WORST = 10
_ALIKE = Margin(TOLERANCE / 4, 0.0)


class Fitted(NamedTuple):
    """The ranges of one span name."""

    pooled: Range
    by_slave: Mapping[str, Range]  # Empty unless the slaves differed, as pipeline stages do.


class _Operation(NamedTuple):
    """The closed spans of one name. All durations are in milliseconds, and sorted."""

    pooled: np.ndarray
    rows: np.ndarray  # Where each of `pooled` is in the table.
    by_slave: dict[str, np.ndarray]  # Of those slaves that have enough spans to be judged alone.
    only_slave: str | None


def _operations(results: Results) -> tuple[pa.Table, dict[str, _Operation]]:
    require_results(results)
    spans = current(
        results, "spans", ["name", "slave", "job", "step", "start_ns", "end_ns"], encoded=True, pooled=True
    )
    if not spans.num_rows:
        return spans, {}
    names, slaves = spans["name"].chunk(0), spans["slave"].chunk(0)
    name, slave = (column.indices.fill_null(-1).to_numpy() for column in (names, slaves))
    # PyTorch numbers the name of each step, which would leave every one an operation with one span.
    joined: dict[str, int] = {}
    labels = (label if profiler_step(label) < 0 else "ProfilerStep" for label in names.dictionary.to_pylist())
    name = np.array([*(joined.setdefault(label, len(joined)) for label in labels), -1])[name]
    nanoseconds = pc.subtract(spans["end_ns"], spans["start_ns"]).fill_null(-1).to_numpy()
    usable = np.flatnonzero((nanoseconds >= 0) & (name >= 0))
    order = usable[np.lexsort((nanoseconds[usable], name[usable]))]
    name_labels, slave_labels = list(joined), [*slaves.dictionary.to_pylist(), None]
    operations = {}
    for rows in _runs(order, name) if len(order) else []:
        each = _runs(rows[np.argsort(slave[rows], kind="stable")], slave)
        by_slave = {
            slave_labels[slave[own[0]]]: nanoseconds[own] / 1e6
            for own in each
            if len(own) >= MIN_SAMPLES and slave[own[0]] >= 0 and len(each) > 1
        }
        only = slave_labels[slave[rows[0]]] if len(each) == 1 else None
        operations[name_labels[name[rows[0]]]] = _Operation(nanoseconds[rows] / 1e6, rows, by_slave, only)
    return spans, dict(sorted(operations.items()))


def _runs(rows: np.ndarray, key: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, np.flatnonzero(np.diff(key[rows])) + 1)


def fit_ranges(results: Results) -> dict[str, Fitted]:
    """The ranges of each span name that has a closed span."""
    return {name: _fit(operation) for name, operation in _operations(results)[1].items()}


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


def _too_few(operation: _Operation, fitted: Fitted | None) -> str | None:
    if fitted is None:
        return "it has no range"
    if len(operation.pooled) < MIN_SAMPLES:
        return f"too few samples: {len(operation.pooled)} in this run, and {MIN_SAMPLES} are needed"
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
    spans, operations = _operations(results)
    reasons = {name: _too_few(operation, ranges.get(name)) for name, operation in operations.items()}
    planned = {name: _comparisons(operations[name], ranges[name]) for name in reasons if not reasons[name]}
    level = FALSE_ALARMS / max(sum(map(len, planned.values())), 1)
    slow = []
    for name, comparisons in planned.items():
        if all(least_chance(len(each.durations), each.fitted) > level for each in comparisons):
            reasons[name] = f"too few samples to stand out among {len(planned):,} operations"
            continue
        found = [
            _figures(each, evidence)
            for each in comparisons
            if (evidence := slowdown(each.durations, each.fitted, margin, level))
        ]
        if found and not _only_renamed(operations[name], ranges[name], margin, level):
            alone = [each for each in found if each["slave"] is not None]
            alone.sort(key=lambda each: -each["ratio"])
            slow.append({"name": name, **(alone or found)[0], "slaves": [each["slave"] for each in alone]})
    slow.sort(key=lambda each: -each["added_ms"])
    return {
        "slow": slow,
        "worst_spans": _worst_spans(spans, operations, ranges, margin, {each["name"] for each in slow}),
        "checked": [name for name, reason in reasons.items() if not reason],
        "not_checked": [
            {"name": name, "count": len(operations[name].pooled), "reason": reason}
            for name, reason in reasons.items()
            if reason
        ],
        "not_seen": sorted(ranges.keys() - operations.keys()),
    }


def _worst_spans(
    spans: pa.Table,
    operations: Mapping[str, _Operation],
    ranges: Mapping[str, Fitted],
    margin: Margin,
    slowed: set[str],
) -> list[dict[str, Any]]:
    """The spans that lie furthest above their range, those of operations that slowed first."""
    found = []
    for name in operations.keys() & ranges.keys():
        fitted, operation = ranges[name].pooled, operations[name]
        limit = fitted.get("p99", fitted["mean"] + 3 * fitted["std"])
        longest = zip(operation.pooled[-_WORST:].tolist(), operation.rows[-_WORST:].tolist(), strict=True)
        found += [
            (name in slowed, ms - limit, row, ms, limit) for ms, row in longest if ms > margin.above(limit)
        ]
    shown = spans.drop_columns("end_ns")
    return [
        {**shown.slice(row, 1).to_pylist()[0], "ms": ms, "limit_ms": limit}
        for _, _, row, ms, limit in heapq.nlargest(_WORST, found)
    ]
