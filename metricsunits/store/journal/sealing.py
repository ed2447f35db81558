"""Sealing a file of the journal into a segment.

The segment appears by one rename, and names the files that it replaces. Readers pass over those, so it does not
matter whether a kill comes before or after they are removed.
"""

from pathlib import Path

from metricsunits.store.atomic import sync_folder
from metricsunits.store.chunks import combine
from metricsunits.store.journal.streams import StreamFile
from metricsunits.store.segments.reading import Segment
from metricsunits.store.segments.writing import SUFFIX, write_segment

# A file is sealed when it has so many rows, which bounds the memory that sealing takes, or so many batches.
MOST_ROWS, MOST_BATCHES = 1 << 18, 256
# At the end of a run, a file is left as it is if it has fewer than these, and nothing before it was sealed.
LEAST_ROWS, LEAST_BATCHES = 1 << 14, 64


def seal(path: Path, rows: int, attempt: int, small_one: Path | None) -> Path:
    """Returns the segment, which takes in `small_one` and its name. If this raises, the rows stay where they were."""
    file = StreamFile(path, 0, attempt)
    file.check()
    earlier = Segment(small_one) if small_one else None
    if file.rows != rows or (earlier and not earlier.is_intact()):
        raise OSError("it is not as it was written")
    pieces = [*(earlier.chunks(None) if earlier else ()), *file.chunks(None)]
    table = combine(file.table, pieces, encoded=True)
    pieces.clear()
    target, files = (
        small_one or path.with_suffix(SUFFIX),
        {**(earlier.files if earlier else {}), path.name: rows},
    )
    write_segment(target, file.table, table, collector=file.collector, files=files)
    sync_folder(path.parent)
    return target
