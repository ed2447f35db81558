"""`Checker`: the loop's end of the process that runs the rules.

In the loop's own process they would compete for the interpreter, load further libraries, and hold locks at a fork.
"""

import os
import socket
import subprocess
import sys
import time
import weakref
from contextlib import suppress

from metricsunits.diagnosis.live.messages import Answer, Inbox, Request, packed
from metricsunits.recording.system.workers import HELPER

_SETTINGS = {
    **dict.fromkeys((HELPER, "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    # Each check reuses the memory of the last. Giving it back and mapping it again would take a third of the time.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}
# A script may have restored the default for SIGPIPE, which would end it if the process is gone.
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)


class Checker:
    """Its methods raise `OSError` once the process is gone."""

    def __init__(self) -> None:
        if getattr(sys, "frozen", False):  # Then `sys.executable` is the user's own program.
            raise OSError("this program has no Python interpreter to start")
        self._socket, theirs = socket.socketpair()
        self._inbox = Inbox()
        self.unanswered = 0
        self.is_late = False  # The last wait for the process timed out, and it has not caught up since.
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "metricsunits.diagnosis.live", str(os.getpid())],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={**os.environ, **_SETTINGS, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                start_new_session=True,  # Ctrl-C is for the loop, which may catch it and go on.
            )
        # Also for a run that is dropped, or left open to the end.
        self.stop = weakref.finalize(self, _stop, self._socket, process, os.getpid())

    def ask(self, request: Request) -> None:
        self._socket.settimeout(0)
        self._socket.sendall(packed(request), _NO_SIGNAL)
        self.unanswered += 1

    def answers(self, patience: float) -> list[Answer]:
        """Those that have come, after waiting at most `patience` seconds for all."""
        found: list[Answer] = []
        deadline = time.monotonic() + patience
        with suppress(TimeoutError, BlockingIOError):
            while self.unanswered:
                self._socket.settimeout(max(deadline - time.monotonic(), 0))
                if not (data := self._socket.recv(1 << 16)):
                    raise ConnectionError("its process has ended")
                found += (new := self._inbox.feed(data))
                self.unanswered -= len(new)
        self.is_late = self.unanswered > 0 and (self.is_late or patience > 0)
        return found


def _stop(connection: socket.socket, process: subprocess.Popen[bytes], owner: int) -> None:
    connection.close()
    if os.getpid() == owner:  # A forked child leaves its parent's checks alone.
        process.kill()
        with suppress(subprocess.TimeoutExpired):  # It may be stuck in a dead file system.
            process.wait(1)
