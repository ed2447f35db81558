"""The processes below this one, such as a data loader's workers. Read from Linux's /proc."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from metricsunits.recording.system.probes import Note, Probe, Row
from metricsunits.store.schemas import SYSTEM_WORKERS

# A process with this in its environment is ours. Its memory and its time are not the training's.
HELPER = "METRICSUNITS_HELPER"
_LOADER_WORKER = b"pt_data_worker"  # What PyTorch calls them.
_TICKS, _PAGE_BYTES = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
# To tell shared pages from a process's own, the kernel walks them all. That may take this share of a core,
_WALK_SHARE = 0.001
_WALK_BURST_SECONDS = 0.2  # and this much at once.
_ENDED = (FileNotFoundError, ProcessLookupError)


class _Process(NamedTuple):
    started: int  # First, so that processes sort in the order in which they started.
    pid: int
    parent: int
    command: bytes
    cpu_seconds: float
    anonymous_bytes: int  # Resident, and with all that it shares with the process that it was forked from.


def _read(proc: str, pid: int, file: str) -> bytes:
    with open(f"{proc}/{pid}/{file}", "rb", buffering=0) as opened:
        return opened.read()


def _process(proc: str, pid: int) -> _Process | None:
    """None if it has ended, or is hidden from us."""
    try:
        head, _, tail = _read(proc, pid, "stat").rpartition(b")")
        resident, of_files = map(int, _read(proc, pid, "statm").split()[1:3])
    except (*_ENDED, PermissionError):
        return None
    fields = tail.split()
    if not resident:
        return None
    cpu_seconds, anonymous = (int(fields[11]) + int(fields[12])) / _TICKS, (resident - of_files) * _PAGE_BYTES
    return _Process(int(fields[19]), pid, int(fields[1]), head.partition(b"(")[2], cpu_seconds, anonymous)


class _Descendants:
    """Only a process that is new is asked for its parent, as a host may have thousands."""

    def __init__(self, proc: str, own_pid: int) -> None:
        self._proc = proc
        self._seen = {str(own_pid)}
        self._own_pid = own_pid
        self._known: list[_Process] = []
        self._young: set[int] = set()

    def _is_apart(self, pid: int) -> bool:
        """A helper of ours, or a rank that Lightning's first one has started and that records itself."""
        with suppress(OSError):
            own = dict(entry.partition(b"=")[::2] for entry in _read(self._proc, pid, "environ").split(b"\0"))
            rank = os.environb.get(b"LOCAL_RANK")
            return HELPER.encode() in own or own.get(b"LOCAL_RANK", rank) != rank
        return False

    def now(self) -> list[_Process]:
        listed = set(os.listdir(self._proc))
        new, self._seen = listed - self._seen, listed
        again = ((each, _process(self._proc, each.pid)) for each in self._known)
        found = [now for earlier, now in again if now and now.started == earlier.started]
        # One that was met between its fork and its exec still had its parent's environment.
        found = [each for each in found if not (each.pid in self._young and self._is_apart(each.pid))]
        family, self._young = {self._own_pid, *(each.pid for each in found)}, set()
        for each in sorted(filter(None, (_process(self._proc, int(pid)) for pid in new if pid.isdigit()))):
            if each.parent in family and not self._is_apart(each.pid):
                family.add(each.pid)
                self._young.add(each.pid)
                found.append(each)
        self._known = found
        return found


class _Shares:
    """Each process's share of the anonymous pages that it holds: a page that n processes hold counts 1/n for each.

    What it allocates is seen at once. How much of the rest is shared is measured as often as that is cheap.
    """

    def __init__(self, proc: str, cpu_seconds: Callable[[], float]) -> None:
        self._proc, self._cpu_seconds = proc, cpu_seconds
        self._of_others: dict[int, int] = {}  # By pid, and in the order in which they were measured.
        self._by_command: dict[bytes, int] = {}  # The latest, for a new process that must wait for its turn.
        self._credit = _WALK_BURST_SECONDS

    def _measure(self, process: _Process) -> None:
        started, sizes = self._cpu_seconds(), {}
        with suppress(OSError):
            lines = map(bytes.split, _read(self._proc, process.pid, "smaps_rollup").splitlines()[1:])
            sizes = {line[0]: int(line[1]) * 1024 for line in lines}
        self._credit -= self._cpu_seconds() - started
        if sizes:
            own = sizes.get(b"Pss_Anon:", sizes[b"Private_Dirty:"])  # The first came with Linux 5.3.
            self._of_others.pop(process.pid, None)
            self._of_others[process.pid] = max(sizes[b"Anonymous:"] - own, 0)
            self._by_command[process.command] = self._of_others[process.pid]

    def of(self, processes: list[_Process], seconds: float) -> dict[int, int]:
        living = {each.pid for each in processes}
        self._of_others = {pid: size for pid, size in self._of_others.items() if pid in living}
        self._credit = min(self._credit + _WALK_SHARE * seconds, _WALK_BURST_SECONDS)
        turn = {pid: place for place, pid in enumerate(self._of_others)}
        for each in sorted(processes, key=lambda each: turn.get(each.pid, -1)):
            if self._credit > 0 or each.command not in self._by_command:
                self._measure(each)
        others = (self._of_others.get(each.pid, self._by_command.get(each.command, 0)) for each in processes)
        return {
            each.pid: max(each.anonymous_bytes - size, 0)
            for each, size in zip(processes, others, strict=True)
        }


class Workers(Probe):
    """A row for each worker of a PyTorch loader, and one for all other descendants together. `root` holds /proc."""

    what = "the child processes"
    subject = None

    def __init__(
        self,
        root: Path,
        pid: int,
        name: Callable[[], str],
        note: Note,
        cpu_seconds: Callable[[], float] = time.thread_time,
    ) -> None:
        proc = str(root / "proc")
        self._is_linux = os.path.exists(f"{proc}/{pid}/statm")
        self._descendants, self._shares = _Descendants(proc, pid), _Shares(proc, cpu_seconds)
        self._name, self._note = name, note
        self._pids: dict[str, int] = {}

    def read(self) -> list[_Process]:
        return self._descendants.now() if self._is_linux else []

    def values(self, before: list[_Process], after: list[_Process], seconds: float) -> Iterator[Row]:
        memory, spent = self._shares.of(after, seconds), {each.pid: each.cpu_seconds for each in before}
        workers = [each for each in after if each.command == _LOADER_WORKER]
        groups = {f"{self._name()} worker {number}": [each] for number, each in enumerate(workers)}
        for name, (worker,) in groups.items():
            if self._pids.get(name) != worker.pid:
                self._pids[name] = worker.pid
                self._note(SYSTEM_WORKERS, {"name": name, "pid": worker.pid})
        if others := [each for each in after if each.command != _LOADER_WORKER]:
            groups[f"{self._name()} children"] = others
        for name, group in groups.items():
            cpu_seconds = sum(max(each.cpu_seconds - spent.get(each.pid, 0), 0) for each in group)
            yield "WorkerCPU", name, 100 * cpu_seconds / seconds
            yield "WorkerMemory", name, sum(memory[each.pid] for each in group)
