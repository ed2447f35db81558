"""Bringing tensors from their devices, in one copy for each device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch


def as_it_is_now(tensor: Any) -> Any:
    """A flat int64 or float64 copy on the same device, for `fetch`."""
    wide = torch.float64 if tensor.is_floating_point() else torch.int64
    return tensor.detach().to(wide, copy=True).reshape(-1)


def fetch(tensors: Sequence[Any]) -> list[np.ndarray]:
    fetched = {}
    for device in dict.fromkeys(tensor.device for tensor in tensors):
        there = [tensor for tensor in tensors if tensor.device == device]
        words = torch.cat([tensor.view(torch.int64) for tensor in there]).cpu().numpy()
        for tensor, part in zip(there, np.split(words, np.cumsum(list(map(len, there)))), strict=False):
            fetched[id(tensor)] = part.view(np.float64) if tensor.is_floating_point() else part
    return [fetched[id(tensor)] for tensor in tensors]
