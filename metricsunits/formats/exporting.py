"""`export`: results as files for other tools."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

from metricsunits.errors import UsageError
from metricsunits.formats.exports import chrome_trace as chrome_export
from metricsunits.formats.exports import tables as table_export
from metricsunits.formats.exports.tables import Window
from metricsunits.query.results import Results, require_results
from metricsunits.store.atomic import atomic_write, check_writable
from metricsunits.store.journal import JOURNAL, attempts_in
from metricsunits.store.results_pickle import FILE_NAME

FORMATS = ("csv", "parquet", "tensorboard", "chrome-trace")

# A fixed name, so that exporting again replaces the curves and does not draw them twice.
_EVENTS = "events.out.tfevents.0.metricsunits"

Plan = dict[Path, Callable[[BinaryIO], None]]


def export(
    results: Results,
    format: str,
    target: str | os.PathLike[str],
    *,
    table: str | None = None,
    steps: tuple[int | None, int | None] | None = None,
) -> list[Path]:
    """Write `results` as `csv`, `parquet`, `tensorboard` or `chrome-trace`, and return the files written.

    `target` is a file for a trace or for one `table` of csv or parquet, and otherwise a folder.
    `steps` is the first and last step to keep; None leaves that side open.
    """
    return write(plan(results, format, Path(target), table, steps))


def plan(
    results: Results,
    format: str,
    target: Path,
    table: str | None,
    steps: tuple[int | None, int | None] | None,
) -> Plan:
    """Each file to write, and the function that fills it."""
    require_results(results)
    if format not in FORMATS:
        raise UsageError(f"the format is one of {', '.join(FORMATS)}, not {format!r}")
    if table is not None and format not in table_export.WRITERS:
        raise UsageError(f"a table can be chosen only for csv and parquet, not for {format}")
    window = Window.of(steps)
    if format == "chrome-trace":
        return {target: chrome_export.writer(results, window, gzipped=target.suffix == ".gz")}
    if format == "tensorboard":
        from metricsunits.formats.exports import tensorboard as tensorboard_export

        runs = tensorboard_export.writers(results, window)
        return {target / name / _EVENTS: runs[run] for run, name in _file_names(list(runs)).items()}
    if table is not None and table not in results.table_names:
        raise UsageError(f"there is no table {table!r}; there are {', '.join(results.table_names)}")
    names = _file_names(results.table_names if table is None else [table])
    in_folder = table is None or target.is_dir()
    return {
        target / f"{name}.{format}" if in_folder else target: table_export.writer(
            results, each, format, window
        )
        for each, name in names.items()
    }


def _file_names(names: Sequence[str]) -> dict[str, str]:
    """Users' names as file names that stay in the folder, and differ also where case does not count."""
    found: dict[str, str] = {}
    taken: set[str] = set()
    for name in names:
        plain = quote(name, safe="", errors="backslashreplace")[:200]
        if plain[:1] in ("", ".", "-"):
            plain = f"_{plain}"
        if plain.lower() in taken:
            plain = f"{plain}+{len(found)}"  # `quote` lets no plus sign through, so this one is free.
        taken.add(plain.lower())
        found[name] = plain
    return found


def _refuse_run_files(path: Path, inputs: Sequence[Path]) -> None:
    real = path.resolve()
    in_journal = any(each.name == JOURNAL and attempts_in(each.parent) for each in real.parents)
    if in_journal or (real.name == FILE_NAME and (real.exists() or attempts_in(real.parent))):
        raise UsageError(f"cannot write {path}: that place belongs to a run's own record")
    if real.exists() and any(map(real.samefile, inputs)):
        raise UsageError(f"cannot write {path}: it is one of the inputs")


def write(files: Plan, inputs: Sequence[Path] = ()) -> list[Path]:
    """Write each file atomically, but none of them if one would replace a run's file or one of `inputs`."""
    path = Path()
    try:
        for path in files:
            _refuse_run_files(path, inputs)
        for path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
            check_writable(path)
        for path, fill in files.items():
            with atomic_write(path) as file:
                fill(file)
    except FileExistsError as error:
        raise UsageError(f"cannot write {path}: {error.filename} is not a folder") from error
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from error
    return list(files)
