"""Who worked for a master, what each is doing, and how fast the jobs get done."""

import time
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from metricsunits.query.attempts import current, pieces
from metricsunits.query.results import Results
from metricsunits.store.history import counting
from metricsunits.store.schemas import JOBS, MASTER, SLAVES, JobOutcome, SlaveEvent
from metricsunits.store.sources import Filter
from metricsunits.store.tables import types_of
from metricsunits.store.writers import Status, WriterRecord, writers_in

_RECENT_NS = 30 * 10**9


def _this_run(writers: list[WriterRecord]) -> Filter:
    """The attempts since a master last started afresh."""
    first = max(
        (each.attempt or 0 for each in writers if each.name == MASTER and not each.resumed), default=0
    )
    return Filter({"attempt": (first, 2**62)})


def slave_events(results: Results) -> list[dict[str, Any]]:
    """The rows of `slaves`, unless that is a user's own table."""
    columns = ["slave", "attempt", "job", "event", "host", "pid", "time_ns", "reason"]
    if not types_of(results, SLAVES).keys() >= {*columns}:
        return []
    rows = current(results, SLAVES, columns, _this_run(writers_in(results.meta))).to_pylist()
    return [row for row in rows if row["event"] in list(SlaveEvent)]


def applied_among(results: Results, jobs: list[int]) -> set[int]:
    where = _this_run(writers_in(results.meta)) & Filter(among={"outcome": [JobOutcome.APPLIED.value]})
    found = (
        piece["job"].filter(pc.is_in(piece["job"], pa.array(jobs, pa.int64())))
        for piece in pieces(results, JOBS, ["job"], where)
    )
    return {job for each in found for job in each.to_pylist()}


def status(results: Results) -> dict[str, Any]:
    """A run that no master led has only its writers, as slaves with a `step`."""
    writers = writers_in(results.meta)
    master = next((each for each in reversed(writers) if each.name == MASTER), None)
    head = {"status": results.status, "name": results.info["name"]}
    if master is None or not (events := slave_events(results)):
        own = [
            {"slave": each.name, "host": each.host, "state": each.status.value, "step": each.step}
            for each in counting(writers)
        ]
        return {**head, "slaves": own, "jobs": None}
    is_live = master.status is Status.RUNNING
    now = (master.clock_ns or 0) + (time.time_ns() - (master.beat_ns or 0)) * is_live
    slaves = {}
    for event in events:
        is_there = event["event"] == SlaveEvent.JOINED
        state = (
            event["event"]
            if not is_there
            else "idle"
            if is_live and event["attempt"] == master.attempt
            else "cut off"
        )
        slaves[event["slave"]] = {key: event[key] for key in ("slave", "host", "pid", "reason", "job")} | {
            "state": state
        }
    for begun in (
        each for each in master.at_work or () if isinstance(each, dict) and each.get("slave") in slaves
    ):
        own_job = {"job": begun["job"], "job_seconds": (now - begun["start_ns"]) / 1e9}
        slaves[begun["slave"]] |= own_job | ({"state": "working"} if is_live else {})
    jobs, done = _jobs(results, _this_run(writers), master.attempt, now if is_live else None)
    listed = [{"job_seconds": None, **each, "jobs_done": done[name]} for name, each in slaves.items()]
    return {**head, "slaves": listed, "jobs": jobs | {"total": master.total_jobs}}


def _jobs(
    results: Results, where: Filter, attempt: int | None, now: int | None
) -> tuple[dict[str, Any], Counter[str]]:
    """The rate is that of the latest attempt, or while it runs that of its last half minute."""
    done, outcomes, numbers = Counter[str](), Counter[str](), np.zeros(0, bool)
    rounds, starts, ends, timed = [], [], [], 0
    for piece in pieces(
        results,
        JOBS,
        ["slave", "attempt", "job", "round", "start_ns", "end_ns", "outcome"],
        where,
        encoded=False,
    ):
        outcomes.update(_counts(piece["outcome"]))
        applied = piece.filter(pc.equal(piece["outcome"], JobOutcome.APPLIED.value))
        if not len(applied):
            continue
        done.update(_counts(applied["slave"]))
        # A resumed master applies again what came after its snapshot.
        numbers = np.pad(numbers, (0, max(pc.max(applied["job"]).as_py() + 1 - len(numbers), 0)))
        numbers[applied["job"].to_numpy()] = True
        rounds += applied["round"][-1:].drop_null().to_pylist()
        recent = applied.filter(
            (pc.field("attempt") == attempt) & (pc.field("end_ns") >= (now - _RECENT_NS if now else 0))
        )
        if len(recent):
            timed += len(recent)
            starts.append(pc.min(recent["start_ns"]).as_py())
            ends.append(pc.max(recent["end_ns"]).as_py())
    seconds = ((now or max(ends)) - min(starts)) / 1e9 if timed else 0
    figures = {
        "applied": int(numbers.sum()),
        "lost": outcomes[JobOutcome.LOST],
        "round": rounds[-1] if rounds else None,
    }
    return figures | {"per_second": timed / seconds if seconds > 0 else 0.0}, done


def _counts(column: pa.ChunkedArray) -> dict[str, int]:
    return {each["values"]: each["counts"] for each in pc.value_counts(column).to_pylist()}
