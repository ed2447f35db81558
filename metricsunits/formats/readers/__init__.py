"""One module for each format that `load` opens, with `recognises(file)` and `read(file)`.

The first that recognises a file reads it. `read` returns `Results`, or None to leave the file to the next.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from metricsunits.formats import safe_pickle


@dataclass
class File:
    path: Path
    head: bytes  # As `read_head` gives it.
    label: str | None  # A slave name that keeps its rows apart from those of other files.
    time_unit: str | None  # For a format that does not record its own.

    @cached_property
    def unpickled(self) -> tuple[Any, safe_pickle.Budget]:
        return safe_pickle.read(self.path)
