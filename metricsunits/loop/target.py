"""All that `watch` records of its target: the weights, the table `tensors`, and what the adapters add."""

from collections.abc import Mapping, Sequence
from typing import Any

from metricsunits.errors import UsageError
from metricsunits.loop.cadence import LoopCadence
from metricsunits.loop.frameworks import Watched, framework_of
from metricsunits.loop.inventory import Adapters, Inventory
from metricsunits.loop.selection import Selection
from metricsunits.recording.arrays import ArrayRecorder, Name
from metricsunits.recording.recording import Recording
from metricsunits.store.gaps import Gap, Reason
from metricsunits.store.rows import Layout
from metricsunits.store.schemas import Role


class Target:
    def __init__(
        self, recording: Recording, target: Any, selection: Selection, cadence: LoopCadence, activations: bool
    ) -> None:
        self._recording, self._target, self._cadence = recording, target, cadence
        self._weights = ArrayRecorder(recording, recording.outbox("weights"), keeps_copies=True)
        self._adapters = Adapters(Watched(recording, cadence, selection, activations, self._current))
        self.every, self._choice = cadence.every, (selection, activations)
        self._inventory: Inventory | None = None
        self._described: dict[Name, dict[str, Any]] = {}
        self._weights_step: int | None = None  # Of the copies.
        self._optimizers: set[int] = set()
        self._rowless: set[Name] = set()
        self._first_step = recording.step + 1

    def hook_into(self, given: Any) -> None:
        """`given` is an optimizer, or a list or mapping of them. A wrapper holds its own as `optimizer`."""
        found = (
            given.values()
            if isinstance(given, Mapping)
            else given
            if isinstance(given, list | tuple)
            else [given]
        )
        if optimizers := list(found):
            self._optimizers = set(map(id, optimizers))
            first = (
                optimizers[0] if framework_of(optimizers[0]) else getattr(optimizers[0], "optimizer", None)
            )
            self._adapters.of(first).hook_into(optimizers)

    def take_baseline(self) -> None:
        self._take_inventory()
        if self._cadence.records(self._first_step):
            self._read_weights(self._recording.step, record=False)

    def idle_patterns(self) -> list[str]:
        if self._inventory is None:
            return []
        outputs = [name for adapter in self._adapters.values() for name in adapter.output_names]
        return self._adapters.watched.selection.idle(self._inventory.all_names + outputs)

    def close_step(self, step: int) -> None:
        call = self._recording.guard.call
        if step == self._first_step:
            call("placements", "tensors", self._look_again)
        if self._cadence.reads(step, keeps_copies=True):
            call("weights", "arrays", self._read_weights, step, self._cadence.records(step))
        for gap in self._inventory.refused if self._inventory and self._cadence.records(step) else ():
            self._recording.guard.count(gap)
        for adapter in self._adapters.values():
            adapter.close_step(step)
        self._cadence.close(step)

    def detach(self) -> None:
        """Remove all hooks, and let go of the target and of the copies."""
        if self._cadence.missed_every_update:
            message = f"no update fell on a step that every={self._cadence.every} records, so there are no gradients"
            self._recording.guard.report(Gap("gradients", Reason.UNSEEN, message, "arrays"))
        while self._adapters:
            self._adapters.popitem()[1].detach()
        self._weights.forget_all()
        self._target = self._inventory = None

    def is_same_as(self, other: "Target") -> bool:
        """Whether `other` would record the very rows that this one does."""
        settings = [(each.every, each._choice, each._optimizers) for each in (self, other)]
        return self._target is other._target and settings[0] == settings[1]

    def _look_again(self) -> None:
        if any(adapter.is_outdated(first_step=True) for adapter in self._adapters.values()):
            self._take_inventory()

    def _read_weights(self, step: int, record: bool) -> None:
        # After a failure, or Ctrl-C anywhere in the last step, the change would be that of two steps.
        if record and self._weights_step != step - 1:
            self._weights.forget_all()
        inventory, values = self._current()
        try:
            self._weights.measure(step, inventory.names, values, record=record, on_host=inventory.plain)
        except UsageError:
            self._weights_step = step  # The other values were read.
            raise
        except BaseException:
            self._weights.forget_all()  # The copies may be half refreshed.
            raise
        self._weights_step = step
        if record:
            self._note_rowless(inventory, values)

    def _note_rowless(self, inventory: Inventory, values: Sequence[Any]) -> None:
        """A first sight has no row either, but the next sight has. A rank's shard may be empty."""
        rowless = self._weights.rowless
        if not inventory.plain:
            rowless = rowless | {
                name
                for name, value in zip(inventory.names, values, strict=True)
                if getattr(value, "is_meta", False)
            }
        for name in rowless & self._rowless:
            facts = self._described[name]
            if facts["placement"] != "sharded" and name not in inventory.empty:
                message = f"{'.'.join(name)} has no elements in memory, or a new shape at each step"
                self._recording.guard.count(Gap(".".join(name), Reason.UNSEEN, message, "arrays"))
        self._rowless = rowless

    def _current(self) -> tuple[Inventory, Sequence[Any]]:
        inventory = self._inventory
        if inventory is not None and not any(adapter.is_outdated() for adapter in self._adapters.values()):
            values = inventory.weights()
            if values is not None:
                return inventory, values
        inventory = self._take_inventory()
        return inventory, inventory.weights(check=False) or ()

    def _take_inventory(self) -> Inventory:
        inventory = self._inventory = Inventory(self._target, self._adapters)
        rows = self._recording.outbox("facts").queue(Layout("tensors"))
        for (unit, attr), facts in inventory.descriptions.items():
            if self._described.get((unit, attr)) != facts:
                rows.append({"step": self._recording.step, "unit": unit, "attr": attr, **facts})
        self._described = inventory.descriptions
        for role, listed in {Role.WEIGHT: "parameter", Role.BUFFER: "buffer"}.items():
            self._recording.declare(
                role, (name for name in inventory.names if self._described[name]["role"] == listed)
            )
        self._recording.declare(Role.GRADIENT, inventory.parameters)
        guard, step = self._recording.guard, max(self._recording.step, self._first_step)
        # Each recorded step adds to their counts.
        if new := [gap for gap in inventory.refused if guard.count(gap._replace(count=0, step=step))]:
            others = f", like {len(new) - 1} more" if new[1:] else ""
            guard.warn(new[0].message, f"{new[0].message}, so it is not recorded{others}")
        for adapter in self._adapters.values():
            adapter.follow(inventory.tree.modules, inventory.parameters, inventory.plain)
        return inventory
