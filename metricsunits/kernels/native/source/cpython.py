"""The functions of CPython's C API that the machine code calls. Objects are their addresses, and 0 is a failure."""

from typing import Any

from numba import types

from metricsunits.kernels.native.records import FROM_CPYTHON


def _function(name: str, count: int, result: Any = types.int64) -> Any:
    if name not in FROM_CPYTHON:
        raise KeyError(f"{name} must be listed in FROM_CPYTHON, or the loader will not know it")
    return types.ExternalFunction(name, result(*[types.int64] * count))


call = _function("PyObject_CallOneArg", 2)
length_of = _function("PyObject_Size", 1)
add_to_list = _function("PyList_Append", 2, types.int32)
release = _function("Py_DecRef", 1, types.void)  # It passes over a 0.
to_address = _function("PyLong_AsVoidPtr", 1)
to_object = _function("PyLong_FromLongLong", 1)
give_up_the_gil = _function("PyEval_SaveThread", 0)
take_the_gil = _function("PyEval_RestoreThread", 1, types.void)
