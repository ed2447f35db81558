"""Turn the name of a kernel into object code that runs without numba."""

from collections.abc import Callable

import llvmlite.binding as llvm
import numba

from metricsunits.kernels.meter import Unavailable
from metricsunits.kernels.native.records import FROM_CPYTHON
from metricsunits.kernels.native.source import blocks, driver, recognition
from metricsunits.kernels.native.source.elements import Element
from metricsunits.kernels.native.source.memory import OPTIONS
from metricsunits.kernels.native.target import Target

_KNOWN = {"sched_yield", *FROM_CPYTHON}
_FOR_ANY_DTYPE: dict[str, Callable[..., int]] = {
    "recognise": recognition.recognise,
    "lead": driver.lead,
    "measure": driver.measure,
}


def object_code(name: str, target: Target, entry: str) -> bytes:
    """Compile `recognise`, `lead`, `measure`, or a dtype's kernel (`float32`, or `float32-copy` to keep a copy)."""
    module = llvm.parse_assembly(optimised_ir(name, target, entry))
    module.triple = target.triple
    # LLVM ends the process when it loads code with an unknown symbol, so refuse such code here.
    needed = {f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")}
    if unknown := sorted(needed - _KNOWN):
        raise Unavailable(
            f"numba {numba.__version__} made calls to {unknown}; unset any NUMBA_* debugging variables"
        )
    return bytes(target.machine().emit_object(module))


def optimised_ir(name: str, target: Target, entry: str) -> str:
    """The LLVM module, in which the C function is called `entry`. All its arguments are int64."""
    function = _source(name, target)
    signature = numba.int64(*[numba.int64] * function.__code__.co_argcount)
    # This setting is for stepping through the user's own functions; ours cannot run as Python.
    disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
    try:
        compiled = numba.cfunc(signature, **OPTIONS)(function)
    finally:
        numba.config.DISABLE_JIT = disabled
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = entry
    return str(module)


def _source(name: str, target: Target) -> Callable[..., int]:
    if name in _FOR_ANY_DTYPE:
        return _FOR_ANY_DTYPE[name]
    dtype, _, copy = name.partition("-")
    converts_halves = "+f16c" in target.features or target.triple.startswith(("aarch64", "arm64"))
    element = Element(dtype, converts_halves, target.has_avx512)
    return blocks.kernel(element, keeps_copy=bool(copy))
