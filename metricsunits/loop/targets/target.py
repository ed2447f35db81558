"""All that `watch` records of its target: the weights, the table `tensors`, and what the adapters add."""

from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from typing import Any

from metricsunits.errors import UsageError
from metricsunits.loop.cadence import LoopCadence
from metricsunits.loop.frameworks import Watched, adapter_class, flat_tree, framework_of
from metricsunits.loop.selection import Selection
from metricsunits.loop.targets.frozen import Frozen
from metricsunits.loop.targets.inventory import Adapters, Inventory
from metricsunits.loop.targets.observed import FirstArrays, ObservedGradients, Slot
from metricsunits.loop.targets.routines import Routines
from metricsunits.recording.arrays import ArrayRecorder, Name
from metricsunits.recording.recording import Recording
from metricsunits.store.gaps import Gap, Reason
from metricsunits.store.rows import Layout
from metricsunits.store.schemas import ALIASES, Role

_PATIENCE = 100  # Steps within which an immutable tree is expected to be updated.


def _readable(target: Any) -> Any:
    if adapter_class(target).is_module(target):
        return target
    if (leaves := flat_tree(target)) is not None:
        return leaves
    if not isinstance(target, Mapping):
        raise UsageError(
            "watch takes a torch module or a mapping of names to arrays or modules, "
            f"not a {type(target).__name__} (or else a tree of JAX arrays)"
        )
    return target


class Target:
    def __init__(
        self,
        recording: Recording,
        target: Any,
        selection: Selection,
        cadence: LoopCadence,
        *,
        activations: bool,
        optimizer_state: bool,
    ) -> None:
        self._recording, self._given, self._cadence = recording, target, cadence
        self._target = _readable(target)
        self._first_arrays = FirstArrays(self._target if flat_tree(target) is not None else None)
        self._weights = ArrayRecorder(recording, recording.outbox("weights"), keeps_copies=True)
        self._without_copies = ArrayRecorder(recording, recording.outbox("weights"))
        adapters = Adapters(
            Watched(recording, cadence, selection, activations, optimizer_state, self._current)
        )
        self._adapters, self._observed_gradients = adapters, ObservedGradients(adapters)
        self._frozen = Frozen(recording, lambda value: adapters.of(value).stamp(value))
        self.every, self._choice = cadence.every, (selection, activations, optimizer_state)
        self._observed_step: int | None = None
        self._inventory: Inventory | None = None
        self._described: dict[Name, dict[str, Any]] = {}
        self._aliases: dict[Name, Name] = {}
        self._weights_step: int | None = None  # Of the copies.
        self._optimizers: set[int] = set()
        self._rowless: Set[Name] = set()
        self._first_step = recording.step + 1
        self._routines = Routines(adapters, self._weights)

    def hook_into(self, given: Any, scaler: Any) -> None:
        """`given` is an optimizer, or a list or mapping of them. A wrapper holds its own as `optimizer` or `engine`."""
        found = (
            given.values()
            if isinstance(given, Mapping)
            else given
            if isinstance(given, list | tuple)
            else [given]
        )
        if optimizers := list(found):
            self._optimizers = set(map(id, optimizers))
            layers = [
                optimizers[0],
                *(getattr(optimizers[0], name, None) for name in ("optimizer", "engine")),
            ]
            first = next(filter(framework_of, layers), None)
            self._adapters.of(first).hook_into(optimizers, scaler)

    def take_baseline(self) -> None:
        self._take_inventory()
        if self._cadence.records(self._first_step):
            self._read_weights(self._recording.step, record=False)

    def untraced(self, function: Callable[..., None]) -> Callable[..., None]:
        for adapter in self._adapters.values():
            function = adapter.untraced(function)
        return function

    def idle_patterns(self) -> list[str]:
        if self._inventory is None:
            return []
        outputs = [name for adapter in self._adapters.values() for name in adapter.output_names]
        return self._adapters.watched.selection.idle(self._inventory.all_names + outputs)

    def read_gradients(self) -> None:
        self._end_routine()
        for adapter in list(self._adapters.values()):
            adapter.read_gradients()

    def observe(self, step: int, tree: Any, gradients: Any) -> None:
        """Read them at once, since their buffers may be donated before the step is closed."""
        self._end_routine()
        if step == self._observed_step:
            raise UsageError("observe was called twice in one step, and only the first call counts")
        if not isinstance(self._target, Slot):
            self._target, self._given, self._inventory = Slot(), object(), None
        self._observed_step, call, record = step, self._recording.guard.call, self._cadence.records(step)
        if self._cadence.reads(step, keeps_copies=True):
            with self._target.holding(tree):
                call("weights", "arrays", self._read_weights, step, record)
                if record and gradients is not None:
                    call("gradients", "arrays", self._observed_gradients.read, step, gradients, self._target)

    def close_step(self, step: int) -> None:
        if routine := self._routines.current:
            if routine.close(step):
                return
            self._end_routine()
        if type(self._target) is dict and not self._target and self._is_only_for_scalars():
            return
        guard, record = self._recording.guard, self._cadence.records(step)
        if self._observed_step is None:
            if step == self._first_step:
                guard.call("placements", "tensors", self._look_again)
            if record or self._cadence.reads(step, keeps_copies=True):
                guard.call("weights", "arrays", self._read_weights, step, record)
            if step == self._first_step + _PATIENCE:
                guard.call("weights", "arrays", self._check_that_it_moves)
        elif step != self._observed_step and record:
            message = "run.observe was not called in this step"
            guard.report(Gap("weights", Reason.UNSEEN, message, "arrays"))
        for gap in self._inventory.refused if self._inventory and record else ():
            guard.count(gap)
        for adapter in self._adapters.values():
            adapter.close_step(step)
        self._cadence.close(step)
        is_usual = self._weights_step == step and self._observed_step is None and self._cadence.every == 1
        if is_usual and self._inventory and not (self._frozen.has_any or self._rowless):
            self._routines.try_after(step, self._inventory)

    def _end_routine(self) -> None:
        if (steps := self._routines.end()) and self._weights_step is not None:
            self._weights_step += steps

    def _is_only_for_scalars(self) -> bool:
        """For an empty target: whether it was empty when it was last read, too."""
        return not self._optimizers and self._inventory is not None and not self._inventory.tree.places

    def detach(self) -> None:
        """Remove all hooks, and let go of the target and of the copies."""
        self._end_routine()
        if self._cadence.missed_every_update:
            message = f"no update fell on a step that every={self._cadence.every} records, so there are no gradients"
            self._recording.guard.report(Gap("gradients", Reason.UNSEEN, message, "arrays"))
        self._recording.guard.call("frozen weights", "arrays", self._read_frozen_last)
        if self._first_step + 1 < self._recording.step <= self._first_step + _PATIENCE:
            self._recording.guard.call("weights", "arrays", self._check_that_it_moves)
        while self._adapters:
            self._adapters.popitem()[1].detach()
        self._weights.forget_all()
        self._without_copies.forget_all()
        self._given = self._target = self._inventory = None

    def is_same_as(self, other: "Target") -> bool:
        """Whether `other` would record the very rows that this one does."""
        settings = [(each.every, each._choice, each._optimizers) for each in (self, other)]
        return self._given is other._given and settings[0] == settings[1]

    def _read_frozen_last(self) -> None:
        step, inventory = self._recording.closed_step, self._inventory
        if step and step >= self._first_step and inventory and (values := inventory.weights()):
            self._frozen.read_last(step, values, on_host=inventory.plain)

    def _check_that_it_moves(self) -> None:
        if self._observed_step is None and self._first_arrays.are_all_of(self._target):
            message = "the watched tree still holds its first arrays; hand in each new tree with run.observe"
            self._recording.guard.report(Gap("weights", Reason.UNSEEN, message, "arrays"))

    def _look_again(self) -> None:
        if any(adapter.is_outdated(first_step=True) for adapter in self._adapters.values()):
            self._take_inventory()

    def _read_weights(self, step: int, record: bool) -> None:
        # After a failure, or Ctrl-C anywhere in the last step, the change would be that of two steps.
        if is_stale := record and self._weights_step != step - 1:
            self._weights.forget_all()
        inventory, values = self._current()
        if self._frozen.has_any:
            read_frozen = partial(self._frozen.read, step, values, record=record, on_host=inventory.plain)
            self._recording.guard.call("frozen weights", "arrays", read_frozen)
            values = self._frozen.left_to_copy(values)
        try:
            self._weights.measure(step, inventory.names, values, record=record, on_host=inventory.plain)
        except UsageError:
            self._weights_step = step  # The other values were read.
            raise
        except BaseException:
            self._weights.forget_all()  # The copies may be half refreshed.
            raise
        self._weights_step = step
        if is_stale and step in self._cadence.urgent:
            self._without_copies.measure(step, inventory.names, values, on_host=inventory.plain)
        elif record and (self._weights.rowless or self._rowless or not inventory.plain):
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
        for adapter in self._adapters.values():
            if adapter.is_outdated():
                inventory = None
        if inventory is not None and (values := inventory.weights()) is not None:
            return inventory, values
        inventory = self._take_inventory()
        return inventory, inventory.weights(check=False) or ()

    def _take_inventory(self) -> Inventory:
        self._end_routine()
        inventory = self._inventory = Inventory(self._target, self._adapters)
        rows = self._recording.outbox("facts").queue(Layout("tensors"))
        for (unit, attr), facts in inventory.descriptions.items():
            if self._described.get((unit, attr)) != facts:
                rows.append({"step": self._recording.step, "unit": unit, "attr": attr, **facts})
        self._described = inventory.descriptions
        aliases = self._recording.outbox("facts").queue(Layout(ALIASES))
        for (unit, attr), (home_unit, home_attr) in inventory.aliases.items() - self._aliases.items():
            row = {"unit": unit, "attr": attr, "recorded_unit": home_unit, "recorded_attr": home_attr}
            aliases.append({"step": self._recording.step, **row})
        self._aliases = inventory.aliases
        self._frozen.sort_out(inventory.names, self._described, inventory.weights(check=False) or ())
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
