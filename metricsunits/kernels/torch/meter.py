"""The kernel's statistics from batched torch operations, for tensors that are not on the CPU.

Tensors of one device and dtype are packed into rows of `BLOCK` elements, so the number of operations depends on
the model's size and not on its number of tensors. Nothing here waits for the device.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch

from metricsunits.kernels.checksum import BLOCK
from metricsunits.kernels.forms import form_of_tensor
from metricsunits.kernels.native.records import NO_COPY
from metricsunits.kernels.torch import sums as device_sums
from metricsunits.kernels.torch.sums import Rows
from metricsunits.recording.arrays import Name

# Elements measured at once, which bounds the float64 temporaries. A multiple of BLOCK.
PIECE = 1 << 23


class _Part(NamedTuple):
    """A stretch of one tensor. It is cut the same way in any company, so its copy can be found again."""

    name: Name
    form: tuple[Any, ...]  # Device, dtype and shape.
    start: int
    size: int


class _Piece:
    """Parts that are measured together, and their copy."""

    def __init__(self, parts: list[_Part]) -> None:
        self.parts = parts
        device, dtype, _ = parts[0].form
        self.rows = Rows.of([(part.start, part.size) for part in parts], device)
        self._zeros = torch.zeros(BLOCK, dtype=dtype, device=device)
        self.copy: Any = None

    def exact(self) -> AbstractContextManager[Any]:
        """Turns off the caller's autocast, under which `cat` refuses some dtypes."""
        kind = self._zeros.device.type
        return torch.autocast(kind, enabled=False) if torch.amp.is_autocast_available(kind) else nullcontext()

    def pack(self, stretch: Callable[[_Part], Any]) -> Any:
        filled = [each for part in self.parts for each in (stretch(part), self._zeros[: -part.size % BLOCK])]
        return torch.cat(filled).view(-1, BLOCK)

    def copies(self) -> dict[_Part, Any]:
        flat, found, offset = self.copy.view(-1), {}, 0
        for part in self.parts:
            found[part] = flat[offset : offset + part.size]
            offset += part.size + -part.size % BLOCK
        return found


class DeviceMeter:
    """With `keeps_copies`, the first sight of a name, device, dtype and shape only sets its baseline."""

    def __init__(self, keeps_copies: bool) -> None:
        self._keeps_copies = keeps_copies
        self._forms: dict[Name, tuple[Any, ...]] = {}
        self._pieces: list[_Piece] = []

    def measure(
        self, tensors: Mapping[Name, Any], *, record: bool = True
    ) -> tuple[list[Any], Callable[[list[Any]], tuple[list[Name], dict[str, Any]]]]:
        """Results that are still on their devices, and what makes names and statistics of them once fetched."""
        dense = {name: each for name, tensor in tensors.items() if (each := _dense(tensor)) is not None}
        forms = {name: (tensor.device, tensor.dtype, tensor.shape) for name, tensor in dense.items()}
        names = [
            name for name, form in forms.items() if not self._keeps_copies or self._forms.get(name) == form
        ]
        if forms != self._forms:
            self._plan(forms, dense)

        @functools.lru_cache(maxsize=1)  # Flattening copies a tensor that is not in C order.
        def flat(name: Name) -> Any:
            return dense[name].reshape(-1)

        results: list[Any] = []
        for piece in self._pieces:
            with piece.exact():
                packed = piece.pack(lambda part: flat(part.name)[part.start : part.start + part.size])
                if record and names:
                    results += device_sums.of_parts(packed, piece.copy, piece.rows)
                piece.copy = packed if self._keeps_copies else None
        owners = [part.name for piece in self._pieces for part in piece.parts]
        return results, functools.partial(_statistics, names, owners, self._keeps_copies)

    def _plan(self, forms: dict[Name, tuple[Any, ...]], dense: dict[Name, Any]) -> None:
        groups: dict[tuple[Any, ...], list[list[_Part]]] = {}
        room: dict[tuple[Any, ...], int] = {}
        for name, form in forms.items():
            form_of_tensor(dense[name])  # Refuses the dtypes that the kernel refuses.
            total, kind = form[2].numel(), form[:2]
            for start in range(0, total, PIECE):
                size = min(PIECE, total - start)
                if size > room.get(kind, 0):
                    groups.setdefault(kind, []).append([])
                    room[kind] = PIECE
                groups[kind][-1].append(_Part(name, form, start, size))
                room[kind] -= size + -size % BLOCK
        old = {
            part: copy
            for piece in self._pieces
            if self._keeps_copies
            for part, copy in piece.copies().items()
        }
        self._forms, self._pieces = forms, [_Piece(parts) for group in groups.values() for parts in group]

        def baseline(part: _Part) -> Any:
            # Popped, so that old copies are freed as new ones are made.
            return old.pop(part) if part in old else dense[part.name].new_zeros(part.size)

        for piece in self._pieces if old else ():
            with piece.exact():
                piece.copy = piece.pack(baseline)


def _dense(tensor: Any) -> Any:
    """None for a tensor with no elements here, such as one whose storage sharded training has freed."""
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    return tensor if tensor.numel() and tensor.untyped_storage().nbytes() else None


def _statistics(
    names: list[Name], owners: list[Name], with_copies: bool, fetched: list[Any]
) -> tuple[list[Name], dict[str, Any]]:
    number = {name: at for at, name in enumerate(names)}
    # Parts of first sights go to one more row, which is dropped.
    owner = np.array([number.get(name, len(names)) for name in owners])
    whole = device_sums.merged(fetched, owner, len(names) + 1)
    if not with_copies:
        whole["unchanged"][:] = NO_COPY
    return names, {column: values[:-1] for column, values in whole.items()}
