"""The keywords of `run.step`, which are mostly the same plain numbers on each step."""

from __future__ import annotations

from struct import Struct
from typing import Any

from metricsunits.collectors.scalars import _BUILT_IN, _ROWS, Scalars
from metricsunits.graph.workflow import Workflow
from metricsunits.watching.transfer import Transfer


class StepScalars(Scalars):
    def __init__(self, workflow: Workflow, transfer: Transfer) -> None:
        super().__init__(workflow, name="scalars")
        self._transfer, self._session = transfer, workflow._node.session
        self._rows = self._outbox.queue(_ROWS)
        self._form: tuple[tuple[str, ...], Struct] = (), Struct("")

    def take(self, step: int, scalars: dict[str, Any]) -> None:
        names, values = tuple(scalars), tuple(scalars.values())
        if names != self._form[0]:
            self._form = names, Struct(f"{len(names)}d")
        names, doubles = self._form  # Queued steps share one tuple.
        if _BUILT_IN.issuperset(map(type, values)):  # Packing is several times faster than `array("d")`.
            self._rows.append((step, self._session.now_ns(), names, doubles.pack(*values)))
        else:
            self._transfer.with_numbers(list(values), self._add, step, names)
