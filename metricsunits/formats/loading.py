"""`load`: run folders and files of any known format, as one `Results`."""

import os
from pathlib import Path

from metricsunits.errors import FormatError, UsageError
from metricsunits.store.folder import open_folders
from metricsunits.store.journal import JOURNAL, attempts_in
from metricsunits.store.results import Results, merge


def load(*paths: str | os.PathLike[str], time_unit: str | None = None) -> Results:
    """Open run folders and files, and merge them. No code from a file is ever run."""
    if not paths:
        raise UsageError("load needs at least one path")
    folders = []
    for path in map(Path, paths):
        if not path.exists():
            raise FormatError(f"{path}: No such file or directory")
        if not attempts_in(path) and path.resolve().name == JOURNAL:
            path = path.resolve().parent
        folders.append(path)
    return merge([open_folders(folders)])
