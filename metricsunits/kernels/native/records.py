"""The records that Python and the machine code share. Every field takes eight bytes."""

import numpy as np

from metricsunits.kernels.checksum import BLOCK

ITEMSIZES = {
    "bool": 1,
    "int8": 1,
    "uint8": 1,
    "int16": 2,
    "uint16": 2,
    "int32": 4,
    "uint32": 4,
    "int64": 8,
    "uint64": 8,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
}

# Elements in one task. It does not depend on the number of threads, so neither do the results.
TASK = 32 * BLOCK

# A copy starts on a cache line and is filled up with zeros to the next, so it is read in whole vectors.
LINE = 64

# `unchanged` holds this where there was no copy to compare with.
NO_COPY = -1


def _record(floats: str = "", integers: str = "") -> np.dtype[np.void]:
    fields = [(name, "f8") for name in floats.split()] + [(name, "i8") for name in integers.split()]
    return np.dtype(fields, align=True)


# What is reported of one array. A size of 0 says that there is nothing to report.
STATISTICS = _record("delta delta_l2 abs l2 mean std min max", "size zeros nans infs unchanged checksum")

# Running totals of a part of an array. The finite elements have the mean (centre + offset) / scale and
# the sum of squared deviations spread / scale**2; the squared changes add up to
# delta_squares / delta_scale**2. Scales are powers of two that keep float64 squares in range.
TOTALS = _record(
    "delta delta_squares delta_scale abs centre offset spread scale min max",
    "finite zeros nans infs unchanged checksum",
)

# One array to measure.
#   data, copy, kernel    addresses; copy is 0 without one
#   size                  elements; 0 passes the array over
#   silent                1 if this pass only sets the baseline
#   walk, walk_axes       (extent, stride) pairs, innermost first; no axes if it can be read in place
#   swapped               1 for the foreign byte order
#   end_task              how many tasks this array and all before it make
#   type, descr, ndim,    what an ndarray must have for the rest to hold still;
#   geometry              geometry points to its shape, followed by its strides
SOURCE = _record(
    integers="data copy kernel size itemsize silent walk walk_axes swapped end_task type descr ndim geometry"
)

# One step's work: `count` SOURCE records, a TOTALS record for each task, a STATISTICS record for each source.
JOB = _record(integers="taken done tasks count sources totals statistics")

# The lowest bit of a job's address marks the thread that is to report. OpenMP passes only one argument.
LEADS = 1
