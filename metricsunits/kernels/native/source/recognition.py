"""The first call of a step: find where each array's elements are, if all else about it is as it was."""

from typing import Any

from metricsunits.kernels.native.records import CALLS, DLTENSOR, SOURCE
from metricsunits.kernels.native.source import cpython
from metricsunits.kernels.native.source.memory import (
    call_2,
    fetch_early,
    int32_at,
    jitable,
    record_at,
    stack_buffer,
    words_at,
)

source_at, calls_at, dltensor_at = record_at(SOURCE), record_at(CALLS), record_at(DLTENSOR)
reserve_dltensor = stack_buffer(DLTENSOR.itemsize)

# CPython's object header ends with the type. The fields of an ndarray that follow it are those that
# PyArray_DATA and its kin compile into every extension module, so NumPy cannot move them.
HEADER, TUPLE_ITEMS = object.__basicsize__, tuple.__basicsize__
DATA, NDIM, SHAPE, STRIDES, _BASE, DESCR = range(6)

AHEAD = 16  # The shapes of so many values are on their way from memory at a time.
DLPACK_CPU = 1
INT = 0xFFFFFFFF  # The bits of a result that are a C int.
# In place of an address: the value is not what its source describes, or a call has raised an exception.
CHANGED, RAISED = 0, -1


def recognise(own: int, arguments: int, _: int) -> int:
    """A built-in function of a tuple, a list and two addresses. `own` is the address of CALLS.

    Note where each value in the tuple `values` has its data, if it is still what its source describes. List the
    indices of all others in `strangers`, and return their number. Tensors' storages are added to the list `held`.
    """
    given, calls = words_at(arguments), cpython.to_address(own)
    values, held = given[0], given[1]
    sources, strangers = cpython.to_address(given[2]), cpython.to_address(given[3])
    found = index = 0
    count = words_at(values + HEADER)[0]
    while index < count:
        if index + AHEAD < count:
            _fetch_early(words_at(values + TUPLE_ITEMS)[index + AHEAD], source_at(sources, index + AHEAD))
        value, source = words_at(values + TUPLE_ITEMS)[index], source_at(sources, index)
        if words_at(value + HEADER)[-1] != source.type:
            data = CHANGED
        elif not source.size:
            data = value  # It is None again. Any address will do, as nothing is read.
        elif source.reach:
            data = _data_of_tensor(value, source, held, calls_at(calls, 0))
        else:
            data = _data_of_ndarray(value, source)
        if data == RAISED:
            return 0
        if data == CHANGED:
            words_at(strangers)[found] = index
            found += 1
        else:
            source.data = data
        index += 1
    return cpython.to_object(found)  # type: ignore[no-any-return]


@jitable
def _fetch_early(value: int, source: Any) -> None:
    fetch_early(source.geometry)
    if words_at(value + HEADER)[-1] == source.type and source.size and not source.reach:
        fetch_early(words_at(value + HEADER)[SHAPE])


@jitable
def _data_of_ndarray(value: int, source: Any) -> Any:
    fields = words_at(value + HEADER)
    if fields[DESCR] != source.descr or int32_at(value + HEADER + 8 * NDIM) != source.ndim:
        return CHANGED
    return fields[DATA] if _has_geometry(source, fields[SHAPE], fields[STRIDES], 1) else CHANGED


@jitable
def _data_of_tensor(value: int, source: Any, held: int, calls: Any) -> Any:
    """The checks of `Sources.meet`. DLPack knows neither of negated views nor of storages that have shrunk."""
    storage = cpython.call(calls.untyped_storage, value)
    if not storage:
        return RAISED
    has_failed = cpython.add_to_list(held, storage)
    cpython.release(storage)
    # This call may let other threads run, so it comes before all that they could change.
    is_negated = 0 if has_failed else cpython.call(calls.is_neg, value)
    number = cpython.call(calls.storage_data_ptr, storage) if is_negated else 0
    start = cpython.to_address(number) if number else 0
    cpython.release(is_negated)
    cpython.release(number)
    if not number:
        return RAISED
    if start == 0 or is_negated != calls.false:
        return CHANGED
    size, room = cpython.length_of(storage), reserve_dltensor()
    if size < 0 or call_2(calls.describe, value, room) & INT:
        return RAISED
    tensor = dltensor_at(room, 0)
    data = tensor.data + tensor.byte_offset
    is_same = (
        tensor.device & INT == DLPACK_CPU
        and tensor.ndim_and_dtype == source.descr
        and start <= data <= start + size - source.reach
        and _has_geometry(source, tensor.shape, tensor.strides, source.itemsize)
    )
    return data if is_same else CHANGED


@jitable
def _has_geometry(source: Any, shape: int, strides: int, unit: int) -> bool:
    known, axis = words_at(source.geometry), 0
    while (
        axis < source.ndim
        and words_at(shape)[axis] == known[axis]
        and words_at(strides)[axis] * unit == known[source.ndim + axis]
    ):
        axis += 1
    return bool(axis == source.ndim)
