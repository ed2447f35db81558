"""`incomplete`: a run that did not stop cleanly, with each slave's last step and open span."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from enum import Enum
from typing import Any

import pyarrow.compute as pc

from metricsunits.analysis.arrays.curves import natural
from metricsunits.diagnosis.evidence import Evidence
from metricsunits.diagnosis.findings import Finding, NotChecked, Slaves
from metricsunits.query.attempts import current
from metricsunits.store.writers import Status, WriterRecord, writers_in

ORDER = 120


class Outcome(Enum):
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    UNFINISHED = "killed or live"
    DAMAGED = "damaged"


@dataclass
class RowsLost(Finding):
    rows_not_written: int


@dataclass
class Incomplete(Finding):
    status: Outcome
    slaves: list[dict[str, Any]]  # Each one's last step, job and open span, the most suspect first.
    _: KW_ONLY
    first: WriterRecord | None  # The writer whose end came first.


def check(evidence: Evidence, limits: object) -> Iterator[Finding]:
    results, writers = evidence.results, writers_in(evidence.results.meta)
    if results.complete and not writers:
        raise NotChecked("this source does not say how the run ended")
    if lost := sum(each.rows_not_written for each in writers):
        yield RowsLost(lost)
    if results.complete:
        return
    attempt = max((each.attempt or 0 for each in writers), default=0)
    writers = [each for each in writers if each.attempt == attempt]
    unclean = sorted((each for each in writers if each.status is not Status.COMPLETE), key=_blame)
    first = unclean[0] if unclean else None
    outcome = Outcome[first.status.name] if first else Outcome.DAMAGED if writers else Outcome.UNFINISHED
    names = [each.name for each in unclean if each.status is unclean[0].status]
    names = names[:1] if outcome is Outcome.FAILED else names
    # Only the master writes, whichever slave failed.
    places = _by_suspicion(
        evidence, attempt, [first.unit_failed_on] if first and first.unit_failed_on else names
    )
    yield Incomplete(
        outcome,
        places,
        first=first,
        severity="critical" if outcome is Outcome.FAILED else "warning",
        place={key: places[0][key] for key in ("slave", "step", "job")} if places else {},
        where=Slaves(names if len(names) < len(writers) else []),
    )


def _blame(writer: WriterRecord) -> tuple[int, int]:
    """When one rank fails the launcher kills the others, and when one is killed the others fail."""
    own_fault = writer.status is Status.FAILED and not writer.lost_peer
    return 0 if own_fault else 1 if writer.status is Status.UNFINISHED else 2, writer.stopped_ns or 0


def _by_suspicion(evidence: Evidence, attempt: int, culprits: list[str | None]) -> list[dict[str, Any]]:
    """In a hang, the one to look at is elsewhere than the crowd, or behind it."""
    slaves = _last_signs(evidence, attempt)
    crowd = Counter(tuple(last.values()) for last in slaves.values())

    def suspicion(name: str | None) -> tuple[Any, ...]:
        return (
            name not in culprits,
            crowd[tuple(slaves[name].values())],
            slaves[name]["step"] or 0,
            natural(name),
        )

    return [{"slave": name, **slaves[name]} for name in sorted(slaves, key=suspicion)]


def _last_signs(evidence: Evidence, attempt: int) -> dict[str | None, dict[str, Any]]:
    """Each slave's last finished step and job, and its innermost span that never ended."""
    slaves: dict[str | None, dict[str, Any]] = {}

    def note(slave: str | None, **facts: Any) -> None:
        known = slaves.setdefault(slave, {"step": None, "job": None, "open_span": None})
        for key, value in facts.items():
            if value is not None and (known[key] is None or value > known[key]):
                known[key] = value

    for track in (*evidence.arrays, *evidence.scalars):
        place = track.place(-1)
        note(track.slave, step=place["step"], job=place["job"])
    columns = ["slave", "attempt", "job", "step", "name", "kind", "start_ns", "end_ns"]
    spans = current(evidence.results, "spans", columns)
    is_open = pc.is_null(spans["end_ns"])
    closed = spans.filter(pc.invert(is_open))
    ends = closed.group_by(["slave", "kind"]).aggregate([("step", "max"), ("job", "max")]).to_pylist()
    for row in (row for row in ends if row["kind"] in ("step", "unit")):
        # A unit's step may be unfinished, so it serves only where nothing else gives one.
        counts = row["kind"] == "step" or slaves.get(row["slave"], {}).get("step") is None
        note(row["slave"], step=row["step_max"] if counts else None, job=row["job_max"])
    for span in spans.filter(is_open).sort_by("start_ns").to_pylist():
        if span["attempt"] in (attempt, None):
            note(span["slave"])
            if span["kind"] != "load" and (span["kind"] != "step" or not slaves[span["slave"]]["open_span"]):
                slaves[span["slave"]]["open_span"] = span["name"]
    return slaves
