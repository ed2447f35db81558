"""The names in a run folder."""

import re
import time
from contextlib import suppress
from pathlib import Path

from metricsunits.errors import UsageError

FORMAT = "metricsunits-journal"
VERSION = 2
JOURNAL = "journal"
START, MANIFEST, HEARTBEAT, STOP = "start.json", "manifest.json", "heartbeat.json", "stop.json"


def default_folder() -> Path:
    """A new folder `runs/<date-time>`. Runs that start in the same second get one each."""
    stamp = time.strftime("%Y%m%d-%H%M%S")
    number = 1
    while True:
        folder = Path("runs", stamp if number == 1 else f"{stamp}-{number}")
        try:
            folder.parent.mkdir(exist_ok=True)
            with suppress(FileExistsError):
                folder.mkdir()
                return folder
        except OSError as error:
            raise UsageError(f"cannot create the run folder {folder}: {error.strerror}") from error
        number += 1


def attempts_in(folder: Path) -> dict[int, list[Path]]:
    """The writers' folders by attempt, in order."""
    found: dict[int, list[Path]] = {}
    for path in sorted((folder / JOURNAL).glob("*")):
        if match := re.match(r"([0-9]+)-", path.name):
            found.setdefault(int(match[1]), []).append(path)
    return dict(sorted(found.items()))


def plain(name: str) -> str:
    """A writer's or a table's name, as part of a file's."""
    return re.sub(r"[^A-Za-z0-9_]+", "_", name)[:40]
