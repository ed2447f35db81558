"""`Measurer`: from the arrays of one step to rows of the table `arrays`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from metricsunits.errors import UsageError
from metricsunits.graph.array import Array
from metricsunits.kernels.forms import Unmeasurable
from metricsunits.kernels.native.records import NO_COPY, STATISTICS
from metricsunits.store.rows import Column, Labels, Layout

if TYPE_CHECKING:
    from metricsunits.collectors.base import Collector
    from metricsunits.kernels.native.meter import Meter

Name: TypeAlias = tuple[str, str]  # unit, attr

_COLUMNS = STATISTICS.names or ()
_CHANGES = ("delta", "delta_l2", "unchanged")


@dataclass(frozen=True)
class _ArrayRows(Layout):
    """An entry is `(step, time_ns, names, records, rows, factor)`.

    `records` is bytes: a STATISTICS record for each name. `rows` of them have a size, and only those count.
    """

    def count(self, entries: Sequence[Any]) -> int:
        return sum(map(itemgetter(4), entries))

    def encode(self, entries: Sequence[Any]) -> dict[str, Column]:
        steps, times, names, blocks, rows, factors = zip(*entries, strict=True)
        records = np.frombuffer(b"".join(blocks), STATISTICS)
        kept = slice(None) if sum(rows) == len(records) else records["size"] > 0
        statistics = {column: records[column][kept] for column in _COLUMNS}
        if set(factors) != {1}:
            factor = np.repeat(factors, rows)
            with np.errstate(all="ignore"):
                statistics |= {
                    name: each * factor for name, each in statistics.items() if each.dtype == float
                }
        no_copy = statistics["unchanged"] == NO_COPY
        statistics |= {column: np.ma.masked_array(statistics[column], no_copy) for column in _CHANGES}
        runs = [(same, len(list(run))) for same, run in groupby(names)]
        return {
            "step": np.repeat(steps, rows),
            "unit": _labels(runs, 0, kept),
            "attr": _labels(runs, 1, kept),
            "time_ns": np.repeat(times, rows),
            **statistics,
        }


def _labels(runs: list[tuple[tuple[Name, ...], int]], part: int, kept: Any) -> Labels:
    """One part of the names, for runs of steps that have the same names."""
    known: dict[str, int] = {}
    codes = [
        np.tile(np.array([known.setdefault(name[part], len(known)) for name in names], np.int32), steps)
        for names, steps in runs
    ]
    return Labels(np.concatenate(codes)[kept], list(known))


ROWS = _ArrayRows("arrays")


class Measurer:
    """Measures named arrays with the fused kernel, and queues each call as one entry of `collector`.

    With `keeps_copies` the rows have the change since the call before; without, those columns are null.
    It remembers the layout of the names of its last call, so give each group of arrays that is measured
    apart a measurer of its own. It keeps no reference to a value.

    A call takes the meter out and puts it back when done. So a call from another thread meanwhile, or the one
    after Ctrl-C or a failure, starts from new baselines: it never meets memory in use or half refreshed.
    """

    def __init__(self, collector: Collector, *, keeps_copies: bool) -> None:
        self._collector = collector
        self._keeps_copies = keeps_copies
        self._forgotten: set[Name] = set()
        self._has_met_holders = False  # Until it meets an `Array`, no value need be asked what it is.
        self._idle: tuple[tuple[Name, ...], Meter] | None = None  # The last call's names, and its meter.

    def measure(
        self,
        step: int,
        names: Sequence[Name],
        values: Sequence[Any],
        *,
        factor: float = 1.0,
        record: bool = True,
    ) -> None:
        """Measure `values`, and queue their rows for `step` in the order of `names`.

        A value is an ndarray, an `Array`, a tensor or None. Dense CPU tensors are read in place; others
        (sparse, a DTensor's local part, on a device) through a dense CPU temporary. None, empty, meta and
        lazy ones give no row. With copies, neither does a name that the call before lacked or saw with
        another shape or dtype: that sets its baseline. Passing the same tuple of names again is fastest.

        The positive `factor` multiplies the norms, `mean`, `std`, `min` and `max`; the counts and the
        checksum stay those of the stored values. Without `record`, only the baselines are refreshed.
        If some values cannot be measured, the others are queued before a `UsageError` names them.
        """
        names = tuple(names)
        idle, self._idle = self._idle, None  # With no call in this line, no other thread runs within it.
        if idle is None or self._forgotten or (names is not idle[0] and names != idle[0]):
            idle = names, self._rearranged(idle, names)
        meter = idle[1]
        if self._has_met_holders:
            values = list(map(_contents, values))
        refused = []
        while True:
            try:
                records = meter.measure(values)
                break
            except Unmeasurable as error:
                if not self._has_met_holders and hasattr(values[error.index], "map_read"):
                    self._has_met_holders, values = True, list(map(_contents, values))
                    continue
                refused.append(f"{'.'.join(names[error.index])} {error}")
                values = [*values[: error.index], None, *values[error.index + 1 :]]
        rows, self._idle = meter.reported, idle
        if record:
            self._queue(step, names, records, rows, factor)
        if refused:
            more = f" (and {len(refused) - 3} more)" if len(refused) > 3 else ""
            raise UsageError(f"{self._collector.name}: {'; '.join(refused[:3])}{more}")

    def add(
        self, step: int, names: Sequence[Name], statistics: Mapping[str, Any], *, factor: float = 1.0
    ) -> None:
        """Queue statistics that were computed elsewhere: for each column, a sequence with a value per name.

        Leave out `delta`, `delta_l2` and `unchanged` to make them null; an `unchanged` of -1 does that for
        one row. A `size` of 0 leaves its row out. `kernels/checksum.py` defines the checksum.
        """
        records = np.zeros(len(names), STATISTICS)
        records["unchanged"] = NO_COPY
        for column in _COLUMNS:
            if column not in _CHANGES or "unchanged" in statistics:
                records[column] = statistics[column]
        self._queue(step, tuple(names), records.tobytes(), int((records["size"] > 0).sum()), factor)

    def prepare(self, values: Iterable[Any]) -> None:
        """Load the kernels for the ndarrays among `values`, without reading them."""
        held = (value.mem if isinstance(value, Array) else value for value in values)
        for dtype in {each.dtype for each in held if isinstance(each, np.ndarray) and each.size}:
            with suppress(UsageError):  # The first step says which attribute it is.
                trial = Measurer(self._collector, keeps_copies=self._keeps_copies)
                trial.measure(0, [("", "")], [np.zeros(1, dtype)], record=False)

    def forget(self, name: Name) -> None:
        """Make the next sight of `name` a first one."""
        self._forgotten.add(name)

    def _queue(self, step: int, names: tuple[Name, ...], records: bytes, rows: int, factor: float) -> None:
        if rows:
            now = self._collector._node.session.now_ns()
            self._collector._outbox.queue(ROWS).append((step, now, names, records, rows, float(factor)))

    def _rearranged(self, idle: tuple[tuple[Name, ...], Meter] | None, names: tuple[Name, ...]) -> Meter:
        from metricsunits.kernels.native.meter import Meter  # It loads LLVM, which a master never needs.

        before, meter = idle or ((), Meter(0, self._keeps_copies))
        forgotten, self._forgotten = self._forgotten, set()
        places = {name: place for place, name in enumerate(before) if name not in forgotten}
        return meter.rearranged([places.pop(name, None) for name in names])


def _contents(value: Any) -> Any:
    if not hasattr(value, "map_read"):
        return value
    value.map_read()
    return value.mem
