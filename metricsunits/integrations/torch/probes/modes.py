"""Whether dropout and batch norm are in training mode when they should be, and only then."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from metricsunits.integrations.torch.probes import dropouts
from metricsunits.integrations.torch.probes.graph import Fact, Graph, is_plain, spread
from metricsunits.integrations.torch.probes.layers import is_batch_norm
from metricsunits.store.probes import Operation, Probe

_MOST_FOLLOWED = 4
_MOST_EXTRAS = 16
_nn = torch.nn
_DROPOUTS = (_nn.Dropout, _nn.Dropout1d, _nn.Dropout2d, _nn.Dropout3d, _nn.AlphaDropout)


def _sensitivity(module: Any) -> Operation | None:
    if is_batch_norm(module):
        return Operation.NORM if module.track_running_stats else None
    return Operation.DROPOUT if _rate(module) > 0 else None


def _rate(module: Any) -> float:
    own = vars(module)
    rate = own.get("p") if isinstance(module, _DROPOUTS) else own.get("dropout", own.get("attention_dropout"))
    return rate if isinstance(rate, float) else 0.0


@dataclass
class _Followed:
    module: Any
    eval_since: int | None = None


class Modes:
    def __init__(self) -> None:
        self._followed: dict[str, _Followed] = {}
        self._counter: _Counter | None = None

    def are_all_training(self) -> bool:
        """And were so in the last pass, with no batches to count. Then `each_pass` has nothing to do."""
        for each in self._followed.values():
            if each.eval_since is not None or not each.module.training:
                return False
        return self._counter is None

    def each_pass(self, step: int) -> Fact | None:
        for each in self._followed.values():
            if each.module.training:
                each.eval_since = None
            elif each.eval_since is None:
                each.eval_since = step
        return self._counter.each_pass() if self._counter else None

    def facts(self, graph: Graph, modules: Mapping[str, Any], holders: set[str], step: int) -> Iterator[Fact]:
        """`holders` are the modules that have parameters."""
        trained = graph.trained_units
        beside = list(_beside_trained(modules, holders, trained))
        rates = [(_rate(modules[unit]), unit) for unit, _, _ in beside if modules[unit].training]
        if rates and (highest := max(rates))[0] > 0:
            yield Fact(Probe.DROPOUT_RATE, highest[1], highest[0])
        else:
            yield from dropouts.rates(graph)
        if not beside:  # Dropout may still be called as a function.
            beside = [(unit, Operation.OTHER, modules[unit]) for unit in sorted(trained & modules.keys())[:1]]
        for unit, operation, neighbour in spread(beside, _MOST_FOLLOWED):
            module = modules[unit]
            if unit not in self._followed or self._followed[unit].module is not module:
                self._followed[unit] = _Followed(module, None if module.training else step)
            since = self._followed[unit].eval_since
            # Whoever freezes batch norm or dropout alone leaves the layers around them in training mode.
            is_off = since is not None and not neighbour.training
            yield Fact(Probe.EVAL_STEPS, unit, step - (since or step) + 1 if is_off else 0, operation)
            count: Any = getattr(module, "num_batches_tracked", None)
            if is_off:
                in_training = (modules[each].training for each in trained & modules.keys())
                yield Fact(Probe.ALL_IN_EVAL, unit, not any(in_training))
            if is_off and operation is Operation.DROPOUT:
                yield Fact(Probe.UNUSED_RATE, unit, _rate(module))
            if is_plain(count) and is_off:
                yield Fact(Probe.NORM_BATCHES, unit, count)
            elif is_plain(count) and self._counter is None and not count.is_inference():
                self._counter = _Counter(unit, count)


def _beside_trained(
    modules: Mapping[str, Any], holders: set[str], trained: set[str]
) -> Iterator[tuple[str, Operation, Any]]:
    """The modules that depend on the mode, each with a trained one that was defined just before or after it."""
    waiting: list[tuple[str, Operation]] = []
    before = None
    for unit, module in modules.items():
        if operation := _sensitivity(module):
            if unit in holders and unit not in trained:
                continue
            if before is None:
                waiting.append((unit, operation))
            else:
                yield unit, operation, before
        elif unit in holders:
            before = module if unit in trained else None
            yield from ((*each, module) for each in waiting if before is not None)
            waiting = []


class _Counter:
    """A batch norm's count of batches. Its version shows on the host that it was written, whatever its device."""

    def __init__(self, unit: str, count: Any) -> None:
        self._unit, self._count, self._version = unit, count, count._version
        self._usual: int | None = None
        self._offset = count - count._version
        self._left = _MOST_EXTRAS

    def each_pass(self) -> Fact | None:
        version, usual = self._count._version, self._usual
        writes, self._version = version - self._version, version
        if usual is None or writes <= usual or not self._left:
            self._usual = writes or usual
            return None
        # A write that is no forward pass, such as loading a state, moves the version and not the count.
        self._left, before, self._offset = self._left - 1, self._offset, self._count - version
        return Fact(Probe.EXTRA_BATCHES, self._unit, self._offset - before + writes - usual)
