"""Spans as a Chrome trace that Perfetto opens without loss, and that `load` reads back."""

import gzip
import heapq
import json
import math
from collections.abc import Iterator
from contextlib import nullcontext
from functools import lru_cache, partial
from itertools import count
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.errors import UsageError
from metricsunits.formats.exports import Plan, Request, Window
from metricsunits.formats.readers.chrome_trace import IMPLIED, OURS, VERSION
from metricsunits.query.results import Results, select
from metricsunits.store.schemas import RUN

FORMATS = ["chrome-trace"]
ORDER = 1  # Messages name the formats of tables and curves first.

_NESTING_TRACKS = 8
_NEVER = (1 << 63) - 1
_BATCH_ROWS = 1 << 14


class _Tracks:
    """The tracks of one lane. Perfetto drops a span that overlaps another of its track without nesting."""

    def __init__(self) -> None:
        self._stacks: list[list[int]] = [[] for _ in range(_NESTING_TRACKS)]
        self._last_opened: dict[int, int] = {}
        # Further tracks hold one span at a time, so that finding one does not slow with their number.
        self._flat: list[tuple[int, int]] = []

    def place(self, start: int, end: int) -> int:
        """The track for the next span, in order of start and then longest first."""
        for track, ends in enumerate(self._stacks):
            while ends and ends[-1] <= start:
                ends.pop()
            # Of two that start together, Perfetto takes the closed one for the parent of the open one.
            if (not ends or end <= ends[-1]) and (end == _NEVER or self._last_opened.get(track) != start):
                ends.append(end)
                if end == _NEVER:
                    self._last_opened[track] = start
                return track
        free = self._flat and self._flat[0][0] <= start
        track = heapq.heappop(self._flat)[1] if free else _NESTING_TRACKS + len(self._flat)
        heapq.heappush(self._flat, (end, track))
        return track


def _microseconds(ns: int) -> str:
    return f"{ns // 1000}.{ns % 1000:03d}"


def _metadata(what: str, pid: int, tid: int | None, **args: Any) -> str:
    ids = {"pid": pid} if tid is None else {"pid": pid, "tid": tid}
    return json.dumps({"ph": "M", "name": what, **ids, "args": args})


@lru_cache(maxsize=4096, typed=True)
def _member(key: str, value: Any) -> str:
    """One member of a JSON object, with a comma before it; nothing for a null."""
    if isinstance(value, float) and not math.isfinite(value):
        value = json.dumps(value)
    return "" if value is None else f",{json.dumps(key)}:{json.dumps(value)}"


def _events(spans: pa.Table, origin: int) -> Iterator[list[str]]:
    """The events in batches. Ids are unique across processes and threads, as those of a system are."""
    extras = [name for name in spans.column_names if name not in IMPLIED]
    extras = [name for name in extras if spans[name].null_count < len(spans)]
    ids = count(1)
    pids: dict[str | None, int] = {}
    place, tracks, tids = None, _Tracks(), dict[int, int]()
    for batch in spans.select([*IMPLIED, *extras]).to_batches(_BATCH_ROWS):
        lines = []
        for slave, lane, name, kind, start, end, *values in zip(*(c.to_pylist() for c in batch), strict=True):
            if slave not in pids:
                pids[slave] = next(ids)
                lines.append(_metadata("process_name", pids[slave], None, name=slave or "trace"))
            if (slave, lane) != place:
                place, tracks, tids = (slave, lane), _Tracks(), {}
            pid, track = pids[slave], tracks.place(start, _NEVER if end is None else end)
            if track not in tids:
                tids[track] = next(ids)
                label = (lane or "main") + (f" ({track + 1})" if track else "")
                lines.append(_metadata("thread_name", pid, tids[track], name=label, slave=slave, lane=lane))
            phase = '"B"' if end is None else f'"X","dur":{_microseconds(end - start)}'
            lines.append(
                f'{{"ph":{phase},"ts":{_microseconds(start - origin)},"pid":{pid},"tid":{tids[track]}'
                f"{_member('name', name)}{_member('cat', kind)}"
                f',"args":{{{"".join(map(_member, extras, values))[1:]}}}}}'
            )
        yield lines


def _spans(results: Results, window: Window) -> pa.Table:
    spans = select(results, "spans")
    if results.parts:  # Or two runs' spans would share a lane.
        named = pc.binary_join_element_wise(spans[RUN], spans["slave"].fill_null("local"), "/")
        spans = spans.set_column(spans.column_names.index("slave"), "slave", named)
    spans = spans.filter(pc.is_valid(spans["start_ns"]))
    if not len(spans):
        raise UsageError("there are no spans to export; a Timeline collector records them")
    if pc.any(pc.less(spans["end_ns"], spans["start_ns"])).as_py():
        raise UsageError("a span ends before it starts, which a trace cannot show")
    inside = window.keep(spans)
    if not len(inside):
        first, last = pc.min_max(spans["step"]).as_py().values()
        there = "none of them has a step" if first is None else f"they are in steps {first} to {last}"
        raise UsageError(f"no span is in that window of steps: {there}")
    ends = inside["end_ns"].fill_null(_NEVER)
    keys = pa.table({**{name: inside[name] for name in ("slave", "lane", "start_ns")}, "end": ends})
    order = [(name, "descending" if name == "end" else "ascending") for name in keys.column_names]
    # One chunk of text holds 2 GiB, and sorting makes one chunk.
    roomy = [
        field.with_type(pa.large_string()) if field.type == pa.string() else field for field in inside.schema
    ]
    return inside.cast(pa.schema(roomy)).take(pc.sort_indices(keys, order))


def _fill(request: Request, spans: pa.Table, file: BinaryIO) -> None:
    # Viewers read times as float64, which holds every nanosecond only for some weeks from the origin.
    origin = pc.min(spans["start_ns"]).as_py()
    ours = {
        "version": VERSION,
        "complete": request.results.complete,
        "time_unit": request.results.meta.get("time_unit"),
        "floats": [field.name for field in spans.schema if field.type == pa.float64()],
    }
    head = json.dumps({OURS: ours, "baseTimeNanoseconds": origin, "displayTimeUnit": "ns"})
    gzipped = request.target.suffix == ".gz"
    with gzip.GzipFile("", "wb", 6, file, mtime=0) if gzipped else nullcontext(file) as out:
        separator = f'{head[:-1]}, "traceEvents": [\n'
        for lines in filter(None, _events(spans, origin)):
            out.write((separator + ",\n".join(lines)).encode())
            separator = ",\n"
        out.write(b"\n]}\n")


def plan(request: Request) -> Plan:
    return {request.target: partial(_fill, request, _spans(request.results, request.window))}
