"""Curves thinned and packed into a given number of bytes. `unpack.js` reads them.

A line is one name on one slave. For each statistic, a gzip stream holds

- for each line its number of points (uint32), then its least and then its greatest log2 magnitude (float32);
- for each point the distance from the point before, and then the difference of its code from the code before.

A code is 0 for zero, 1 for NaN, 2 for inf, 3 for -inf, and else 4 + 2 * level + sign, where the levels divide
the line's own range of magnitudes. Distances and codes are stored byte plane by byte plane, which compresses
well, and replicas that are equal cost next to nothing.
"""

import base64
import gzip
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from metricsunits.analysis.arrays.curves import Curves, taken
from metricsunits.analysis.arrays.statistics import MEANINGS
from metricsunits.analysis.arrays.thinning import Buckets, thin
from metricsunits.analysis.arrays.trends import most_notable
from metricsunits.views.text import printable

MOST_NAMES = 2000
MOST_LINES = 60_000
MOST_BUCKETS = 1000
_LEVELS = 8191


class _Points(NamedTuple):
    line: np.ndarray
    position: np.ndarray
    value: np.ndarray

    def thinned(self, buckets: Buckets) -> "_Points":
        kept = thin(*self, buckets)
        return _Points(*(column[kept] for column in self))


def compressed(data: bytes) -> str:
    return base64.b64encode(gzip.compress(data, 6, mtime=0)).decode()


def pack(
    curves: Curves, statistics: Sequence[str], budget: int, needed: Sequence[int] = ()
) -> tuple[dict[str, Any], list[int]]:
    """The curves in about `budget` characters, and which names they hold: at least those `needed`."""
    shown = sorted({*most_notable(curves, statistics, MOST_NAMES), *needed})
    pooled = len(shown) * len(curves.slaves) * len(statistics) > MOST_LINES
    slaves = 1 if pooled else len(curves.slaves)
    place = np.full(len(curves.names), -1)
    place[shown] = range(len(shown))
    line = place[curves.name] * slaves + (0 if pooled else curves.slave)
    lines = len(shown) * slaves

    # A point takes from nothing to four characters. Start generously, and thin again if that does not fit.
    buckets = Buckets.over(
        curves.position, min(MOST_BUCKETS, curves.most_buckets, 1 + budget // (3 * lines * len(statistics)))
    )
    points, recorded = {}, 0
    for statistic in statistics:
        rows, values = curves.values(statistic)
        if len(shown) < len(curves.names):
            rows, values = rows[line[rows] >= 0], values[line[rows] >= 0]
        if len(rows):
            points[statistic] = _Points(taken(line, rows), taken(curves.position, rows), values).thinned(
                buckets
            )
            recorded += int(curves.tally(statistic, rows)[shown].sum())
    while True:
        blobs = {statistic: _encode(each, lines, buckets.start) for statistic, each in points.items()}
        size = sum(len(blob["bytes"]) for blob in blobs.values())
        if size <= budget or buckets.number == 1:
            break
        buckets = Buckets.over(curves.position, max(1, int(0.95 * buckets.number * budget / size)))
        points = {statistic: each.thinned(buckets) for statistic, each in points.items()}
    packed = {
        "names": [printable(curves.names[number]) for number in shown],
        "left_out": len(curves.names) - len(shown),
        "slaves": [f"all {len(curves.slaves):,} slaves"] if pooled else list(map(printable, curves.slaves)),
        "pooled": pooled,
        "thinned": sum(len(each.line) for each in points.values()) < recorded,
        "axis": curves.axis,
        "ticks": curves.ticks,
        "end": int(curves.position.max()),
        "buckets": buckets._asdict(),
        "levels": _LEVELS,
        "statistics": [{"name": name, "meaning": MEANINGS.get(name), **blob} for name, blob in blobs.items()],
    }
    return packed, shown


def _planes(values: np.ndarray, width: int) -> bytes:
    return values.astype("<i8").view(np.uint8).reshape(-1, 8)[:, :width].T.tobytes()


def _encode(points: _Points, lines: int, start: int) -> dict[str, Any]:
    line, position, value = points
    ordinary = np.isfinite(value) & (value != 0)
    owner, logs = line[ordinary], np.log2(np.abs(value[ordinary]))
    least, greatest = np.full(lines, np.inf), np.full(lines, -np.inf)
    np.minimum.at(least, owner, logs)
    np.maximum.at(greatest, owner, logs)
    bounds = np.nan_to_num([least, greatest], posinf=0, neginf=0).astype("<f4")
    reach = np.maximum(bounds[1].astype(float) - bounds[0], 1e-30)
    levels = np.rint(np.clip((logs - bounds[0][owner]) / reach[owner], 0, 1) * _LEVELS)
    codes = np.select([np.isnan(value), value == np.inf, value == -np.inf], [1, 2, 3], 0)
    codes[ordinary] = 4 + 2 * levels + (value[ordinary] < 0)

    opens = np.diff(line, prepend=-1) > 0
    gaps = np.where(opens, position - start, np.diff(position, prepend=0))
    width = max(1, (int(gaps.max()).bit_length() + 7) // 8)
    counts = np.bincount(line, minlength=lines).astype("<u4")
    data = counts.tobytes() + bounds.tobytes() + _planes(gaps, width) + _planes(np.diff(codes, prepend=0), 2)
    return {"points": len(line), "gap_bytes": width, "bytes": compressed(data)}
