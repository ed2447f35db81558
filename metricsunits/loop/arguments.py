"""Checks of the arguments of `watch` and `time_loader`, which fail before anything is recorded."""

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


def check_iterable(caller: str, loader: object) -> None:
    if not (isinstance(loader, Iterable) or hasattr(type(loader), "__getitem__")):
        raise UsageError(f"{caller} takes a DataLoader or any other iterable, not a {type(loader).__name__}")


def patterns(what: str, value: Any) -> tuple[str, ...] | None:
    """One glob pattern or several, as a tuple."""
    if value is None:
        return None
    found = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(pattern, str) for pattern in found):
        raise UsageError(f"{what} takes a glob pattern or a list of them, not {value!r:.60}")
    return found
