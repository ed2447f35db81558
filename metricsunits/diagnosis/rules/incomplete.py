"""`incomplete`: a run that did not stop cleanly, with each slave's last step and open span, and rows that are lost."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum
from typing import Any

import pyarrow as pa

from metricsunits.analysis.timing.silence import Silence, has_stepped_within, silences
from metricsunits.diagnosis.evidence import Evidence
from metricsunits.diagnosis.findings import Finding, NotChecked, Slaves
from metricsunits.diagnosis.hangs import Deadlock, deadlock_in, stall_of
from metricsunits.query.attempts import pieces
from metricsunits.query.collecting import greatest
from metricsunits.query.gaps import gaps_in
from metricsunits.query.narrowing import widened
from metricsunits.store.gaps import Reason
from metricsunits.store.history import counting
from metricsunits.store.tables import UNKNOWN
from metricsunits.store.writers import Status, WriterRecord
from metricsunits.words import natural

ORDER = 120
IS_CHEAP = True


@dataclass(frozen=True)
class Thresholds:
    hang_seconds: float = 1.0  # A killed process had hung if it had got nowhere for this long,
    hang_factor: float = 5.0  # and for this many times what the span, or else a step, usually takes.
    stall_seconds: float = (
        600.0  # A live run that has hung this long is a warning; from a twentieth of it, a note.
    )


class Outcome(Enum):
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    KILLED = "killed"
    UNFINISHED = "killed or live"  # A source without heartbeats cannot tell.
    RUNNING = "running"
    DAMAGED = "damaged"


@dataclass
class RowsLost(Finding):
    rows_not_written: int


@dataclass
class RecorderFailed(Finding):
    gaps: list[str]


@dataclass
class Incomplete(Finding):
    status: Outcome
    slaves: list[dict[str, Any]]  # Each one's last step, job and open span, the most suspect first.
    hung_s: float | None = None
    files: list[str] | None = None  # The damaged ones.
    awaited: list[str | None] | None = None  # The ranks that the others wait for.
    _: KW_ONLY
    deadlock: Deadlock | None = None
    lines: dict[str | None, str | None] = field(default_factory=dict)  # Where each slave stands still.
    first: WriterRecord | None = None  # The writer whose end came first.
    hangs: dict[str | None, float] = field(default_factory=dict)  # The seconds, by slave.
    moving: set[str | None] = field(default_factory=set)  # Those that are known not to have hung.


def check(evidence: Evidence, limits: Thresholds) -> Iterator[Finding]:
    results, writers, gaps = evidence.results, evidence.writers, gaps_in(evidence.results)
    if lost := sum(each.rows_not_written for each in writers):
        yield RowsLost(lost)
    if failures := [gap["message"] for gap in gaps if gap["reason"] == Reason.FAILED]:
        yield RecorderFailed(failures)
    standing = counting(writers)
    unclean = sorted(
        (each for each in standing if each.status is not Status.COMPLETE and not each.ending_unknown),
        key=_blame,
    )
    damaged = [gap["what"] for gap in gaps if gap["reason"] in (Reason.MISSING, Reason.DAMAGED)]
    if damaged or (writers and not unclean and not results.complete):
        yield Incomplete(Outcome.DAMAGED, [], files=damaged)
    if not writers and (results.complete or results.status == UNKNOWN):
        raise NotChecked("this source does not say how the run ended")
    if results.complete or (writers and not unclean):
        return
    # How a run ended is not a matter of which of its rows were asked for.
    whole = Evidence(widened(results)) if results.scope else evidence
    if not unclean or unclean[0].status is not Status.RUNNING:
        yield _ending(whole, unclean, len(standing), limits)
        return
    least = limits.stall_seconds / 20
    is_moving = all(has_stepped_within(least, whole.results, each) for each in unclean)
    if not is_moving and ((found := _ending(whole, unclean, len(standing), limits)).hung_s or 0) >= least:
        found.severity = "warning" if (found.hung_s or 0) >= limits.stall_seconds else "info"
        yield found
    raise NotChecked("the run is still going")


def _ending(evidence: Evidence, unclean: list[WriterRecord], writers: int, limits: Thresholds) -> Incomplete:
    first = unclean[0] if unclean else None
    outcome = Outcome[first.status.name] if first else Outcome.UNFINISHED
    if first and first.status is Status.KILLED and first.alive is None:
        outcome = Outcome.UNFINISHED
    names = [each.name for each in unclean if each.status is unclean[0].status]
    names = names[:1] if outcome is Outcome.FAILED else names
    # Only the master writes, whichever slave failed.
    culprits: list[str | None] = [first.unit_failed_on] if first and first.unit_failed_on else names
    deadlock = deadlock_in(evidence, limits.hang_seconds, limits.hang_factor)
    awaited = [each.slave for each in deadlock.awaited] if deadlock else []
    culprits = awaited or culprits
    places = _by_suspicion(evidence, {each.attempt for each in unclean}, culprits)
    quiet = silences(
        evidence.results, [each for each in unclean if each.status in (Status.KILLED, Status.RUNNING)]
    )
    hangs = {slave: each.seconds for slave, each in quiet.items() if _is_hang(each, limits)}
    return Incomplete(
        outcome,
        places,
        max(hangs.values(), default=None),
        awaited=awaited or None,
        deadlock=deadlock,
        lines={each.name: stall_of(each).line for each in unclean},
        first=first,
        hangs=hangs,
        moving=quiet.keys() - hangs.keys(),
        severity="critical" if outcome is Outcome.FAILED else "warning",
        place={key: places[0][key] for key in ("slave", "step", "job")} if places else {},
        where=Slaves(names if len(names) < writers else []),
    )


def _is_hang(silence: Silence, limits: Thresholds) -> bool:
    return silence.seconds >= max(limits.hang_seconds, limits.hang_factor * silence.usual_seconds)


def _blame(writer: WriterRecord) -> tuple[int, int]:
    """When one rank fails the launcher kills the others, and when one is killed the others fail."""
    own_fault = writer.status is Status.FAILED and not writer.lost_peer
    others = {Status.KILLED: 1, Status.RUNNING: 3}
    return 0 if own_fault else others.get(writer.status, 2), writer.stopped_ns or 0


def _by_suspicion(
    evidence: Evidence, attempts: set[int | None], culprits: list[str | None]
) -> list[dict[str, Any]]:
    """In a hang, the one to look at is elsewhere than the crowd, or behind it."""
    slaves = _last_signs(evidence, attempts)
    crowd = Counter(tuple(last.values()) for last in slaves.values())

    def suspicion(name: str | None) -> tuple[Any, ...]:
        return (
            name not in culprits,
            crowd[tuple(slaves[name].values())],
            slaves[name]["step"] or 0,
            natural(name),
        )

    return [{"slave": name, **slaves[name]} for name in sorted(slaves, key=suspicion)]


def _last_signs(evidence: Evidence, attempts: set[int | None]) -> dict[str | None, dict[str, Any]]:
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
    opened: list[dict[str, Any]] = []

    def closed() -> Iterator[pa.Table]:
        columns = ["slave", "attempt", "job", "step", "name", "kind", "start_ns", "end_ns"]
        for piece in pieces(evidence.results, "spans", columns):
            opened.extend(piece.filter(piece["end_ns"].is_null()).to_pylist())
            yield piece.filter(piece["end_ns"].is_valid())

    ends = greatest(closed(), ["slave", "kind"], ["step", "job"])
    for row in (row for row in ends if row["kind"] in ("step", "unit")):
        # A unit's step may be unfinished, so it serves only where nothing else gives one.
        counts = row["kind"] == "step" or slaves.get(row["slave"], {}).get("step") is None
        note(row["slave"], step=row["step"] if counts else None, job=row["job"])
    for span in sorted(opened, key=lambda span: span["start_ns"] or 0):
        if span["attempt"] in (attempts or {0}) | {None}:
            note(span["slave"])
            if span["kind"] != "load" and (span["kind"] != "step" or not slaves[span["slave"]]["open_span"]):
                slaves[span["slave"]]["open_span"] = span["name"]
    return slaves
