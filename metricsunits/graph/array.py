"""`Array`: a holder whose ndarray can be replaced while everyone who shares the holder follows."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np

from metricsunits.errors import UsageError


class _OfMem:
    """What follows from an `Array`'s `mem`. A subclass may keep an attribute of its own under that name."""

    def __init__(self, name: str, derive: Callable[[Any], Any] | None = None) -> None:
        self._name, self._derive = name, derive or attrgetter(name)

    def __get__(self, array: "Array | None", cls: type) -> Any:
        if array is None:
            return self
        if array.mem is None:
            return 0 if self._name in ("size", "nbytes") else None
        return self._derive(array.mem)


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

    def map_invalidate(self) -> None:
        """Make `mem` ready to be overwritten. It always is here."""

    def unmap(self) -> None:
        """Hand `mem` back to its device. There is none here."""

    def initialize(self, device: Any = None) -> None:
        """Give it memory on a device, which only a subclass can have."""
        if device is not None and getattr(device, "exists", True):
            raise UsageError(f"an Array has no memory on a device, so it cannot use {device!r:.60}")

    dtype, size, nbytes, itemsize = map(_OfMem, ("dtype", "size", "nbytes", "itemsize"))
    sample_size = _OfMem("sample_size", lambda mem: mem.size // len(mem))
    plain = _OfMem("plain", np.ravel)
    matrix = _OfMem("matrix", lambda mem: mem.reshape(len(mem), -1))

    @property
    def shape(self) -> Any:
        return vars(self).get("shape") if self.mem is None else self.mem.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        if getattr(self, "mem", None) is None:  # As a subclass may, that allocates later.
            vars(self)["shape"] = shape
        else:
            self.mem = self.mem.reshape(shape)

    def __len__(self) -> int:
        """The number of all elements, as in VELES."""
        return 0 if self.mem is None else int(self.mem.size)

    def __iter__(self) -> Iterator[Any]:
        return iter(() if self.mem is None else self.mem)

    def __getitem__(self, key: Any) -> Any:
        return self.mem[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self.mem[key] = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        self.map_read()
        return np.array(self.mem, dtype) if copy else np.asarray(() if self.mem is None else self.mem, dtype)

    def __bool__(self) -> bool:
        return self.mem is not None and self.mem.size > 0

    def __repr__(self) -> str:
        return f"Array({self.mem!r})"
