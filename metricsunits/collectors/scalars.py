"""`Scalars`: one number per attribute and step."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from metricsunits.collectors.attributes import AttributeCollector
from metricsunits.collectors.base import plain_value
from metricsunits.errors import UsageError
from metricsunits.store.rows import Column, Labels, Layout

if TYPE_CHECKING:
    from metricsunits.collectors.attributes import Attributes
    from metricsunits.graph.workflow import Workflow


@dataclass(frozen=True)
class _ScalarRows(Layout):
    """An entry is `(step, time_ns, names, values)`: a tuple of text and an `array("d")` of the same length."""

    def count(self, entries: Sequence[Any]) -> int:
        return sum(len(entry[2]) for entry in entries)

    def encode(self, entries: Sequence[Any]) -> dict[str, Column]:
        import numpy as np

        steps, times, names, values = zip(*entries, strict=True)
        counts = list(map(len, names))
        known: dict[str, int] = {}
        codes = [
            np.tile(np.array([known.setdefault(name, len(known)) for name in same], np.int32), len(list(run)))
            for same, run in groupby(entries, itemgetter(2))
        ]
        return {
            "step": np.repeat(steps, counts),
            "name": Labels(np.concatenate(codes), list(known)),
            "value": np.frombuffer(b"".join(values)),
            "time_ns": np.repeat(times, counts),
        }


_ROWS = _ScalarRows("scalars")
_BUILT_IN = frozenset({float, int, bool})


class Scalars(AttributeCollector):
    """Records `values={unit: [attr, ...]}` in the table `scalars`, each named `unit.attr`. None is passed over."""

    def __init__(
        self,
        workflow: Workflow,
        values: Attributes | None = None,
        *,
        name: str | None = None,
        view_group: str | None = None,
    ) -> None:
        super().__init__(workflow, values, name, view_group)

    def run(self) -> None:
        names = tuple(f"{unit.name}.{attr}" for unit, attr in self._watched)
        self._add(self._step, names, [getattr(unit, attr, None) for unit, attr in self._watched])
        self._step += 1

    def _add(self, step: int, names: tuple[str, ...], values: list[Any]) -> None:
        """Queue one step's values. If some are not numbers, the others are still queued before the error."""
        refused: list[str] = []
        if not _BUILT_IN.issuperset(map(type, values)):
            names, values = _numbers(zip(names, values, strict=True), refused)
        if names:
            self._outbox.queue(_ROWS).append((step, self._node.session.now_ns(), names, array("d", values)))
        if refused:
            raise UsageError(f"{self.name}: a scalar must be one number, but {', '.join(refused)}")


def _numbers(named: Iterable[tuple[str, Any]], refused: list[str]) -> tuple[tuple[str, ...], list[Any]]:
    kept = []
    for name, value in named:
        number = plain_value(value)
        if type(number) in _BUILT_IN:
            kept.append((name, number))
        elif number is not None:
            shape = f" of shape {tuple(number.shape)}" if hasattr(number, "shape") else ""
            refused.append(f"{name} is a {type(number).__name__}{shape}")
    flat = list(chain.from_iterable(kept))
    return tuple(flat[::2]), flat[1::2]
