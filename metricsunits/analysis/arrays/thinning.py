"""Thinning long series so that a lone spike, a lone dip and every stretch of NaN or inf survive.

The axis is cut into equal buckets, and each series keeps its lowest, its highest and its first non-finite
point in each. The points that stay are real ones, never averages. All series are thinned at once and
without sorting, so the time is linear in the number of points.
"""

from typing import NamedTuple

import numpy as np

from metricsunits.query.grouping import BLOCK, greatest_in, least_in


class Buckets(NamedTuple):
    """`number` stretches of `width` positions each, from position `start` on."""

    start: int
    width: int
    number: int

    @classmethod
    def over(cls, positions: np.ndarray, most: int) -> "Buckets":
        """At most `most` buckets that hold all `positions`, with none empty between evenly spaced ones."""
        if not len(positions):
            return cls(0, 1, 1)
        start = int(positions.min())
        stride = 0
        for at in range(0, len(positions), BLOCK):
            if stride != 1:
                stride = int(np.gcd.reduce(positions[at : at + BLOCK] - start, initial=stride))
        stride = stride or 1
        places = (int(positions.max()) - start) // stride + 1
        each = -(-places // most)
        return cls(start, each * stride, -(-places // each))

    def cells(self, series: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Each point's place in a flat grid of series by buckets."""
        cells = np.multiply(series, self.number, dtype=np.int64)
        for at in range(0, len(cells), BLOCK):
            cells[at : at + BLOCK] += (positions[at : at + BLOCK] - self.start) // self.width
        return cells


def extremes(cells: np.ndarray, positions: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The indices of each cell's lowest, highest and first non-finite point, as 3 x `count`; -1 for none."""
    finite = np.isfinite(values)
    found = np.full((3, count), -1)
    if finite.all():
        found[0], found[1] = least_in(cells, values, count), greatest_in(cells, values, count)
        return found
    searches = [(least_in, finite, values), (greatest_in, finite, values), (least_in, ~finite, positions)]
    for kind, (search, chosen, keys) in enumerate(searches):
        indices = np.flatnonzero(chosen)
        found[kind] = np.append(indices, -1)[search(cells[indices], keys[indices], count)]
    return found


def thin(series: np.ndarray, positions: np.ndarray, values: np.ndarray, buckets: Buckets) -> np.ndarray:
    """The indices of the points to keep, ordered by series and then by position."""
    count = (int(series.max(initial=0)) + 1) * buckets.number
    found = extremes(buckets.cells(series, positions), positions, values, count)
    found[1, found[1] == found[0]] = -1
    found = found.T[(found >= 0).any(axis=0)]
    kept = np.take_along_axis(found, np.argsort(positions[found], axis=1, kind="stable"), axis=1).ravel()
    return kept[kept >= 0]
