"""Writing a file so that readers see the old one or the new one, never a part."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from metricsunits.errors import UsageError


def _sibling(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` if the block ends without an exception."""
    target = Path(path).resolve()  # A symbolic link stays one.
    temporary = _sibling(target)
    try:
        with temporary.open("x+b") as file:
            with suppress(OSError):
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        with suppress(OSError):
            temporary.unlink()


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise `UsageError` unless `atomic_write(path)` can work. An existing file is left alone."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise UsageError(f"cannot write {path}: it is not a regular file")
    probe = _sibling(target)
    try:
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def sync_folder(folder: Path) -> None:
    """Make the names in `folder` survive a loss of power, before the files that they replace are removed."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_leftovers(folder: Path, older_than_seconds: float = 0) -> None:
    """Remove what `atomic_write` had begun there when its process was killed."""
    for path in folder.glob(".*.????????.tmp"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime >= older_than_seconds:
                path.unlink()
