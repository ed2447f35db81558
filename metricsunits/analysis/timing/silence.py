"""How long each slave of an unfinished writer had shown no progress when the writer was last heard from."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.query.results import Results, select
from metricsunits.store.writers import Status, WriterRecord


class Silence(NamedTuple):
    seconds: float
    usual_seconds: float  # For the span that it was in, or else for a step; 0 if there is none to go by.


def silences(results: Results, writers: Sequence[WriterRecord]) -> dict[str | None, Silence]:
    """By slave. The heartbeat goes on while a loop hangs, and stops with the rows when the process dies."""
    heard = {(each.attempt, each.name): _last_heard(each) for each in writers if each.clock_ns}
    if not heard:
        return {}
    spans = select(results, "spans", ["attempt", "slave", "name", "kind", "start_ns", "end_ns"])
    spans = spans.filter(pc.not_equal(spans["kind"].fill_null(""), "load"))
    moments = [select(results, table, ["attempt", "slave", "time_ns"]) for table in ("arrays", "scalars")] + [
        spans.select(["attempt", "slave", edge]).rename_columns(["attempt", "slave", "time_ns"])
        for edge in ("start_ns", "end_ns")
    ]
    latest = pa.concat_tables(moments).group_by(["attempt", "slave"]).aggregate([("time_ns", "max")])
    opened = spans.filter(pc.is_null(spans["end_ns"])).sort_by("start_ns").to_pylist()
    innermost = {(span["attempt"], span["slave"]): span["name"] for span in opened}
    usual = _usual_seconds(spans)
    found = {}
    for row in latest.sort_by("attempt").to_pylist():
        key = row["attempt"], row["slave"]
        until = heard.get(key) or (key in innermost and heard.get((row["attempt"], "master")))
        if until and row["time_ns_max"]:
            seconds = max(until - row["time_ns_max"], 0) / 1e9
            found[row["slave"]] = Silence(seconds, usual.get(innermost.get(key)) or usual.get("step", 0))
    return found


def _last_heard(writer: WriterRecord) -> int:
    """By the clock of its rows. One that lives but has no heartbeat is stuck in a call that holds the GIL."""
    since_beat = time.time_ns() - writer.beat_ns if writer.status is Status.RUNNING and writer.beat_ns else 0
    return (writer.clock_ns or 0) + max(since_beat, 0)


def _usual_seconds(spans: pa.Table) -> dict[str | None, float]:
    lengths = pa.table({"name": spans["name"], "ns": pc.subtract(spans["end_ns"], spans["start_ns"])})
    medians = lengths.group_by("name").aggregate([("ns", "approximate_median")])
    return {name: (ns or 0) / 1e9 for name, ns in map(dict.values, medians.to_pylist())}
