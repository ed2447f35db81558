"""Helper threads for large steps. They start on first need, and a forked child starts its own."""

import contextlib
import os
import queue
import sys
import threading
from collections.abc import Callable

# Beyond a few cores the memory bus is the limit, and the training has better uses for them.
MOST_THREADS = 4


def limit() -> int:
    """The most threads that the process's cores and environment allow."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for variable in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        setting = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP takes a list of levels.
        if setting.isdecimal() and int(setting) > 0:
            limits.append(int(setting))
    return min(limits)


def allowed() -> int:
    """How many threads may measure at once, the caller's and our helpers together."""
    torch_threads = getattr(sys.modules.get("torch"), "get_num_threads", None)
    return min(MOST_THREADS, limit(), torch_threads() if torch_threads else MOST_THREADS)


class _Helpers:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._calls: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._started = 0

    def offer(self, call: Callable[[], object], count: int) -> None:
        """Have up to `count` helpers make the call. It must be harmless if that happens late or never."""
        with contextlib.suppress(RuntimeError):  # The system may refuse a thread.
            while self._started < count:
                threading.Thread(target=self._serve, name="metricsunits-kernel", daemon=True).start()
                self._started += 1
        for _ in range(min(count, self._started)):
            self._calls.put(call)

    def _serve(self) -> None:
        while True:
            self._calls.get()()


helpers = _Helpers()
os.register_at_fork(after_in_child=helpers.forget)
