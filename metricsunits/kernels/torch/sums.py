"""The arithmetic of `DeviceMeter`: sums per part on the device, merged into statistics on the host."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
import torch

from metricsunits.kernels import checksum
from metricsunits.kernels.checksum import BLOCK

_FLOATS = ("abs", "l2", "delta", "delta_l2", "mean", "std", "min", "max")
_COUNTS = ("size", "finite", "zeros", "nans", "unchanged", "checksum")


def _sent(values: np.ndarray[Any, Any], device: Any) -> Any:
    return torch.from_numpy(values.astype(np.int64)).to(device, non_blocking=True)


class Rows(NamedTuple):
    """For each row of a piece: its part, how many of its elements are not padding, and its checksum's salt."""

    parts: int
    part: Any
    size: Any
    salt: Any

    @classmethod
    def of(cls, stretches: list[tuple[int, int]], device: Any) -> Rows:
        """`stretches` holds each part's start in its tensor, and its size."""
        starts, sizes = np.array(stretches).T
        counts = -(-sizes // BLOCK)
        part = np.repeat(np.arange(len(counts)), counts)
        within = np.arange(len(part)) - (counts.cumsum() - counts)[part]
        size = np.minimum(sizes[part] - within * BLOCK, BLOCK)
        salt = (starts[part] // BLOCK + within + 1).astype(np.uint64) * checksum.GOLDEN
        return cls(len(counts), *_sent(np.stack([part, size, salt.view(np.int64)]), device))

    def total(self, values: Any) -> Any:
        return values.new_zeros(self.parts, *values.shape[1:]).index_add_(0, self.part, values)

    def extreme(self, values: Any, which: str) -> Any:
        return values.new_zeros(self.parts).scatter_reduce_(0, self.part, values, which, include_self=False)


@functools.cache
def _constants(device: Any) -> tuple[Any, Any]:
    return _sent(checksum.WEIGHTS, device), _sent(np.arange(BLOCK), device)


def _checksums(packed: Any, salt: Any) -> Any:
    """The terms of `kernels.checksum`, in int64, which wraps around as uint64 does."""
    words = packed.view(torch.uint8).view(torch.int32).long()
    weights = _constants(packed.device)[0][: words.shape[1]]
    mixed = words.bitwise_and_(0xFFFFFFFF).mul_(weights).sum(1) + salt
    multipliers = np.array([*checksum.MULTIPLIERS, 1], np.uint64).view(np.int64).tolist()
    for shift, multiplier in zip(map(int, checksum.SHIFTS), multipliers, strict=True):
        mixed = (mixed ^ ((mixed >> shift) & ((1 << (64 - shift)) - 1))) * multiplier
    return mixed


def _change(packed: Any, copy: Any, wide: Any) -> Any:
    if packed.dtype not in (torch.int64, torch.uint64):
        return wide - copy.double()
    # By halves, since float64 would lose a small change in a large integer.
    new, old = packed.view(torch.int64), copy.view(torch.int64)
    mask = -1 if packed.dtype == torch.int64 else 0xFFFFFFFF
    high = ((new >> 32) & mask) - ((old >> 32) & mask)
    return high.double() * 2.0**32 + ((new & 0xFFFFFFFF) - (old & 0xFFFFFFFF))


def _norms(values: Any, rows: Rows, may_overflow: bool) -> list[Any]:
    magnitudes = values.abs()
    unit = _unit(magnitudes, rows, may_overflow)
    squares = (magnitudes / unit[rows.part, None] if may_overflow else magnitudes).square().sum(1)
    return [rows.total(magnitudes.sum(1)), rows.total(squares).sqrt() * unit]


def _unit(magnitudes: Any, rows: Rows, may_overflow: bool) -> Any:
    """What to divide each part by, so that its squares stay in range. Only those of float64 can leave it."""
    if not may_overflow:
        return 1.0
    peak = rows.extreme(magnitudes.nan_to_num(0, 0).amax(1), "amax")
    return peak.where(peak > 0, 1.0)


def of_parts(packed: Any, copy: Any, rows: Rows) -> list[Any]:
    """A row of `_FLOATS` and one of `_COUNTS` for each part of `packed`, whose padding is zeros."""
    wide, huge = packed.double(), packed.dtype == torch.float64
    padding = BLOCK - rows.size
    finite = wide.isfinite() & (_constants(packed.device)[1] < rows.size[:, None])
    same = padding if copy is None else (packed == copy).sum(1)
    per_row = [rows.size, finite.sum(1), (wide == 0).sum(1) - padding, wide.isnan().sum(1), same - padding]
    counts = rows.total(torch.stack([*per_row, _checksums(packed, rows.salt)], 1))
    norms = _norms(wide, rows, huge)
    norms += norms if copy is None else _norms(_change(packed, copy, wide).double(), rows, huge)
    least = rows.extreme(wide.where(finite, torch.inf).amin(1), "amin")
    most = rows.extreme(wide.where(finite, -torch.inf).amax(1), "amax")
    unit = _unit(wide.abs(), rows, True) if huge else torch.ones_like(least)
    count = counts[:, 1].clamp(min=1)
    # Counted from the least, a constant tensor has no deviation at all, and no rounding in its mean.
    origin = least.nan_to_num(0, 0) / unit
    above = ((wide / unit[rows.part, None] if huge else wide) - origin[rows.part, None]).where(finite, 0.0)
    offset = rows.total(above.sum(1)) / count
    spread = rows.total(above.sub_(offset[rows.part, None]).where(finite, 0.0).square_().sum(1))
    moments = [(origin + offset) * unit, (spread / count).sqrt() * unit]
    return [torch.stack([*norms, *moments, least, most], 1), counts]


@np.errstate(all="ignore")
def merged(fetched: list[Any], owner: np.ndarray[Any, Any], count: int) -> dict[str, Any]:
    """The statistics of `count` tensors, from the results of `of_parts` and the tensor that each part is of."""
    part = dict(zip(_FLOATS, np.concatenate(fetched[::2]).reshape(-1, len(_FLOATS)).T, strict=True))
    part |= zip(_COUNTS, np.concatenate(fetched[1::2]).reshape(-1, len(_COUNTS)).T, strict=True)

    def fold(values: Any, operation: Any = np.add, initial: float = 0) -> Any:
        result = np.full(count, initial, values.dtype)
        operation.at(result, owner, values)
        return result

    whole = {name: fold(part[name]) for name in ("abs", "delta", *_COUNTS)}
    for l2, l1 in (("l2", "abs"), ("delta_l2", "delta")):  # hypot lets an infinity hide a NaN.
        whole[l2] = np.where(np.isnan(whole[l1]), np.nan, fold(part[l2], np.hypot))
    finite = whole.pop("finite")
    whole["infs"] = whole["size"] - finite - whole["nans"]
    whole["checksum"] += whole["size"]
    whole["min"], whole["max"] = fold(part["min"], np.minimum, np.inf), fold(part["max"], np.maximum, -np.inf)
    share = part["finite"] / finite[owner]
    whole["mean"] = np.clip(fold(part["mean"] * share), whole["min"], whole["max"])
    apart = np.hypot(part["std"], part["mean"] - whole["mean"][owner])
    whole["std"] = fold(np.where(share > 0, apart * np.sqrt(share), 0), np.hypot)
    for name in ("mean", "std", "min", "max"):
        whole[name][finite == 0] = np.nan
    return whole
