"""Borrow PyTorch's OpenMP threads to measure its CPU tensors.

After each operation those threads spin on every core for some milliseconds, so a helper of our own would get
no core, while they start within a microsecond. This is done on Linux only, where it can be made safe across
fork: a child inherits the OpenMP runtime's list of threads but not the threads, and hangs if it uses them.
"""

import ctypes
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags in /proc/self/stat.
_PAUSE_SOFT = 1


def team(most_threads: int) -> tuple[int, int]:
    """The number of PyTorch's threads, and the address of `GOMP_parallel`. The number is 0 if they cannot be had."""
    if not (runtime := _runtime()):
        return 0, 0
    count = runtime.count_threads()
    # All of them or none: for a smaller team the runtime ends the other threads, and must start them again.
    return count if 1 < count <= most_threads else 0, runtime.parallel


class _Runtime(NamedTuple):
    count_threads: Callable[[], int]
    parallel: int
    pause: Callable[[int], int]


@functools.cache
def _runtime() -> _Runtime | None:
    try:
        if int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC:
            return None
        # A symbol is also looked up in what the library links to, so this finds PyTorch's own runtime.
        library = ctypes.CDLL(sys.modules["torch._C"].__file__, os.RTLD_NOLOAD)
        parallel = ctypes.cast(library.GOMP_parallel, ctypes.c_void_p).value or 0
        return _Runtime(sys.modules["torch"].get_num_threads, parallel, library.omp_pause_resource_all)
    except (OSError, KeyError, AttributeError):
        return None


def _end_threads() -> None:
    """We may have been the first to start them, and that must not be what hangs a child's own operations."""
    if _runtime.cache_info().currsize and (runtime := _runtime()):
        runtime.pause(_PAUSE_SOFT)


os.register_at_fork(before=_end_threads, after_in_child=_runtime.cache_clear)
