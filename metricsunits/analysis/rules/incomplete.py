"""`incomplete`: a run that did not stop cleanly, with each slave's last step and open span."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

from metricsunits.analysis.curves import natural
from metricsunits.analysis.evidence import Evidence
from metricsunits.analysis.rules.base import Finding, NotChecked, Rule
from metricsunits.analysis.rules.words import at, count, listing, on
from metricsunits.store.attempts import current


@dataclass(frozen=True)
class Thresholds:
    """This rule has none."""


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
    unclean = [
        each for each in writers if each.get("attempt") == attempt and each.get("status") != "complete"
    ]
    # The first to fail is the cause; the others fail for the loss of it. One that was killed could not say so.
    unclean.sort(key=lambda each: (each.get("status") is not None, each.get("stopped_ns") or 0))
    slaves = _last_signs(evidence, attempt)
    status = unclean[0].get("status") if unclean else None
    alike = [each.get("name") for each in unclean if each.get("status") == status]
    if status == "failed":
        alike = alike[:1]
    where = on(alike) if len(alike) < sum(each.get("attempt") == attempt for each in writers) else ""
    error = (
        " ".join(str(unclean[0].get("error") or "an error").split())[:300].rstrip(".") if unclean else None
    )
    if status == "failed":
        head, advice = (
            f"The run failed{where} with {error}",
            "Fix that error; the run's log has the traceback.",
        )
    elif status == "interrupted":
        head, advice = (
            f"The run was interrupted{where}",
            "Start it again in the same folder to add an attempt.",
        )
    elif writers and not unclean:
        head, advice = "Part of the record is damaged or missing", "Copy the run folder again, whole."
    else:
        head = f"The run was killed{where}, or is still running"
        advice = "If it has ended, look for an out-of-memory kill or a time limit in the scheduler's or kernel's log."
    crowd = Counter((each["step"], each["open_span"]) for each in slaves.values())
    order = sorted(
        slaves,
        key=lambda name: (
            name not in alike,
            crowd[slaves[name]["step"], slaves[name]["open_span"]],
            slaves[name]["step"] or 0,
            natural(name or ""),
        ),
    )
    states: dict[str, list[str | None]] = {}
    for name in order:
        states.setdefault(_state(slaves[name]), []).append(name)
    parts = [
        f"{'it' if names in (['local'], [None]) else listing(names)} {state}"
        for state, names in states.items()
    ]
    message = "; ".join([head, *parts[:4], *(["the figures list the rest"] if parts[4:] else [])])
    figures = {"status": status, "error": error if status == "failed" else None}
    figures |= {"slaves": [{"slave": name, **slaves[name]} for name in order]}  # type: ignore[dict-item]
    first = slaves[order[0]] if order else {}
    yield Finding(
        "incomplete", "critical" if status == "failed" else "warning", message, advice, figures,
        slave=order[0] if order else None, step=first.get("step"), job=first.get("job"),
    )  # fmt: skip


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
    for kind, column in (("step", "step"), ("unit", "job")):
        done = closed.filter(pc.equal(closed["kind"], kind)).group_by("slave").aggregate([(column, "max")])
        for row in done.to_pylist():
            note(row["slave"], **{column: row[f"{column}_max"]})
    for row in (
        closed.filter(pc.equal(closed["kind"], "unit"))
        .group_by("slave")
        .aggregate([("step", "max")])
        .to_pylist()
    ):
        if slaves[row["slave"]]["step"] is None:  # A graph with no collector but its Timeline.
            note(row["slave"], step=row["step_max"])
    for span in spans.filter(is_open).sort_by("start_ns").to_pylist():
        if span["attempt"] in (attempt, None):
            note(span["slave"])
            if span["kind"] != "load" and (span["kind"] != "step" or not slaves[span["slave"]]["open_span"]):
                slaves[span["slave"]]["open_span"] = span["name"]
    return slaves


RULE = Rule("incomplete", Thresholds, check)
