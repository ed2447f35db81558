"""The records that Python and the machine code share. Every field takes eight bytes."""

from metricsunits.kernels.checksum import BLOCK
from metricsunits.kernels.statistics import record

# Elements in one task. It does not depend on the number of threads, so neither do the results.
TASK = 32 * BLOCK

# The bytes into which a thread gathers one task of an array that is not in C order.
ROOM = 8 * TASK

# A copy starts on a cache line and is filled up with zeros to the next, so it is read in whole vectors.
LINE = 64

# One array to measure.
#   data, copy, kernel    addresses; copy is 0 without one
#   size                  elements; 0 passes the array over
#   silent                1 if this pass only sets the baseline
#   walk, walk_axes       (extent, stride) pairs, innermost first; no axes if it can be read in place
#   swapped               1 for the foreign byte order
#   end_task              how many tasks this array and all before it make
#   counts, bins, lowest  where its histogram is counted, in how many words, and the exponent of the first
#   type, descr, ndim,    what a value must have for the rest to hold still; a tensor's descr is `ndim_and_dtype`;
#   geometry              geometry points to its shape, followed by its strides
#   reach                 how many bytes of its storage a tensor spans; 0 for an ndarray
SOURCE = record(
    integers="data copy kernel size itemsize silent walk walk_axes swapped end_task "
    "counts bins lowest type descr ndim geometry reach"
)

# DLPack's description of a tensor. The lower half of `device` is its type. Strides count elements.
DLTENSOR = record(integers="data device ndim_and_dtype shape strides byte_offset")

# The addresses that `exchange` finds: of DLPack's C function, of three methods, and of `False`.
CALLS = record(integers="describe untyped_storage is_neg storage_data_ptr false")

FROM_CPYTHON = (
    "PyObject_CallOneArg",
    "PyObject_Size",
    "PyList_Append",
    "Py_DecRef",
    "PyLong_AsVoidPtr",
    "PyLong_FromLongLong",
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
)

# One step's work: `count` SOURCE records, a TOTALS record for each task, a STATISTICS record for each source.
# `bins` is 0, or room for the BIN records of all histograms; `filled` is then set to their number.
# A thread takes `turn` tasks at a time. `rooms` has `ROOM` bytes for each thread, if any source has a walk.
# Unless `team` is 0, so many threads of OpenMP share the work: `parallel` starts them, and they call `entry`.
# `spoilt` is set to the number of arrays that hold a NaN or an inf.
JOB = record(
    integers="taken done rooms_taken tasks turn count sources totals statistics rooms bins filled "
    "team parallel entry spoilt"
)

# The lowest bit of a job's address marks the thread that is to report. OpenMP passes only one argument.
LEADS = 1
