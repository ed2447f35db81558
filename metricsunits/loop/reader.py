"""Sending each array to the fused kernel or to its own device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from metricsunits.collectors.base import Collector, plain_value
from metricsunits.integrations.torch.placement import local_part
from metricsunits.recording.arrays import Measurer, Name
from metricsunits.recording.transfer import Transfer, is_remote

if TYPE_CHECKING:
    from metricsunits.kernels.torch.meter import DeviceMeter


class Reader:
    """Measures one group of arrays, step after step, for `collector`."""

    def __init__(self, collector: Collector, transfer: Transfer, *, keeps_copies: bool = False) -> None:
        self._collector, self._transfer, self._keeps_copies = collector, transfer, keeps_copies
        self.forget()

    def forget(self) -> None:
        """Free the copies. The next sight of each array is a first one."""
        self._host = Measurer(self._collector, keeps_copies=self._keeps_copies)
        self._device: DeviceMeter | None = None

    def read(
        self,
        step: int,
        names: tuple[Name, ...],
        values: Sequence[Any],
        *,
        plain: bool,
        record: bool = True,
        scale: Any = None,
        unless: Any = None,
    ) -> None:
        """Record `values` divided by `scale`, `unless` that is nonzero. Those two may be on a device.

        `plain` promises that no value is distributed or remote, which saves asking each.
        """
        if not plain:
            values = list(map(local_part, values))
            remote = [at for at, value in enumerate(values) if is_remote(value)]
            if remote or self._device:
                self._read_remote(step, {names[at]: values[at] for at in remote}, record, scale, unless)
            for at in remote:
                values[at] = None
            if all(value is None for value in values) and not self._keeps_copies:
                return
        elif self._device:
            self._device = None
        if unless is None or not plain_value(unless):
            self._host.measure(step, names, values, record=record, factor=_factor(scale))

    def _read_remote(
        self, step: int, tensors: dict[Name, Any], record: bool, scale: Any, unless: Any
    ) -> None:
        from metricsunits.kernels.torch.meter import DeviceMeter

        self._device = self._device or DeviceMeter(self._keeps_copies)
        results, finish = self._device.measure(tensors, record=record)

        def add(here: list[Any]) -> None:
            if not plain_value(here[1]):
                self._host.add(step, *finish(here[2:]), factor=_factor(here[0]))

        if results:
            self._transfer.when_here([scale, unless, *results], add)


def _factor(scale: Any) -> float:
    # A scaler that has backed off to 0 leaves nothing to unscale.
    return 1.0 if scale is None else 1 / (plain_value(scale) or 1)
