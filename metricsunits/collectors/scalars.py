"""`Scalars`: one number per attribute and step."""

from __future__ import annotations

import struct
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
    """An entry is `(step, time_ns, names, values)`: a tuple of text, and the bytes of as many doubles."""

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

    def init_unpickled(self) -> None:
        super().init_unpickled()
        self._rows_ = self._outbox.queue(_ROWS)
        self._names_: tuple[str, ...] = ()

    def run(self) -> None:
        names = tuple(f"{unit.name}.{attr}" for unit, attr in self._watched)
        self._add(self._step, names, [getattr(unit, attr, None) for unit, attr in self._watched])
        self._step += 1

    def _add_plain(self, step: int, names: tuple[str, ...], values: Sequence[Any]) -> bool:
        """Queue one step's values if all are Python's own numbers, and say whether they were."""
        if not _BUILT_IN.issuperset(map(type, values)):
            return False
        if names != self._names_:
            self._names_ = names  # Queued steps share one tuple.
        if names:
            packed = struct.Struct(f"{len(names)}d").pack(*values)  # Several times faster than array("d").
            self._rows_.append((step, self._node.session.now_ns(), self._names_, packed))
        return True

    def _add(self, step: int, names: tuple[str, ...], values: Sequence[Any]) -> None:
        """Queue one step's values. If some are not numbers, the others are still queued before the error."""
        if not self._add_plain(step, names, values):
            refused: list[str] = []
            self._add_plain(step, *_numbers(zip(names, values, strict=True), refused))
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
