"""`Meter`: what each back end offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from metricsunits.errors import MetricsUnitsError

Names: TypeAlias = tuple[Hashable, ...]


class Unavailable(MetricsUnitsError):
    """A back end cannot work in this process."""


class Measured(NamedTuple):
    # A STATISTICS record for each value. Its size is 0 for None, no elements and a first sight.
    records: bytes
    rows: int  # How many of them have a size.

    @classmethod
    def of(cls, records: np.ndarray) -> "Measured":
        return cls(records.tobytes(), int(np.count_nonzero(records["size"])))


class OnDevice(NamedTuple):
    """Tensors that a device may still be computing, and what to call with them once they are fetched."""

    results: list[Any]
    finish: Callable[[list[np.ndarray]], Measured]


class Baseline(NamedTuple):
    """The copy of an array: the bytes of its elements, in C order and this machine's byte order."""

    dtype: str
    shape: tuple[int, ...]
    data: np.ndarray


class Meter(ABC):
    """Measures named arrays, step after step. One thread at a time may use it.

    With `keeps_copies` it also measures each change since the call before. A name that that call lacked, or
    saw with another shape or dtype, then only sets its baseline. No reference to an array outlives a call.
    """

    def __init__(self, keeps_copies: bool) -> None:
        self.keeps_copies = keeps_copies

    def __reduce__(self) -> tuple[Any, ...]:
        """Addresses and devices mean nothing elsewhere, so a pickled or copied meter starts afresh."""
        return type(self), (self.keeps_copies,)

    @abstractmethod
    def measure(self, names: Names, values: Sequence[Any], wanted: bool = True) -> Measured | OnDevice:
        """Passing the same tuple of names again is fastest. Unless `wanted`, only the baselines matter.

        Raises `Unmeasurable` for the first value that has no statistics, before any baseline has changed.
        """

    @abstractmethod
    def forget(self, name: Hashable) -> None:
        """Make the next sight of `name` a first one."""
