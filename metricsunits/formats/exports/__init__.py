"""One module for each kind of file that `export` writes, with the names of its `FORMATS` and `plan(request)`.

A module that can write one chosen table also sets `TAKES_TABLE`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import index
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.errors import UsageError
from metricsunits.query.results import Results

_LARGEST = (1 << 63) - 1

# Each file to write, and the function that fills it.
Plan = dict[Path, Callable[[BinaryIO], None]]


@dataclass(frozen=True)
class Window:
    """The steps from `first` to `last`, both included."""

    first: int = -_LARGEST - 1
    last: int = _LARGEST

    @classmethod
    def of(cls, steps: Any) -> "Window":
        whole = cls()
        try:
            first, last = (None, None) if steps is None else steps
            window = cls(
                whole.first if first is None else index(first), whole.last if last is None else index(last)
            )
        except (TypeError, ValueError) as error:
            raise UsageError(f"steps is a pair of the first and the last step, not {steps!r}") from error
        if window.first > window.last:
            raise UsageError(f"there is no step from {first} to {last}")
        if window.first < whole.first or window.last > whole.last:
            raise UsageError("a step is at most a 64-bit integer")
        return window

    @property
    def is_all(self) -> bool:
        return self == Window()

    def keep(self, rows: pa.Table) -> pa.Table:
        """The rows of these steps. A row without a step is in no window."""
        if self.is_all:
            return rows
        step = rows["step"]
        return rows.filter(pc.and_(pc.greater_equal(step, self.first), pc.less_equal(step, self.last)))


@dataclass(frozen=True)
class Request:
    results: Results
    format: str
    target: Path
    table: str | None
    window: Window


def file_names(names: Sequence[str]) -> dict[str, str]:
    """Users' names as file names that stay in the folder, and differ also where case does not count."""
    found: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        plain = quote(name, safe="", errors="backslashreplace")[:200]
        if plain[:1] in ("", ".", "-"):
            plain = f"_{plain}"
        if plain.lower() in taken:
            plain = f"{plain}+{len(found)}"  # `quote` lets no plus sign through, so this one is free.
        taken.add(plain.lower())
        found[name] = plain
    return found
