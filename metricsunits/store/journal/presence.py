"""Whether the process behind a writer still lives."""

import os
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

# A writer on another host is taken for dead when its heartbeat is this old.
SILENCE_SECONDS = 20


def _machine() -> str:
    """The same for those processes to which a process id means the same."""
    parts = [socket.gethostname()]
    with suppress(OSError):
        parts += Path("/proc/sys/kernel/random/boot_id").read_text().strip(), os.readlink("/proc/self/ns/pid")
    return " ".join(parts)


def _born(process: psutil.Process) -> float:
    """In seconds since boot, which setting the clock does not change."""
    return round(process.create_time() - psutil.boot_time(), 2)


def this_process() -> dict[str, Any]:
    return {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "machine": _machine(),
        "born": _born(psutil.Process()),
    }


def lives_here(start: Mapping[str, Any]) -> bool | None:
    """None if this process cannot see the writer's."""
    if start.get("machine") != _machine():
        return None
    try:
        process = psutil.Process(start["pid"])
        return process.status() != psutil.STATUS_ZOMBIE and abs(_born(process) - start["born"]) < 2
    except psutil.Error:  # Other users' processes may be hidden.
        return None if psutil.pid_exists(start["pid"]) else False


def beats(heartbeat: Mapping[str, Any], path: Path) -> bool:
    """Both times must be recent: a writer's clock may be ahead, and a copy of an old file is new."""
    with suppress(OSError):
        return time.time() - min(heartbeat["beat_ns"] / 1e9, path.stat().st_mtime) < SILENCE_SECONDS
    return False
