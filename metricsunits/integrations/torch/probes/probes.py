"""`Probes`: when to look into a step, and the rows that come of it."""

import math
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from time import perf_counter
from typing import Any

import torch

from metricsunits.errors import first_line
from metricsunits.integrations.torch.probes import (
    attention,
    backward,
    build,
    cosines,
    dropouts,
    experts,
    labels,
    layers,
    objective,
    origins,
    residuals,
    sequences,
    views,
)
from metricsunits.integrations.torch.probes.by_hand import ByHand
from metricsunits.integrations.torch.probes.cycle import Cycle
from metricsunits.integrations.torch.probes.graph import Fact, Graph, Outline, is_plain
from metricsunits.integrations.torch.probes.modes import Modes
from metricsunits.recording.naming import ROOT_UNIT
from metricsunits.recording.recording import Recording
from metricsunits.store.gaps import Gap, Reason
from metricsunits.store.probes import PROBES, Probe
from metricsunits.store.rows import Layout

_PASSES_IN_A_STEP = 3  # A GAN's step has two or three, and those of an accumulation are all alike.
_MOST_ORIGINS = 3
_MOST_CYCLES = 8
_READERS = (objective, residuals, cosines, labels, build, views, attention, dropouts)  # Of the graph alone.


class _Schedule:
    """Due at 1, 2, 3, 4, 5, 6, 8, 10, 13, 17 and so on: 24 times in the first thousand, and 48 in a million."""

    def __init__(self) -> None:
        self.count = self.due = 1

    @property
    def is_due(self) -> bool:
        return self.count >= self.due

    def advance(self, *, was_done: bool) -> None:
        if was_done:
            self.due = self.count + max(self.count // 3, 1)
        self.count += 1


class _Keepsake:
    pass


class Probes:
    def __init__(self, recording: Recording) -> None:
        self._recording, self._may_read_cpu = recording, not recording.transfer.backends.treats_cpu_as_device
        self._cost = recording.cost
        self._call = partial(recording.guard.call, "probes", PROBES, self._attempt)
        self._rows = recording.outbox("facts").queue(Layout(PROBES))
        self._modules: dict[str, Any] = {}
        self._units: dict[int, str] = {}
        self._presumed: set[str] = set()  # The units that every pass is taken to train.
        self._steps, self._passes, self._origins = _Schedule(), 0, 0
        self._updates: weakref.WeakKeyDictionary[Any, _Schedule] = weakref.WeakKeyDictionary()
        self._cycles: weakref.WeakKeyDictionary[Any, Cycle] = weakref.WeakKeyDictionary()
        self._has_cycles = False  # If not, there are none. This is quicker to ask.
        self._with_several_passes: weakref.WeakSet[Any] = weakref.WeakSet()  # Of the optimizers.
        self._modes, self._dead, self._outsiders = Modes(), layers.DeadUnits(), build.Outsiders()
        self._keepsakes: weakref.WeakSet[_Keepsake] = weakref.WeakSet()
        self._newest_node = self._newest_before = -1
        self._afterwards: list[Callable[[], object]] = []
        self._is_listening = False
        self.expects_updates = False  # Whether an optimizer or an engine is watched.
        self._by_hand: ByHand | None = None

    def follow(
        self, modules: Iterable[tuple[str, Any]], parameters: dict[tuple[str, str], Any], *, is_gathered: bool
    ) -> None:
        """`is_gathered` if passes run on copies of the parameters, as under FSDP, which a graph cannot name."""
        self._presumed = {unit for unit, _ in parameters} if is_gathered else set()
        self._modules = {path or ROOT_UNIT: module for path, module in modules}
        self._units = {id(each): unit for (unit, _), each in parameters.items()}
        for unit, module in reversed(self._modules.items()):  # Also those that `include` leaves out.
            self._units |= dict.fromkeys(map(id, module.parameters(recurse=False)), unit)
        if not self._is_listening:
            backward.listen(self._before_pass)
            self._is_listening = True

    def _attempt(self, function: Callable[..., object], *arguments: Any) -> None:
        """A graph may hold anything. What cannot be read is out of sight, and no fault of the run."""
        try:
            function(*arguments)
        except Exception as error:
            message = f"a look into the backward pass failed ({first_line(error)})"
            self._recording.guard.report(Gap("probes", Reason.UNSEEN, message, PROBES))

    def on_update(self, optimizer: Any) -> None:
        """Its gradients are final."""
        self._call(self._count_update, optimizer)

    def _count_update(self, optimizer: Any) -> None:
        schedule = self._updates.get(optimizer) or self._updates.setdefault(optimizer, _Schedule())
        if self._has_cycles or schedule.is_due:
            self._next_cycle(optimizer, schedule)
            self._has_cycles = bool(self._cycles)
        else:
            schedule.count += 1

    def _next_cycle(self, optimizer: Any, schedule: _Schedule) -> None:
        if cycle := self._cycles.pop(optimizer, None):
            norms, facts = cycle.end()
            step = self._recording.step
            self._recording.transfer.with_numbers(norms, lambda here: self._record(facts(here), step))
            if cycle.passes > 1:
                self._with_several_passes.add(optimizer)
        for other in self._cycles.values() if self._cycles else ():
            other.on_other_update()
        if is_due := schedule.is_due and len(self._cycles) < _MOST_CYCLES:
            has_several = optimizer in self._with_several_passes
            self._cycles[optimizer] = Cycle(optimizer, self._units, has_several_passes=has_several)
        schedule.advance(was_done=is_due)

    def close_step(self) -> None:
        self._steps.advance(was_done=self._passes > 0)
        self._passes, self._newest_before = 0, self._newest_node

    def steps_until_due(self, optimizer: Any) -> int:
        """So many, with one update each, may be reported late, through `catch_up`."""
        updates = self._updates.get(optimizer)
        if updates is None or self._has_cycles or self._by_hand:
            return 0
        return min(self._steps.due - self._steps.count, updates.due - updates.count)

    def catch_up(self, optimizer: Any, *, steps: int, updates: int) -> None:
        self._steps.count += steps
        if updates:
            self._updates[optimizer].count += updates

    def detach(self) -> None:
        backward.stop_listening(self._before_pass)
        self._modules, self._modes, self._by_hand = {}, Modes(), None
        self._cycles.clear()

    def _before_pass(self, loss: Any) -> Callable[[], None] | None:
        began, steps = perf_counter(), self._steps
        try:  # Most passes need no more than this.
            if (
                steps.count < steps.due
                and self._may_read_cpu
                and not (self._has_cycles or self._by_hand)
                and loss.is_cpu
                and self._modes.are_all_training()
                and loss.ndim == 0
                and math.isfinite(loss.item())
            ):
                self._cost.seconds += perf_counter() - began
                return None
        except Exception:  # It is met again below, and put on record.
            pass
        self._call(self._begin_pass, loss)
        if not self._afterwards:
            return None
        afterwards, self._afterwards = self._afterwards, []
        return partial(self._end_pass, afterwards)

    def _end_pass(self, afterwards: list[Callable[[], object]]) -> None:
        with torch.no_grad():
            for then in afterwards:
                self._call(then)

    def _begin_pass(self, loss: Any) -> None:
        if not self._recording.active:
            return
        if not (is_cpu := loss.is_cpu) and (
            not is_plain(loss) or (loss.is_cuda and torch.cuda.is_current_stream_capturing())
        ):
            return
        if self._has_cycles:
            outline = cache(partial(self._outline, loss))
            for cycle in list(self._cycles.values()):
                cycle.before_pass(outline)
                self._afterwards.append(cycle.after_pass)
        if loss.is_leaf or self._recording.phases.current() is not None:
            return
        if by_hand := self._by_hand:
            self._by_hand = None
            with torch.no_grad():
                self._record(by_hand.facts(partial(self._outline, loss)))
        if extra := self._modes.each_pass(self._recording.step):
            self._record([extra])
        is_due = self._steps.is_due and self._passes < _PASSES_IN_A_STEP and self._recording.may_look
        # To ask that of a loss on a device would mean to wait for it.
        has_failed = (
            self._origins < _MOST_ORIGINS
            and is_cpu
            and loss.ndim == 0
            and self._may_read_cpu
            and not math.isfinite(loss.item())
        )
        if has_failed:
            self._recording.on_bad_loss()
        if is_due or has_failed:
            self._passes += is_due
            self._origins += has_failed
            with self._cost.of_a_look():
                self._look(loss, is_due, has_failed)

    def _outline(self, loss: Any) -> Outline:
        if loss.grad_fn is None:
            return Outline(0, frozenset({id(loss)}))
        graph = Graph(loss, self._units)
        graph.release()
        return graph.outline()

    def _look(self, loss: Any, is_due: bool, has_failed: bool) -> None:
        graph = Graph(loss, self._units)
        graph.trained_units |= self._presumed
        try:
            with torch.no_grad():
                if graph.trained_units and has_failed:
                    self._record([origins.origin(graph)])
                if graph.trained_units and is_due:
                    self._record(self._facts(graph))
                    if not self.expects_updates and not self._presumed:
                        self._by_hand = ByHand(graph, self._units)
        finally:
            graph.release()

    def _facts(self, graph: Graph) -> list[Fact]:
        """A part that fails costs only its own facts."""
        modules, answers = self._modules, objective.answers_in(graph)
        parts = [
            self._memory(graph),
            *(each.facts(graph) for each in _READERS),
            () if self._presumed else self._outsiders.facts(graph, modules, self._known_parameters()),
            layers.variety(graph),
            layers.inputs(graph),
            layers.saturation(graph),
            self._dead.facts(graph),
            layers.batch_norms(graph, modules),
            sequences.swapped_axes(graph, modules, answers),
            sequences.trailing_padding(graph, modules, answers),
            origins.unguarded(graph),
            self._modes.facts(graph, modules, set(self._units.values()), self._recording.step),
        ]
        found: list[Fact] = []
        for part in parts:
            self._call(found.extend, part)
        self._call(self._count_tokens_later, graph, answers[0] if answers else 0)
        return found

    def _count_tokens_later(self, graph: Graph, samples: int) -> None:
        tokens = experts.prepare(graph, self._modules, samples)
        self._afterwards.append(lambda: self._record(tokens()))

    def _known_parameters(self) -> set[int]:
        groups = (group for optimizer in self._updates for group in optimizer.param_groups)
        return self._units.keys() | {id(each) for group in groups for each in group["params"]}

    def _memory(self, graph: Graph) -> Iterator[Fact]:
        yield Fact(Probe.NODES, ROOT_UNIT, len(graph.nodes))
        if hidden := graph.count_hidden() + len(self._presumed):
            yield Fact(Probe.HIDDEN, ROOT_UNIT, hidden)
        if self._passes == 1:
            orders = [node.order for node in graph.nodes if node.parameter is None]
            yield Fact(Probe.OLD_NODES, ROOT_UNIT, sum(each <= self._newest_before for each in orders))
            yield Fact(Probe.KEPT_GRAPHS, ROOT_UNIT, len(self._keepsakes))
            self._newest_node = max(orders, default=-1)
            self._keepsakes.add(keepsake := _Keepsake())
            # The loss that is summed may be the one from before a division or a scaling.
            (graph.layer_before(graph.root) or graph.root).hold(keepsake)

    def _record(self, facts: Iterable[Fact], step: int | None = None) -> None:
        found = list(facts)
        step = self._recording.step if step is None else step
        blanks = [fact._replace(value=None) for fact in found]
        self._recording.transfer.with_numbers([fact.value for fact in found], self._add_rows, step, blanks)

    def _add_rows(self, step: int, facts: list[Fact], values: list[Any]) -> None:
        for fact, value in zip(facts, values, strict=True):
            key = fact.key and fact.key.value
            self._rows.append(
                {"step": step, "name": fact.name.value, "unit": fact.unit, "key": key, "value": float(value)}
            )
