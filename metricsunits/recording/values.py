"""Users' values as the plain ones that a table holds."""

import numbers
from decimal import Decimal
from typing import Any

PLAIN = frozenset({bool, int, float, str, type(None)})


def plain_value(value: Any) -> Any:
    """`value` as None, bool, int, float or str, if it is one in kind or holds exactly one. Else itself."""
    if type(value) in PLAIN:
        return value
    if hasattr(value, "map_read"):
        value.map_read()
        return plain_value(value.mem)
    if isinstance(value, str):
        return str.__str__(value)
    if hasattr(value, "item") and all(size == 1 for size in getattr(value, "shape", (0,))):
        value = value.item()
    if type(value) in PLAIN:
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real | Decimal):
        return float(value)
    return value
