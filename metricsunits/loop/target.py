"""All that `watch` records of its target: weights, gradients, outputs, and the table `tensors`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from metricsunits.collectors.array_stats import ArrayStats
from metricsunits.collectors.base import Collector
from metricsunits.collectors.diff_stats import DiffStats
from metricsunits.errors import UsageError
from metricsunits.graph.workflow import Workflow
from metricsunits.integrations.torch.gradients import Gradients
from metricsunits.integrations.torch.placement import Placements
from metricsunits.loop.inventory import Inventory
from metricsunits.loop.reader import Reader
from metricsunits.loop.selection import Selection
from metricsunits.recording.arrays import Name
from metricsunits.recording.guard import Guard
from metricsunits.recording.transfer import Transfer

if TYPE_CHECKING:
    from metricsunits.integrations.torch.activations import Activations
    from metricsunits.integrations.torch.optimizers import Optimizers


class Tensors:
    def __init__(
        self,
        workflow: Workflow,
        target: Any,
        selection: Selection,
        every: int,
        transfer: Transfer,
        guard: Guard,
        due: Callable[[], int | None],
    ) -> None:
        """`due` gives the step in progress, or None if that is not to be recorded."""
        self._target, self._selection, self._every = target, selection, every
        self._transfer, self._guard, self._due = transfer, guard, due
        self._weights = Reader(DiffStats(workflow, name="weights"), transfer, keeps_copies=True)
        self._gradient_rows = ArrayStats(workflow, name="gradients")
        self._output_rows = ArrayStats(workflow, name="activations")
        self._facts = Collector(workflow, name="facts")
        self._gradients = Gradients(self._gradient_rows, transfer, 0)
        self._placements = Placements()
        self._inventory: Inventory | None = None
        self._had_weights = False
        self._weights_step: int | None = None  # Of the copies.
        self._optimizers: Optimizers | None = None
        self._activations: Activations | None = None
        self._wants_activations = False
        self._described: dict[Name, dict[str, Any]] = {}
        self._first_step = 0

    def attach(self, step: int, optimizers: list[Any], activations: bool) -> None:
        """Take the baseline, as of the end of `step`."""
        self._first_step, self._wants_activations = step + 1, activations
        if optimizers:
            from metricsunits.integrations.torch.optimizers import Optimizers

            self._gradients = Gradients(self._gradient_rows, self._transfer, len(optimizers))
            self._optimizers = Optimizers(
                optimizers, self._on_update, self._facts, self._transfer, self._guard
            )
        self._placements.find_wrappers()
        self._take_inventory(step)
        if (step + 1) % self._every == 0:
            self._read_weights(step, record=False)

    def idle_patterns(self) -> list[str]:
        if self._inventory is None:
            return []
        outputs = self._activations.all_names if self._activations else []
        return self._selection.idle(self._inventory.all_names + outputs)

    def close_step(self, step: int) -> None:
        call, record = self._guard.call, step % self._every == 0
        if step == self._first_step:
            call("placements", self._look_again, step)
        if record or (step + 1) % self._every == 0:  # The change is always that of one step.
            call("weights", self._read_weights, step, record)
        if self._optimizers:
            call("updates", self._optimizers.close_step, step, record)
        elif record:
            call("gradients", self._gradients.rest.read, step)

    def detach(self) -> None:
        """Remove all hooks, and let go of the target and of the copies."""
        for hooks in (self._optimizers, self._activations):
            if hooks:
                hooks.detach()
        self._weights.forget()
        self._target = self._inventory = self._optimizers = self._activations = None
        self._gradients = Gradients(self._gradient_rows, self._transfer, 0)

    def _look_again(self, step: int) -> None:
        if self._placements.find_wrappers():  # The model was wrapped after `watch`.
            self._take_inventory(step)

    def _read_weights(self, step: int, record: bool) -> None:
        # After a failure, or Ctrl-C anywhere in the last step, the change would be that of two steps.
        if record and self._weights_step != step - 1:
            self._weights.forget()
        inventory, values = self._current(step)
        try:
            if inventory.names or self._had_weights:  # A run of scalars alone never loads the kernel.
                self._weights.read(step, inventory.names, values, plain=inventory.plain, record=record)
        except UsageError:
            self._weights_step = step  # The other values were read.
            raise
        except BaseException:
            self._weights.forget()  # The copies may be half refreshed.
            raise
        self._had_weights, self._weights_step = bool(inventory.names), step

    def _current(self, step: int) -> tuple[Inventory, Sequence[Any]]:
        inventory = self._inventory
        if inventory is not None and not (self._optimizers and self._optimizers.changed()):
            values = inventory.weights()
            if values is not None:
                return inventory, values
        inventory = self._take_inventory(step)
        return inventory, inventory.weights(check=False) or ()

    def _on_update(self, number: int, scale: Any, rest_scale: Any, unless: Any) -> None:
        if (step := self._due()) is None:
            return
        assert self._optimizers
        if self._inventory is None or self._inventory.lazy or self._every > 1 or self._optimizers.changed():
            self._current(step)
        self._gradients.of_optimizer[number].read(step, scale, unless)
        self._gradients.rest.read(step, rest_scale, unless)

    def _take_inventory(self, step: int) -> Inventory:
        members = self._optimizers.members() if self._optimizers else []
        optimized = set[int]().union(*members) if members else None
        inventory = Inventory(self._target, self._selection, self._placements, optimized, self._inventory)
        self._inventory = inventory
        self._gradients.assign(inventory, members)
        for (unit, attr), facts in inventory.descriptions.items():
            if self._described.get((unit, attr)) != facts:
                self._facts.record("tensors", step=step, unit=unit, attr=attr, **facts)
        self._described = inventory.descriptions
        if inventory.refused:
            (path, why), more = next(iter(inventory.refused.items())), len(inventory.refused) - 1
            others = f", like {more} more" if more else ""
            self._guard.warn(f"refused {why}", f"{path} {why}, so it is not recorded{others}")
        if self._wants_activations and (inventory.tree.modules or self._activations):
            from metricsunits.integrations.torch.activations import Activations

            self._activations = self._activations or Activations(
                self._output_rows, self._transfer, self._guard, self._due
            )
            self._activations.attach(inventory.tree.modules, self._selection)
        return inventory
