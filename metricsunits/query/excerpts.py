"""A bounded excerpt of a table that grows: of each series its start, a sample of its middle, and its end."""

import numpy as np
import pyarrow as pa

from metricsunits.query.grouping import Numbering
from metricsunits.store.chunks import column_as, combine
from metricsunits.store.schemas import SERIES

# The fewest and the most rows that are kept of a series that has more.
FEWEST, MOST = 64, 4096
# The shares of those that come from its start and from its end.
_FIRST, _LAST = 1 / 8, 1 / 2
# A reader spends about as long on each further piece as it takes to copy so many rows.
_FEW_TO_JOIN = 1 << 14
# In a table that is not standard, these tell series apart.
_LABELS = ("optimizer", "group", "unit", "attr", "name", "key")
# 2**64 over the golden ratio. Its multiples spread evenly, and fall in step with no period, such as an epoch.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Excerpt:
    """Series that are recorded on the same steps keep the same steps. A table with more room keeps those too."""

    def __init__(self, table: str) -> None:
        self._table, self._numbering = table, Numbering()
        self._seen = np.zeros(0, np.int64)  # Rows, by series.
        self._pieces: list[pa.Table] = []
        self._places: list[np.ndarray] = []  # For each piece, its rows' series and their numbers in those.
        self.is_whole = True

    def add(self, piece: pa.Table) -> None:
        names = ["slave", *SERIES.get(self._table, _LABELS)]
        series = self._numbering.of(piece, [name for name in names if name in piece.column_names])
        counts = np.bincount(series, minlength=len(self._numbering.keys))
        seen = np.pad(self._seen, (0, len(counts) - len(self._seen)))
        order = np.argsort(series.astype(np.min_scalar_type(len(counts))), kind="stable")
        numbers = np.empty_like(series)
        numbers[order] = np.arange(len(series)) + np.repeat(seen - (np.cumsum(counts) - counts), counts)
        self._pieces.append(piece)
        self._places.append(np.stack([series, numbers]))
        self._seen = seen + counts

    def rows(self) -> pa.Table:
        """What `thin` has kept, and all that was added since."""
        if len(self._pieces) > 1:
            self._pieces = [combine(self._table, self._pieces, encoded=True)]
            self._places = [np.concatenate(self._places, axis=1)]
        return self._pieces[0]

    def pieces(self) -> list[pa.Table]:
        """Like `rows`, but many rows are not copied to join them."""
        return [self.rows()] if sum(map(len, self._pieces[1:])) < _FEW_TO_JOIN else list(self._pieces)

    def thin(self, room: int) -> None:
        """Keep about `room` rows at most, unless that leaves a series fewer than `FEWEST`."""
        if (quota := self._quota(room)) >= self._seen.max(initial=0):
            return
        first, last = int(_FIRST * quota), int(_LAST * quota)
        for at, (rows, places) in enumerate(zip(self._pieces, self._places, strict=True)):
            seen, numbers = self._seen[places[0]], places[1]
            steps = column_as(rows, "step", pa.int64()).fill_null(-1).to_numpy()
            lots = np.where(steps < 0, numbers, steps).view(np.uint64) * _GOLDEN / 2.0**64
            is_drawn = lots * (seen - first - last) < quota - first - last
            kept = (numbers < first) | (numbers >= seen - last) | is_drawn
            self._pieces[at], self._places[at] = rows.filter(kept), np.compress(kept, places, axis=1)
        self.rows()  # Joins what is left.
        self.is_whole = False

    def _quota(self, room: int) -> int:
        """The room that short series do not need goes to the long ones."""
        lengths = np.sort(self._seen)
        shares = (room - (np.cumsum(lengths) - lengths)) // np.arange(len(lengths), 0, -1)
        return int(np.clip(shares[shares < lengths][:1].min(initial=MOST), FEWEST, MOST))
