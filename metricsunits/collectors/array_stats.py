"""`ArrayStats`, and what it shares with `DiffStats`."""

from contextlib import suppress
from typing import Any, ClassVar

from metricsunits.arguments import whole_number
from metricsunits.collectors.attributes import AttributeCollector, Attributes, Reader, value_at
from metricsunits.collectors.last_look import not_finite
from metricsunits.errors import MetricsUnitsError
from metricsunits.graph.array import Array
from metricsunits.graph.inspection import session_of
from metricsunits.graph.unit import Unit
from metricsunits.graph.workflow import Workflow
from metricsunits.recording.arrays import ArrayRecorder, Cadence, Name
from metricsunits.recording.histograms import Regular
from metricsunits.recording.naming import arrays_in, holds_arrays, split


class ArrayCollector(AttributeCollector):
    """Measures its attributes on the steps that `every` asks for."""

    _keeps_copies: ClassVar[bool]
    _histograms = 100  # For one that an earlier release pickled.
    # On a master whose slaves do the measuring: the arrays that were not finite before the first job.
    _placeholders_: set[Name] | None = None

    def __init__(
        self,
        workflow: Workflow,
        arrays: Attributes | None,
        every: int,
        name: str | None,
        view_group: str | None,
        on: str,
        histograms: int,
    ) -> None:
        self._every = whole_number(f"{type(self).__name__}: every", every, least=1)
        self._histograms = whole_number(f"{type(self).__name__}: histograms", histograms, least=0)
        super().__init__(workflow, arrays, name, view_group, on)

    def init_unpickled(self) -> None:
        super().init_unpickled()
        self._cadence_ = Cadence(self._every)
        self._recorder_ = ArrayRecorder(
            self._recording,
            self._outbox,
            keeps_copies=self._keeps_copies,
            histograms=Regular(self._histograms, self._every),
        )
        self._unsure_: list[int] = []  # The places of those that were no array when last looked at.
        self._reading_: tuple[Reader, tuple[Name, ...]] | None = None  # Made on the next run.

    def _changed(self, unit: Unit, attr: str) -> None:
        self._reading_ = None
        self._recorder_.forget((unit.name, attr))

    def initialize(self, **kwargs: Any) -> bool | None:
        super().initialize(**kwargs)
        if not (self.is_slave if self._is_on_master else self.is_master):
            # Seconds of compiling belong here, not in the first job and its timeout.
            values = (
                each for unit, attr in self._watched for _, each in arrays_in("", value_at(unit, attr), set())
            )
            self._recorder_.prepare(value.mem if isinstance(value, Array) else value for value in values)
        elif self.is_master:
            self._placeholders_ = set(not_finite(self._watched))
        return None

    def stop(self) -> None:
        """On a master, record in `baselines` each array to which a merge has added a NaN or an inf."""
        if self._placeholders_ is None:
            return
        session = session_of(self)
        on_master = (
            each for each in session.units if isinstance(each, ArrayCollector) and each._is_on_master
        )
        recorded = {pair for each in on_master for pair in each._watched}
        found = not_finite(pair for pair in self._watched if pair not in recorded)
        if spoilt := {name: value for name, value in found.items() if name not in self._placeholders_}:
            recorder = ArrayRecorder(self._recording, self._outbox, keeps_copies=True)
            names, values = tuple(spoilt), tuple(spoilt.values())
            # The slaves have already reported an array that cannot be measured.
            with suppress(MetricsUnitsError):
                recorder.measure(session.merges, names, values)
                recorder.record_baselines(session.merges, names, values)

    def run(self) -> None:
        step = self._step
        self._step += 1
        if self._cadence_.reads(step, keeps_copies=self._keeps_copies):
            self._as_cost(self._measure, step, self._cadence_.records(step))

    def _before_merging(self, step: int) -> None:
        if self._keeps_copies:
            self._measure(step, is_due=True)

    def _unpacked(
        self, names: tuple[Name, ...], values: tuple[Any, ...]
    ) -> tuple[tuple[Name, ...], tuple[Any, ...]]:
        """With the arrays of each module or mapping in its place."""
        self._unsure_ = [at for at in self._unsure_ if values[at] is None or holds_arrays(values[at])]
        if all(values[at] is None for at in self._unsure_):
            return names, values
        found: dict[Name, Any] = {}
        for name, value in zip(names, values, strict=True):
            inner = arrays_in(".".join(name), value, set()) if holds_arrays(value) else None
            found |= {name: value} if inner is None else {split(path): each for path, each in inner}
        return tuple(found), tuple(found.values())

    def _measure(self, step: int, is_due: bool) -> None:
        if self._reading_ is None:
            names = tuple((unit.name, attr) for unit, attr in self._watched)
            self._reading_, self._unsure_ = (Reader(self._watched), names), list(range(len(names)))
        reader, names = self._reading_
        values, transfer = reader.read(), self._recorder_.recording.transfer
        if self._unsure_:
            names, values = self._unpacked(names, values)
        # A unit's tensors are copied to the host, so that they take no device memory unless the user asks.
        on_host = not transfer.backends.treats_cpu_as_device and transfer.backends.forced != "triton"
        try:
            self._recorder_.measure(step, names, values, record=is_due, on_host=on_host)
            if self._recorder_.rowless:
                self._recorder_.record_baselines(step, names, values)
        finally:
            if transfer.waiting:
                transfer.finish()


class ArrayStats(ArrayCollector):
    """Records statistics of `arrays={unit: [attr, ...]}` in the table `arrays`, on steps 0, `every`, ...

    It keeps no copy, so `delta`, `delta_l2` and `unchanged` are null. Use it for gradients and activations.
    Every `histograms` steps it also records the table `histograms`; 0 gives none.
    """

    _keeps_copies = False

    def __init__(
        self,
        workflow: Workflow,
        arrays: Attributes | None = None,
        every: int = 1,
        *,
        name: str | None = None,
        view_group: str | None = None,
        on: str = "slaves",
        histograms: int = 100,
    ) -> None:
        super().__init__(workflow, arrays, every, name, view_group, on, histograms)
