"""Borrow PyTorch's OpenMP threads to measure its CPU tensors.

After each operation those threads spin on every core for some milliseconds, so a helper of our own would get
no core, while they start within a microsecond. This is done on Linux only, where it can be made safe across
fork: a child inherits the OpenMP runtime's list of threads but not the threads, and hangs if it uses them.
"""

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import Any

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among the flags in /proc/self/stat.
_PAUSE_SOFT = 1


def run(function: int, argument: int, most_threads: int) -> bool:
    """Call the C `function(argument)` on all of PyTorch's threads and wait, or return False if that cannot be."""
    runtime = _runtime()
    count = sys.modules["torch"].get_num_threads() if runtime else 0
    # All of them or none: for a smaller team the runtime ends the other threads, and must start them again.
    if not 1 < count <= most_threads:
        return False
    runtime.GOMP_parallel(function, argument, count, 0)
    return True


@functools.cache
def _runtime() -> Any:
    try:
        if int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC:
            return None
        # A symbol is also looked up in what the library links to, so this finds PyTorch's own runtime.
        runtime = ctypes.CDLL(sys.modules["torch._C"].__file__, os.RTLD_NOLOAD)
        runtime.GOMP_parallel.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint
        runtime.omp_pause_resource_all.argtypes = (ctypes.c_int,)
    except (OSError, KeyError, AttributeError):
        return None
    return runtime


def _end_threads() -> None:
    """We may have been the first to start them, and that must not be what hangs a child's own operations."""
    if _runtime.cache_info().currsize and _runtime():
        _runtime().omp_pause_resource_all(_PAUSE_SOFT)


os.register_at_fork(before=_end_threads, after_in_child=_runtime.cache_clear)
