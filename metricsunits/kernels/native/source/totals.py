"""The functions of `kernels.statistics`, made callable from compiled code."""

from typing import Any

from numba import float64
from numba.extending import overload

from metricsunits.kernels import statistics
from metricsunits.kernels.native.source.memory import OPTIONS, jitable, primitive, record_at

totals_at = record_at(statistics.TOTALS)

for _name in ("lesser", "scale_for", "rescaled", "finite_in", "merge", "report"):
    jitable(getattr(statistics, _name))


@primitive(float64, float64)
def _sqrt(builder: Any, x: Any) -> Any:
    """The instruction, where `math.sqrt` is a call to the C library."""
    return builder.call(builder.module.declare_intrinsic("llvm.sqrt", [x.type]), [x])


_define = {"jit_options": {"forceinline": True, **OPTIONS}, "strict": False}
overload(statistics.sqrt, **_define)(lambda value: lambda value: _sqrt(value))
overload(statistics.where, **_define)(lambda test, yes, no: lambda test, yes, no: yes if test else no)
