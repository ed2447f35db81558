"""What a segment says of itself, in its Parquet metadata: a marker, two checksums, and facts as JSON.

The first checksum is of the facts, so that a reader can choose segments without reading them. The second is of the
whole file but its own digits. Both are CRC-32C, which processors compute at the speed of memory.
"""

import json
import re
from typing import Any, NamedTuple

import google_crc32c

from metricsunits.store.handles import Read

KEY = "metricsunits"
_MARK = "metricsunits-segment:"
_MARKER = re.compile(_MARK.encode() + rb"([0-9a-f]{8})([0-9a-f]{8})([^\n]*)\n")
_PIECE = 1 << 18  # Stays in the processor's cache.


class Facts(NamedTuple):
    table: str
    collector: str | None
    columns: dict[str, str]
    rows: int
    steps: tuple[int, int] | None
    slaves: list[str | None]
    attempts: list[int | None]
    files: dict[str, int]  # The journal's files that it replaces, in order, and the rows of each.


class Seal(NamedTuple):
    facts: Facts
    checksum: int
    checksum_at: int


def blank_seal(facts: Facts) -> str:
    text = json.dumps(facts._asdict(), separators=(",", ":"))
    return f"{_MARK}{google_crc32c.value(text.encode()):08x}{0:08x}{text}\n"


def find_seal(read: Read, size: int) -> Seal | None:
    """It lies near the end of the file. None if it is not there, whole."""
    for reach in (1 << 13, 1 << 18, 1 << 24):
        start = max(size - reach, 0)
        tail = read(start, size - start)
        for found in _MARKER.finditer(tail):
            if google_crc32c.value(found[3]) == int(found[1], 16):
                said: dict[str, Any] = json.loads(found[3])
                return Seal(Facts(**said), int(found[2], 16), start + found.start(2))
    return None


def checksum_of(read: Read, size: int, checksum_at: int) -> int:
    checksum = 0
    for start, end in ((0, checksum_at), (checksum_at + 8, size)):
        for at in range(start, end, _PIECE):
            checksum = google_crc32c.extend(checksum, read(at, min(_PIECE, end - at)))
    return checksum
