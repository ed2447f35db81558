"""Keeping one copy of a host's samples when several of our processes run on it.

Every process samples, so that none is missed when it dies. The copies are dropped where they meet: on the
master, or, for ranks that share only a folder, at a lock on the host.
"""

import fcntl
import hashlib
import os
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from metricsunits.collectors._sampler import ROWS, Sample
from metricsunits.store.rows import Outbox, Parcel

_lock = threading.Lock()  # Not in the outbox, which must pickle. Only ever held for one comparison.


def _new_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_new_lock)


class SampleOutbox(Outbox):
    """Refuses a sample that begins before the last one of its node and subject ended."""

    def __init__(self) -> None:
        super().__init__()
        self._covered_ns: dict[tuple[str, str], int] = {}

    def admits(self, sample: Sample) -> bool:
        if sample.subject is None:
            return True
        key = (sample.node, sample.subject)
        with _lock:
            if sample.start_ns < self._covered_ns.get(key, sample.start_ns):
                return False
            self._covered_ns[key] = sample.end_ns
        return True

    def receive(self, parcel: Parcel, slave: str, job: int | None) -> None:
        kept = [
            (layout, list(filter(self.admits, entries)) if layout == ROWS else entries)
            for layout, entries in parcel
        ]
        super().receive([(layout, entries) for layout, entries in kept if entries], slave, job)


class HostClaims:
    """Which of the processes that record to one folder records each subject of this host.

    A POSIX lock on an empty file in the local temporary folder: a forked child does not inherit it, and the
    kernel frees it when its holder dies. Where no lock can be had, everyone records; analyses allow for that.
    """

    def __init__(self) -> None:
        self._held: dict[str, tuple[int, Path]] = {}

    def holds(self, folder: Path, sample: Sample) -> bool:
        if sample.subject is None or sample.subject in self._held:
            return True
        key = hashlib.sha256(os.fsencode(f"{os.path.realpath(folder)}\0{sample.node}\0{sample.subject}"))
        try:
            path = Path(tempfile.gettempdir(), f"metricsunits-{key.hexdigest()[:32]}.lock")
            file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        except OSError:
            return True
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(file)
            return not isinstance(error, BlockingIOError | PermissionError)
        self._held[sample.subject] = (file, path)
        return True

    def release(self) -> None:
        while self._held:
            file, path = self._held.popitem()[1]
            with suppress(OSError):
                path.unlink()
            os.close(file)
