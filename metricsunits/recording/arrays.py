"""`ArrayRecorder`: from the arrays of one step to rows of the table `arrays`."""

from collections.abc import Callable, Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np

from metricsunits.kernels.forms import Unmeasurable
from metricsunits.kernels.meter import Measured, Meter, OnDevice, Wanted
from metricsunits.kernels.statistics import NO_COPY, STATISTICS
from metricsunits.recording.histograms import HistogramRows, Schedule, shift_for
from metricsunits.recording.recording import Recorder, Recording
from metricsunits.recording.values import plain_value
from metricsunits.store.gaps import Gap, Reason
from metricsunits.store.rows import Column, Layout, Outbox, fields_of, repeated_labels
from metricsunits.store.schemas import BASELINES, HISTOGRAMS

Name: TypeAlias = tuple[str, str]  # unit, attr

_COLUMNS = STATISTICS.names or ()
_CHANGES = ("delta", "delta_l2", "unchanged")
_NO_NAMES: frozenset[Name] = frozenset()
_BASELINES, _ROWS, _HISTOGRAMS = Wanted


@dataclass(frozen=True)
class ArrayRows(Layout):
    """An entry is `(step, time_ns, names, records, rows, factor)`.

    `records` is bytes: a STATISTICS record for each name. `rows` of them have a size, and only those count.
    """

    def count(self, entries: Sequence[Any]) -> int:
        return sum(map(itemgetter(4), entries))

    def encode(self, entries: Sequence[Any]) -> dict[str, Column]:
        steps, times, names, blocks, rows, factors = fields_of(entries)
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
        if self.table == BASELINES:
            statistics = {column: each for column, each in statistics.items() if column not in _CHANGES}
        return {
            "step": np.repeat(steps, rows),
            "unit": repeated_labels(names, itemgetter(0), kept),
            "attr": repeated_labels(names, itemgetter(1), kept),
            "time_ns": np.repeat(times, rows),
            **statistics,
        }


ROWS = ArrayRows("arrays")


def gap_of(name: str, why: Exception) -> Gap:
    by_nature = isinstance(why, Unmeasurable) and not why.failed
    return Gap(name, Reason.REFUSED if by_nature else Reason.FAILED, f"{name} {why}", "arrays")


class Cadence:
    """Arrays are recorded on the steps that are multiples of `every`."""

    def __init__(self, every: int) -> None:
        self.every = every

    def records(self, step: int) -> bool:
        return step % self.every == 0

    def reads(self, step: int, *, keeps_copies: bool) -> bool:
        """A change is always that of one step, so the step before a recorded one sets the baseline."""
        return self.records(step) or (keeps_copies and self.records(step + 1))


class ArrayRecorder(Recorder):
    """Measures one group of named arrays, step after step. It keeps no reference to a value.

    With `keeps_copies` the rows have the change since the call before; without, those columns are null.

    A call takes its meter out and puts it back when done. So a call from another thread meanwhile, or the one
    after Ctrl-C or a failure, starts from new baselines: it never meets memory in use or half refreshed.
    """

    def __init__(
        self,
        recording: Recording,
        outbox: Outbox,
        *,
        keeps_copies: bool = False,
        histograms: Schedule | None = None,
    ) -> None:
        super().__init__(recording, outbox)
        self._histograms = histograms or recording.histograms()
        self._keeps_copies, self._rows = keeps_copies, outbox.queue(ROWS)
        self._bins = outbox.queue(HistogramRows(HISTOGRAMS))
        self._transfer, self._backends = recording.transfer, recording.transfer.backends
        self._idle: dict[bool, Meter] = {}  # By whether it measures on a device.
        # The values of the last call that have a copy on the host, and got no row.
        self.rowless: Set[Name] = _NO_NAMES
        self._has_met_holders = False  # Until it meets an `Array`, no value need be asked what it is.

    def measure(
        self,
        step: int,
        names: tuple[Name, ...],
        values: Sequence[Any],
        *,
        record: bool = True,
        on_host: bool = True,
        scale: Any = None,
        unless: Any = None,
        deliver: Callable[[Measured], None] | None = None,
    ) -> None:
        """Queue the rows of `values` for `step`, or without `record` only refresh the baselines.

        With `on_host` no value is asked where it is. Otherwise tensors on a device are measured there, and
        their rows wait for the recording's `transfer`. The norms, `mean`, `std`, `min` and `max` are divided
        by `scale`, and there are no rows if `unless` is nonzero; those two may be on a device as well.
        With `deliver`, the results go there instead, for the caller to `queue`.
        If some values cannot be measured, the others are queued before a `Refusal` names them.
        """
        transfer, time_ns = self._transfer, self.recording.clock.now_ns()
        refused: list[Gap] = []
        wanted = _BASELINES if not record else _HISTOGRAMS if self._histograms.is_due(step) else _ROWS
        self.rowless = _NO_NAMES
        if on_host:
            self._idle.pop(True, None)
        else:
            there = list(map(self._backends.on_device, values))
            tensors = [value if chosen else None for value, chosen in zip(values, there, strict=True)]
            values = [None if chosen else value for value, chosen in zip(values, there, strict=True)]
            hand_over = partial(self._hand_over, step, names, time_ns, deliver)
            self._launch(step, names, tensors, wanted, refused, [scale, unless], hand_over)
        measured = self._measure(False, names, values, wanted, refused)
        if record and isinstance(measured, Measured):
            if transfer.waiting or deliver or scale is not None or unless is not None:
                transfer.in_turn(
                    [scale, unless], partial(self._hand_over, step, names, time_ns, deliver, measured)
                )
            else:
                self.queue(step, names, measured, None, None, time_ns)
            if self._keeps_copies and measured.rows < len(names):
                self.rowless = _rowless(names, values, measured)
        if refused:
            raise self._refusal_of(refused)

    def measure_known(self, step: int, names: tuple[Name, ...], values: tuple[Any, ...]) -> bool:
        """A quicker `measure` after one that queued the rows of these names, if each value has the same form again.

        Whether it was done. No result may be waiting for a device.
        """
        if (meter := self._idle.pop(False, None)) is None:
            return False
        clock = self.recording.clock
        time_ns = clock.monotonic_ns() + clock.offset_ns
        measured = meter.measure_known(values, _HISTOGRAMS if self._histograms.is_due(step) else _ROWS)
        self._idle[False] = meter
        if measured is None:
            return False
        records, rows, bins, _, is_finite = measured
        if rows and is_finite and not bins:
            self._rows.append((step, time_ns, names, records, rows, 1.0))
        else:
            self.queue(step, names, measured, None, None, time_ns)
        return True

    def _refusal_of(self, refused: list[Gap]) -> Exception:
        more = f" (and {len(refused) - 3} more)" if len(refused) > 3 else ""
        return self.refusal("; ".join(gap.message for gap in refused[:3]) + more, refused)

    def _hand_over(
        self,
        step: int,
        names: tuple[Name, ...],
        time_ns: int,
        deliver: Callable[[Measured], None] | None,
        measured: Measured,
        companions: Sequence[Any],
    ) -> None:
        scale, unless = companions
        self.recording.cost.device_seconds += measured.device_seconds
        if deliver:
            deliver(measured)
        else:
            self.queue(step, names, measured, scale, unless, time_ns)

    def _launch(
        self,
        step: int,
        names: tuple[Name, ...],
        tensors: list[Any],
        wanted: Wanted,
        refused: list[Gap],
        companions: list[Any],
        hand_over: Callable[..., None],
    ) -> None:
        """Set the devices to work. `hand_over(measured, companions)` is called when all of those have arrived."""
        transfer = self._transfer
        try:
            if any(each is not None for each in tensors):
                transfer.refuse_if_capturing("arrays")
            pending = self._measure(True, names, tensors, wanted, refused)
            if not isinstance(pending, OnDevice):
                return
            for what, message, is_fault in pending.losses:
                reason = Reason.FAILED if is_fault else Reason.UNSEEN
                if self.recording.guard.count(Gap(what, reason, message, "arrays", step=step)):
                    self.recording.guard.warn(what, message)
            finish, split = pending.finish, len(companions)
            if pending.results:
                transfer.when_here(
                    companions + pending.results, lambda here: hand_over(finish(here[split:]), here[:split])
                )
        except BaseException:
            self.forget_all()  # Or the next change would be that of two steps.
            raise

    def _measure(
        self,
        on_device: bool,
        names: tuple[Name, ...],
        values: Sequence[Any],
        wanted: Wanted,
        refused: list[Gap],
    ) -> Measured | OnDevice | None:
        if (meter := self._idle.pop(on_device, None)) is None:
            if all(value is None for value in values):
                return None  # A back end is loaded only when there is work for it.
            meter = (self._backends.device_meter if on_device else self._backends.host_meter)(
                self._keeps_copies
            )
        if self._has_met_holders:
            values = list(map(_contents, values))
        while True:
            try:
                measured = meter.measure(names, values, wanted)
            except Unmeasurable as error:
                if not self._has_met_holders and hasattr(values[error.index], "map_read"):
                    self._has_met_holders, values = True, list(map(_contents, values))
                else:
                    refused.append(gap_of(".".join(names[error.index]), error))
                    values = [*values[: error.index], None, *values[error.index + 1 :]]
            else:
                self._idle[on_device] = meter
                return measured

    def queue(
        self,
        step: int,
        names: tuple[Name, ...],
        measured: Measured,
        scale: Any = None,
        unless: Any = None,
        time_ns: int | None = None,
    ) -> None:
        if measured.rows and (unless is None or not plain_value(unless)):
            # A loss scaler that has backed off to 0 leaves nothing to unscale.
            factor = 1.0 if scale is None else 1 / (plain_value(scale) or 1)
            time_ns = time_ns or self.recording.clock.now_ns()
            self._rows.append((step, time_ns, names, measured.records, measured.rows, factor))
            if tripwire := self.recording.tripwire:
                tripwire.arrays(step, names, measured, self._keeps_copies)
            if measured.bins:
                self._queue_bins(step, names, measured, factor)

    def _queue_bins(self, step: int, names: tuple[Name, ...], measured: Measured, factor: float) -> None:
        if (shift := shift_for(factor)) is None:
            message = (
                "a loss scale that is no power of two leaves no exact histogram of the unscaled gradients"
            )
            self.recording.guard.report(Gap("histograms", Reason.UNSEEN, message, HISTOGRAMS, step=step))
        else:
            self._bins.append((step, names, measured.bins, shift))

    def record_baselines(self, step: int, names: tuple[Name, ...], values: Sequence[Any]) -> None:
        """After `measure` with the same arguments: the rows of its first sights, in the table `baselines`.

        Measuring again gives them, and leaves the copies as they are.
        """
        shapes = (
            getattr(value, "shape", ())
            for name, value in zip(names, values, strict=True)
            if name in self.rowless
        )
        if not self.rowless or all(shape is None or 0 in shape for shape in shapes):
            return
        mapped = [value.mem if hasattr(value, "map_read") else value for value in values]
        measured = self._measure(False, names, mapped, Wanted.ROWS, [])
        if isinstance(measured, Measured):
            records = np.frombuffer(measured.records, STATISTICS).copy()
            records["size"][[name not in self.rowless for name in names]] = 0
            if (first := Measured.of(records)).rows:
                self.outbox.queue(ArrayRows(BASELINES)).append(
                    (step, self.recording.clock.now_ns(), names, first.records, first.rows, 1.0)
                )

    def prepare(self, values: Iterable[Any]) -> None:
        """Load the kernels for the ndarrays among `values`, without reading them."""
        for dtype in {each.dtype for each in values if isinstance(each, np.ndarray) and each.size}:
            with suppress(Unmeasurable):  # The first step says which attribute it is.
                self._backends.host_meter(self._keeps_copies).measure(("",), [np.zeros(1, dtype)])

    def forget(self, name: Name) -> None:
        """Make the next sight of `name` a first one."""
        for meter in list(self._idle.values()):
            meter.forget(name)

    def copies(self) -> dict[Any, np.ndarray]:
        """Views of the copies on the host, of the types that NumPy has. The next step overwrites them."""
        baselines = self._idle[False].baselines() if False in self._idle else {}
        return {
            name: each.data.view(each.dtype).reshape(each.shape)
            for name, each in baselines.items()
            if "float" not in each.dtype or each.dtype in ("float16", "float32", "float64")
        }

    def forget_all(self) -> None:
        """Free the copies."""
        self._idle.clear()


def _rowless(names: tuple[Name, ...], values: Sequence[Any], measured: Measured) -> set[Name]:
    empty = np.flatnonzero(np.frombuffer(measured.records, STATISTICS)["size"] == 0).tolist()
    return {names[at] for at in empty if values[at] is not None}


def _contents(value: Any) -> Any:
    if not hasattr(value, "map_read"):
        return value
    value.map_read()
    return value.mem
