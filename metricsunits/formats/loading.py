"""`load`: run folders and files of any known format, as one `Results`."""

import os
import stat
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from metricsunits.errors import FormatError, UsageError
from metricsunits.formats import modules_of, readers
from metricsunits.formats.readers import File, results_file, system_json
from metricsunits.formats.reading import Invalid, read_head
from metricsunits.query.results import Results, open_folders, results_of
from metricsunits.store.journal import JOURNAL, attempts_in
from metricsunits.store.results_pickle import FILE_NAME
from metricsunits.store.schemas import NANOSECONDS
from metricsunits.store.tables import merge

_UNKNOWN = (
    "unknown format; metricsunits reads run folders, its own and VELES pickles, and, as UTF-8 JSON, "
    "Chrome traces, zero-bubble pipelines and SageMaker system metrics"
)


def load(*paths: str | os.PathLike[str], time_unit: str | None = None) -> Results:
    """Open run folders and files, and merge them. No code from a file is ever run.

    `time_unit` (`ns`, `us`, `ms` or `s`) is the unit of pipeline JSON, which does not record its own.
    """
    if not paths:
        raise UsageError("load needs at least one path")
    if time_unit not in (None, *NANOSECONDS):
        raise UsageError(f"the time unit is one of {', '.join(NANOSECONDS)}, not {time_unit!r}")
    folders, files = inputs(paths)
    parts = []
    if folders:
        with _blaming(folders[0]):
            parts.append(open_folders(folders))
    labels = _labels(files) if len(folders) + len(files) > 1 else [None] * len(files)
    known = modules_of(readers)
    for file, label in zip(files, labels, strict=True):
        with _blaming(file):
            parts.append(_read(File(file, read_head(file), label, time_unit), known))
    return results_of(merge(results_file.without_repeats(parts, journal_first=bool(folders))))


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise FormatError(f"{path}: {error}") from error
    except OSError as error:
        raise FormatError(f"{error.filename or path}: {error.strerror or error}") from error


def inputs(paths: Sequence[str | os.PathLike[str]]) -> tuple[list[Path], list[Path]]:
    """The folders that hold a journal, and the files to read, each once however it was spelt."""
    found: dict[tuple[int, int], Path] = {}
    for path in paths:
        if not isinstance(path, str | os.PathLike) or not str(path) or "\0" in str(path):
            raise UsageError(f"load takes paths, each as an argument of its own, not {path!r:.80}")
        with _blaming(Path(path)):
            for each in _expand(Path(path)):
                status = each.stat()
                found.setdefault((status.st_dev, status.st_ino), each)
    return list(filter(Path.is_dir, found.values())), list(filter(Path.is_file, found.values()))


def _expand(path: Path) -> list[Path]:
    mode = path.stat().st_mode
    if stat.S_ISREG(mode):
        return [path]
    if not stat.S_ISDIR(mode):
        raise Invalid("this is neither a regular file nor a folder")
    names = os.listdir(path)
    if attempts_in(path):
        return [path]
    if FILE_NAME in names:
        return _expand(path / FILE_NAME)
    if (real := path.resolve()).name == JOURNAL and attempts_in(real.parent):
        return [real.parent]
    if files := system_json.files_in(path):
        return files
    runs = [name for name in sorted(names) if attempts_in(path / name)]
    hint = f"; name one of the runs in it, such as {path / runs[-1]}" if runs else ""
    raise Invalid(f"there is no journal, {FILE_NAME} or system-metrics file in this folder{hint}")


def _labels(files: Sequence[Path]) -> Sequence[str | None]:
    """A slave name for each file that has none inside, which keeps its rows apart from the others'."""
    names = [file.name.removesuffix(".gz").removesuffix(".json").removesuffix(".pickle") for file in files]
    uses = Counter(names)
    return [name if uses[name] == 1 else str(file) for name, file in zip(names, files, strict=True)]


def _read(file: File, known: Sequence[ModuleType]) -> Results:
    if not file.head:
        raise Invalid("the file is empty")
    if file.head.translate(None, b" \t\r\n") == b"[]":
        raise Invalid("this JSON array is empty: it has no events and no devices")
    for reader in known:
        if reader.recognises(file) and (results := reader.read(file)):
            return results
    raise Invalid(_UNKNOWN)
