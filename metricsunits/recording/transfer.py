"""Bringing all of a step's results from an accelerator in one copy."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from metricsunits.collectors.base import plain_value
from metricsunits.integrations.torch.placement import local_part
from metricsunits.loop.tree import is_torch
from metricsunits.recording.guard import Guard

# What the fused kernel takes. Apple's GPUs have no float64 to sum in, and share their memory with the CPU.
HOST_DEVICES = frozenset({"cpu", "meta", "mps"})

_NUMBERS = frozenset({float, int, bool, type(None)})


def is_remote(value: Any) -> bool:
    return is_torch(value, "Tensor") and value.device.type not in HOST_DEVICES


class Transfer:
    """Calls, in the order of their coming, those who wait for values that are still on a device."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard
        self.waiting: list[tuple[list[Any], Callable[[list[Any]], None]]] = []

    def when_here(self, values: Sequence[Any], use: Callable[[list[Any]], None]) -> None:
        """Call `use(values)` in `run`, with each remote tensor as it is now, in a flat int64 or float64 array."""
        self.waiting.append(([_widened(each) if is_remote(each) else each for each in values], use))

    def with_numbers(self, values: list[Any], use: Callable[..., None], *arguments: Any) -> None:
        """Call `use(*arguments, numbers)`, with each tensor of one element as a number: now, or else in `run`."""
        if not _NUMBERS.issuperset(map(type, values)):
            tensor, remote = getattr(sys.modules.get("torch"), "Tensor", ()), False
            for at, value in enumerate(values):
                if isinstance(value, tensor) and value.numel() == 1:
                    value = value if type(value) is tensor else local_part(value)
                    here = value.device.type in HOST_DEVICES
                    values[at], remote = value.item() if here else value, remote or not here
            if remote:
                self.when_here(values, lambda here: use(*arguments, list(map(plain_value, here))))
                return
        use(*arguments, values)

    def run(self) -> None:
        waiting, self.waiting = self.waiting, []
        by_device: dict[Any, list[tuple[list[Any], int]]] = {}
        for values, _ in waiting:
            for at, value in enumerate(values):
                if is_remote(value):
                    by_device.setdefault(value.device, []).append((values, at))
        for places in by_device.values():
            torch = sys.modules["torch"]
            tensors = [values[at] for values, at in places]
            words = _fetch(torch.cat([tensor.view(torch.int64) for tensor in tensors]))
            parts = np.split(words, np.cumsum([len(tensor) for tensor in tensors[:-1]], dtype=np.int64))
            for (values, at), tensor, part in zip(places, tensors, parts, strict=True):
                values[at] = part.view(np.float64) if tensor.is_floating_point() else part
        for values, use in waiting:
            self._guard.call("results from a device", use, values)


def _widened(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    wide = torch.float64 if tensor.is_floating_point() else torch.int64
    return tensor.detach().to(wide, copy=True).reshape(-1)


def _fetch(words: Any) -> np.ndarray[Any, Any]:
    return np.asarray(words.cpu().numpy())
