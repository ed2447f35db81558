"""Arithmetic on TOTALS records: start one, add to it, and turn it into STATISTICS."""

import math
from typing import Any

from numba import float64

from metricsunits.kernels.native.records import NO_COPY, TOTALS
from metricsunits.kernels.native.source.memory import jitable, primitive, record_at

totals_at = record_at(TOTALS)

# Values between these bounds can be squared and summed in float64 as they are, down to their last bit.
SMALL, LARGE = 2.0**-400, 2.0**400
UP, DOWN = 2.0**600, 2.0**-600


@primitive(float64, float64)
def sqrt(builder: Any, x: Any) -> Any:
    """The instruction, where `math.sqrt` is a call to the C library."""
    return builder.call(builder.module.declare_intrinsic("llvm.sqrt", [x.type]), [x])


@jitable
def scale_for(peak: float) -> float:
    """The power of two that brings magnitudes up to `peak` between the bounds."""
    if peak < SMALL:
        return UP
    return 1.0 if peak <= LARGE else DOWN


@jitable
def clear(totals: Any) -> None:
    totals.delta = totals.delta_squares = totals.abs = totals.centre = totals.offset = totals.spread = 0.0
    totals.finite = totals.zeros = totals.nans = totals.infs = totals.unchanged = totals.checksum = 0
    totals.scale = totals.delta_scale = UP
    totals.min, totals.max = math.inf, -math.inf


@jitable
def add_extremes(totals: Any, low: float, high: float) -> None:
    totals.min = low if low < totals.min else totals.min
    totals.max = high if high > totals.max else totals.max


@jitable
def add_moments(totals: Any, count: int, centre: float, offset: float, spread: float, scale: float) -> None:
    """Chan's update. The mean is kept in two parts, since its rounding could exceed a small deviation."""
    if count == 0:
        return
    if totals.finite == 0:
        totals.centre, totals.scale = centre, scale
    elif scale < totals.scale:  # The side with the larger values sets the scale.
        ratio = scale / totals.scale
        totals.centre *= ratio
        totals.offset *= ratio
        totals.spread = totals.spread * ratio * ratio
        totals.scale = scale
    elif scale > totals.scale:
        ratio = totals.scale / scale
        centre, offset, spread = centre * ratio, offset * ratio, spread * ratio * ratio
    gap = (centre - totals.centre) + (offset - totals.offset)
    share = count / (totals.finite + count)
    totals.offset += gap * share
    totals.spread += spread + gap * gap * share * totals.finite
    totals.finite += count


@jitable
def add_change(totals: Any, delta: float, squares: float, scale: float) -> None:
    if scale != totals.delta_scale:
        common = scale if scale < totals.delta_scale else totals.delta_scale
        ours, theirs = common / totals.delta_scale, common / scale
        totals.delta_squares = totals.delta_squares * ours * ours
        squares = squares * theirs * theirs
        totals.delta_scale = common
    totals.delta += delta
    totals.delta_squares += squares


@jitable
def merge(totals: Any, other: Any) -> None:
    add_moments(totals, other.finite, other.centre, other.offset, other.spread, other.scale)
    add_change(totals, other.delta, other.delta_squares, other.delta_scale)
    add_extremes(totals, other.min, other.max)
    totals.abs += other.abs
    totals.zeros += other.zeros
    totals.nans += other.nans
    totals.infs += other.infs
    totals.unchanged += other.unchanged
    totals.checksum += other.checksum


@jitable
def report(totals: Any, size: int, has_copy: bool, out: Any) -> None:
    out.size, out.zeros, out.nans, out.infs = size, totals.zeros, totals.nans, totals.infs
    out.checksum = totals.checksum + size
    out.unchanged = totals.unchanged if has_copy else NO_COPY
    out.delta = totals.delta
    out.delta_l2 = sqrt(totals.delta_squares) / totals.delta_scale
    out.abs = out.l2 = totals.abs  # As NaN or inf, this is the L2 norm too.
    if totals.finite == 0:
        out.mean = out.std = out.min = out.max = math.nan
        return
    mean = totals.centre + totals.offset
    if totals.finite == size:
        out.l2 = sqrt(totals.spread + size * mean * mean) / totals.scale
    mean /= totals.scale
    out.mean = totals.min if mean < totals.min else totals.max if mean > totals.max else mean
    out.std = sqrt(totals.spread / totals.finite) / totals.scale
    out.min, out.max = totals.min, totals.max
