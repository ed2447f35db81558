"""The table `groups`: the settings of the optimizers' parameter groups, when they change."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from numbers import Real
from operator import is_
from typing import Any

import torch

from metricsunits.integrations.torch.sharding.deepspeed import Engine
from metricsunits.recording.recording import Recording
from metricsunits.store.rows import Layout
from metricsunits.store.schemas import GROUPS

# These list a group's parameters, and are no settings.
_MEMBERS = ("params", "param_names")
_MUTABLE = torch.Tensor, list


@dataclass
class _Known:
    name: str
    # By group: its values as they were last seen, unless one of them can change in place.
    objects: dict[int, list[Any]] = field(default_factory=dict)
    numbers: dict[tuple[int, str], float] = field(default_factory=dict)

    def holds(self, number: int, group: dict[str, Any]) -> bool:
        before = self.objects.get(number, ())
        return len(before) == len(group) and all(map(is_, before, group.values()))


class Groups:
    def __init__(self, recording: Recording, due: Callable[[], int | None]) -> None:
        self._recording, self._due = recording, due
        self._rows = recording.outbox("facts").queue(Layout(GROUPS))
        self._known: weakref.WeakKeyDictionary[Any, _Known] = weakref.WeakKeyDictionary()
        self._classes: Counter[str] = Counter()

    def read(self, optimizer: Any) -> None:
        """Before an update. The first is read on any step, since only then does its state show what was loaded."""
        known = self._known.get(optimizer)
        if known is None or not all(map(known.holds, count(), optimizer.param_groups)):
            self._read(optimizer, known)

    def _read(self, optimizer: Any, known: _Known | None) -> None:
        step, is_first = self._due(), known is None
        if known is None:
            known = self._known[optimizer] = _Known(self._name_for(optimizer))
            step = self._recording.step if self._recording.active else None
        if step is None:
            return
        for number, group in enumerate(optimizer.param_groups):
            if known.holds(number, group):
                continue
            settings = dict(_settings_of(group)) | (_state_of(optimizer, group) if is_first else {})
            known.objects[number] = [] if can_change_in_place(group) else list(group.values())
            self._recording.transfer.with_numbers(
                list(settings.values()), self._add_rows, step, known, number, list(settings)
            )

    def _name_for(self, optimizer: Any) -> str:
        name = type(optimizer.inner if isinstance(optimizer, Engine) else optimizer).__name__
        self._classes[name] += 1
        return name if self._classes[name] == 1 else f"{name}#{self._classes[name]}"

    def _add_rows(self, step: int, known: _Known, group: int, names: list[str], values: list[Any]) -> None:
        for name, value in zip(names, map(float, values), strict=True):
            if known.numbers.get((group, name)) != value:
                known.numbers[group, name] = value
                self._rows.append(
                    {"step": step, "optimizer": known.name, "group": group, "name": name, "value": value}
                )


def can_change_in_place(group: dict[str, Any]) -> bool:
    """Whether one of its settings can."""
    return any(isinstance(each, _MUTABLE) for key, each in group.items() if key not in _MEMBERS)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) or (isinstance(value, torch.Tensor) and value.numel() == 1)


def _settings_of(group: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in group.items():
        if _is_number(value):
            yield str(key), value
        elif key not in _MEMBERS and isinstance(value, tuple | list):
            yield from ((f"{key}.{at}", each) for at, each in enumerate(value) if _is_number(each))


def _state_of(optimizer: Any, group: dict[str, Any]) -> dict[str, Any]:
    states = list(filter(None, map(optimizer.state.get, group["params"])))
    counts = (state.get("step") for state in states if isinstance(state, dict))
    return {"state.tensors": len(states), "state.step": next(filter(_is_number, counts), 0)}
