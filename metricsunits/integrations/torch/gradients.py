"""Reading gradients: as the optimizers step, or with none at the end of the step."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from metricsunits.collectors.base import Collector
from metricsunits.errors import UsageError
from metricsunits.integrations.torch.placement import is_distributed
from metricsunits.loop.inventory import Inventory, Parameter
from metricsunits.loop.reader import Reader
from metricsunits.recording.transfer import Transfer

_GRADIENT = attrgetter("grad")


class GradientGroup:
    """Parameters whose gradients are read together, at most once a step."""

    def __init__(self, collector: Collector, transfer: Transfer) -> None:
        self._reader = Reader(collector, transfer)
        self._last_step: int | None = None
        self._assign([], plain=True)

    def _assign(self, parameters: Sequence[Parameter], *, plain: bool) -> None:
        self._names = tuple(parameter.name for parameter in parameters)
        self._tensors = [parameter.tensor for parameter in parameters]
        self._plain = plain

    def read(self, step: int, scale: Any = None, unless: Any = None) -> None:
        if step == self._last_step or not self._tensors:
            return
        self._last_step = step
        gradients = list(map(_GRADIENT, self._tensors))
        unreduced = [] if self._plain else self._drop_unreduced(gradients)
        self._reader.read(step, self._names, gradients, plain=self._plain, scale=scale, unless=unless)
        if unreduced:
            raise UsageError(
                f"{unreduced[0]} is placed unlike its parameter, so only a collective could read it"
            )

    def _drop_unreduced(self, gradients: list[Any]) -> list[str]:
        """A rank's term of a sum would pass for a replica that has drifted."""
        names = []
        for at, (gradient, tensor) in enumerate(zip(gradients, self._tensors, strict=True)):
            if is_distributed(gradient) and gradient.placements != tensor.placements:
                gradients[at] = None
                names.append(".".join(self._names[at]))
        return names


class Gradients:
    """A group for each optimizer, and `rest` for the parameters that are in none."""

    def __init__(self, collector: Collector, transfer: Transfer, optimizers: int) -> None:
        self.of_optimizer = [GradientGroup(collector, transfer) for _ in range(optimizers)]
        self.rest = GradientGroup(collector, transfer)

    def assign(self, inventory: Inventory, members: list[set[int]]) -> None:
        """`members` holds the ids of each optimizer's parameters. One in several goes with the first."""
        left = inventory.parameters
        for group, identities in zip(self.of_optimizer, members, strict=True):
            group._assign([each for each in left if id(each.tensor) in identities], plain=inventory.plain)
            left = [each for each in left if id(each.tensor) not in identities]
        self.rest._assign(left, plain=inventory.plain)
