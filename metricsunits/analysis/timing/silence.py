"""How long each slave of an unfinished writer had shown no progress when the writer was last heard from."""

import time
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.analysis.timing.intervals import Spans, sampled_spans
from metricsunits.query.attempts import pieces
from metricsunits.query.collecting import greatest
from metricsunits.query.grouping import members
from metricsunits.query.results import Results
from metricsunits.store.sources import Filter
from metricsunits.store.tables import chunks
from metricsunits.store.writers import Status, WriterRecord


class Silence(NamedTuple):
    seconds: float
    usual_seconds: float  # For the span that it was in, or else for a step; 0 if there is none to go by.


def silences(results: Results, writers: Sequence[WriterRecord]) -> dict[str | None, Silence]:
    """By slave. The heartbeat goes on while a loop hangs, and stops with the rows when the process dies."""
    heard = {(each.attempt, each.name): _last_heard(each) for each in writers if each.clock_ns}
    if not heard:
        return {}
    keys, innermost = ["attempt", "slave"], {}

    def spans() -> Iterator[pa.Table]:
        for piece in pieces(results, "spans", [*keys, "name", "kind", "start_ns", "end_ns"], encoded=False):
            piece = piece.filter(pc.not_equal(piece["kind"].fill_null(""), "load"))
            for span in piece.filter(piece["end_ns"].is_null()).sort_by("start_ns").to_pylist():
                innermost[span["attempt"], span["slave"]] = span["name"]
            yield piece.select(keys).append_column("time_ns", pc.coalesce(piece["end_ns"], piece["start_ns"]))

    unfinished = Filter(among={"attempt": [attempt for attempt, _ in heard]})
    others = (
        piece
        for table in ("arrays", "scalars")
        for piece in pieces(results, table, [*keys, "time_ns"], unfinished)
    )
    latest = greatest(chain(spans(), others), keys, ["time_ns"])
    usual, found = _usual_seconds(sampled_spans(results)), {}
    for row in sorted(latest, key=lambda row: row["attempt"] or 0):
        key = row["attempt"], row["slave"]
        until = heard.get(key) or (key in innermost and heard.get((row["attempt"], "master")))
        if until and row["time_ns"]:
            seconds = max(until - row["time_ns"], 0) / 1e9
            found[row["slave"]] = Silence(seconds, usual.get(innermost.get(key)) or usual.get("step", 0))
    return found


def has_stepped_within(seconds: float, results: Results, writer: WriterRecord) -> bool:
    """If so, the writer is a loop that has no silence as long as that. This is far quicker than `silences`."""
    if writer.start_step is None or not writer.clock_ns:
        return False
    now = _last_heard(writer)
    recent = Filter(
        within={"end_ns": (now - min(int(seconds * 1e9), now) + 1, 2**62)},
        among={"attempt": [writer.attempt], "slave": [writer.name], "kind": ["step"]},
    )
    return any(map(len, chunks(results, "spans", [], recent)))


def _last_heard(writer: WriterRecord) -> int:
    """By the clock of its rows. One that lives but has no heartbeat is stuck in a call that holds the GIL."""
    since_beat = time.time_ns() - writer.beat_ns if writer.status is Status.RUNNING and writer.beat_ns else 0
    return (writer.clock_ns or 0) + max(since_beat, 0)


def _usual_seconds(spans: Spans) -> dict[str | None, float]:
    closed = spans.where(~spans["open"])
    lengths = (closed["end"] - closed["start"]) / 1e9
    return {closed.word("name", rows[0]): float(np.median(lengths[rows])) for rows in members(closed["name"])}
