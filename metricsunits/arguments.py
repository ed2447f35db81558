"""Checks of the kinds of argument that several public functions take."""

import numbers
from collections.abc import Iterable
from typing import Any

from metricsunits.errors import UsageError

# Far beyond any run, and so that counting on from it stays within 64 bits.
_LARGEST = 2**62


def whole_number(what: str, value: Any, *, least: int) -> int:
    number = value.item() if getattr(value, "shape", None) == () else value  # As a checkpoint may hold it.
    if isinstance(number, bool) or not (
        isinstance(number, numbers.Integral) and least <= int(number) < _LARGEST
    ):
        raise UsageError(f"{what} must be a whole number from {least} up, not {value!r:.60}")
    return int(number)


def patterns(what: str, value: Any) -> tuple[str, ...] | None:
    """One glob pattern or several, as a tuple."""
    if value is None:
        return None
    found = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(pattern, str) for pattern in found):
        raise UsageError(f"{what} takes a glob pattern or a list of them, not {value!r:.60}")
    return found
