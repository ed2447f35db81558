"""`incomplete`: a run that did not stop cleanly, with each slave's last step and open span."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from textwrap import shorten
from typing import Any

import pyarrow.compute as pc

from metricsunits.analysis.arrays.curves import natural
from metricsunits.diagnosis.evidence import Evidence
from metricsunits.diagnosis.findings import Finding, NotChecked, Rule, Severity
from metricsunits.diagnosis.wording.phrases import at, on, whom
from metricsunits.query.attempts import current
from metricsunits.words import count


@dataclass(frozen=True)
class Thresholds:
    """This rule has none."""


_LOST_PEER = re.compile(
    r"connection (closed|reset)|broken pipe|gloo|nccl|Dist(Backend|Network|Store)Error", re.I
)
_UNIT_ERROR = re.compile(r"unit .+? failed in \w+\(\) on (master for )?(?P<slave>[^\s,:]+)")
_ADVICE = {
    "failed": "Fix that error; the run's log has the traceback.",
    "interrupted": "Start it again in the same folder to add an attempt.",
    "killed or live": "If it has ended, look for an out-of-memory kill or a time limit in the scheduler's log.",
    "damaged": "Copy the run folder again, whole.",
}


def check(evidence: Evidence, limits: Thresholds) -> Iterator[Finding]:
    results = evidence.results
    writers = [each for each in results.meta.get("writers", []) if isinstance(each, dict)]
    if results.complete and not writers:
        raise NotChecked("this source does not say how the run ended")
    if lost := sum(each.get("rows_not_written") or 0 for each in writers):
        message = f"{count(lost, 'row')} could not be written, so the record has gaps"
        advice = "Free some space or quota in the run folder; the run's log names the error."
        yield Finding("incomplete", "warning", message, advice, {"rows_not_written": lost})
    if results.complete:
        return
    attempt = max((each.get("attempt") or 0 for each in writers), default=0)
    status, culprits, head = _ending([each for each in writers if each.get("attempt") == attempt])
    slaves = _last_signs(evidence, attempt)
    crowd = Counter(map(_state, slaves.values()))

    def suspicion(name: str | None) -> tuple[Any, ...]:
        """In a hang, the one to look at is elsewhere than the crowd, or behind it."""
        return name not in culprits, crowd[_state(slaves[name])], slaves[name]["step"] or 0, natural(name)

    order = sorted(slaves, key=suspicion)
    alike: dict[str, list[str | None]] = {}
    for name in order:
        alike.setdefault(_state(slaves[name]), []).append(name)
    parts = [f"{whom(names) or 'it'} {state}" for state, names in alike.items()]
    message = "; ".join([head, *parts[:4], *(["the figures list the rest"] if parts[4:] else [])])
    places = [{"slave": name, **slaves[name]} for name in order]
    place = {key: places[0][key] for key in ("slave", "step", "job")} if places else {}
    severity: Severity = "critical" if status == "failed" else "warning"
    yield Finding(
        "incomplete", severity, message, _ADVICE[status], {"status": status, "slaves": places}, **place
    )


def _ending(writers: list[dict[str, Any]]) -> tuple[str, list[str | None], str]:
    """How the last attempt ended, on which slaves that began, and the same in words."""

    def blame(writer: dict[str, Any]) -> tuple[int, int]:
        # When one rank fails the launcher kills the others, and when one is killed the others fail.
        own_fault = writer.get("status") == "failed" and not _LOST_PEER.search(str(writer.get("error")))
        return 0 if own_fault else 2 if writer.get("status") else 1, writer.get("stopped_ns") or 0

    unclean = sorted((each for each in writers if each.get("status") != "complete"), key=blame)
    if writers and not unclean:
        return "damaged", [], "Part of the record is damaged or missing"
    status = unclean[0].get("status") if unclean else None
    names = [each.get("name") for each in unclean if each.get("status") == status]
    names = names[:1] if status == "failed" else names
    where = on(names) if len(names) < len(writers) else ""
    if status == "failed":
        error = shorten(str(unclean[0].get("error") or "an error"), 300, placeholder=" [cut]").rstrip(".")
        if unit_error := _UNIT_ERROR.match(error):  # Only the master writes, whichever slave failed.
            return "failed", [unit_error["slave"]], f"The run stopped because {error}"
        return "failed", names, f"The run failed{where} with {error}"
    if status == "interrupted":
        return "interrupted", names, f"The run was interrupted{where}"
    return "killed or live", names, f"The run was killed{where}, or is still running"


def _state(last: dict[str, Any]) -> str:
    reached = at(last, "got to").strip() or "finished no step"
    return reached + (f" and then stayed in {last['open_span']!r}" if last["open_span"] else "")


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


RULE = Rule("incomplete", Thresholds, check)
