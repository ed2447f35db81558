"""Copying elements into C order and this machine's byte order, for arrays that cannot be read in place."""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from metricsunits.kernels.native.records import LINE
from metricsunits.kernels.native.source.lanes import I64, Lanes
from metricsunits.kernels.native.source.loops import at
from metricsunits.kernels.native.source.memory import jitable, prefetch, primitive, stack_buffer, words_at
from metricsunits.kernels.native.target import host

MOST_AXES = 64  # NumPy's limit; a walk of more would have more than 2**64 elements.
TILE = 8  # A square of this many elements a side is transposed in registers.
# The rows of channels-last 3 x 3 filters fit no tile. With AVX-512, sixteen of them are interleaved at once.
FILTER, FILTERS_AT_ONCE = 9, 16
INTERLEAVES = host().has_avx512

reserve_position = stack_buffer(8 * MOST_AXES)


@jitable
def gather(source: Any, start: int, count: int, target: int) -> int:
    """Copy `count` elements, from index `start` on, to `target`. Returns the address of the next element's row.

    Where that takes long, the same part of the array's copy is prefetched, so that main memory does not lie idle.
    """
    walk, position = words_at(source.walk), words_at(reserve_position())
    axes, itemsize, address = source.walk_axes, source.itemsize, source.data
    to_copy = source.copy and source.copy + start * itemsize - target
    axis = 0
    while axis < axes:
        position[axis] = start % walk[2 * axis]
        start //= walk[2 * axis]
        address += position[axis] * walk[2 * axis + 1]
        axis += 1
    while count > 0:
        run, rows = walk[0] - position[0], 1
        run = count if count < run else run
        if run == walk[0]:  # Many rows at once, since those of channels-last weights are short.
            rows = walk[2] - position[1]
            rows = count // run if count < rows * run else rows
        _copy_rows(source, address, target, target + to_copy, run, rows)
        target += rows * run * itemsize
        count -= rows * run
        address += run * walk[1] + (rows - 1) * walk[3]
        position[0] += run
        position[1] += rows - 1
        axis = 0
        while axis + 1 < axes and position[axis] == walk[2 * axis]:  # Carry, as an odometer does.
            address += walk[2 * axis + 3] - position[axis] * walk[2 * axis + 1]
            position[axis] = 0
            axis += 1
            position[axis] += 1
    return address - position[0] * walk[1]  # type: ignore[no-any-return]


@jitable
def _copy_rows(source: Any, address: int, target: int, soon: int, run: int, rows: int) -> None:
    """Copy `rows` rows of `run` elements. Where neighbouring rows lie side by side in memory, tiles are transposed."""
    walk, itemsize = words_at(source.walk), source.itemsize
    stride, row_stride, pitch = walk[1], walk[3], run * itemsize
    by_columns = row_stride == itemsize and not source.swapped
    if INTERLEAVES and by_columns and run == FILTER and rows >= FILTERS_AT_ONCE and 2 <= itemsize <= 4:
        _interleave(address, target, soon, itemsize, stride, rows)
        return
    if by_columns and rows >= TILE and run >= TILE:
        tiled = run - run % TILE
        _transpose(address, target, soon, itemsize, tiled, stride, rows, pitch)
        address, target, run = address + tiled * stride, target + tiled * itemsize, run - tiled
    outer, inner = (rows, row_stride, pitch), (run, stride, itemsize)
    if run < TILE and run < rows:  # A short inner loop would be slow.
        outer, inner = inner, outer
    _copy_elements(address, target, itemsize, source.swapped, *outer, *inner)


@primitive(types.void, *[types.int64] * 10)
def _copy_elements(builder: Any, source: Any, target: Any, itemsize: Any, swapped: Any, *axes: Any) -> None:
    """Each of two axes has an extent, and its strides in the source and in the target. Nothing need be aligned."""
    for width, swaps in [(1, False), *product((2, 4, 8), (False, True))]:
        element = ir.IntType(8 * width).as_pointer()
        fits = builder.icmp_signed("==", itemsize, I64(width))
        with (
            builder.if_then(builder.and_(fits, builder.icmp_signed("==", swapped, I64(int(swaps))))),
            cgutils.loop_nest(builder, axes[::3], I64) as indices,
        ):
            here = builder.inttoptr(_moved(builder, source, indices, axes[1::3]), element)
            there = builder.inttoptr(_moved(builder, target, indices, axes[2::3]), element)
            value = builder.load(here, align=1)
            builder.store(builder.bswap(value) if swaps else value, there, align=1)


@primitive(types.void, *[types.int64] * 8)
def _transpose(builder: Any, source: Any, target: Any, soon: Any, itemsize: Any, *axes: Any) -> None:
    """`columns` is a multiple of `TILE`. They are `stride` bytes apart, and the target's rows `pitch` bytes."""
    columns, stride, rows, pitch = axes
    last, ahead = builder.sub(rows, I64(TILE)), _Prefetcher(builder, soon)

    def tile(width: int, row: Any, column: Any) -> None:
        here = _moved(builder, source, (row, column), (I64(width), stride))
        there = _moved(builder, target, (row, column), (pitch, I64(width)))
        starts = (at(builder, here, builder.mul(stride, I64(each))) for each in range(TILE))
        square = [Lanes.load(builder, start, ir.IntType(8 * width), TILE) for start in starts]
        ahead.advance(TILE * TILE * width)
        for each, lanes in enumerate(_transposed(square)):
            lanes.store(at(builder, there, builder.mul(pitch, I64(each))))

    for width in 1, 2, 4, 8:
        with (
            builder.if_then(builder.icmp_signed("==", itemsize, I64(width))),
            cgutils.for_range_slice(builder, I64(0), columns, I64(TILE)) as (column, _),
        ):
            with cgutils.for_range_slice(builder, I64(0), last, I64(TILE)) as (row, _):
                tile(width, row, column)
            tile(width, last, column)  # It may overlap the one before it.


@primitive(types.void, *[types.int64] * 6)
def _interleave(builder: Any, source: Any, target: Any, soon: Any, itemsize: Any, *axes: Any) -> None:
    """Like `_transpose`, for `FILTER` columns."""
    stride, rows = axes
    last, ahead = builder.sub(rows, I64(FILTERS_AT_ONCE)), _Prefetcher(builder, soon)

    def filters(width: int, row: Any) -> None:
        here = _moved(builder, source, [row], [I64(width)])
        there = _moved(builder, target, [row], [I64(FILTER * width)])
        starts = (at(builder, here, builder.mul(stride, I64(each))) for each in range(FILTER))
        columns = [Lanes.load(builder, start, ir.IntType(8 * width), FILTERS_AT_ONCE) for start in starts]
        ahead.advance(FILTER * FILTERS_AT_ONCE * width)
        for each, lanes in enumerate(_interleaved(columns)):
            lanes.store(at(builder, there, I64(each * FILTERS_AT_ONCE * width)))

    for width in 2, 4:
        with builder.if_then(builder.icmp_signed("==", itemsize, I64(width))):
            with cgutils.for_range_slice(builder, I64(0), last, I64(FILTERS_AT_ONCE)) as (row, _):
                filters(width, row)
            filters(width, last)


class _Prefetcher:
    """Goes through memory from `start` on."""

    def __init__(self, builder: Any, start: Any) -> None:
        self._builder, self._slot = builder, cgutils.alloca_once_value(builder, start)

    def advance(self, size: int) -> None:
        builder, address = self._builder, self._builder.load(self._slot)
        for offset in range(0, size, LINE):
            prefetch(builder, builder.add(address, I64(offset)))
        builder.store(builder.add(address, I64(size)), self._slot)


def _moved(builder: Any, address: Any, indices: Any, strides: Any) -> Any:
    for index, stride in zip(indices, strides, strict=True):
        address = builder.add(address, builder.mul(index, stride))
    return address


def _transposed(square: list[Lanes]) -> list[Lanes]:
    """Each round swaps the two blocks off the diagonal, within squares of twice their side."""
    square, side = list(square), TILE // 2
    while side:
        lower = [lane - side + TILE if lane & side else lane for lane in range(TILE)]
        upper = [lane + TILE if lane & side else lane + side for lane in range(TILE)]
        for index in (each for each in range(TILE) if not each & side):
            one, other = square[index], square[index + side]
            square[index], square[index + side] = one.pick(lower, other), one.pick(upper, other)
        side //= 2
    return square


def _interleaved(columns: list[Lanes]) -> list[Lanes]:
    """The rows that an odd number of columns make, one after another.

    One shuffle of each column brings its elements into their final lanes. Then each lane's elements are rotated
    among the vectors, in a round of blends for each bit of the distance.
    """
    run, side = len(columns), columns[0].count
    inverse = pow(run, -1, side)
    placed = [
        each.pick((lane - column) * inverse % side for lane in range(side))
        for column, each in enumerate(columns)
    ]
    for bit in (1 << each for each in range(run.bit_length())):
        chosen = [lane + side if lane % run & bit else lane for lane in range(side)]
        placed = [each.pick(chosen, placed[(column + bit) % run]) for column, each in enumerate(placed)]
    return [placed[vector * side % run] for vector in range(run)]
