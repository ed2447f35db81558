"""`Array`: a holder whose ndarray can be replaced while everyone who shares the holder follows."""

from typing import Any

import numpy as np


class Array:
    """Wraps an ndarray as `mem`. It is falsy while it holds nothing or an empty array."""

    def __init__(self, data: Any = None) -> None:
        self.reset(data)

    def reset(self, new: Any = None) -> None:
        """Hold `new`, which is not copied if it is an ndarray, or hold nothing."""
        self.mem: Any = None if new is None else np.asanyarray(new)

    def map_read(self) -> None:
        """Make `mem` current for reading. It always is here; a subclass backed by a device overrides this."""

    def map_write(self) -> None:
        """Make `mem` current for writing. It always is here; a subclass backed by a device overrides this."""

    def __bool__(self) -> bool:
        return self.mem is not None and self.mem.size > 0

    def __repr__(self) -> str:
        return f"Array({self.mem!r})"
