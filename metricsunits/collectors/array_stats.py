"""`ArrayStats`, and what it shares with `DiffStats`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import repeat
from numbers import Integral
from sys import intern
from typing import TYPE_CHECKING, Any, ClassVar

from metricsunits.collectors.attributes import AttributeCollector
from metricsunits.errors import UsageError
from metricsunits.recording.arrays import Measurer, Name

if TYPE_CHECKING:
    from metricsunits.collectors.attributes import Attributes
    from metricsunits.graph.unit import Unit
    from metricsunits.graph.workflow import Workflow


class ArrayCollector(AttributeCollector):
    """Measures its attributes on the steps that `every` asks for."""

    _keeps_copies: ClassVar[bool]

    def __init__(
        self,
        workflow: Workflow,
        arrays: Attributes | None,
        every: int,
        name: str | None,
        view_group: str | None,
    ) -> None:
        if isinstance(every, bool) or not isinstance(every, Integral) or every < 1:
            raise UsageError(f"{type(self).__name__}: every must be a whole number from 1 up, not {every!r}")
        self._every: int = int(every)
        super().__init__(workflow, arrays, name, view_group)

    def init_unpickled(self) -> None:
        super().init_unpickled()
        self._measurer_ = Measurer(self, keeps_copies=self._keeps_copies)
        # The units, their attributes and the names of both, made on the next run.
        self._reading_: tuple[list[Unit], list[str], tuple[Name, ...]] | None = None

    def _changed(self, unit: Unit, attr: str) -> None:
        self._reading_ = None
        self._measurer_.forget((unit.name, attr))

    def initialize(self, **kwargs: Any) -> bool | None:
        super().initialize(**kwargs)
        if not self.is_master:
            # Seconds of compiling belong here, not in the first job and its timeout.
            self._measurer_.prepare(getattr(unit, attr) for unit, attr in self._watched)
        return None

    def run(self) -> None:
        step = self._step
        self._step += 1
        if self._is_due(step):
            if self._reading_ is None:
                names = tuple((unit.name, attr) for unit, attr in self._watched)
                self._reading_ = (
                    [unit for unit, _ in self._watched],
                    [intern(str(attr)) for _, attr in names],
                    names,
                )
            units, attrs, names = self._reading_
            self._add(step, names, tuple(map(getattr, units, attrs, repeat(None))))

    def _is_due(self, step: int) -> bool:
        """Whether the arrays are needed on `step`: to record it, or as the baseline of the next."""
        return step % self._every == 0 or (self._keeps_copies and (step + 1) % self._every == 0)

    def _add(self, step: int, names: Sequence[Name], values: Sequence[Any], factor: float = 1.0) -> None:
        """Take the arrays of a step that is due. See `Measurer.measure`."""
        self._measurer_.measure(step, names, values, factor=factor, record=step % self._every == 0)


class ArrayStats(ArrayCollector):
    """Records statistics of `arrays={unit: [attr, ...]}` in the table `arrays`, on steps 0, `every`, ...

    It keeps no copy, so `delta`, `delta_l2` and `unchanged` are null. Use it for gradients and activations.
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
    ) -> None:
        super().__init__(workflow, arrays, every, name, view_group)
