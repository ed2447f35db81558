"""`Meter`: what each back end offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from metricsunits.errors import MetricsUnitsError
from metricsunits.kernels.histogram import BIN
from metricsunits.kernels.statistics import STATISTICS

Names: TypeAlias = tuple[Hashable, ...]


class Unavailable(MetricsUnitsError):
    """A back end cannot work in this process."""


class Wanted(IntEnum):
    """Each includes those before it."""

    BASELINES = 0
    ROWS = 1
    HISTOGRAMS = 2


class Measured(NamedTuple):
    # A STATISTICS record for each value. Its size is 0 for None, no elements and a first sight.
    records: bytes
    rows: int  # How many of them have a size.
    bins: bytes = b""  # BIN records.
    device_seconds: float = 0.0  # How long a device worked on them, where that is known.
    is_finite: bool = False  # Whether they are known to count no NaN and no inf.

    @classmethod
    def of(cls, records: np.ndarray, bins: bytes = b"") -> "Measured":
        return cls(records.tobytes(), int(np.count_nonzero(records["size"])), bins)

    def narrowed_to(self, records: np.ndarray) -> "Measured":
        """With these records, and the bins of those that still have a size."""
        bins = np.frombuffer(self.bins, BIN)
        return Measured.of(records, bins[records["size"][bins["place"]] > 0].tobytes())

    def joined(self, other: "Measured", places: Sequence[int]) -> "Measured":
        """With the rows of `other`, each at its place. A place of -1 leaves one out."""
        records, theirs = (
            np.frombuffer(self.records, STATISTICS).copy(),
            np.frombuffer(other.records, STATISTICS),
        )
        at = np.asarray(places)
        taken = (at >= 0) & (theirs["size"] > 0)
        records[at[taken]] = theirs[taken]
        bins = np.frombuffer(other.bins, BIN).copy()
        bins["place"] = at[bins["place"]]
        return Measured.of(records, self.bins + bins[bins["place"] >= 0].tobytes())


class Loss(NamedTuple):
    """Something that a meter had to give up, in order to go on."""

    what: str
    message: str
    is_fault: bool  # Otherwise it is a limit of the machine.


class OnDevice(NamedTuple):
    """Tensors that a device may still be computing, and what to call with them once they are fetched."""

    results: list[Any]
    finish: Callable[[list[np.ndarray]], Measured]  # To be called once, and in the order of the calls.
    losses: Sequence[Loss] = ()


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
    def measure(
        self, names: Names, values: Sequence[Any], wanted: Wanted = Wanted.ROWS
    ) -> Measured | OnDevice:
        """Passing the same tuple of names again is fastest. More than is `wanted` may come back.

        Raises `Unmeasurable` for the first value that has no statistics, before any baseline has changed.
        """

    def measure_known(self, values: tuple[Any, ...], wanted: Wanted) -> Measured | None:
        """A quicker `measure` for the names of the last call, if each value has the form that it had in that.

        Otherwise, and if the back end has no such way, this does nothing and gives None.
        """
        return None

    @abstractmethod
    def forget(self, name: Hashable) -> None:
        """Make the next sight of `name` a first one."""

    def baselines(self) -> dict[Hashable, Baseline]:
        """The copies that are on the host. The next call overwrites them."""
        return {}
