"""The kernel of one dtype: sweep each block, and measure it again in float64 if the sums cannot be trusted.

A lane adds at most 128 float32 values a block, so a sum is off by at most 131 * 2**-24 = 7.8e-6 of the sum of
magnitudes, unless squares leave the range of the type or the variance is a small difference of large sums.
Both cases show in the sums themselves.
"""

from collections.abc import Callable

import numpy as np

from metricsunits.kernels import checksum
from metricsunits.kernels.checksum import BLOCK, GOLDEN
from metricsunits.kernels.native.records import TASK
from metricsunits.kernels.native.source import passes, tally
from metricsunits.kernels.native.source.elements import Element
from metricsunits.kernels.native.source.lanes import F32
from metricsunits.kernels.native.source.memory import jitable, stack_buffer
from metricsunits.kernels.native.source.totals import totals_at
from metricsunits.kernels.statistics import LARGE, SMALL, TOTALS, UP, merge, scale_for

# The variance may be this much smaller than the mean square: 3 * 7.8e-6 * 8 < 2e-4, so std is within 1e-4.
CANCELLATION = 8.0

mix = jitable(checksum.mix)


def kernel(element: Element, keeps_copy: bool) -> Callable[..., int]:
    """The function that adds `count` contiguous elements, from index `start` of their array, to their task's totals.

    Unless `counts` is 0, it also adds them to the histogram there. The last three arguments say what
    to prefetch during the last block, as for `passes.sweep`.
    """
    itemsize, is_float = element.itemsize, element.is_float
    least, most = (1e-30, 3e38) if element.work == F32 else (BLOCK * SMALL**2, LARGE**2)
    sweep, survey, changes = (
        passes.sweep(element, keeps_copy),
        passes.survey(element),
        passes.changes(element),
    )
    deviations, finite_deviations = passes.deviations(element, True), passes.deviations(element, False)
    count_exponents = tally.counter(element)
    reserve_block, reserve_totals = stack_buffer(BLOCK * itemsize), stack_buffer(TOTALS.itemsize)

    def measure_blocks(
        data: int,
        count: int,
        copy: int,
        start: int,
        totals: int,
        counts: int,
        next_data: int,
        next_copy: int,
        pitch: int,
    ) -> int:
        before, spare = reserve_block(), reserve_totals()
        while count > 0:
            # A task's first block needs no merging, which for a small array is a tenth of the work.
            is_first = start % TASK == 0
            block = totals_at(totals if is_first else spare, 0)
            size = BLOCK if count > BLOCK else count
            data_after = data + BLOCK * itemsize if count > BLOCK else next_data
            copy_after = copy + BLOCK * itemsize if count > BLOCK else next_copy
            sums = sweep(data, size, copy, before, data_after, copy_after, pitch)
            total, magnitude, squares, low, high, delta, delta_squares, zeros, unchanged, weighted = sums
            nans, infs, centre, scale = 0, 0, 0.0, 1.0
            if magnitude == 0:
                scale = UP  # Any scale is right for zeros, and this one gives way to all others.
            elif is_float and not least <= squares <= most:
                magnitude, low, high, nans, infs = survey(data, size)
                scale = scale_for(high if high > -low else -low)
                centre = low * scale if nans + infs < size else 0.0
                total, squares = finite_deviations(data, size, scale, centre)
            elif low == high:
                centre, total, squares = low, 0.0, 0.0
            elif (squares * size - total * total) * CANCELLATION < squares * size:
                centre = low
                total, squares = deviations(data, size, 1.0, centre)
            offset = total / (size - nans - infs) if nans + infs < size else 0.0
            block.centre, block.offset, block.spread = centre, offset, squares - total * offset
            # As NaN or inf, the sum of magnitudes is that of squares too.
            mean = centre + offset
            block.squares = magnitude if nans + infs else block.spread + size * mean * mean
            block.abs, block.scale, block.min, block.max = magnitude, scale, low, high
            block.size, block.zeros, block.nans, block.infs = size, zeros, nans, infs
            if counts and zeros + nans + infs < size:
                count_exponents(data, size, high if high > -low else -low, size - zeros - nans - infs, counts)

            scale = UP if delta == 0 else 1.0
            if keeps_copy and is_float and delta != 0 and not least <= delta_squares <= most:
                scale = scale_for(delta) if itemsize == 8 else 1.0
                delta, delta_squares = changes(data, size, before, scale)
            block.delta, block.delta_squares, block.delta_scale = delta, delta_squares, scale
            block.unchanged = unchanged

            start += BLOCK
            block.checksum = np.int64(mix(weighted + np.uint64(start // BLOCK) * GOLDEN)) + size
            if not is_first:
                merge(totals_at(totals, 0), block)
            data, copy = data_after, copy_after
            count -= BLOCK
        return 0

    return measure_blocks
