"""`compact`: all rows of a stopped run in a few segments, where equal replicas are stored once.

The new segments are written to a hidden folder, which one rename makes the record. Only then are the old files
removed, and readers pass over any that a kill leaves.
"""

import secrets
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.errors import FormatError, UsageError
from metricsunits.progress import counted
from metricsunits.store.atomic import atomic_write, remove_leftovers, sync_folder
from metricsunits.store.chunks import combine, common_types
from metricsunits.store.encoding import to_arrow
from metricsunits.store.journal.compaction import INDEX, PREFIX, compactions_in
from metricsunits.store.journal.layout import FORMAT, JOURNAL, VERSION, plain
from metricsunits.store.journal.reading import Part, read_parts
from metricsunits.store.journal.records import sealed
from metricsunits.store.rows import Labels
from metricsunits.store.schemas import COLLECTOR, ROW
from metricsunits.store.segments.reading import Segment
from metricsunits.store.segments.writing import SUFFIX, write_segment
from metricsunits.store.sources import EVERYTHING, Filter, Source

_DRAFT = ".compacting-"
_ROWS = 1 << 19


class Sizes(NamedTuple):
    """Of the journal, in bytes."""

    before: int
    after: int


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in (folder / JOURNAL).rglob("*") if path.is_file())


def compact(folder: Path) -> Sizes:
    parts = read_parts(folder)
    if alive := [part.state.record["name"] for part in parts if part.state.record.get("alive")]:
        raise UsageError(
            f"{folder}: this run is still going ({alive[0]} is alive); compact it once it has stopped"
        )
    before = _size(folder)
    for draft in folder.glob(f"{_DRAFT}*"):
        shutil.rmtree(draft, ignore_errors=True)
    if not all(part.compaction for part in parts):
        _rewrite(folder, parts)
    elif parts[0].compaction:
        _refuse_damage(parts, parts[0].compaction.segments)
    remove_leftovers(folder, older_than_seconds=60)
    for path in compactions_in(folder)[:-1]:
        shutil.rmtree(path)
    for part in parts:
        remove_leftovers(part.state.path)
        for path in [*part.state.path.glob("[0-9]*.arrows"), *part.state.path.glob(f"[0-9]*{SUFFIX}")]:
            path.unlink()
    return Sizes(before, _size(folder))


def _refuse_damage(parts: Sequence[Part], sources: Sequence[Source]) -> None:
    found = [
        *(gap for part in parts for gap in part.state.damage),
        *filter(None, (each.damage() for each in sources)),
    ]
    if found:
        raise FormatError(f"{found[0].message}; a damaged run is not compacted, as that would hide the loss")
    for source in sources:
        if own := {ROW, COLLECTOR}.intersection(source.schema.names):
            raise UsageError(
                f"cannot compact: table {source.table!r} has a column {min(own)}, as segments do"
            )


def _rewrite(folder: Path, parts: Sequence[Part]) -> None:
    earlier = next((part.compaction.segments for part in parts if part.compaction), [])
    sources: list[Source] = [*earlier, *(file for part in parts for file in part.files)]
    _refuse_damage(parts, sources)
    draft, rows = folder / f"{_DRAFT}{secrets.token_hex(4)}", dict[str, int]()
    draft.mkdir()
    try:
        for table in dict.fromkeys(source.table for source in sources):
            own, written = [source for source in sources if source.table == table], sum(rows.values())
            for piece in _by_steps(table, own) if table == "arrays" else _in_order(table, own):
                name = f"{len(rows):04d}-{plain(table)}{SUFFIX}"
                write_segment(draft / name, table, piece, replicas_together=True)
                rows[name] = len(piece)
            if sum(rows.values()) - written != sum(source.rows for source in own):
                raise FormatError(
                    f"{folder}: the table {table} changed while it was read; nothing was removed"
                )
        index = {"format": FORMAT, "version": VERSION, "writers": [part.state.record["id"] for part in parts]}
        with atomic_write(draft / INDEX) as file:
            file.write(
                sealed(
                    index | {"rows": rows, "files": {name: (draft / name).stat().st_size for name in rows}}
                )
            )
        sync_folder(draft)
        if [part.progress for part in read_parts(folder)[: len(parts)]] != [part.progress for part in parts]:
            raise UsageError(f"{folder}: this run was written to meanwhile; compact it once it has stopped")
        numbers = [int(path.name.removeprefix(PREFIX)) for path in compactions_in(folder)]
        draft.rename(folder / JOURNAL / f"{PREFIX}{max(numbers, default=0) + 1:04d}")
        sync_folder(folder / JOURNAL)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _numbered(sources: Sequence[Source], where: Filter = EVERYTHING) -> Iterator[pa.Table]:
    """Each row with its place in the whole table, and with its collector."""
    start = 0
    for source in sources:
        first, start = start, start + source.rows
        if not where.may_take_from(source):
            continue
        is_segment = isinstance(source, Segment)
        for chunk in source.chunks([*source.schema.names, ROW, COLLECTOR], where):
            if COLLECTOR not in chunk.column_names:  # Else it was compacted before, and has both.
                places = first + (
                    chunk[ROW].to_numpy()
                    if is_segment and ROW in chunk.column_names
                    else np.arange(len(chunk))
                )
                collector = Labels(np.zeros(len(chunk), np.int32), [source.collector or ""])
                chunk = chunk.select(source.schema.names).append_column(ROW, to_arrow(places))
                chunk, first = chunk.append_column(COLLECTOR, to_arrow(collector)), first + len(chunk)
            yield chunk.filter(where.mask(chunk)) if where.columns and not is_segment else chunk


def _as_one(table: str, pieces: list[pa.Table], sources: Sequence[Source]) -> pa.Table:
    types = common_types(table, [*(source.schema for source in sources), pieces[0].schema])
    rows = combine(table, pieces, encoded=True, types=types)
    pieces.clear()
    return rows


def _in_order(table: str, sources: Sequence[Source]) -> Iterator[pa.Table]:
    pieces: list[pa.Table] = []
    held = 0
    for chunk in _numbered(sources):
        pieces.append(chunk)
        if (held := held + len(chunk)) >= _ROWS // 2:
            yield _as_one(table, pieces, sources)
            held = 0
    if held:
        yield _as_one(table, pieces, sources)


def _by_steps(table: str, sources: Sequence[Source]) -> Iterator[pa.Table]:
    """All slaves' rows of some steps together, so that replicas meet."""
    per_step: Counter[int | None] = Counter()
    for source in counted("counting rows", sources):
        for chunk in source.chunks(["step"]):
            steps = chunk["step"] if "step" in chunk.column_names else pa.nulls(len(chunk), pa.int64())
            per_step.update({each["values"]: each["counts"] for each in pc.value_counts(steps).to_pylist()})
    windows, held = [], _ROWS
    for step in sorted(step for step in per_step if step is not None):
        if held + per_step[step] > _ROWS:
            windows.append([step, step])
            held = 0
        windows[-1][1], held = step, held + per_step[step]
    filters = [Filter({"step": (first, last)}) for first, last in windows]
    for where in counted("compacting", filters + [Filter(among={"step": [None]})] * (None in per_step)):
        yield _as_one(table, list(_numbered(sources, where)), sources)
