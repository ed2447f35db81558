"""What numba lacks for working on bare addresses, which are int64 throughout."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from metricsunits.kernels.native.records import LINE

# Nothing may raise or allocate: either would tie the code to numba's run time.
OPTIONS = {"error_model": "numpy", "_nrt": False}
jitable = register_jitable(forceinline=True, **OPTIONS)

I64 = ir.IntType(64)


def primitive(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)`, which writes LLVM IR, a function that compiled code can call."""

    def decorate(emit: Callable[..., Any]) -> Any:
        packed = types.StarArgTuple.from_types(arguments)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(builder, *cgutils.unpack_tuple(builder, values[0]))
            if isinstance(result, types.BaseTuple):
                return context.make_tuple(builder, result, value)
            return context.get_dummy_value() if value is None else value

        return intrinsic(lambda context, *given: (result(packed), generate))

    return decorate


def prefetch(builder: Any, address: Any) -> None:
    """For reading, into every level of the cache. The address need not be valid."""
    pointer, word = builder.inttoptr(address, ir.IntType(8).as_pointer()), ir.IntType(32)
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], signature)
    builder.call(function, [pointer, word(0), word(3), word(1)])


fetch_early = primitive(types.void, types.int64)(prefetch)


def record_at(dtype: np.dtype[np.void]) -> Any:
    """A function (address, index) that gives the record of an array there, with its fields as attributes."""

    @primitive(numba.from_dtype(dtype), types.int64, types.int64)
    def at(builder: Any, address: Any, index: Any) -> Any:
        address = builder.add(address, builder.mul(index, I64(dtype.itemsize)))
        return builder.inttoptr(address, ir.ArrayType(ir.IntType(8), dtype.itemsize).as_pointer())

    return at


def stack_buffer(size: int) -> Any:
    """A function that gives the address of `size` bytes, which last until its caller returns."""

    @primitive(types.int64)
    def reserve(builder: Any) -> Any:
        buffer = cgutils.alloca_once(builder, ir.IntType(8), size)
        buffer.align = LINE
        return builder.ptrtoint(buffer, I64)

    return reserve


@primitive(types.CPointer(types.int64), types.int64)
def words_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, I64.as_pointer())


@primitive(types.CPointer(types.uint8), types.int64)
def bytes_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.IntType(8).as_pointer())


@primitive(types.int64, types.int64)
def int32_at(builder: Any, address: Any) -> Any:
    return builder.sext(builder.load(builder.inttoptr(address, ir.IntType(32).as_pointer())), I64)


@primitive(types.int64, types.int64, types.int64)
def fetch_add(builder: Any, address: Any, amount: Any) -> Any:
    """Add atomically, and give the value from before."""
    return builder.atomic_rmw("add", builder.inttoptr(address, I64.as_pointer()), amount, "seq_cst")


def _caller(count: int) -> Any:
    """A function (address, *arguments) that calls a C function of `count` words."""

    @primitive(types.int64, *[types.int64] * (1 + count))
    def call(builder: Any, address: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(I64, [I64] * count)
        return builder.call(builder.inttoptr(address, signature.as_pointer()), arguments)

    return call


call_1, call_2, call_kernel = _caller(1), _caller(2), _caller(9)


@primitive(types.void, *[types.int64] * 4)
def call_parallel(builder: Any, address: Any, entry: Any, argument: Any, team: Any) -> None:
    """`address` is that of `GOMP_parallel`."""
    word = ir.IntType(32)
    function = builder.inttoptr(address, ir.FunctionType(ir.VoidType(), [I64, I64, word, word]).as_pointer())
    builder.call(function, [entry, argument, builder.trunc(team, word), word(0)])


sched_yield = types.ExternalFunction("sched_yield", types.int32())
