"""The report's sections on time: the timeline, latency ranges and the system heatmap."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metricsunits.analysis.system.heatmap import heatmap_grid
from metricsunits.analysis.timing.latency import fit_ranges
from metricsunits.analysis.timing.timeline import Chart, chart
from metricsunits.errors import UsageError
from metricsunits.query.results import Results
from metricsunits.views.colours import fills_of
from metricsunits.views.text import printable
from metricsunits.words import duration

_COLUMNS = 300
_MOST_BOXES = 12_000
_SPANS_IN_A_CLOSE_UP = 24  # To a row.
_MOST_CLOSE_UPS = 3
_MOST_OPERATIONS = 100


def timeline(results: Results, findings: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """The whole run and, where that merges spans, close-ups. Each lists the `findings` that it is evidence of."""
    try:
        whole = _bounded(results)
    except UsageError:
        return []
    views = [{**_view(whole), "title": "Whole run", "findings": []}]
    if not whole.boxes.merged.any():
        return views
    spans, length = whole.spans, whole.end - whole.start
    busiest = int(np.bincount(spans["row"], spans["weight"]).max())
    reach = max(1, int(length * min(0.25, _SPANS_IN_A_CLOSE_UP / busiest)))
    middle = len(spans) // 2
    anchors: dict[str, tuple[int, list[int]]] = {
        "Mid-run": (np.partition(spans["start"], middle)[middle], [])
    }
    for number, finding in enumerate(findings):
        at = (spans["step"] >= (math.inf if finding["step"] is None else finding["step"])) & (
            not finding["slave"] or spans.has("slave", finding["slave"])
        )
        if finding["rule"] == "incomplete":
            anchors.setdefault("Last moments", (whole.end, []))[1].append(number)
        elif finding["rule"] in ("straggler", "loader-starved") and at.any():
            title = f"From step {finding['step']:,}"
            anchors.setdefault(title, (spans["start"][at].min(), []))[1].append(number)
    for title, (time, numbers) in list(anchors.items())[:_MOST_CLOSE_UPS]:
        start = max(whole.start, min(int(time) - reach // 8, whole.end - reach))
        close = _bounded(results, start=f"{start}ns", end=f"{start + reach}ns")
        views.append({**_view(close, whole), "title": title, "findings": numbers})
    return views


def _bounded(results: Results, **window: Any) -> Chart:
    laid_out = chart(results, columns=_COLUMNS, **window)
    if len(laid_out.boxes) <= _MOST_BOXES:
        return laid_out
    return chart(results, columns=max(10, _COLUMNS * _MOST_BOXES // len(laid_out.boxes)), **window)


def _view(laid_out: Chart, like: Chart | None = None) -> dict[str, Any]:
    """A chart as plain values, with the colours that it has in common with `like` kept the same."""
    boxes, spans = laid_out.boxes, laid_out.spans
    everything = list(dict.fromkeys([*(like or laid_out).colours, *laid_out.colours]))
    fills = dict(zip(everything, fills_of(everything), strict=True))
    names, name = np.unique(spans["name"][boxes.span], return_inverse=True)
    grain = max(1, (laid_out.end - laid_out.start) // 10**6)
    columns = {
        "row": boxes.row,
        "colour": boxes.colour,
        "count": boxes.count,
        "name": name,
        "start": (boxes.start - laid_out.start) // grain,
        "length": (boxes.end - boxes.start) // grain,
        "low": np.rint(100 * boxes.low),
        "high": np.rint(100 * boxes.high),
        "merged": boxes.merged,
        "step": spans["step"][boxes.span],
        "open": spans["open"][boxes.span],
    }
    return {
        "start": laid_out.start,
        "end": laid_out.end,
        "grain": grain,
        "notes": [f"{note}." for note in laid_out.notes],
        "lanes": [
            {**vars(lane), "slave": printable(lane.slave), "label": printable(lane.label)}
            for lane in laid_out.lanes
        ],
        "colours": [[printable(each), fills[each]] for each in laid_out.colours],
        "names": [printable(spans.words["name"][code][:200]) for code in names],
        "boxes": {column: values.astype(np.int64).tolist() for column, values in columns.items()},
    }


def milliseconds(value: float) -> str:
    return duration(value / 1e3)


def latency(results: Results, check: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """The operations that slowed or took most time, each with its range placed on one log scale."""
    ranges = fit_ranges(results)
    if not ranges:
        return None
    slow = {each["name"]: each for each in check["slow"]} if check else {}
    reasons = {each["name"]: each["reason"] for each in check["not_checked"]} if check else {}
    total_ms = {name: pooled["mean"] * pooled["count"] for name, (pooled, _) in ranges.items()}
    order = sorted(ranges, key=lambda name: (name not in slow, -total_ms[name]))
    rows: list[dict[str, Any]] = []
    for name in order[:_MOST_OPERATIONS]:
        pooled, by_slave = ranges[name]
        rows.append(
            {**pooled, "name": name, "slave": None, "slow": slow.get(name), "reason": reasons.get(name)}
        )
        for slave in sorted(by_slave, key=lambda slave: -by_slave[slave]["p50"])[:8]:
            rows.append({**by_slave[slave], "name": name, "slave": slave, "slow": None, "reason": None})
    low = math.floor(math.log10(max(min(row["p25"] for row in rows), 1e-4)))
    high = max(low + 1, math.ceil(math.log10(max(*(row["max"] for row in rows), 1e-4))))

    def percent(value: float) -> float:
        return round(100 * min(1, (math.log10(max(value, 10.0**low)) - low) / (high - low)), 2)

    for row in rows:
        row["at"] = {key: percent(row[key]) for key in ("p25", "p50", "p75", "p99", "max")}
        row["at"]["baseline"] = percent(row["slow"]["baseline_ms"]) if row["slow"] else None
    return {
        "rows": rows,
        "left_out": max(0, len(ranges) - _MOST_OPERATIONS),
        "checked": check is not None,
        "decades": high - low,
        "scale": [milliseconds(10.0**low), milliseconds(10.0**high)],
    }


def system(results: Results) -> dict[str, Any] | None:
    grid = heatmap_grid(results, columns=_COLUMNS)
    if not grid.rows:
        return None
    return {
        "edges": np.round(grid.edges, 4).tolist(),
        "steps": grid.steps,
        "steps_of": grid.steps_of and printable(grid.steps_of),
        "folded": grid.note is not None,
        "rows": [
            {
                **{"dimension": printable(row.dimension), "label": printable(row.label), "scale": row.scale},
                **{"unit": row.unit, "peak": row.peak},
                "shades": [
                    None if math.isnan(shade) else shade for shade in np.round(row.shades, 1).tolist()
                ],
            }
            for row in grid.rows[:200]
        ],
        "left_out": max(0, len(grid.rows) - 200),
    }
