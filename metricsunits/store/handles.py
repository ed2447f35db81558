"""Files that stay readable after a run is loaded, with a bounded number of descriptors."""

import io
import os
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeAlias

from metricsunits.errors import FormatError

Read: TypeAlias = Callable[[int, int], bytes]  # From an offset, at most so many bytes.

# So that rows outlive a deleted folder, a process keeps some files open, and each reading some small ones in memory.
# The others are opened by name for each pass.
_descriptors = threading.BoundedSemaphore(32)
_SMALL_FILE = 1 << 20
MEMORY_FOR_SMALL_FILES = 1 << 25


def _close(descriptor: int, allowance: threading.Semaphore) -> None:
    os.close(descriptor)
    allowance.release()


def _pread(descriptor: int, offset: int, size: int) -> bytes:
    return os.pread(descriptor, size, offset)


class Handle:
    """The first `size` bytes of a file. It takes at most `memory` bytes to keep them.

    If an `earlier` handle keeps the file open, it is found even if it has been removed.
    """

    def __init__(self, path: Path, memory: int, earlier: "Handle | None" = None) -> None:
        self.path = path.absolute()
        self.data: bytes | None = None
        self._descriptor: int | None = None
        held = earlier and earlier._descriptor
        with open(held, "rb", closefd=False) if held else path.open("rb") as file:
            self.size = os.fstat(file.fileno()).st_size
            self._ending = self._ending_in(partial(_pread, file.fileno()))
            if self.size < min(_SMALL_FILE, memory):
                self.data = os.pread(file.fileno(), self.size, 0)
            elif _descriptors.acquire(blocking=False):
                self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, _close, self._descriptor, _descriptors)

    def _ending_in(self, read: Read) -> int:
        """Tells the file from a later one of its name, which may well get its inode too."""
        return zlib.crc32(read(max(self.size - 4096, 0), min(self.size, 4096)))

    def begins_as(self, earlier: "Handle") -> bool:
        """Whether this is the same file, which may have grown."""
        with self.reading() as read:
            return self.size >= earlier.size and earlier._ending_in(read) == earlier._ending

    @contextmanager
    def reading(self) -> Iterator[Read]:
        """Raises `FileNotFoundError` if the file is gone, or another has its name."""
        if (data := self.data) is not None:
            yield lambda offset, size: data[offset : offset + size]
        elif self._descriptor is not None:
            yield partial(_pread, self._descriptor)
        else:
            with self.path.open("rb", buffering=0) as file:
                if self._ending_in(partial(_pread, file.fileno())) != self._ending:
                    raise FileNotFoundError("it was replaced")
                yield partial(_pread, file.fileno())

    def gone(self, error: Exception) -> FormatError:
        cause = getattr(error, "strerror", None) or error
        return FormatError(f"{self.path}: cannot read it any more ({cause}); load the run again")


class AsFile(io.RawIOBase):
    """The first `size` bytes that `read` gives. It keeps a system error, which Arrow passes on as its own."""

    def __init__(self, read: Read, size: int) -> None:
        self.source, self._size, self._position = read, size, 0
        self.failure: OSError | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._position
        try:
            data = self.source(self._position, left if size < 0 else min(size, left))
        except OSError as error:
            self.failure = error
            raise
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position
